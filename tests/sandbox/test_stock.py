"""The stand-ins as plain processes. test_running.py has them in a pod."""

import asyncio
import os
import signal
import socket
import stat
import subprocess
from contextlib import asynccontextmanager

import pytest

from fakeplugin import FakePlugin
from pluginwatcher import Refusal
from pluginwatcher.host.sockets import identify
from pluginwatcher.model.sidecar_flags import LIVENESS_PROBE, REGISTRAR
from pluginwatcher.model.sidecars import Sidecar
from pluginwatcher.rpc.connection import GET_INFO, NOTIFY
from pluginwatcher.rpc.dialing import dial_path
from pluginwatcher.rpc.messages.csi import BoolValue, GetPluginInfoResponse, ProbeResponse
from pluginwatcher.rpc.messages.registration import RegistrationStatus
from pluginwatcher.rpc.serving import serve
from pluginwatcher.sandbox.stock import driver as driver_module
from pluginwatcher.sandbox.stock import stand_in_command
from tests.support import http_get, until

pytestmark = pytest.mark.slow

NAME = "fake.csi.example.com"


class StandIn:
    def __init__(self, program, version, flags, root, launcher):
        self._log = root / f"{os.urandom(4).hex()}.log"
        words = [*launcher, *stand_in_command(Sidecar(program, version, ())), *flags]
        with self._log.open("w") as log:
            self.process = subprocess.Popen(words, stderr=log, env={}, cwd=root)

    def wait_log(self, text):
        until(lambda: text in self._log.read_text())
        return self

    def exit(self):
        status, log = self.process.wait(30), self._log.read_text()
        assert "Traceback" not in log, log
        return status, log.splitlines()[-1]


@pytest.fixture
def start(root, stack):
    def start_(program, *flags, version=None, launcher=()):
        started = StandIn(program, version, flags, root, launcher)
        stack.callback(started.process.wait)
        stack.callback(started.process.kill)
        return started

    return start_


@pytest.fixture
def registrar(start, root):
    usual = [
        *("-csi-address", f"unix:{root}/csi.sock"),
        f"--plugin-registration-path={root}",
        f"--kubelet-registration-path={root}/node/csi.sock",
    ]
    return lambda *flags, **version: start(REGISTRAR, *usual, *flags, **version)


@pytest.fixture
def liveness(start, root):
    address = f"--csi-address=unix://{root}/csi.sock"
    return lambda *flags, **version: start(LIVENESS_PROBE, address, *flags, **version)


@pytest.fixture
def driver(fake):
    return lambda **settings: fake("csi", route="none", endpoint="csi.sock", **settings)


@pytest.fixture
def taken(stack):
    return stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1]


@pytest.fixture
def port():
    with socket.create_server(("127.0.0.1", 0)) as holder:
        return holder.getsockname()[1]


async def call(root, method, request=None):
    async with dial_path(f"{root}/{NAME}-reg.sock", 20, wait=False) as connection:
        return await connection.call(method, request, 20)


async def test_the_registrar_waits_for_the_driver_and_then_outlives_it(
    registrar, driver, root, port
):
    (root / "grpc.py").write_text("raise SystemExit('imported from the working directory')")
    path = root / f"{NAME}-reg.sock"
    with socket.socket(socket.AF_UNIX) as old:
        old.bind(str(path))
    running = registrar(f"--http-endpoint=localhost:{port}", "--timeout=20s")
    running.wait_log(f"Still connecting to unix:{root}/csi.sock: cannot dial")
    with pytest.raises(OSError, match="refused"):
        http_get(port, "/healthz")
    plugin = driver()
    running.wait_log("Serving HTTP")
    plugin.kill()

    assert stat.S_IMODE(path.stat().st_mode) == 0o700
    info = await call(root, GET_INFO)
    assert (info.type, info.name, info.endpoint) == ("CSIPlugin", NAME, f"{root}/node/csi.sock")
    assert info.supported_versions == ["1.0.0"]
    await call(root, NOTIFY, RegistrationStatus(plugin_registered=True))
    assert (http_get(port, "/healthz"), http_get(port, "/")[0]) == ((200, "ok"), 404)
    assert plugin.calls == ["GetPluginInfo"]
    assert not (root / "node").exists()

    path.unlink()
    assert http_get(port, "/healthz") == (404, "registration socket does not exist")
    with FakePlugin("csi", root, name="successor", file=str(path)):
        assert http_get(port, "/healthz") == (500, "invalid driver name successor")
        running.process.terminate()
        assert running.exit()[0] == 0
        assert not path.exists()


async def test_a_refusal_ends_the_registrar_and_leaves_its_socket(registrar, driver, root):
    driver()
    running = registrar("--timeout=20s").wait_log("Server started")
    with pytest.raises(Refusal, match="UNAVAILABLE"):
        await call(root, NOTIFY, RegistrationStatus(error="no\x1b"))
    assert running.exit() == (1, r"Registration process failed with error: no\x1b")
    assert identify(f"{root}/{NAME}-reg.sock")


async def test_an_old_registrars_probe_passes_after_any_getinfo(registrar, driver, root, port):
    def probe(version):
        return registrar("--mode=kubelet-registration-probe", version=version).exit()[0]

    driver()
    (root / "node").mkdir()
    (root / "node/registration").touch()
    registrar(f"--health-port={port}", "--timeout=20s", version=(2, 8)).wait_log("Serving HTTP")
    assert http_get(port, "/healthz") == (200, "ok")
    assert (probe((2, 8)), probe((2, 9)), probe(None), probe((2, 2))) == (255, 0, 0, 2)
    await call(root, GET_INFO)
    assert probe((2, 8)) == 0


@pytest.mark.parametrize(
    ("flag", "version", "status", "message"),
    [
        ("--nothing", None, 2, "flag provided but not defined: -nothing"),
        ("--logtostderr", (2, 11), 2, "not defined: -logtostderr"),
        ("--kubelet-registration-path=", None, 1, "required parameter"),
        ("--health-port=1 --http-endpoint=:2", None, 1, "only one of"),
        ("--version", None, 0, "stand-in for node-driver-registrar"),
        ("--plugin-registration-path={root}/none", None, 1, "No such file or directory"),
        ("--plugin-registration-path={root}" + "/." * 50, None, 1, "bind: invalid argument"),
        ("--http-endpoint=127.0.0.1:{taken}", None, 1, "Address already in use"),
        ("--http-endpoint=9809", None, 1, "missing port in address"),
        ("--http-endpoint=127.0.0.1:{taken}", (2, 10), 255, "Address already in use"),
        ("--logging-format=JSON", None, 1, "is not supported"),
        ("--csi-address=unix:/{root}/csi.sock", None, 1, "invalid authority"),
    ],
)
def test_the_registrar_exits_on(registrar, driver, root, taken, flag, version, status, message):
    driver()
    flags = flag.format(root=root, taken=taken).split()
    found, last = registrar("--timeout=20s", *flags, version=version).exit()
    assert (found, message in last) == (status, True), last


@pytest.mark.parametrize(("version", "status"), [((2, 5, 0), 404), ((2, 11, 0), 500)])
def test_a_broken_releases_healthz_fails(registrar, driver, port, version, status):
    driver()
    flags = (f"--health-port={port}", "--timeout=3s")
    registrar(*flags, version=version).wait_log("Serving HTTP")
    until(lambda: http_get(port, "/healthz")[0] == status)


async def test_a_broken_release_makes_no_directory_for_its_probe(registrar, driver, root):
    driver()
    running = registrar("--timeout=20s", version=(2, 6, 0)).wait_log("Server started")
    await call(root, GET_INFO)
    running.wait_log("Failed to create registration probe file")
    assert registrar("--mode=kubelet-registration-probe", version=(2, 6, 0)).exit()[0] == 255


def test_the_http_server_takes_head_and_outlives_nonsense(registrar, driver, port):
    def answer(request):
        with socket.create_connection(("127.0.0.1", port)) as client:
            client.sendall(request)
            client.shutdown(socket.SHUT_WR)
            return client.makefile("rb").read()

    driver()
    running = registrar(f"--health-port={port}", "--timeout=20s").wait_log("Serving HTTP")
    assert (answer(b""), answer(b"\x16\x03 nonsense\r\n\r\n")) == (b"", b"")
    head = answer(b"HEAD /healthz?verbose HTTP/1.0\r\n\r\n")
    assert head.startswith(b"HTTP/1.1 200 OK")
    assert head.endswith(b"\r\n\r\n")
    running.process.terminate()
    assert running.exit()[0] == 0


@pytest.mark.parametrize("program", [REGISTRAR, LIVENESS_PROBE])
@pytest.mark.parametrize("closed", ["private", "private/csi.sock"])
def test_a_socket_that_it_may_not_use_is_named(start, fake, root, stack, program, closed):
    fake("csi", route="none", endpoint="private/csi.sock")
    (root / closed).chmod(0)
    stack.callback((root / closed).chmod, 0o700)
    flags = [f"--csi-address={root}/private/csi.sock"]
    flags += ["--kubelet-registration-path=/a"] if program == REGISTRAR else []
    without_privilege = ["setpriv", "--bounding-set=-all"] if os.geteuid() == 0 else []
    running = start(program, *flags, launcher=without_privilege)
    running.wait_log(f"cannot connect to {root}/private/csi.sock: permission denied")


def test_the_registrar_keeps_a_file_that_is_no_socket(registrar, driver, root):
    driver()
    (root / f"{NAME}-reg.sock").write_text("mine")
    status, last = registrar("--timeout=20s").exit()
    assert (status, last.endswith("is not a socket")) == (1, True)
    assert (root / f"{NAME}-reg.sock").read_text() == "mine"


@pytest.mark.parametrize(
    ("settings", "timeout", "message"),
    [
        ({"faults": ["GetPluginInfo=INTERNAL"]}, "20s", "failed with INTERNAL"),
        ({"faults": ["GetPluginInfo=hang"]}, "100ms", "GetPluginInfo"),
        ({"name": ""}, "20s", "an empty name"),
    ],
)
def test_a_driver_with_no_name_ends_the_registrar(registrar, driver, settings, timeout, message):
    driver(**settings)
    status, last = registrar(f"--timeout={timeout}").exit()
    assert (status, message in last) == (1, True), last


def test_a_signal_that_it_does_not_handle_leaves_the_socket(registrar, driver, root):
    driver()
    running = registrar("--timeout=20s").wait_log("Server started")
    running.process.send_signal(signal.SIGINT)
    assert running.exit()[0] == 2
    assert identify(f"{root}/{NAME}-reg.sock")


@pytest.mark.parametrize(
    ("address", "cause"),
    [
        ("/none/csi.sock", "/none does not exist"),
        ("csi.sock", "host name"),
        ("/a" * 54, "107 bytes"),
    ],
)
async def test_when_patience_ends_the_cause_is_told(address, cause):
    with pytest.raises(Refusal, match=f"no connection within 0.05 s: .*{cause}"):
        async with driver_module.connect(address, 0.05):
            pass


async def test_livenessprobe_asks_anew_each_time_and_outlives_the_driver(liveness, root, port):
    @asynccontextmanager
    async def serving(**ready):
        async def get_plugin_info(_):
            return GetPluginInfoResponse(name=NAME).SerializeToString()

        async def probe(_):
            return ProbeResponse(**ready).SerializeToString()

        methods = {"GetPluginInfo": get_plugin_info, "Probe": probe}
        async with serve(root / "csi.sock", "csi.v1.Identity", methods):
            yield

    async def healthz():
        return await asyncio.to_thread(http_get, port, "/healthz")

    running = liveness(f"--health-port={port}", "--probe-timeout=2s").wait_log("Connecting")
    with pytest.raises(OSError, match="refused"):
        await healthz()
    async with serving():
        await asyncio.to_thread(running.wait_log, "Serving HTTP")
        assert await healthz() == (200, "ok")
    status, text = await healthz()
    assert (status, "csi.sock does not exist" in text) == (500, True)
    async with serving(ready=BoolValue(value=False)):
        assert await healthz() == (500, "driver responded but is not ready")
    async with serving(ready=BoolValue(value=True)):
        assert await healthz() == (200, "ok")


@pytest.mark.parametrize(
    ("flag", "faults", "status", "message"),
    [
        ("--http-endpoint=127.0.0.1:{taken}", [], 0, "Address already in use"),
        ("--metrics-address=127.0.0.1:{taken}", [], 1, "Address already in use"),
        ("--http-endpoint=:1 --health-port=2", [], 1, "only one of"),
        ("-v=5", ["GetPluginInfo=INTERNAL"], 1, "failed with INTERNAL"),
    ],
)
def test_livenessprobe_exits_on(liveness, driver, taken, flag, faults, status, message):
    driver(faults=faults)
    found, last = liveness(*flag.format(taken=taken).split()).exit()
    assert (found, message in last) == (status, True), last


def test_an_old_livenessprobe_exits_255(liveness, driver):
    driver(faults=["GetPluginInfo=INTERNAL"])
    assert liveness(version=(2, 11, 0)).exit()[0] == 255
