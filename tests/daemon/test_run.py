"""`run`, `status` and `rules` as real processes."""

import json
import os
import signal
import socket
import stat
import subprocess
import sys
from pathlib import Path

import pytest
from prometheus_client.parser import text_string_to_metric_families

from fakeplugin import FakePlugin
from pluginwatcher.model.rules import RULES
from tests.processes import start_process
from tests.support import FAKEPLUGIN, PLUGINWATCHER, Service, cli, cli_json, http_get, until

NAMES = {"csi": "fake.csi.example.com", "device": "example.com/fake", "dra": "fake.dra.example.com"}
HOSTILE = '\x1b[31m[bold]:smile:<x>&"\\\n\0\u202e'


@pytest.fixture
def fake_process(root, stack):
    def start(*words):
        process = start_process([*FAKEPLUGIN, *words, "--root-dir={root}"], root)
        stack.callback(process.kill)
        return process

    return start


def test_three_fakes_register_and_deregister(root, daemon, fake_process):
    service = daemon()
    plugins = [
        fake_process("csi"),
        fake_process("device", "--route=kubelet.sock"),
        fake_process("dra"),
    ]
    code, status = cli_json(
        "status", "--root-dir", root, *(f"--wait={name}" for name in NAMES.values())
    )
    assert (code, status["schema"]) == (0, 1)
    assert {
        (p["type"], p["name"], p["state"], p["reachable"], p["error"]) for p in status["plugins"]
    } == {
        (type_, NAMES[kind], "registered", True, None)
        for kind, type_ in {
            "csi": "CSIPlugin",
            "device": "DevicePlugin",
            "dra": "DRAPlugin",
        }.items()
    }
    plugins[1].send_signal(signal.SIGUSR1)
    service.wait_log("devices", capacity=2, allocatable=1)
    assert "registered  yes        1/2" in cli("status", "--root-dir", root).stdout
    assert [plugin.stop() for plugin in plugins] == [0, 0, 0]
    service.wait_log("removed", 3)
    assert {record["name"] for record in service.logged("deregistered")} == set(NAMES.values())
    assert cli_json("status", "--root-dir", root)[1]["plugins"] == []
    assert '{"call": "NodeGetInfo"}' in plugins[0].output


def test_status_gives_the_reason_and_the_next_retry(root, daemon, fake):
    service = daemon()
    fake("csi", faults="bad-version")
    fake("dra", faults="never-listens")
    service.wait_log("rejected")
    service.wait_log("unreachable")
    done = cli("status", "--root-dir", root, "--wait", NAMES["csi"], "--timeout=0.1")
    assert done.returncode == 1
    assert '"0.3.0"' in done.stderr
    assert "stale-socket" in done.stdout
    assert 'fix: List "1.0.0"' in done.stdout
    assert "more: pluginwatcher rules csi-version-unsupported" in done.stdout

    def waiting():
        plugins = cli_json("status", "--root-dir", root)[1]["plugins"]
        return [(p["state"], p["reachable"], p["retry_in"] is not None) for p in plugins]

    assert until(lambda: waiting()[0], expected=("rejected", True, True))
    assert waiting()[1][:2] == ("failed", False)


def test_wait_may_come_before_the_daemon(root, daemon, fake):
    with subprocess.Popen(
        [*PLUGINWATCHER, "status", "--root-dir", root, "--wait", NAMES["dra"]],
        stdout=subprocess.DEVNULL,
    ) as waiter:
        fake("dra")
        daemon()
    assert waiter.returncode == 0


def test_wait_can_ask_for_a_plugin_that_is_reachable(root, daemon, fake_process):
    service, plugin = daemon(), fake_process("csi")
    wait = ("status", "--root-dir", root, "--wait", NAMES["csi"])
    assert cli(*wait, "--reachable").returncode == 0
    plugin.send_signal(signal.SIGKILL)
    service.wait_log("unreachable")
    assert cli(*wait).returncode == 0
    done = cli(*wait, "--reachable", "--timeout=0.1")
    assert done.returncode == 1
    assert f"{NAMES['csi']} is not reachable after 0.1 s: " in done.stderr
    fake_process("csi")
    assert cli(*wait, "--reachable").returncode == 0


def test_a_service_socket_in_the_registry_warns_once(daemon, fake):
    service = daemon()
    fake("csi", faults="service-in-registry")
    service.wait_log("failed")
    clock = fake("dra", faults="bad-version")
    clock.wait_verdict(3)
    [warning] = service.logged("failed", rule="not-a-registration-socket")
    assert warning["level"] == "warning"


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_ends_it_cleanly_whatever_plugins_are_doing(root, daemon, fake, number):
    service = daemon()
    stuck = fake("csi", faults="NodeGetInfo=hang")
    waiting = fake("device", route="kubelet.sock", faults="GetDevicePluginOptions=hang")
    fake("dra", faults="never-answers")
    fake("device", name="example.com/flood", faults="flooding-stream")
    until(lambda: "NodeGetInfo" in stuck.calls and waiting.calls)
    assert service.stop(number) == 0
    assert not os.path.lexists(root / "pluginwatcher.sock")
    assert not os.path.lexists(root / "device-plugins/kubelet.sock")
    assert all(json.loads(line) for line in service.lines)


def test_it_starts_again_after_sigkill(root, daemon, fake):
    first = daemon()
    plugins = [fake("csi"), fake("device", route="kubelet.sock")]
    assert [plugin.wait_verdict() for plugin in plugins] == [(True, "")] * 2
    first.stop(signal.SIGKILL)
    assert cli("status", "--root-dir", root).returncode == 2
    daemon()
    assert [plugin.wait_verdict(2) for plugin in plugins] == [(True, "")] * 2


def test_it_outlives_the_reader_of_its_log(root, fake):
    with subprocess.Popen(
        [*PLUGINWATCHER, "run", "--root-dir", root], stderr=subprocess.PIPE
    ) as process:
        try:
            process.stderr.readline()
            process.stderr.close()
            assert fake("csi").wait_verdict() == (True, "")
        finally:
            process.terminate()
    assert process.returncode == 0


def listing(root):
    return {path: path.lstat().st_ino for path in root.rglob("*")}


def test_it_refuses_another_daemons_root(root, daemon, fake):
    daemon()
    fake("device", route="kubelet.sock").wait_verdict()
    before = listing(root)
    done = cli("run", "--root-dir", root)
    assert (done.returncode, "another pluginwatcher" in done.stderr) == (2, True)
    assert listing(root) == before


@pytest.mark.parametrize(
    "sign", ["device-plugins/kubelet.sock", "pod-resources/kubelet.sock", "process"]
)
def test_it_refuses_a_kubelets_root(root, stack, sign):
    if sign == "process":
        (root / "plugins_registry").mkdir()
        words = ["/usr/bin/kubelet", "-c", "read line", "-", "--root-dir", str(root)]
        stack.enter_context(subprocess.Popen(words, executable="/bin/sh", stdin=subprocess.PIPE))
    else:
        (root / sign).parent.mkdir()
        listener = stack.enter_context(socket.socket(socket.AF_UNIX))
        listener.bind(str(root / sign))
        listener.listen()
    before = listing(root)
    done = cli("run", "--root-dir", root)
    assert (done.returncode, "a kubelet" in done.stderr) == (2, True)
    assert listing(root) == before


def test_the_status_socket_is_private_and_no_port_is_open(root, daemon):
    pid = daemon().process.pid
    assert stat.S_IMODE((root / "pluginwatcher.sock").stat().st_mode) == 0o600
    held = {os.readlink(fd) for fd in Path(f"/proc/{pid}/fd").iterdir()}
    rows = [
        line.split()
        for table in ("tcp", "tcp6")
        if (path := Path(f"/proc/{pid}/net/{table}")).exists()
        for line in path.read_text().splitlines()[1:]
    ]
    assert not held & {f"socket:[{row[9]}]" for row in rows}


def test_a_long_and_awkward_root(root, stack):
    odd = root / ("a,b?c %41" + "d" * 120)
    stack.enter_context(Service("run", "--root-dir", odd))
    stack.enter_context(FakePlugin("device", odd))
    assert cli("status", "--root-dir", odd, "--wait", NAMES["device"]).returncode == 0


@pytest.mark.parametrize(
    ("words", "text"),
    [
        (["run"], "--root-dir"),
        (["run", "--root-dir="], "empty"),
        (["run", "--root-dir=/dev/null/x"], "cannot use /dev/null/x"),
        (["run", "--root-dir={}", "--http-endpoint=9808"], "HOST:PORT"),
        (["run", "--root-dir={}", "--kubelet-version=1.30"], "knows 1.31, 1.32"),
        (
            [
                *("run", "--root-dir={}", "--kubelet-version=v1.36.3+k3s1"),
                "--feature-gates=DynamicResourceAllocation=false",
            ],
            "locked to true in kubelet 1.36",
        ),
        (["run", "--root-dir={}", "--feature-gates=Nope=true"], '"Nope" is unknown'),
        (["run", "--root-dir={}", "--feature-gates=DisableNodeKubeProxyVersion"], "true or false"),
        (["run", "--root-dir={}", "--register-node=maybe"], "true or false"),
        (["run", "--root-dir={}", "--register-with-taints=a=b"], "key[=value]:effect"),
        (["run", "--root-dir={}", "--register-with-taints=a:NoExecute,a=b:NoExecute"], "twice"),
        (["run", "--root-dir={}", "--node-labels=a b=c"], "not a valid label"),
        (["run", "--root-dir={}", "--node-labels=node-role.kubernetes.io/x="], "reserved"),
        (["run", "--root-dir={}", "--kubeconfig=x"], "--node-name"),
        (["run", "--root-dir={}", "--kubeconfig=x", "--in-cluster"], "not both"),
        (["run", "--root-dir={}", "--node-name=a_b"], "DNS subdomain"),
        (["run", "--root-dir={}", "--node-name=n", "--kubeconfig={}/none"], "No such file"),
        (["run", "--root-dir={}", "--device-plugin-dir={0}/plugins_registry"], "in the registry"),
        (["status", "--root-dir={}"], "no pluginwatcher is running"),
        (["status", "--root-dir={}", "--timeout=nan"], "seconds"),
        (["status", "--root-dir={}", "--reachable"], "needs --wait"),
        (["rules", "node-id-to-long"], "did you mean node-id-too-long?"),
    ],
)
def test_bad_input_is_exit_2_and_changes_nothing(root, words, text):
    done = cli(*(word.format(root) for word in words))
    assert done.returncode == 2
    assert text in done.stderr
    assert list(root.iterdir()) == []


@pytest.mark.parametrize(
    "content",
    [
        "",
        "just words SECRET",
        "users:\n- name: u\n  user: {token: SECRET\n",
        "clusters: []\ncontexts: []\nusers: [{name: u, user: {token: [SECRET]}}]",
        "current-context: c\nclusters: []\ncontexts: [{name: c, context: {cluster: none}}]",
        "current-context: c\nclusters: [{name: k, cluster: {server: SECRET}}]\n"
        "contexts: [{name: c, context: {cluster: k}}]",
    ],
    ids=range(6),
)
def test_a_bad_kubeconfig_is_explained_and_never_quoted(root, content):
    (root / "config").write_text(content)
    done = cli("run", "--root-dir", root / "r", "--node-name=n", "--kubeconfig", root / "config")
    assert (done.returncode, "cannot use the kubeconfig" in done.stderr) == (2, True)
    assert "SECRET" not in done.stderr


def test_a_flag_that_needs_the_extra_says_how_to_get_it(root):
    code = "import sys; sys.modules['aiohttp'] = None; from pluginwatcher.cli import main; main()"
    words = ["run", "--root-dir", root, "--http-endpoint=127.0.0.1:0"]
    done = subprocess.run(
        [sys.executable, "-c", code, *words], capture_output=True, text=True, timeout=60
    )
    assert (done.returncode, "pluginwatcher[node]" in done.stderr) == (2, True)


def samples(port):
    families = text_string_to_metric_families(http_get(port, "/metrics")[1])
    return {
        (s.name, *(s.labels[key] for key in sorted(s.labels))): s.value
        for f in families
        for s in f.samples
    }


def test_http(root, daemon, fake):
    service = daemon("--http-endpoint=127.0.0.1:0")
    port, plugin = service.port, fake("device", faults="no-recreate")
    refused = fake("dra", type=HOSTILE, faults="no-recreate")
    for event in ("registered", "devices", "rejected"):
        service.wait_log(event)
    found = samples(port)
    assert found["plugin_manager_total_plugins", str(plugin.socket), "actual_state_of_world"] == 1
    assert found["plugin_manager_total_plugins", str(refused.socket), "desired_state_of_world"] == 1
    assert (
        "plugin_manager_total_plugins",
        str(refused.socket),
        "actual_state_of_world",
    ) not in found
    assert found["pluginwatcher_registrations_total", "rejected", "other"] >= 1
    assert found["pluginwatcher_registration_duration_seconds_count", "DevicePlugin"] == 1
    assert found["pluginwatcher_devices", NAMES["device"], "allocatable"] == 2
    assert found["pluginwatcher_findings", "unknown-plugin-type", "error"] == 1
    assert len(json.loads(http_get(port, "/status")[1])["plugins"]) == 2
    assert [http_get(port, path)[0] for path in ("/healthz", "/readyz", "/other")] == [
        200,
        200,
        404,
    ]
    assert http_get(port, "/status", "POST")[0] == 405
    with socket.create_connection(("127.0.0.1", port)) as client:
        client.sendall(b"\x00\xff nonsense\r\n\r\n")
        assert b" 400 " in client.recv(100)
    assert (
        "cannot listen"
        in cli("run", "--root-dir", root / "b", f"--http-endpoint=127.0.0.1:{port}").stderr
    )

    (root / "plugins_registry").rename(root / "away")
    until(lambda: http_get(port, "/healthz")[0], expected=503)
    (root / "away").rename(root / "plugins_registry")
    until(lambda: http_get(port, "/healthz")[0], expected=200)


def test_hostile_text_stays_text_everywhere(root, fake):
    file = os.fsdecode(b'\xff\x1b[2J\n"x-reg.sock')
    plugins = [
        fake("dra", name=HOSTILE, file=file, endpoint="d.sock"),
        fake("csi", name=HOSTILE + "2", file="2.sock", shared=True),
        fake("csi", type=HOSTILE, versions=[HOSTILE], file="3.sock", shared=True),
    ]
    words = ["run", "--root-dir", root, "--http-endpoint=127.0.0.1:0"]
    with subprocess.Popen([*PLUGINWATCHER, *words], stderr=subprocess.PIPE, text=True) as process:
        try:
            port = int(process.stderr.readline().rpartition("port=")[2])
            told = [plugin.wait_verdict()[1] for plugin in plugins]
            until(lambda: "pending" not in http_get(port, "/status")[1])
            outputs = [http_get(port, "/metrics")[1], cli("status", "--root-dir", root).stdout]
            outputs.append(cli("doctor", "--root-dir", root, "--get-info").stdout)
            assert samples(port)
        finally:
            process.terminate()
        outputs.append(process.stderr.read())
    assert all(error.isprintable() for error in told)
    assert all(line.isprintable() for output in outputs for line in output.split("\n"))
    assert all(line.startswith("20") for line in outputs[-1].splitlines())
    assert r"\x1b[31m[bold]:smile:<x>" in outputs[1]


def test_rules():
    listed = cli("rules").stdout
    assert all(f"\n{id_} " in listed for id_ in RULES)
    assert "driverNodeID must not be empty" in cli("rules", "node-id-empty").stdout
    assert len(cli_json("rules")[1]["rules"]) == len(RULES)
