"""What the node has: its CSI drivers, labels and device resources.

Handlers write here. The Node and CSINode objects are computed from it, by a publisher or offline.
"""

import platform
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Protocol

from pluginwatcher.validation import check_collisions

_ARCHITECTURES = {"x86_64": "amd64", "aarch64": "arm64", "armv7l": "arm", "i686": "386"}
ARCHITECTURE = _ARCHITECTURES.get(platform.machine(), platform.machine())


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


@dataclass(frozen=True)
class Resource:
    """The IDs of one resource's devices."""

    healthy: frozenset[str] = frozenset()
    unhealthy: frozenset[str] = frozenset()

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
    """Drivers from before our start that may yet register. None: any of them may."""

    def awaits(self, name: str) -> bool:
        return self.awaited is None or name in self.awaited


class Store(Protocol):
    """Where the node's state is kept."""

    async def add_driver(self, driver: Driver) -> None:
        """Store a driver, then put it in the node's state; or raise Refusal."""

    def changed(self, *, urgent: bool) -> None: ...

    def wipe_slices(self, driver: str, *, wanted: bool) -> None: ...


class NodeState:
    def __init__(self, name: str, labels: Mapping[str, str]) -> None:
        self.name = name
        self.labels = dict(labels)
        """The labels when there is no API server. As on a real Node, none is ever removed."""
        self.drivers: dict[str, Driver] = {}
        self.resources: dict[str, Resource] = {}
        self.awaited: frozenset[str] | None = None
        self.store: Store = _Offline(self)

    def snapshot(self) -> Snapshot:
        return Snapshot(dict(self.drivers), dict(self.resources), self.awaited)

    def set_driver(self, name: str, driver: Driver | None) -> None:
        if self.drivers.get(name) != driver:
            self.drivers.pop(name, None)
            if driver:
                self.drivers[name] = driver
            self.store.changed(urgent=True)

    def set_resource(self, name: str, resource: Resource) -> None:
        self.resources[name] = resource
        self.store.changed(urgent=False)

    def set_awaited(self, names: frozenset[str] | None) -> None:
        if names != self.awaited:
            self.awaited = names
            self.store.changed(urgent=True)

    def restart(self) -> None:
        """Forget what a kubelet forgets. It remembers the names of resources."""
        self.drivers.clear()
        self.resources = dict.fromkeys(self.resources, Resource())
        self.awaited = None


@dataclass
class _Offline:
    """With no API server, the state itself is all that there is to keep."""

    node: NodeState

    async def add_driver(self, driver: Driver) -> None:
        check_collisions(driver.topology, self.node.labels)
        self.node.labels.update(driver.topology)
        self.node.set_driver(driver.name, driver)

    def changed(self, *, urgent: bool) -> None:
        pass

    def wipe_slices(self, driver: str, *, wanted: bool) -> None:
        pass
