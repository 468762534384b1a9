"""Init containers, native sidecars, hooks and probes."""

import asyncio
import subprocess
import sys

import pytest

from pluginwatcher.model.podspec import Action, Container, Probe
from pluginwatcher.sandbox.actions import perform
from tests.sandbox.pods import (
    IDLE,
    empty,
    eventually,
    host,
    isolated,
    new_node,
    printed,
    sh,
    skip_ahead,
)

LOG = host("/log", "/log")
# It is healthy for as long as the file /log/healthy exists.
SERVER = """
import http.server, os, signal, ssl, sys, time
signal.signal(signal.SIGTERM, lambda *_: os._exit(0))
is_healthy = lambda: os.path.exists("/log/healthy")
if sys.argv[1] == "grpc":
    import concurrent.futures, grpc
    def check(request, _):
        return bytes([8, 1 if is_healthy() and request.endswith(b"/healthz") else 2])
    methods = {"Check": grpc.unary_unary_rpc_method_handler(check)}
    handler = grpc.method_handlers_generic_handler("grpc.health.v1.Health", methods)
    server = grpc.server(concurrent.futures.ThreadPoolExecutor(), [handler])
    server.add_insecure_port("0.0.0.0:9808")
    server.start()
    time.sleep(600)
class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        is_right = (self.path, self.headers["X-Probe"]) == ("/healthz", "yes")
        self.send_response(200 if is_right and is_healthy() else 500)
        self.end_headers()
with http.server.HTTPServer(("", 9808), Handler) as server:
    if sys.argv[2] == "HTTPS":
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain("/log/key.pem")
        server.socket = context.wrap_socket(server.socket, server_side=True)
    while is_healthy() or sys.argv[1] != "tcpSocket":
        server.handle_request()
time.sleep(600)
"""


def run(script):
    return Action(kind="exec", command=("sh", "-c", script))


def logging(name, **fields):
    script = f"trap 'echo stop {name} >> /log/all; exit' TERM; echo start {name} >> /log/all; "
    return sh(f"{script}sleep 600 & wait", LOG, name=name, **fields)


def started(name):
    return Probe(action=run(f"grep -q 'start {name}' /log/all"), timeout=30)


async def test_the_order_of_starting_and_stopping(node):
    pod = await node.start(
        isolated(
            sh("sleep 0.1; echo init >> /log/all", LOG, name="init", role="init"),
            logging("first", role="native sidecar", startup_probe=started("first")),
            logging("second", role="native sidecar", startup_probe=started("second")),
            logging("main", startup_probe=started("main"), pre_stop=run("echo hook >> /log/all")),
        )
    )
    await eventually(pod, lambda: pod.is_ready)
    assert (await pod.terminate(30), pod.exits, pod.events) == ({}, [], [])
    assert node.path("/log/all").read_text().splitlines() == [
        *("init", "start first", "start second", "start main"),
        *("hook", "stop main", "stop second", "stop first"),
    ]


async def test_a_failed_init_container_is_retried_before_anything_else_starts(node):
    script = "test -e /data/tried || { touch /data/tried; echo not yet; exit 4; }"
    pod = await node.start(isolated(sh(script, empty("/data"), name="i", role="init"), sh(IDLE)))
    await printed(pod, "idle")
    assert [(e.container, e.code, e.cause) for e in pod.exits] == [("i", 4, "init")]
    assert pod.last_output() == ["[i] not yet", "[main] idle"]


async def test_a_post_start_hook_holds_up_the_later_containers(node):
    hook = run("sleep 0.3; echo hook >> /log/all")
    pod = await node.start(isolated(sh(IDLE, LOG, post_start=hook), logging("later")))
    await eventually(pod, lambda: pod.is_ready and "later" in node.path("/log/all").read_text())
    assert node.path("/log/all").read_text().splitlines() == ["hook", "start later"]


@pytest.mark.parametrize(
    ("kind", "scheme", "port", "said"),
    [
        ("httpGet", "HTTP", 9808, ""),
        ("httpGet", "HTTPS", 9808, ""),
        ("httpGet", "HTTP", 1, "connection refused"),
        ("tcpSocket", "", 9808, "cannot run a tcpSocket hook"),
    ],
)
async def test_a_hook_needs_only_some_http_answer(node, kind, scheme, port, said):
    server = Container(
        name="main",
        command=(sys.executable, "-c", SERVER, "httpGet", "HTTP"),
        startup_probe=Probe(action=Action(kind="tcpSocket", port=9808), timeout=30),
        pre_stop=Action(kind=kind, scheme=scheme, port=port, path="/other"),
    )
    pod = await node.start(isolated(server))
    await eventually(pod, lambda: pod.is_ready)
    assert await pod.terminate(30) == {}
    assert [said in each.message for each in pod.events] == [True] * bool(said)


@pytest.mark.parametrize(("text", "number"), [("quit", 3), ("RTMIN+3", 37), ("nonsense", 15)])
async def test_the_stop_signal_of_the_image_is_sent(node, text, number):
    script = f"trap 'exit 7' {number}; echo idle; sleep 600 & wait"
    pod = await node.start(isolated(sh(script, stop_signal=text)))
    await printed(pod, "idle")
    assert (await pod.terminate(30), pod.last_exits[0].code) == ({}, 7)


async def test_a_pre_stop_hook_uses_up_the_grace_period(node):
    script = "trap 'echo stopping' TERM; echo idle; while :; do sleep 600 & wait; done"
    hook = run("touch /log/hook; until test -e /log/go; do sleep 0.01; done")
    pod = await node.start(isolated(sh(script, LOG, pre_stop=hook), grace_period=600))
    await printed(pod, "idle")
    stopping = asyncio.create_task(pod.terminate(600))
    await eventually(pod, node.path("/log/hook").exists)
    skip_ahead(400)
    node.path("/log/go").touch()
    await printed(pod, "stopping")
    skip_ahead(300)
    assert (await stopping)["main"].seconds < 300


async def test_a_hook_runs_in_the_container_and_its_failure_is_only_noted(node):
    hook = run("cat /own /proc/1/comm; echo $A $PWD; exit 3")
    pod = await node.start(
        isolated(sh(f"echo mine > /own; {IDLE}", env={"A": "b"}, working_dir="/w", pre_stop=hook))
    )
    await printed(pod, "idle")
    assert await pod.terminate(30) == {}
    [event] = pod.events
    assert (event.reason, event.container) == ("FailedPreStopHook", "main")
    assert event.message.endswith("exited with 3: mine sh b /w")


async def test_a_stand_in_has_no_shell_and_kill_runs_no_hook(node):
    pod = await node.start(
        isolated(
            sh(IDLE, LOG, is_stand_in=True, pre_stop=run("touch /log/stand-in")),
            sh(IDLE, LOG, name="other", pre_stop=run("echo ran >> /log/other")),
        )
    )
    await printed(pod, "idle")
    await printed(pod, "[other] idle")
    await pod.kill()
    await pod.start()
    await printed(pod, "idle", 2)
    await printed(pod, "[other] idle", 2)
    await pod.terminate(30)
    assert [(each.container, each.message) for each in pod.events] == [
        ("main", 'exec: "sh": executable file not found in $PATH')
    ]
    assert {p.name: p.read_text() for p in node.path("/log").iterdir()} == {"other": "ran\n"}


@pytest.mark.parametrize(("grace_period", "events"), [(30, 0), (20, 1)])
async def test_a_hook_that_we_cut_short_is_no_fault_of_the_pod(node, grace_period, events):
    container = sh(IDLE, LOG, pre_stop=run("touch /log/hook; sleep 600"))
    pod = await node.start(isolated(container, grace_period=grace_period))
    await printed(pod, "idle")
    stopping = asyncio.create_task(pod.terminate(20))
    await eventually(pod, node.path("/log/hook").exists)
    skip_ahead(20)
    assert (await stopping, len(pod.events)) == ({}, events)


@pytest.mark.parametrize(
    ("kind", "scheme", "failure"),
    [
        ("httpGet", "HTTP", "HTTP probe failed with statuscode: 500"),
        ("httpGet", "HTTPS", "HTTP probe failed with statuscode: 500"),
        ("tcpSocket", "", "connection refused"),
        ("grpc", "", "service unhealthy"),
        ("exec", "", "exited with 1"),
    ],
)
async def test_a_failed_liveness_probe_restarts_that_container_alone(node, kind, scheme, failure):
    node.path("/log").mkdir()
    node.path("/log/healthy").touch()
    if scheme == "HTTPS":
        words = "openssl req -x509 -newkey ed25519 -nodes -subj /CN=x -keyout -"
        node.path("/log/key.pem").write_bytes(subprocess.check_output(words.split()))
    action = Action(
        kind=kind,
        command=("test", "-e", "/log/healthy"),
        port=9808,
        path="/healthz",
        scheme=scheme,
        headers=(("X-Probe", "yes"),),
    )
    probe = Probe(action=action, period=300, timeout=30, failure_threshold=2)
    server = Container(
        name="server", command=(sys.executable, "-c", SERVER, kind, scheme), mounts=(LOG,)
    )
    pod = await node.start(isolated(sh(IDLE, LOG, liveness_probe=probe), server))
    await eventually(pod, lambda: pod.is_ready)
    assert (pod.exits, pod.events) == ([], [])
    node.path("/log/healthy").unlink()
    await eventually(pod, lambda: pod.is_failing_a_probe)
    skip_ahead(600)
    await eventually(pod, lambda: pod.exits)
    assert [(each.container, each.cause) for each in pod.exits] == [("main", "liveness probe")]
    assert failure in pod.events[0].message
    await printed(pod, "idle", 2)


@pytest.mark.parametrize("which", ["liveness_probe", "startup_probe"])
async def test_a_slow_starter_has_all_the_time_that_a_kubelet_gives(node, which):
    fifth_try = run("echo >> /tries; test $(wc -l < /tries) -ge 5")
    patient = Probe(action=fifth_try, period=60, timeout=30, failure_threshold=1)
    hasty = Probe(action=run("false"), period=0.1, timeout=30, failure_threshold=2)
    slow, broken = sh(IDLE, name="slow", **{which: patient}), sh(IDLE, **{which: hasty})
    pods = [await node.start(isolated(container)) for container in (slow, broken)]
    await eventually(pods[0], lambda: pods[0].is_ready)
    await eventually(pods[1], lambda: pods[1].exits)
    assert (pods[0].exits, pods[1].exits[0].cause) == ([], which.replace("_", " "))


async def test_a_probe_that_gets_no_answer_fails(node):
    probe = Probe(action=run("sleep 600"), period=0.1, timeout=0.2, failure_threshold=1)
    pod = await node.start(isolated(sh(IDLE, liveness_probe=probe)))
    await eventually(pod, lambda: pod.exits)
    assert pod.events[0].message == "Liveness probe failed: no answer within 0.2 s"


async def test_a_probe_that_cannot_be_run_and_a_failed_post_start_are_noted(node):
    action = Action(kind="exec", command=("no-such-program",))
    probe = Probe(action=action, period=0.1, timeout=30, failure_threshold=1)
    pod = await node.start(isolated(sh(IDLE, post_start=run("exit 2"), liveness_probe=probe)))
    await eventually(pod, lambda: pod.is_ready)
    assert [each.reason for each in pod.events] == ["FailedPostStartHook", "Unhealthy"]
    assert (pod.events[1].message.startswith("Liveness probe errored"), pod.exits) == (True, [])


@pytest.mark.parametrize("path", ["@made/here", "{}/made/he\0re"])
async def test_an_odd_host_path_makes_nothing_on_this_machine(node, tmp_path, monkeypatch, path):
    monkeypatch.chdir(tmp_path)
    await node.start(isolated(sh(IDLE, host(path.format(tmp_path), "/v", "DirectoryOrCreate"))))
    assert not list(tmp_path.glob("*made"))


async def test_a_stand_in_is_never_blamed_for_ignoring_sigterm(node):
    pod = await node.start(isolated(sh("sleep 600; :", is_stand_in=True)))
    assert await pod.terminate(0.01) == {}


@pytest.mark.parametrize(
    ("host_network", "dialled", "said"),
    [
        (True, "localhost", None),
        (True, "", "only on 127.0.0.1"),
        (False, "localhost", "not the pod"),
    ],
)
async def test_a_probe_comes_from_the_node(node, host_network, dialled, said):
    serve = "import socket, time; s = socket.create_server(('127.0.0.1', 80)); time.sleep(600)"
    action = Action(kind="tcpSocket", host=dialled, port=80)
    server = Container(name="main", command=(sys.executable, "-c", serve))
    pod = await node.start(isolated(server, host_network=host_network))
    for _ in range(600):
        failure = await perform(action, pod._runtime, server, 0, 30)
        if failure is None or (said and said in failure.reason):
            break
        await asyncio.sleep(0.05)
    assert said in failure.reason if said else failure is None


async def test_another_root_does_not_hold_the_kubelets_device_plugins():
    k0s = "/var/lib/k0s/kubelet"
    mounts = host(f"{k0s}/device-plugins", "/a"), host(k0s, "/b"), host("/", "/c")
    async with new_node(k0s) as node:
        (node.layout.device_plugins / "kubelet.sock").touch()
        found = await node.output(sh("find /a /b /c -name kubelet.sock", *mounts))
    assert found == ["/c/var/lib/kubelet/device-plugins/kubelet.sock"]
