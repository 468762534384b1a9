"""A device plugin with a resource for each argument NAME=COUNT. No socket's name tells which."""

import signal
import sys

from common import exit_on, idle

from fakeplugin import FakePlugin

IDS = ("null", "zero")
"""In a user namespace, runc can give a container only a device that the node has at /dev/ID."""


def main():
    exit_on(signal.SIGTERM)
    for number, word in enumerate(sys.argv[1:]):
        name, _, count = word.partition("=")
        devices = [(id_, "Healthy") for id_ in IDS[: int(count)]]
        settings = {"name": name, "route": "kubelet.sock", "file": f"many-{number}.sock"}
        FakePlugin("device", "/var/lib/kubelet", devices=devices, **settings).start()
    idle()
