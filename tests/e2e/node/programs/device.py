"""A device plugin that never exits: it logs why it cannot listen, and tries again."""

import signal
import time
from concurrent.futures import ThreadPoolExecutor

import grpc
from common import exit_on, flag, idle, say, try_binding
from health import serve_health

from fakeplugin import FakePlugin

DIRECTORY = "/var/lib/kubelet/device-plugins"


def serve_grpc_health(port):
    """Only the service `device` is SERVING."""
    serving, not_serving = b"\x08\x01", b"\x08\x02"
    check = grpc.unary_unary_rpc_method_handler(
        lambda request, _: serving if request.endswith(b"device") else not_serving
    )
    service = grpc.method_handlers_generic_handler("grpc.health.v1.Health", {"Check": check})
    server = grpc.server(ThreadPoolExecutor(1), [service])
    server.add_insecure_port(f"0.0.0.0:{port}")
    server.start()
    return server


def await_directory():
    while True:
        try:
            return try_binding(DIRECTORY)
        except OSError as error:
            say(f"bind: {error.strerror}")
            time.sleep(1)


def main():
    stop_signal = signal.Signals[flag("stop-signal", "SIGTERM")]
    exit_on(stop_signal)
    await_directory()
    settings = {"name": flag("resource"), "route": "kubelet.sock", "faults": flag("fault", ())}
    plugin = FakePlugin("device", "/var/lib/kubelet", **settings)
    plugin.on_call = say
    exit_on(stop_signal, plugin.socket)
    _kept_alive = (port := flag("grpc-port")) and serve_grpc_health(port)
    plugin.start()
    if address := flag("http-endpoint"):
        serve_health(address, lambda: True)
    idle()
