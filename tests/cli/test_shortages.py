"""Short of descriptors, threads or disk, a command works or exits 2 with the cause."""

import json
import os
import re
import socket
import subprocess
import sys

import pytest

from tests.checking import fake_command
from tests.manifests import CSI
from tests.support import PLUGINWATCHER, Service, cli, http_get, until

HTTP = "--http-endpoint=127.0.0.1:0"


def under(prefix, *words):
    words = [*prefix, *PLUGINWATCHER, *map(str, words)]
    done = subprocess.run(words, capture_output=True, text=True, timeout=120)
    assert "Traceback" not in done.stderr, done.stderr
    return done


def with_descriptors(count):
    return ["prlimit", f"--nofile={count}"]


def with_threads(count):
    """The limit counts all of a user's threads and does not apply to root, so use a new user."""
    as_root = [
        "setpriv",
        f"--ruid={2**30 + os.getpid()}",
        "--bounding-set=-sys_resource,-sys_admin",
    ]
    user = as_root if os.geteuid() == 0 else ["unshare", "--map-current-user"]
    return [*user, "prlimit", f"--nproc={count}"]


def least_that_it_asks_for(shortage, *words):
    """Run a command under a low limit, and return the prefix that gives what its error asks for."""
    if shortage == "descriptors":
        done = under(with_descriptors(8), *words)
        assert (done.returncode, "ulimit -n" in done.stderr) == (2, True), done.stderr
        return with_descriptors(int(re.search(r"at least (\d+)", done.stderr)[1]))
    done = under(with_threads(1), *words)
    assert (done.returncode, "ulimit -u" in done.stderr) == (2, True), done.stderr
    return with_threads(1 + int(re.search(r"needs (\d+)", done.stderr)[1]))


each_shortage = pytest.mark.parametrize("shortage", ["descriptors", "threads"])


@each_shortage
@pytest.mark.slow
def test_check_refuses_or_works(shortage):
    plugin = fake_command("csi --route=none --endpoint={csi_socket}")
    words = ["check", "--settle=0", "--only=registration,kubelet-restart", "--", *plugin]
    done = under(least_that_it_asks_for(shortage, *words), *words)
    assert done.returncode == 0, done.stdout + done.stderr


@each_shortage
def test_run_refuses_or_works(root, fake, shortage):
    words = ["run", "--root-dir", root, HTTP]
    with Service(*words, prefix=least_that_it_asks_for(shortage, *words)) as service:
        assert fake("csi").wait_verdict(timeout=30) == (True, "")
        assert http_get(service.port, "/healthz")[0] == 200
        assert service.stop() == 0


@each_shortage
@pytest.mark.slow
def test_doctor_and_monitor_refuse_or_work(root, fake, shortage):
    def types_in(report):
        """It also sees the plugins of the tests that run beside this one."""
        return [each["type"] for each in report["plugins"] if each["socket"].startswith(f"{root}/")]

    for number in range(20):
        fake("dra", name=f"n{number}.example.com")
    words = ["--root-dir", root, "--get-info"]
    doctor = ["doctor", "--format=json", *words]
    report = json.loads(under(least_that_it_asks_for(shortage, *doctor), *doctor).stdout)
    assert types_in(report) == ["DRAPlugin"] * 20
    assert [each for each in report["findings"] if str(root) in each["subject"]] == []
    words = ["monitor", *words, HTTP]
    with Service(*words, prefix=least_that_it_asks_for(shortage, *words)) as service:
        until(lambda: http_get(service.port, "/readyz")[0], expected=200)
        assert types_in(json.loads(http_get(service.port, "/status")[1])) == ["DRAPlugin"] * 20


def test_status_rules_and_lint_need_next_to_nothing(root, daemon, tmp_path):
    daemon()
    (tmp_path / "csi.yaml").write_text(CSI)
    for words in (["rules"], ["status", "--root-dir", root], ["lint", tmp_path]):
        assert under([*with_threads(1), *with_descriptors(8)], *words).returncode == 0


def test_a_command_gets_the_limit_that_we_were_given(tmp_path):
    note = f'ulimit -Sn > {tmp_path}/limit; exec "$@"'
    words = ["check", "--only=socket", "--settle=0", "--", "sh", "-c", note, "-"]
    assert under(with_descriptors("300:"), *words, *fake_command("dra")).returncode == 0
    assert (tmp_path / "limit").read_text() == "300\n"


def test_a_daemon_raises_its_own_limit_but_not_an_exec_plugins(root, tmp_path):
    note = f"echo $(ulimit -Sn) $(prlimit -p $PPID -n --noheadings -o SOFT) > {tmp_path}/limits"
    plugin = {"command": "sh", "args": ["-c", note], "interactiveMode": "Never"}
    plugin["apiVersion"] = "client.authentication.k8s.io/v1"
    config = {
        "current-context": "c",
        "contexts": [{"name": "c", "context": {"cluster": "k", "user": "u"}}],
        "clusters": [{"name": "k", "cluster": {"server": "https://127.0.0.1:1"}}],
        "users": [{"name": "u", "user": {"exec": plugin}}],
    }
    (tmp_path / "config").write_text(json.dumps(config))
    words = ["run", "--root-dir", root, "--node-name=n", "--kubeconfig", tmp_path / "config"]
    assert "did not print an ExecCredential" in under(with_descriptors("300:900"), *words).stderr
    assert (tmp_path / "limits").read_text() == "300 900\n"


@pytest.mark.parametrize("inodes", range(1, 6))
def test_run_names_a_full_disk(root, inodes):
    script = f'mount -t tmpfs -o nr_inodes={inodes} full {root} && exec timeout 60 "$@"'
    done = under(["unshare", "-rm", "sh", "-c", script, "-"], "run", "--root-dir", root)
    assert (done.returncode, "No space left" in done.stderr) == (2, True), done.stderr


@pytest.mark.parametrize("option", ["nr_inodes=10", "size=4k"])
def test_check_does_not_blame_the_plugin_for_a_full_disk(option):
    # The mount comes after the imports, since Python or the checkout may be under /tmp.
    program = f"""
import subprocess, pluginwatcher.host.limits, pluginwatcher.cli.check
subprocess.run(["mount", "-t", "tmpfs", "-o", "{option}", "full", "/tmp"], check=True)
pluginwatcher.cli.main(["check", "--", "true"])
"""
    words = ["unshare", "-rm", sys.executable, "-c", program]
    done = subprocess.run(words, capture_output=True, text=True, timeout=60)
    assert (done.returncode, done.stderr[:12]) == (2, "Error: /tmp "), done.stderr


@pytest.mark.parametrize("command", ["run", "monitor"])
def test_idle_clients_leave_the_descriptors_to_plugins(root, stack, fake, command):
    fake("dra")
    words = [command, "--root-dir", root, HTTP]
    service = stack.enter_context(Service(*words, prefix=with_descriptors(64)))
    port = service.port
    until(lambda: http_get(port, "/readyz")[0], expected=200)
    for number in range(200):
        client = stack.enter_context(socket.create_connection(("127.0.0.1", port)))
        client.sendall(b"GET /healthz HTTP/1.1\r\nHost: a\r\n\r\n"[: number % 35])
    assert http_get(port, "/healthz")[0] == 200
    assert len(os.listdir(f"/proc/{service.process.pid}/fd")) < 40
    if command == "run":
        assert fake("csi").wait_verdict(timeout=30) == (True, "")
    assert service.logged("internal") + service.logged("failed") == []


@pytest.mark.slow
def test_status_clients_that_never_read_are_displaced(root, stack, daemon):
    service = daemon(prefix=with_descriptors(256))
    # Dead sockets with long paths make a status that no socket's buffer can hold.
    folder = root.joinpath("plugins_registry", *["d" * 250] * 14)
    folder.mkdir(parents=True)
    for number in range(100):
        os.mknod(folder / f"{number}.sock", 0o140600)
    until(lambda: cli("status", "--root-dir", root).stdout.count(".sock") >= 100)
    for _ in range(60):
        stack.enter_context(socket.socket(socket.AF_UNIX)).connect(f"{root}/pluginwatcher.sock")
    assert cli("status", "--root-dir", root).returncode == 0
    held = [f"/proc/{service.process.pid}/fd/{n}" for n in range(256)]
    until(lambda: sum(link_of(path).startswith("socket:") for path in held) < 30)


def link_of(path):
    try:
        return os.readlink(path)
    except FileNotFoundError:
        return ""


def test_a_client_that_cannot_be_accepted_is_logged_and_waits(daemon):
    service = daemon(HTTP)
    service.limit_descriptors(3)
    with socket.create_connection(("127.0.0.1", service.port), timeout=30) as client:
        client.sendall(b"GET /healthz HTTP/1.0\r\n\r\n")
        assert "ulimit -n" in service.wait_log("internal")["message"]
        service.limit_descriptors(1024)
        assert b" 200 " in client.recv(100)
    assert len(service.logged("internal")) == 1
