"""A liveness sidecar: its port opens once it has reached the driver."""

import math
import signal

import grpc
from common import ask_driver, await_driver, exit_on, flag
from health import serve_health


def is_healthy():
    try:
        ask_driver(flag("csi-address"), "Probe")
    except grpc.RpcError:
        return False
    return True


def main():
    exit_on(signal.SIGTERM)
    await_driver(flag("csi-address"), patience=math.inf)
    serve_health(flag("http-endpoint"), is_healthy)
