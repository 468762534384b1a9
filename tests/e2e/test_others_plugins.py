"""Plugins that share no code with us, under the real kubelet, the daemon and `check`."""

import pytest

from pluginwatcher.testing import check_plugin
from tests.e2e.pydra import PYDRA, PYDRA_ENV
from tests.processes import start_process
from tests.scenarios import counts
from tests.support import CHECKOUT, cli_json, until

PLUGINS = CHECKOUT / "tests/e2e/plugins"
JS = ["node", PLUGINS / "device.js", "{registry}"]
JS_ENV = {"NODE_PATH": str(CHECKOUT / ".tools/node_modules")}
STRICT = ["node", PLUGINS / "strict.js", "{registry}/strict.sock", "strict.example.com"]
# With no kubeconfig to find, it writes to no cluster.
OFFLINE_ENV = PYDRA_ENV | {
    "CDI_DIR": "{root}/cdi",
    "SYS_CLASS_NET": "{root}/plugins",
    "KUBECONFIG": "{root}/no-kubeconfig",
}


@pytest.fixture
def start(stack):
    def start(command, root, env=None):
        process = start_process(command, root, env)
        stack.callback(process.kill)
        return process

    return start


def test_grpc_js(subject, start):
    process = start(JS, subject.root, JS_ENV)
    subject.holds("example.com/js", counts(3, 3))
    until(lambda: process.output, expected="registered\n")
    subject.settle()
    assert process.stop() == 0
    subject.holds("example.com/js", counts(3, 0))
    if not subject.is_kubelet:
        until(lambda: "deregistered type=DevicePlugin name=example.com/js" in subject.log())


def test_the_authority_on_the_wire(subject, start):
    process = start(STRICT, subject.root)
    authority = until(lambda: process.output).split()[0]
    encoded = f"%2Fvar%2Flib%2F{subject.root.name}%2Fplugins_registry%2Fstrict.sock"
    assert authority == subject.differs("authority", kubelet=encoded, ours="localhost")


def test_pydra_under_the_daemon(root, daemon, start):
    service = daemon()
    process = start(PYDRA, root, OFFLINE_ENV)
    code, status = cli_json("status", "--root-dir", root, "--wait=dra.net", "--timeout=60")
    assert (code, status["plugins"][0]["type"]) == (0, "DRAPlugin"), process.output
    process.stop()
    service.wait_log("unreachable", name="dra.net")
    (root / "plugins_registry/dra.net-reg.sock").unlink()
    service.wait_log("deregistered", name="dra.net")


def test_check_passes_pydra_with_warnings():
    report = check_plugin(PYDRA, env=OFFLINE_ENV)
    assert report.ok
    assert "socket-left-behind" in {finding.rule for finding in report.findings}


def test_check_passes_grpc_js():
    report = check_plugin(JS, env=JS_ENV)
    assert report.ok
    assert report.node["status"]["allocatable"] == {"example.com/js": "3"}


def test_check_fails_the_server_that_the_kubelet_cannot_talk_to():
    report = check_plugin(STRICT, only="get-info")
    assert [finding.rule for finding in report.findings] == ["authority-rejected"]
