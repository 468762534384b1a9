"""A small CSI driver, which gives each pod an empty file system in memory. It uses only grpcio."""

import argparse
import os
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor

import grpc


def text_field(number: int, text: str) -> bytes:
    """One short string of a protobuf message. A real driver has generated classes for this."""
    return bytes([number << 3 | 2, len(text)]) + text.encode()


def read_field(number: int, message: bytes) -> str:
    """One string of a message, in which only strings and messages come before it."""
    tag, size, rest = message[0], message[1], message[2:]
    if size > 127:
        size, rest = size - 128 + 128 * rest[0], rest[1:]
    return rest[:size].decode() if tag >> 3 == number else read_field(number, rest[size:])


def publish(request: bytes) -> bytes:
    target = read_field(4, request)
    os.makedirs(target, exist_ok=True)
    if not os.path.ismount(target):  # a kubelet repeats the call after its restart
        subprocess.run(["mount", "-t", "tmpfs", "tmpfs", target], check=True)
    return b""


def unpublish(request: bytes) -> bytes:
    target = read_field(2, request)
    if os.path.ismount(target):  # after a reboot it is not
        subprocess.run(["umount", target], check=True)
    if os.path.exists(target):
        os.rmdir(target)
    return b""


def service(name: str, **replies) -> grpc.GenericRpcHandler:
    """Each reply is a message, or a function that makes one from the request."""
    methods = {
        method: grpc.unary_unary_rpc_method_handler(
            lambda request, _, reply=reply: reply(request) if callable(reply) else reply
        )
        for method, reply in replies.items()
    }
    return grpc.method_handlers_generic_handler(name, methods)


parser = argparse.ArgumentParser()
parser.add_argument("--endpoint", required=True)
endpoint = parser.parse_args().endpoint

info = text_field(1, "disk.example.com") + text_field(2, "1.0.0")
node_id = text_field(1, os.environ.get("NODE_NAME", ""))
services = [
    service("csi.v1.Identity", GetPluginInfo=info, GetPluginCapabilities=b"", Probe=b""),
    service("csi.v1.Node", NodeGetInfo=node_id, NodeGetCapabilities=b""),
    service("csi.v1.Node", NodePublishVolume=publish, NodeUnpublishVolume=unpublish),
]
server = grpc.server(ThreadPoolExecutor(), services)
signal.signal(signal.SIGTERM, lambda *_: server.stop(0))
server.add_insecure_port(endpoint)
server.start()
server.wait_for_termination()
