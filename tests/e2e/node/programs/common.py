"""What the Python programs in the images share. They behave as the usual ones in Go do."""

import os
import signal
import socket
import sys
import time
from contextlib import suppress

import grpc

from pluginwatcher.rpc.messages import csi


def say(text):
    os.write(2, f"{text}\n".encode())


def fail(text):
    say(text)
    os._exit(1)


def exit_on(number, socket_path=None):
    def stop(*_):
        say(f"stopping on {number.name}")
        if socket_path:
            with suppress(FileNotFoundError):
                os.unlink(socket_path)
        os._exit(0)

    signal.signal(number, stop)


def flag(name, default=None):
    given = [each.partition("=")[2] for each in sys.argv if each.startswith(f"--{name}=")]
    return given[-1] if given else default


def idle():
    while True:
        signal.pause()


def try_binding(directory):
    """Raise the reason why no socket can be made there, which gRPC would not tell."""
    path = f"{directory}/.{os.urandom(4).hex()}"
    with socket.socket(socket.AF_UNIX) as trial:
        trial.bind(path)
    os.unlink(path)


def await_driver(path, patience):
    give_up, reason = time.monotonic() + patience, None
    while time.monotonic() < give_up:
        try:
            with socket.socket(socket.AF_UNIX) as trial:
                return trial.connect(path)
        except OSError as error:
            if error.strerror != reason:
                say(f"connect: {(reason := error.strerror)}")
        time.sleep(0.1)
    return fail("context deadline exceeded")


def ask_driver(path, method):
    with grpc.insecure_channel(f"unix:{path}") as channel:
        reply = channel.unary_unary(f"/csi.v1.Identity/{method}")(b"", timeout=30)
    return getattr(csi, f"{method}Response").FromString(reply)
