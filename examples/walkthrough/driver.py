"""As much of a CSI driver as a kubelet needs in order to register it. It uses only grpcio."""

import argparse
import os
import signal
from concurrent.futures import ThreadPoolExecutor

import grpc


def text_field(number: int, text: str) -> bytes:
    """One short string of a protobuf message. A real driver has generated classes for this."""
    return bytes([number << 3 | 2, len(text)]) + text.encode()


def service(name: str, **replies: bytes) -> grpc.GenericRpcHandler:
    methods = {
        method: grpc.unary_unary_rpc_method_handler(lambda *_, reply=reply: reply)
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
]
server = grpc.server(ThreadPoolExecutor(), services)
signal.signal(signal.SIGTERM, lambda *_: server.stop(0))
server.add_insecure_port(endpoint)
server.start()
server.wait_for_termination()
