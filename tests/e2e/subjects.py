"""The subjects that share a real API server."""

import shutil
from contextlib import contextmanager
from pathlib import Path

from pluginwatcher.host.sockets import knock
from pluginwatcher.kube.settings import ATTACH
from pluginwatcher.model.release import DEFAULT
from tests.e2e.rig import CSINODES, NODES, Program, RealKubelet
from tests.subjects import Subject
from tests.support import CHECKOUT, PLUGINWATCHER, until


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
    release = DEFAULT

    def __init__(self, cluster):
        self.cluster = cluster
        super().__init__(cluster, f"system:node:{self.name}")


@contextmanager
def wiping_slices(cluster):
    """Surround a kubelet's start, and wait for it to delete its node's slices, as it does once."""
    has_slice = cluster.add_slice(Kubelet.name)
    yield
    until(has_slice, expected=False, timeout=60)


class KubeletOf(Kubelet):
    """The real kubelet of a release, with a root and a port of its own, to run beside others."""

    def __init__(self, cluster, release):
        self.release, self.name = release, f"real-{release.version}"
        self.root = Path("/var/lib") / self.name
        for directory in (self.root, RealKubelet.root):
            directory.mkdir(exist_ok=True)
        older = CHECKOUT / f".tools/kubelet-{release.patch}/bin/kubelet"
        # Whatever its root is, a kubelet keeps device-plugins under the usual one.
        script = f'mount --bind {self.root} {RealKubelet.root} && exec "$@"'
        self.command = (
            *("unshare", "--mount", "sh", "-c", script, "sh"),
            *("kubelet" if release is DEFAULT else older, f"--root-dir={self.root}"),
            *(f"--port={11000 + int(release.version[2:])}", "--healthz-port=0"),
        )
        super().__init__(cluster)


class Watcher(Published):
    """The daemon, with a node's own identity, in a root as long as the kubelet's."""

    root = Path("/var/lib/watcher")
    name = "watcher"
    command = PLUGINWATCHER
    usual_flags = ("--register-node",)
    release = None

    def __init__(self, cluster):
        self.cluster = cluster
        self.start()

    def start(self, *flags):
        kubeconfig = self.cluster.kubeconfig(f"system:node:{self.name}")
        words = [
            *(*self.command, "run", "--root-dir", self.root, "--kubeconfig", kubeconfig),
            *("--node-name", self.name, *self.usual_flags, *flags),
            *([f"--kubelet-version={self.release.version}"] if self.release else []),
        ]
        self._log = self.cluster.directory / f"{self.name}.log"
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
        self.cluster.delete_node(self.name)
        shutil.rmtree(self.root)


class WatcherAs(Watcher):
    """The daemon as a named release."""

    def __init__(self, cluster, release=DEFAULT):
        self.release, self.name = release, f"ours-{release.version}"
        self.root = Path(f"/var/lib/as-{release.version}")
        super().__init__(cluster)
