"""The two subjects that share a real API server."""

import shutil
import signal
from pathlib import Path

from tests.e2e.rig import CSINODES, NODES, RealKubelet
from tests.subjects import Subject
from tests.support import Service, until


class _Published(Subject):
    def node(self):
        return self.cluster.get(NODES, self.name)

    def csinode(self):
        return self.cluster.get(CSINODES, self.name)

    def restart(self, *flags):
        self.kill()
        self.start(*flags)


class Kubelet(_Published, RealKubelet):
    is_kubelet = True

    def __init__(self, cluster):
        self.cluster = cluster
        super().__init__(cluster)


class Watcher(_Published):
    """The daemon, with a node's own identity, in a root as long as the kubelet's."""

    root = Path("/var/lib/watcher")
    name = "watcher"

    def __init__(self, cluster):
        self.cluster = cluster
        self.start()

    def start(self, *flags):
        kubeconfig = self.cluster.kubeconfig("system:node:watcher")
        self.service = Service(
            *("run", "--root-dir", self.root, "--kubeconfig", kubeconfig),
            *("--node-name", self.name, "--register-node", *flags),
        )
        self.pid = self.service.process.pid
        self.service.wait_log("watching")
        until(self.csinode)

    def kill(self):
        self.service.stop(signal.SIGKILL)

    def close(self):
        with self.service:
            assert self.service.stop() == 0
        for collection in (CSINODES, NODES):
            self.cluster.delete(collection, self.name)
        shutil.rmtree(self.root)
