"""How a plugin under `check` or the fixtures is given the API server, and who is blamed."""

import json
import os
import sys

import pytest

from pluginwatcher.testing import SyncKubelet
from tests.checking import NOT_FOR_SPEED, fake_command, noticed, raises
from tests.manifests import DRA, edited
from tests.support import cli, cli_json, until

pytestmark = pytest.mark.slow

ASK = """
import json, os, sys, urllib.request
assert "KUBERNETES_SERVICE_HOST" not in os.environ and os.environ["KUBECONFIG"] == sys.argv[1]
open(os.path.join(os.environ["PLUGINWATCHER_CDI"], "a.json"), "w").close()
server = json.load(open(sys.argv[1]))["clusters"][0]["cluster"]["server"]
try:
    urllib.request.urlopen(server + sys.argv[2])
except urllib.error.HTTPError:
    if sys.argv[3] == "needs":
        raise
os.execv(sys.argv[4], sys.argv[4:])
"""
IN_CLUSTER = """
import json, os, pathlib, ssl, time, urllib.request
account = pathlib.Path("/var/run/secrets/kubernetes.io/serviceaccount")
if not (account / "token").exists():
    print("no token", flush=True)
    time.sleep(1000)
context = ssl.create_default_context(cafile=account / "ca.crt")
context.verify_flags |= ssl.VERIFY_X509_STRICT
headers = {"Authorization": "Bearer " + (account / "token").read_text()}
def get(path, host="{KUBERNETES_SERVICE_HOST}:{KUBERNETES_SERVICE_PORT}".format(**os.environ)):
    request = urllib.request.Request(f"https://{host}{path}", headers=headers)
    return json.load(urllib.request.urlopen(request, context=context))
namespace = "/namespaces/" + (account / "namespace").read_text()
pod = get(f"/api/v1{namespace}/pods/{os.environ['HOSTNAME']}", "kubernetes.default.svc")
setting = get("/apis/a.io/v2/cacti/c")["spec"]
print(pod["spec"]["nodeName"], get(f"/api/v1{namespace}/secrets/s")["data"], setting, flush=True)
time.sleep(1000)
"""
OBJECTS = """
---
{apiVersion: v1, kind: Secret, metadata: {name: s}, stringData: {k: v}}
---
{apiVersion: a.io/v2, kind: Cactus, metadata: {name: c}, spec: [1, 1.5, "1", yes, ~]}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: cacti.a.io}
spec:
  group: a.io
  scope: Cluster
  names: {kind: Cactus, plural: cacti}
  versions: [{name: v2, served: true}]
"""
NO_TOKEN = """---
apiVersion: v1
kind: ServiceAccount
metadata: {name: default}
automountServiceAccountToken: false
"""
READ = "node-1 {'k': 'dg=='} [1, 1.5, '1', True, None]\n"
THINGS = "/apis/a.io/v1/things"
QUICK = ["--settle=0", NOT_FOR_SPEED]


def asking(path, need, fake="csi"):
    return ["--", sys.executable, "-c", ASK, "{kubeconfig}", path, need, *fake_command(fake)]


@pytest.mark.parametrize("flags", [[], ["--isolate"], ["--host-paths"]], ids=str)
def test_a_command_reaches_our_server_and_no_other(flags):
    others = {"KUBECONFIG": "/nowhere", "KUBERNETES_SERVICE_HOST": "127.0.0.1"}
    words = [*QUICK, *flags, "--only=restart", *asking("/api/v1/nodes/node-1", "needs")]
    done = cli("check", "--format=json", *words, env=os.environ | others)
    assert (done.returncode, json.loads(done.stdout)["findings"], done.stderr) == (0, [], "")


@raises("api-request-unserved")
def test_an_unserved_request_is_named_once_and_fails_nothing():
    words = ["--strict", "--only=socket,restart", *asking(THINGS, "tries")]
    code, report = cli_json("check", *QUICK, *words)
    [found] = report["findings"]
    assert (code, found["rule"], found["severity"]) == (0, "api-request-unserved", "info")
    assert f"GET {THINGS}" in found["message"]


def test_a_failure_after_it_is_ours():
    done = cli("check", *QUICK, *asking(THINGS, "needs"))
    assert (done.returncode, done.stdout) == (2, "")
    assert f"GET {THINGS}" in done.stderr and "command-exited" in done.stderr


@pytest.mark.parametrize(
    ("words", "rule"),
    [
        (asking("/api/v1/nodes/another-node", "needs"), "command-exited"),
        (
            ["--kubelet-version=1.33", *asking("/apis/resource.k8s.io/v1", "needs")],
            "api-version-off",
        ),
        (["--skip=api-request-unserved", *asking(THINGS, "needs")], "command-exited"),
        (asking(THINGS, "tries", "csi --name=a_b"), "csi-name-invalid"),
    ],
    ids=["another node", "another version", "waived", "unrelated"],
)
def test_a_failure_that_a_cluster_would_bring_too_is_the_plugins(words, rule):
    code, report = cli_json("check", *QUICK, *words)
    assert (code, noticed(report, "error")) == (1, {rule})


@pytest.mark.parametrize(
    ("setting", "account", "output"),
    [
        ("", "", READ),
        ("automountServiceAccountToken: false", "", "no token\n"),
        ("", NO_TOKEN, "no token\n"),
        ("automountServiceAccountToken: true", NO_TOKEN, READ),
    ],
    ids=["by default", "not for the pod", "not for its account", "the pod wins"],
)
def test_a_pod_is_in_the_cluster(setting, account, output):
    changes = ["tolerations:", f"{setting}\n      tolerations:", "gpu-dra", "a\n  namespace: gpus"]
    manifest = edited(DRA, *changes) + OBJECTS + account
    with SyncKubelet() as kubelet:
        pod = kubelet.apply(manifest, exec={"main": [sys.executable, "-c", IN_CLUSTER]})
        until(lambda: pod.output.removeprefix("[main] "), expected=output)


def test_the_fixtures_placeholders():
    with SyncKubelet() as kubelet:
        kubelet.start_process(asking("/version", "needs", "csi --name=a.io")[1:])
        kubelet.wait_registered("a.io")
        assert [each.name for each in kubelet.cdi_dir.iterdir()] == ["a.json"]


def test_an_unusable_kubeconfig(tmp_path):
    done = cli("check", f"--kubeconfig={tmp_path}/none", "--", "true")
    assert (done.returncode, f"{tmp_path}/none" in done.stderr) == (2, True)
