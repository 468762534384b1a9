"""`doctor` and `monitor` with no API server. tests/e2e plants faults under a real kubelet."""

import json
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from pluginwatcher.doctor.saving import load
from tests.support import CHECKOUT, PLUGINWATCHER, Service, cli, cli_json, http_get, rules_in, until

# Ends the process at the first attempt to change a file, send on a socket or start a program.
AUDITED = """
import os, sys
FORBIDDEN = {"os.mkdir", "os.remove", "os.rename", "os.rmdir", "os.link", "os.symlink", "os.chmod",
             "os.kill", "socket.bind", "socket.sendto", "socket.sendmsg", "subprocess.Popen"}
def audit(event, args):
    if event in FORBIDDEN or event == "open" and args[2] & (os.O_WRONLY | os.O_RDWR | os.O_CREAT):
        print("forbidden:", event, args, file=sys.stderr, flush=True)
        os._exit(99)
sys.addaudithook(audit)
sys.modules["grpc"] = sys.modules["httpcore2"] = None
from pluginwatcher.cli import main
main()
"""


def about(root, report):
    """Other tests' plugins share this machine, so only what lies under the root counts."""
    return {
        (f["rule"], f["subject"].rpartition("/")[2]): f
        for f in report["findings"]
        if f["subject"].startswith(str(root))
    }


@pytest.fixture
def listener(root, stack):
    (root / "plugins_registry").mkdir()

    def bind(name, backlog=None):
        bound = stack.enter_context(socket.socket(socket.AF_UNIX))
        bound.bind(str(root / "plugins_registry" / name))
        if backlog is not None:
            bound.listen(backlog)
        return bound

    return bind


def test_four_kinds_of_stale_socket(root, listener, stack):
    registry = root / "plugins_registry"
    listener("refused")
    listener("full", backlog=0)
    stack.enter_context(socket.socket(socket.AF_UNIX)).connect(str(registry / "full"))
    listener("denied", backlog=5)
    (registry / "denied").chmod(0)
    (registry / "missing").symlink_to("nowhere")
    command = ["unshare", "--user", *PLUGINWATCHER, "doctor", "--format=json", "--root-dir", root]
    done = subprocess.run(command, capture_output=True, timeout=60)
    found = about(root, json.loads(done.stdout))
    assert done.returncode == 1
    for name, text in {
        "refused": "refused",
        "full": "timed out",
        "denied": "denied",
        "missing": "missing",
    }.items():
        assert text in found.pop(("stale-socket", name))["message"]
    assert found == {}


def test_it_only_looks(root, listener, fake):
    spy = listener("spy-reg.sock", backlog=5)
    listener("dead-reg.sock")
    plugin = fake("csi")
    done = subprocess.run(
        [sys.executable, "-B", "-c", AUDITED, "doctor", "--root-dir", root],
        capture_output=True,
        text=True,
    )
    assert (done.returncode, done.stderr) == (1, "")
    assert "stale-socket" in done.stdout
    with spy.accept()[0] as connection:
        assert connection.recv(100) == b""
    assert plugin.calls == []


def test_the_audit_would_notice_a_write(root):
    code = AUDITED.replace('sys.modules["grpc"] = sys.modules["httpcore2"] = None', "")
    done = subprocess.run(
        [sys.executable, "-B", "-c", code, "run", "--root-dir", root],
        capture_output=True,
        timeout=60,
    )
    assert done.returncode == 99


def test_the_table_looks_only_for_a_csi_driver_in_the_csinode(root, fake):
    fake("csi")
    fake("dra")
    lines = cli("doctor", "--root-dir", root).stdout.splitlines()
    rows = [line.split() for line in lines if "  plugins_registry/" in line]
    assert {row[1]: row[3] for row in rows} == {"CSIPlugin": "?", "DRAPlugin": "-"}


def test_a_missing_registry_is_reported_and_not_made(root):
    code, report = cli_json("doctor", "--root-dir", root)
    assert (code, list(about(root, report))) == (1, [("registry-unwatchable", "plugins_registry")])
    assert list(root.iterdir()) == []
    assert cli("doctor", "--root-dir", root / "none").returncode == 2


def test_no_api_access_is_unknown_and_an_expected_plugin_is_missed(root, fake):
    fake("csi")
    code, report = cli_json(
        "doctor",
        "--root-dir",
        root,
        "--expect=fake.csi.example.com",
        "--expect=absent.io",
        "--expect=a.io/b",
    )
    subjects = {(f["rule"], f["subject"]) for f in report["findings"]}
    assert code == 1
    assert subjects >= {
        ("unknown", "API server"),
        ("unknown", "a.io/b"),
        ("expected-missing", "absent.io"),
    }
    assert ("expected-missing", "fake.csi.example.com") not in subjects


@pytest.mark.parametrize(
    ("kind", "fault", "rule"),
    [
        ("csi", "hidden-socket", "socket-ignored"),
        ("csi", "long-path", "socket-path-too-long"),
        ("csi", "wrong-service", "not-a-registration-socket"),
        ("csi", "dead-endpoint", "endpoint-dead"),
        ("csi", "unix-endpoint", "endpoint-not-a-path"),
        ("csi", "bad-type", "unknown-plugin-type"),
        ("csi", "slow-getinfo", "getinfo-timeout"),
        ("device", "bad-name", "resource-name-invalid"),
        ("dra", "bad-version", "dra-service-unsupported"),
    ],
)
def test_get_info_adds_one_call_and_its_checks(root, fake, kind, fault, rule):
    plugin = fake(kind, faults=fault)
    _, report = cli_json("doctor", "--root-dir", root, "--get-info")
    assert list(about(root, report)) == [(rule, plugin.socket.name)]
    assert set(plugin.calls) <= {"GetInfo"}


@pytest.mark.parametrize("is_frozen", [False, True])
def test_a_driver_in_a_frozen_cgroup(root, fake, tmp_path, is_frozen):
    """A test may not freeze a cgroup, so doctor is shown files like the kernel's."""
    plugin = fake("csi")
    for line in Path("/proc/self/cgroup").read_text().splitlines():
        _, controller, path = line.split(":", 2)
        folder = tmp_path / f"./{controller}{path}"
        folder.mkdir(parents=True, exist_ok=True)
        if controller == "freezer":
            (folder / "freezer.state").write_text("FROZEN\n" if is_frozen else "THAWED\n")
        elif not controller:
            (folder / "cgroup.events").write_text(f"populated 1\nfrozen {is_frozen:d}\n")
    apart = ["unshare", "-Urm", "sh", "-c", 'mount --bind "$0" /sys/fs/cgroup && exec "$@"']
    doctor = [*PLUGINWATCHER, "doctor", "--format=json", "--root-dir", root]
    done = subprocess.run([*apart, tmp_path, *doctor], capture_output=True, timeout=60)
    found = about(root, json.loads(done.stdout))
    assert list(found) == [("endpoint-dead", plugin.socket.name)] * is_frozen
    assert all("its cgroup is frozen" in each["message"] for each in found.values())


def test_expect_takes_whole_names_and_points_to_the_cause(root, listener):
    listener("csi-a.example.com.sock", backlog=5)
    listener("dead.io-reg.sock")
    names = ["csi-a.example.com", "example.com", "plugins", "dead.io"]
    _, report = cli_json("doctor", "--root-dir", root, *(f"--expect={name}" for name in names))
    missing = {f["subject"]: f for f in report["findings"] if f["rule"] == "expected-missing"}
    assert list(missing) == names[1:]
    assert "see stale-socket" in missing["dead.io"]["message"]
    assert list(about(root, report)) == [("stale-socket", "dead.io-reg.sock")]


def test_inotify_near_its_limit(root, listener):
    """In namespaces of its own, where it sees only the hog."""
    hog = "import ctypes, subprocess, sys\n"
    hog += "for _ in range(9): ctypes.CDLL(None).inotify_init()\nsubprocess.run(sys.argv[1:])"
    script = 'echo 10 > /proc/sys/user/max_inotify_instances && exec "$@"'
    jail = ["unshare", "-Urpf", "--mount-proc", "sh", "-c", script, "sh", sys.executable, "-c", hog]
    done = subprocess.run(
        [*jail, *PLUGINWATCHER, "doctor", "--root-dir", root],
        capture_output=True,
        text=True,
        timeout=60,
    )
    assert "holds 9 of the 10 that user.max_inotify_instances allows" in done.stdout


def test_monitor_is_woken_by_file_events_and_logs_each_change_once(root, listener):
    words = ["--root-dir", root, "--http-endpoint=127.0.0.1:0", "--grace=0.2", "--interval=3600"]
    path = root / "plugins_registry/dead-reg.sock"
    with Service("monitor", *words) as monitor:
        until(lambda: http_get(monitor.port, "/readyz")[0], expected=200)
        listener(path.name)
        monitor.wait_log("found", subject=str(path))
        assert "stale-socket" in rules_in(json.loads(http_get(monitor.port, "/status")[1]))
        assert 'pluginwatcher_sockets{reach="refused"} 1.0' in http_get(monitor.port, "/metrics")[1]
        path.unlink()
        monitor.wait_log("resolved", subject=str(path))
        path.parent.rmdir()
        until(lambda: http_get(monitor.port, "/healthz")[0], expected=503)
        assert monitor.stop() == 0
    assert len(monitor.logged("found", subject=str(path))) == 1
    assert list(root.iterdir()) == []


def test_an_expected_plugin_that_is_absent_has_a_gauge(root, listener):
    listener("here.io-reg.sock", backlog=50)
    (root / "pod-resources").mkdir()
    listener("../pod-resources/kubelet.sock", backlog=50)  # with no kubelet, no plugin is healthy
    words = ["--root-dir", root, "--http-endpoint=127.0.0.1:0", "--grace=0", "--node-name=n"]
    with Service("monitor", *words, "--expect=here.io", "--expect=absent.io") as monitor:
        monitor.wait_log("found", rule="expected-missing")
        metrics = http_get(monitor.port, "/metrics")[1]
    gauge = 'pluginwatcher_plugin_healthy{{name="{}",node="n",type="other"}} {}'.format
    assert gauge("here.io", 1.0) in metrics
    assert gauge("absent.io", 0.0) in metrics


def test_a_loop_of_links_among_the_services_is_passed_over(root, listener):
    (root / "plugins").mkdir()
    (root / "plugins/loop").symlink_to("loop")
    listener("dead-reg.sock")
    _, report = cli_json("doctor", "--root-dir", root)
    assert list(about(root, report)) == [("stale-socket", "dead-reg.sock")]


@pytest.mark.parametrize("limit", ["instances", "watches"])
def test_monitor_runs_on_and_reports_when_inotify_is_exhausted(root, listener, limit):
    script = f'echo 0 > /proc/sys/user/max_inotify_{limit} && exec "$@"'
    words = ["--root-dir", root, "--http-endpoint=127.0.0.1:0", "--grace=0", "--interval=0.2"]
    with Service("monitor", *words, prefix=["unshare", "-Ur", "sh", "-c", script, "sh"]) as monitor:
        found = monitor.wait_log("found", rule="inotify-exhausted")
        assert f"max_user_{limit}" in found["message"]
        listener("dead-reg.sock")
        monitor.wait_log("found", rule="stale-socket")
        assert http_get(monitor.port, "/healthz")[0] == 200


def test_with_no_kubelet_the_root_that_was_last_used_is_taken():
    bind = "import socket, sys; socket.socket(socket.AF_UNIX).bind(sys.argv[1])"
    script = "mount -t tmpfs none /var/lib"
    for root in ("/var/lib/kubelet", "/var/lib/k0s/kubelet"):
        script += f" && mkdir -p {root}/pod-resources {root}/plugins_registry"
        script += f" && {sys.executable} -c '{bind}' {root}/pod-resources/kubelet.sock"
    apart = ["unshare", "-Urpfn", "--mount-proc", "sh", "-c", f'{script} && exec "$@"', "sh"]
    done = subprocess.run(
        [*apart, *PLUGINWATCHER, "doctor", "--format=json"], capture_output=True, timeout=60
    )
    report = json.loads(done.stdout)
    assert (report["root_dir"], rules_in(report, "error")) == (root, {"kubelet-down"})


def test_a_deleted_service_socket_is_traced_past_a_covered_mount(tmp_path):
    """The mount table still lists an older mount at the root, and the driver has another path."""
    script = """mount -t tmpfs none /var/lib; mkdir /var/lib/kubelet
        mount -t tmpfs none /var/lib/kubelet; mount -t tmpfs none /var/lib
        mkdir -p /var/lib/kubelet/plugins_registry /var/lib/kubelet/plugins/a.io /var/lib/csi
        mount --bind /var/lib/kubelet/plugins/a.io /var/lib/csi; mkfifo up
        "$1" -u "$0" /var/lib/csi/csi.sock >up & read _ <up; rm /var/lib/csi/csi.sock
        "$@" doctor --root-dir=/var/lib/kubelet --save=evidence.json || true"""
    apart = ["unshare", "-Urpfn", "--mount-proc", "sh", "-ec", script]
    listener = CHECKOUT / "tests/e2e/plugins/listener.py"
    subprocess.run([*apart, listener, *PLUGINWATCHER], cwd=tmp_path, check=True, timeout=60)
    lost = load(tmp_path / "evidence.json").machine.sockets.lost
    assert [each.path for each in lost] == ["/var/lib/kubelet/plugins/a.io/csi.sock"]


def test_a_kubelet_that_we_cannot_see_is_unknown_until_its_socket_is_dead(root, listener):
    def rules():
        hidden = ["unshare", "-Urpf", "--mount-proc", *PLUGINWATCHER, "doctor", "--format=json"]
        done = subprocess.run([*hidden, "--root-dir", root], capture_output=True, timeout=60)
        return [f["rule"] for f in json.loads(done.stdout)["findings"] if f["subject"] == "kubelet"]

    assert rules() == ["unknown"]
    (root / "pod-resources").mkdir()
    own = listener("../pod-resources/kubelet.sock", backlog=5)
    assert rules() == []
    own.close()
    assert rules() == ["kubelet-down"]
