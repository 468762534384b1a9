import itertools
import sys
from contextlib import closing

import pytest

from pluginwatcher.harness.process import PluginProcess
from pluginwatcher.layout import Layout
from tests.e2e.rig import Cluster
from tests.e2e.subjects import Kubelet, Published, Watcher
from tests.support import CHECKOUT, Service, until

_serial = itertools.count()


@pytest.fixture(scope="session")
def cluster():
    with closing(Cluster()) as running:
        yield running


@pytest.fixture(scope="module", params=[Kubelet, Watcher], ids=["kubelet", "pluginwatcher"])
def subject(request, cluster):
    with closing(request.param(cluster)) as running:
        yield running


class Publishing(Published):
    """A daemon of the test's own, for a new Node."""

    def __init__(self, cluster, root, stack):
        self.cluster, self.root, self._stack = cluster, root, stack
        self.name = f"node-{next(_serial)}"

    def arguments(self, user="admin", kubeconfig=None):
        kubeconfig = kubeconfig or self.cluster.kubeconfig(user)
        return ["--root-dir", self.root, "--node-name", self.name, "--kubeconfig", kubeconfig]

    def spawn(self, *flags, **who):
        return self._stack.enter_context(Service("run", *self.arguments(**who), *flags))

    def start(self, *flags, **who):
        service = self.spawn(*flags, **who)
        service.wait_log("watching")
        until(self.csinode)
        return service

    def drivers(self):
        return sorted(driver["name"] for driver in self.csinode()["spec"]["drivers"] or [])


@pytest.fixture
def ours(cluster, root, stack):
    return Publishing(cluster, root, stack)


@pytest.fixture(scope="module")
def node(cluster):
    """A real kubelet's node, to look at."""
    with closing(Kubelet(cluster)) as running:
        yield running


@pytest.fixture
def plant(node, stack):
    """Starts a plugin, and afterwards leaves the node as it was."""

    def start(kind, *faults, **settings):
        stack.callback(node.settle)
        plugin = node.plugin(stack, kind, *faults, **settings)
        stack.callback(plugin.socket.unlink, missing_ok=True)
        return plugin

    return start


@pytest.fixture
def pod(stack):
    """A listener in its own mount and network namespaces, with a host directory at /mnt."""

    def start(directory, file):
        script = 'mount --bind "$0" /mnt && mount -t tmpfs none /var/lib && exec "$@"'
        apart = ["unshare", "--mount", "--net", "sh", "-c", script, directory]
        source = (CHECKOUT / "tests/e2e/plugins/listener.py").read_text()
        listener = [sys.executable, "-c", source, f"/mnt/{file}"]
        process = PluginProcess([*apart, *listener], Layout.of("/none"))
        stack.callback(process.kill)
        until(lambda: process.output, expected="listening\n")
        return process

    return start
