import itertools
import sys
from contextlib import ExitStack, closing

import pytest

from tests.clusters import clear
from tests.e2e.rig import Cluster
from tests.e2e.subjects import Kubelet, Published, Watcher, WatcherAs, wiping_slices
from tests.processes import start_process
from tests.support import CHECKOUT, Service, until

_serial = itertools.count()
SUBJECTS = {"kubelet": Kubelet, "pluginwatcher": Watcher, "as-1.34": WatcherAs}


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """`make e2e` runs several jails. The tests of one file and subject share one, in order."""
    for item in items:
        subject = item.callspec.params.get("subject", "") if hasattr(item, "callspec") else ""
        item.add_marker(pytest.mark.xdist_group(f"{item.path.stem}{subject}"))


@pytest.fixture(scope="session")
def cluster():
    with closing(Cluster()) as running:
        yield running


@pytest.fixture(scope="module", params=SUBJECTS)
def subject(request, cluster):
    with closing(SUBJECTS[request.param](cluster)) as running:
        yield running


class Publishing(Published):
    """A daemon of the test's own, for a new Node."""

    def __init__(self, cluster, root, stack):
        self.cluster, self.root, self._stack = cluster, root, stack
        self.name = f"node-{next(_serial)}"
        stack.callback(lambda: cluster.delete_node(self.name))  # a test may change the name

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
    """A real kubelet's node, to look at, with no trace of the tests of other files."""
    clear(cluster)
    (cluster.directory / f"{Kubelet.name}.log").unlink(missing_ok=True)
    with ExitStack() as stack:
        with wiping_slices(cluster):
            running = stack.enter_context(closing(Kubelet(cluster)))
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
        process = start_process([*apart, *listener], Kubelet.root)
        stack.callback(process.kill)
        until(lambda: process.output, expected="listening\n")
        return process

    return start
