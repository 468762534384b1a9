"""Runs a command on node-1 of the small cluster that the operators' guides show.

`python -m tests.example_cluster FAULT COMMAND...` writes to /var and /etc, so only
test_operator_guides.py starts it, in namespaces where those directories are its own.
"""

import fcntl
import os
import shutil
import socket
import struct
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

from pluginwatcher.apiserver.request_path import RequestPath
from pluginwatcher.model.objects import merged
from tests.clusters import Planter, crashing
from tests.consumers import (
    CLAIM,
    DISK,
    WIDGET,
    consumer,
    plant_event,
    plant_pod,
    plant_volume,
    set_up,
)
from tests.kube.servers import ApiServer, Reply, status
from tests.manifests import CSI, DEVICE

ROOT = Path("/var/lib/kubelet")
HAS_WIDGETS = {"example.com/has-widgets": "true"}
SIOCSIFFLAGS, IFF_UP = 0x8914, 1


class Objects:
    """Takes what a Planter writes, and answers reads. Of selectors, it knows only the node's."""

    def __init__(self):
        self._objects = {}
        self.log = b""
        """What each container has logged."""

    def create(self, collection, name, **fields):
        path = RequestPath.of(collection.split("/")[1:])
        own = {"name": name, "namespace": path.namespace, "uid": f"uid-{name}", "generation": 1}
        made = self._objects[path.plural, name] = merged(fields, {"metadata": own})
        return made

    def patch(self, collection, name, patch):
        key = collection.rpartition("/")[2], name.removesuffix("/status")
        self._objects[key] = merged(self._objects[key], patch)

    def get(self, collection, name):
        return self._objects.get((collection.rpartition("/")[2], name))

    def answer(self, seen):
        path = RequestPath.of(seen.path.split("/")[1:])
        if "watch" in seen.query:
            return None
        if path.subresource == "log":
            return Reply(body=self.log)
        if path.name or not path.plural:
            found = self._objects.get((path.plural, path.name))
            return Reply(body=found) if found else status(404)
        items = [each for (plural, _), each in self._objects.items() if plural == path.plural]
        if "spec.nodeName=node-1" in seen.query.get("fieldSelector", ""):
            items = [each for each in items if each["spec"].get("nodeName") == "node-1"]
        return Reply(body={"items": [] if "labelSelector" in seen.query else items})


def plant_objects(fault):
    """A fault that shows in the API objects is on node-2."""
    objects = Objects()
    plant = Planter(objects)
    plant.csidriver(DISK, attaches=False)
    disk = plant.daemonset(CSI, on="node-1 node-3")
    plant.daemonset(DEVICE, on="node-2 node-3", nodeSelector=HAS_WIDGETS)
    widgets = {"labels": HAS_WIDGETS, "devices": {WIDGET: (2, 2)}}
    plant.node("node-1", DISK)
    plant.node("node-2", *[] if fault in ("not-published", "crash-looping") else [DISK], **widgets)
    plant.node("node-3", DISK, **widgets)
    if fault == "crash-looping":
        plant.pod(disk, "node-2", driver=crashing())
        objects.log = b"open /etc/disk/cloud.conf: no such file or directory\n"
    else:
        plant.pod(disk, "node-2")
    if fault == "mount-failing":
        plant_volume(objects)
        pod = plant_pod(objects, consumer(node="node-2", volumes=[CLAIM]))
        error = "rpc error: code = Internal desc = disk not found"
        plant_event(objects, pod, set_up(error=error))
    return objects


def plant_sockets(fault, stack):
    def bind(path, listens=True):
        (ROOT / path).parent.mkdir(parents=True, exist_ok=True)
        bound = stack.enter_context(socket.socket(socket.AF_UNIX))
        bound.bind(str(ROOT / path))
        if listens:
            bound.listen(50)

    bind("pod-resources/kubelet.sock")
    bind("device-plugins/kubelet.sock")
    bind(f"plugins_registry/{DISK}-reg.sock")
    bind(f"plugins/{DISK}/csi.sock", listens=fault != "endpoint-dead")


def main(fault, *command):
    assert os.getpid() == 1 and not ROOT.exists(), "this must run in namespaces of its own"
    socket.sethostname("node-1")
    with socket.socket() as any_socket:
        fcntl.ioctl(any_socket, SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", IFF_UP))
    with ExitStack() as stack:
        server = stack.enter_context(ApiServer())
        server.answer = plant_objects(fault).answer
        plant_sockets(fault, stack)
        kubeconfig = server.kubeconfig(Path.cwd())
        os.mkdir("/etc/kubernetes")
        for copy in ("/etc/kubernetes/kubelet.conf", "admin.conf"):
            shutil.copy(kubeconfig, copy)
        return subprocess.call(command, env=os.environ | {"KUBECONFIG": str(kubeconfig)})


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
