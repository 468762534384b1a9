"""--host-root on a tree of real sockets, where each absolute link would lead astray outside it."""

import json
import socket
import subprocess

import pytest

from tests.support import PLUGINWATCHER, cli, cli_json, rules_in

ROOT, DISK = "/var/lib/kubelet", "disk.example.com"
SOCKET = f"{ROOT}/plugins_registry/{DISK}-reg.sock"


@pytest.fixture
def host(root, stack):
    def listen(path):
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        bound = stack.enter_context(socket.socket(socket.AF_UNIX))
        bound.bind(str(root / path))
        bound.listen(50)

    listen("k/pod-resources/kubelet.sock")
    listen("k/device-plugins/kubelet.sock")
    listen("run/reg.sock")
    listen("run/disk/csi.sock")
    for link, target in {
        "var/lib/kubelet": "/k",
        f"k/plugins_registry/{DISK}-reg.sock": "/run/reg.sock",
        f"k/plugins/{DISK}": "/run/disk",
        "etc/hostname": "/run/hostname",
    }.items():
        (root / link).parent.mkdir(parents=True, exist_ok=True)
        (root / link).symlink_to(target)
    (root / "run/hostname").write_text("Worker-7\n")
    return root


def doctor(host, *words):
    """It runs in namespaces of its own, where it sees no process of another test."""
    apart = ["unshare", "-Urpfn", "--mount-proc", *PLUGINWATCHER, "doctor", "--format=json"]
    done = subprocess.run([*apart, f"--host-root={host}", *words], capture_output=True, timeout=60)
    assert str(host).encode() not in done.stdout
    return done.returncode, json.loads(done.stdout)


@pytest.mark.parametrize("given", [None, ROOT, "{}" + ROOT])
def test_paths_are_found_under_it_and_shown_as_the_node_spells_them(host, given):
    words = [f"--root-dir={given.format(host)}"] if given else []
    code, report = doctor(host, *words)
    assert (code, report["root_dir"], report["node_name"]) == (0, ROOT, "worker-7")
    [row] = report["plugins"]
    assert (row["socket"], row["reach"]) == (SOCKET, "listening")
    assert row["endpoint"] == f"{ROOT}/plugins/{DISK}/csi.sock"


def test_saved_evidence_is_judged_anew_once_the_node_is_gone(host, tmp_path):
    file = tmp_path / "evidence.json"
    _, live = doctor(host, f"--save={file}")
    assert str(host) not in file.read_text()
    (host / "var/lib/kubelet").unlink()
    assert cli_json("doctor", "--load", file) == (0, live)
    code, report = cli_json("doctor", "--load", file, "--expect=absent.io")
    assert (code, rules_in(report, "error")) == (1, {"expected-missing"})


def test_a_link_does_not_lead_out_of_it(host):
    """Outside the host root, the link's target is a live socket."""
    link = host / f"k/plugins_registry/{DISK}-reg.sock"
    link.unlink()
    link.symlink_to(host / "run/reg.sock")
    code, report = doctor(host)
    assert (code, report["plugins"][0]["reach"]) == (1, "missing")


@pytest.mark.parametrize(
    ("words", "error"),
    [(["--host-root={}/none"], "--host-root"), (["--host-root={}", "--root-dir=/usr"], "under")],
)
def test_a_directory_that_is_not_there(host, words, error):
    done = cli("doctor", *(each.format(host) for each in words))
    assert (done.returncode, error in done.stderr) == (2, True)
