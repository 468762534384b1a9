"""kubectl is the judge of the table of kubeconfigs, and a real API server of who we are."""

import os
import signal
import subprocess

import pytest

from pluginwatcher.kube.client import Writer, connect
from pluginwatcher.kube.kinds import Kind
from tests.e2e.rig import SERVER
from tests.kube.transport.kubeconfigs import CASES
from tests.kube.transport.prepared import PROXY_VARIABLES, serving
from tests.subjects import YES
from tests.support import cli_json


@pytest.fixture(scope="module")
def prepare():
    with serving() as function:
        yield function


@pytest.mark.parametrize("name", CASES)
def test_kubectl_agrees(name, prepare, tmp_path):
    case = CASES[name]
    prepared = prepare(case, tmp_path)
    env = {key: value for key, value in os.environ.items() if key not in PROXY_VARIABLES}
    done = subprocess.run(
        ["kubectl", "--kubeconfig", prepared.path, "get", "--raw", "/api/v1/nodes/n"],
        env=env | prepared.env,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=60,
    )
    works = bool(case.refused) == case.kubectl_differs
    assert prepared.observed() == (prepared.expected if works else None), done.stderr


async def test_the_server_takes_us_for_whom_we_impersonate(cluster, root):
    viewer = {"as": "zoë", "as-uid": "7", "as-groups": ["a"], "as-user-extra": {"a.io/b": ["c"]}}
    path = cluster.kubeconfig(credentials={"token": cluster.token("admin"), **viewer})
    async with connect(path) as connection:
        reviews = Kind("authentication.k8s.io", "selfsubjectreviews")
        review = await Writer(connection).create(reviews, {})
    assert review["status"]["userInfo"] == {
        "username": "zoë",
        "uid": "7",
        "groups": ["a", "system:authenticated"],
        "extra": {"a.io/b": ["c"]},
    }
    _, report = cli_json("doctor", "--root-dir", root, "--node-name=n", "--kubeconfig", path)
    assert any('User "zoë" cannot get' in each["message"] for each in report["findings"])


def test_a_wrong_path_is_not_taken_for_a_missing_node(cluster, root):
    path = cluster.kubeconfig(server=f"{SERVER}/typo", **{"insecure-skip-tls-verify": True})
    _, report = cli_json("doctor", "--root-dir", root, "--node-name=n", "--kubeconfig", path)
    [finding] = [each for each in report["findings"] if each["subject"] == "Node/n"]
    assert "check cluster.server" in finding["message"]


def test_a_frozen_server_is_said_to_time_out(cluster, ours, fake, stack):
    service = ours.start("--register-node")
    stack.callback(cluster.api_server.process.send_signal, signal.SIGCONT)
    cluster.api_server.process.send_signal(signal.SIGSTOP)
    plugin = fake("csi")
    assert "the request timed out" in service.wait_log("problem", rule="api-unavailable")["message"]
    cluster.api_server.process.send_signal(signal.SIGCONT)
    assert plugin.wait_verdict(timeout=60) == YES
