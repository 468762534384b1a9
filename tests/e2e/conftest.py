import itertools
from contextlib import closing

import pytest

from tests.e2e.rig import CSINODES, NODES, Cluster
from tests.e2e.subjects import Kubelet, Watcher
from tests.subjects import Subject
from tests.support import Service, until

_serial = itertools.count()


@pytest.fixture(scope="session")
def cluster():
    with closing(Cluster()) as running:
        yield running


@pytest.fixture(scope="module", params=[Kubelet, Watcher], ids=["kubelet", "pluginwatcher"])
def subject(request, cluster):
    with closing(request.param(cluster)) as running:
        yield running


class Publishing(Subject):
    """A daemon of the test's own, for a new Node."""

    def __init__(self, cluster, root, stack):
        self.cluster, self.root, self._stack = cluster, root, stack
        self.name = f"node-{next(_serial)}"

    def arguments(self, user="admin", kubeconfig=None):
        kubeconfig = kubeconfig or self.cluster.kubeconfig(user)
        return ["--root-dir", self.root, "--node-name", self.name, "--kubeconfig", kubeconfig]

    def spawn(self, *flags, **who):
        self.service = self._stack.enter_context(Service("run", *self.arguments(**who), *flags))
        return self.service

    def start(self, *flags, **who):
        self.spawn(*flags, **who).wait_log("watching")
        until(self.csinode)
        return self.service

    def node(self):
        return self.cluster.get(NODES, self.name)

    def csinode(self):
        return self.cluster.get(CSINODES, self.name)

    def drivers(self):
        return sorted(driver["name"] for driver in self.csinode()["spec"]["drivers"] or [])


@pytest.fixture
def ours(cluster, root, stack):
    return Publishing(cluster, root, stack)
