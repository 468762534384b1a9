"""The subjects that share a real API server."""

import shutil
from pathlib import Path

from pluginwatcher.kube.settings import ATTACH
from pluginwatcher.sockets import knock
from tests.e2e.rig import CSINODES, NODES, Program, RealKubelet
from tests.subjects import Subject
from tests.support import PLUGINWATCHER


class Published(Subject):
    def node(self):
        return self.cluster.get(NODES, self.name)

    def csinode(self):
        return self.cluster.get(CSINODES, self.name)

    def node_flags(self):
        """What the Node shows of the attach flag and of the kube-proxy gate."""
        node = self.node()
        attach = node["metadata"].get("annotations", {}).get(ATTACH)
        return attach, node["status"]["nodeInfo"]["kubeProxyVersion"]

    def restart(self, *flags):
        self.kill()
        self.start(*flags)


class Kubelet(Published, RealKubelet):
    is_kubelet = True

    def __init__(self, cluster):
        self.cluster = cluster
        super().__init__(cluster)


class Watcher(Published):
    """The daemon, with a node's own identity, in a root as long as the kubelet's."""

    root = Path("/var/lib/watcher")
    name = "watcher"
    usual_flags = ("--register-node",)

    def __init__(self, cluster):
        self.cluster = cluster
        self.start()

    def start(self, *flags):
        kubeconfig = self.cluster.kubeconfig("system:node:watcher")
        words = [
            *(*PLUGINWATCHER, "run", "--root-dir", self.root, "--kubeconfig", kubeconfig),
            *("--node-name", self.name, *self.usual_flags, *flags),
        ]
        self._log = self.cluster.directory / "watcher.log"
        self._program = Program(words, self._log)
        self.pid = self._program.process.pid
        status_socket = str(self.root / "pluginwatcher.sock")
        self._program.wait_for(lambda: knock(status_socket).reach == "listening" and self.csinode())

    def log(self):
        return self._log.read_text()

    def kill(self):
        self._program.kill()

    def close(self):
        self._program.process.terminate()
        assert self._program.process.wait(20) == 0
        assert "Traceback" not in self.log()
        for collection in (CSINODES, NODES):
            self.cluster.delete(collection, self.name)
        shutil.rmtree(self.root)
