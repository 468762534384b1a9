"""`doctor` exits with 2 if it could not judge what it was asked to, and only then."""

import json
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from pluginwatcher.kube.settings import ATTACH
from tests.kube.servers import ApiServer, Reply, status
from tests.support import PLUGINWATCHER, cli

DISK = "disk.example.com"
NODE = {"metadata": {"name": "n", "uid": "1", "annotations": {ATTACH: "true"}}}
CSINODE = {"metadata": {"name": "n", "ownerReferences": [{"uid": "1"}]}}
SICK = NODE | {"status": {"conditions": [{"type": "Ready", "status": "Unknown"}]}}
WINDOWS = {"metadata": NODE["metadata"] | {"labels": {"kubernetes.io/os": "windows"}}}
EVERYTHING = "/"


@pytest.fixture
def cluster(stack, tmp_path):
    """Gives the flag for a server with one sound node, which forbids the paths with these words."""
    server = stack.enter_context(ApiServer())

    def serve(forbidden="", nodes=(NODE,), drivers=(DISK,)):
        entries = [{"name": name, "nodeID": "n"} for name in drivers]
        csinode = CSINODE | {"spec": {"drivers": entries}}
        bodies = {
            "nodes": {"metadata": {}, "items": nodes},
            "csinodes": {"metadata": {}, "items": [csinode]},
            "nodes/n": NODE,
            "csinodes/n": csinode,
            f"csidrivers/{DISK}": {"spec": {}},
            "resource.k8s.io": {"versions": [{"version": "v1"}]},
            "resource.k8s.io/v1": {"resources": [{"name": "resourceslices"}]},
        }

        def answer(seen):
            if any(word in seen.path for word in forbidden.split()):
                return status(403)
            known = (body for end, body in bodies.items() if seen.path.endswith(f"/{end}"))
            empty = {"metadata": {}, "items": []} if "limit" in seen.query else None
            return Reply(body=body) if (body := next(known, empty)) else status(404)

        server.answer = answer
        return f"--kubeconfig={server.kubeconfig(tmp_path)}"

    return serve


def assert_outcome(done, code, not_judged):
    assert (done.returncode, "findings" in json.loads(done.stdout)) == (code, True), done
    if not_judged:
        last = done.stderr.splitlines()[-1]
        assert last.startswith("Not judged: ") and not_judged in last
    else:
        assert done.stderr == ""


@pytest.mark.parametrize(
    ("forbidden", "words", "code", "not_judged"),
    [
        ("", f"--expect={DISK}", 0, ""),
        ("events volume", "", 0, ""),
        ("pods daemonsets slices", f"--expect={DISK}", 0, ""),
        (EVERYTHING, f"--expect={DISK}", 2, f"--expect {DISK}"),
        (EVERYTHING, "--strict", 2, "Nodes"),
        ("/nodes", "", 2, "Nodes (grant"),
        ("/nodes", f"--expect={DISK}", 2, "Nodes (grant"),
        ("csinodes", f"--expect={DISK}", 2, "it may be in the CSINodes"),
        ("slices", "--expect=gpu.example.com", 2, "it may be in the ResourceSlices"),
        ("pods daemonsets", "", 2, "DaemonSets, Pods"),
        ("volumeclaims", "--claims", 2, "PersistentVolumeClaims"),
        ("slices", "--expect=gpu.example.com --expect=a.io/b", 1, "--expect gpu.example.com"),
    ],
)
def test_rights_for_all_nodes(cluster, forbidden, words, code, not_judged):
    done = cli("doctor", "--all-nodes", "--format=json", cluster(forbidden), *words.split())
    assert_outcome(done, code, not_judged)


@pytest.mark.parametrize(
    ("nodes", "words", "not_judged"),
    [
        ([], "", "no node is ready"),
        ([], f"--expect={DISK}", "no node is ready"),
        ([SICK], "", "no node is ready"),
        ([WINDOWS], "--expect=a.io/b", "every ready node runs Windows"),
    ],
)
def test_no_node_to_judge(cluster, nodes, words, not_judged):
    done = cli("doctor", "--all-nodes", "--format=json", cluster(nodes=nodes), *words.split())
    assert_outcome(done, 2, not_judged)


def test_the_kubectl_plugin_prints_its_report_and_then_what_was_not_judged(cluster):
    words = [Path(sys.executable).with_name("kubectl-pluginwatcher"), cluster(EVERYTHING)]
    done = subprocess.run(words, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    *_, tally, last = done.stdout.splitlines()
    assert done.returncode == 2
    assert tally.startswith("0 errors") and last.startswith("Not judged: ")


@pytest.fixture
def doctor(root, stack, fake):
    """Looks at a sound node with no privilege, and sees no process of another test."""
    (root / "pod-resources").mkdir()
    kubelet = stack.enter_context(socket.socket(socket.AF_UNIX))
    kubelet.bind(str(root / "pod-resources/kubelet.sock"))
    kubelet.listen()
    fake("csi", name=DISK, faults="no-recreate")
    apart = ["unshare", "-Urpf", "--mount-proc", "unshare", "--user"]
    command = [*apart, *PLUGINWATCHER, "doctor", "--format=json", "--node-name=n"]
    return lambda *words: subprocess.run(
        [*command, "--root-dir", root, *words], capture_output=True, text=True, timeout=60
    )


@pytest.mark.parametrize(
    ("forbidden", "words", "code", "not_judged"),
    [
        (None, "--get-info", 0, ""),
        (None, f"--expect={DISK} --get-info", 2, f"--expect {DISK} (give --kubeconfig"),
        (None, "--expect=a.io/b", 2, "--expect a.io/b"),
        (None, "--claims", 2, "--claims (give --kubeconfig"),
        ("", f"--expect={DISK} --claims", 0, ""),
        ("pods volume", "", 0, ""),
        (EVERYTHING, "", 2, "Node/n"),
        ("csinodes", f"--expect={DISK}", 2, "CSINode/n"),
        ("volumeclaims", "--claims", 2, "PersistentVolumeClaims"),
        (EVERYTHING, "--expect=absent.io", 1, "Node/n"),
    ],
)
def test_rights_for_one_node(doctor, cluster, forbidden, words, code, not_judged):
    access = [] if forbidden is None else [cluster(forbidden)]
    assert_outcome(doctor(*access, *words.split()), code, not_judged)


def test_slices_are_needed_only_for_a_dra_driver(doctor, cluster, fake):
    fake("csi", name="controller.example.com", route="none", endpoint="plugins/other/api.sock")
    assert_outcome(doctor(cluster("slices")), 0, "")
    fake("dra")
    assert_outcome(doctor(cluster("slices")), 2, "ResourceSlices")


def test_a_server_that_cannot_be_reached(doctor, tmp_path):
    with ApiServer() as stopped:
        kubeconfig = stopped.kubeconfig(tmp_path)
    assert_outcome(doctor("--kubeconfig", kubeconfig), 2, "Node/n")


def test_an_expected_socket_that_nothing_shows_to_be_registered(doctor, cluster, fake):
    fake("dra", name="gpu.io", shared=True)
    assert_outcome(doctor(cluster(), "--expect=gpu.io"), 2, "use --get-info")


def test_listed_drivers_whose_sockets_have_no_names(doctor, cluster, fake):
    words = [cluster(drivers=[DISK, "one.io", "two.io"]), "--expect=one.io"]
    fake("csi", name="two.io", file="2.sock", shared=True)
    assert_outcome(doctor(*words), 2, "--expect one.io")
    fake("csi", name="one.io", file="1.sock", shared=True)
    assert_outcome(doctor(*words), 0, "")


@pytest.mark.parametrize(
    ("name", "words"),
    [
        (".", ""),
        ("plugins_registry", ""),
        (f"plugins_registry/{DISK}-reg.sock", "--get-info"),
        (f"plugins_registry/{DISK}-reg.sock", f"--expect={DISK}"),
        (f"plugins/{DISK}/csi.sock", "--get-info"),
    ],
)
def test_a_file_that_we_may_not_use(doctor, root, stack, name, words):
    (root / name).chmod(0)
    stack.callback((root / name).chmod, 0o700)
    assert_outcome(doctor(*words.split()), 2, "(run as root)")
