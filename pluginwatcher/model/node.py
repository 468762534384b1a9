"""What the node has: its CSI drivers, labels and device resources.

The handlers write this state. The Node and CSINode objects are computed from it, with or without an
API server.
"""

import platform
from collections.abc import AsyncIterator, Mapping
from dataclasses import dataclass, field
from typing import Protocol

from pluginwatcher.model.errors import Refusal
from pluginwatcher.model.release import RECOVERING, Release
from pluginwatcher.model.text import quote, quote_all
from pluginwatcher.model.validation import check_entry, check_labels, immutable_entry

_ARCHITECTURES = {"x86_64": "amd64", "aarch64": "arm64", "armv7l": "arm", "i686": "386"}
ARCHITECTURE = _ARCHITECTURES.get(platform.machine(), platform.machine())


MAX_RESOURCES = 5000
MAX_RESOURCE_BYTES = 256 * 1024
"""A Node holds each resource's name four times, and etcd stores at most 1.5 MiB of a Node."""


def share_of_node(resource: str) -> float:
    """The fraction of a Node's room for resources that this name takes."""
    return max(1 / MAX_RESOURCES, (len(resource) + 16) / MAX_RESOURCE_BYTES)


def default_labels(node_name: str) -> dict[str, str]:
    platform_labels = {"kubernetes.io/arch": ARCHITECTURE, "kubernetes.io/os": "linux"}
    beta = {f"beta.{key}": value for key, value in platform_labels.items()}
    return {**beta, **platform_labels, "kubernetes.io/hostname": node_name}


@dataclass(frozen=True)
class Driver:
    """A CSI driver's answer to NodeGetInfo."""

    name: str
    node_id: str
    max_volumes: int = 0
    topology: Mapping[str, str] = field(default_factory=dict)

    @property
    def volume_limit(self) -> int:
        """The CSINode's allocatable count, where 0 means no limit."""
        return min(max(self.max_volumes, 0), 2**31 - 1)


@dataclass(frozen=True)
class Resource:
    """The IDs of one resource's devices."""

    healthy: frozenset[str] = frozenset()
    unhealthy: frozenset[str] = frozenset()
    numa_nodes: Mapping[str, tuple[int, ...]] = field(default_factory=dict, compare=False)
    """By device ID, for the devices that have a topology."""

    @property
    def capacity(self) -> int:
        """As in the kubelet, an ID that is listed both ways counts twice."""
        return len(self.healthy) + len(self.unhealthy)

    @property
    def allocatable(self) -> int:
        return len(self.healthy)


@dataclass(frozen=True)
class Snapshot:
    drivers: Mapping[str, Driver]
    resources: Mapping[str, Resource]
    awaited: frozenset[str] | None
    """The CSI drivers from before our start that may yet register. None means that any may."""
    awaited_resources: frozenset[str] | None = None
    """The same for the resources whose plugins may yet send their devices."""

    def awaits(self, name: str) -> bool:
        return self.awaited is None or name in self.awaited


class NodeStore(Protocol):
    """Where the node's state is kept."""

    async def add_driver(self, driver: Driver) -> None:
        """Store a driver, then put it in the node's state; or raise Refusal.

        After a refusal, the handler calls remove_driver if it acts as a kubelet release.
        """

    async def remove_driver(self, name: str) -> None:
        """Take a name out of the node's state and out of the store. This never fails."""

    def refresh_ticks(self, name: str) -> AsyncIterator[None]:
        """Yield whenever the period in this driver's CSIDriver object has passed."""

    async def refresh_driver(self, driver: Driver) -> None:
        """Store a later answer to NodeGetInfo in the CSINode alone; or raise Refusal."""

    def changed(self, *, urgent: bool) -> None: ...

    def wipe_slices(self, driver: str, *, wanted: bool) -> None: ...


class NodeState:
    def __init__(self, name: str, labels: Mapping[str, str], release: Release = RECOVERING) -> None:
        self.name = name
        self.release = release
        self.labels = dict(labels)
        """The labels when there is no API server. As on a real Node, none is ever removed."""
        self.broken_annotation: str | None = None
        """With no API server, a node ID annotation that a kubelet could not parse."""
        self.drivers: dict[str, Driver] = {}
        self.resources: dict[str, Resource] = {}
        self.awaited: frozenset[str] | None = None
        self.awaited_resources: frozenset[str] | None = None
        self.store: NodeStore = Offline(self)

    def snapshot(self) -> Snapshot:
        awaited = self.awaited, self.awaited_resources
        return Snapshot(dict(self.drivers), dict(self.resources), *awaited)

    def set_driver(self, name: str, driver: Driver | None) -> None:
        if self.drivers.get(name) != driver:
            self.drivers.pop(name, None)
            if driver:
                self.drivers[name] = driver
            self.store.changed(urgent=True)

    def set_resource(self, name: str, resource: Resource) -> None:
        self.resources[name] = resource
        self.store.changed(urgent=False)

    def forget_resource(self, name: str) -> None:
        self.resources.pop(name, None)
        self.store.changed(urgent=False)

    def set_awaited(self, drivers: frozenset[str] | None, resources: frozenset[str] | None) -> None:
        if (drivers, resources) != (self.awaited, self.awaited_resources):
            self.awaited, self.awaited_resources = drivers, resources
            self.store.changed(urgent=True)

    def restart(self) -> None:
        """Reset the state as a kubelet restart does.

        Resources stay, with no devices. CSI drivers stay only when we act as a release, since its
        CSINode would keep them.
        """
        if self.release.reconciles_objects:
            self.drivers.clear()
        self.resources = dict.fromkeys(self.resources, Resource())
        self.awaited = self.awaited_resources = None


@dataclass
class Offline:
    """The NodeStore for when there is no API server. It refuses what a server would refuse."""

    node: NodeState

    async def add_driver(self, driver: Driver) -> None:
        node, release = self.node, self.node.release
        if node.broken_annotation is not None:
            message = f"the annotation is {quote(node.broken_annotation)}"
            raise Refusal(message, rule="node-annotation-invalid")
        check_labels(driver.topology, node.labels)
        if not release.reconciles_objects:  # a kubelet writes the Node before the CSINode
            node.labels.update(driver.topology)
        check_entry(driver.name, driver.node_id)
        if (old := node.drivers.get(driver.name)) and not release.reconciles_objects:
            self._check_unchanged(old, driver)
        node.labels.update(driver.topology)
        node.set_driver(driver.name, driver)

    def _check_unchanged(self, old: Driver, new: Driver) -> None:
        """Refuse a change to an immutable entry, as a server with the kubelet's gates would."""
        if old.node_id != new.node_id:
            raise immutable_entry(old.name, f"its node ID is {quote(old.node_id)}")
        if old.topology.keys() != new.topology.keys():
            raise immutable_entry(old.name, f"its topology keys are {quote_all(old.topology)}")
        if old.volume_limit != new.volume_limit and not self.node.release.refreshes_node_info:
            raise immutable_entry(old.name, f"its volume limit is {old.volume_limit}")

    async def remove_driver(self, name: str) -> None:
        self.node.set_driver(name, None)

    async def refresh_ticks(self, name: str) -> AsyncIterator[None]:
        for _ in ():  # without an API server there is no CSIDriver object
            yield

    async def refresh_driver(self, driver: Driver) -> None:
        self.node.set_driver(driver.name, driver)

    def changed(self, *, urgent: bool) -> None:
        pass

    def wipe_slices(self, driver: str, *, wanted: bool) -> None:
        pass
