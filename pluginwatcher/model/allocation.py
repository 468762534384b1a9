"""What a container asks for, and what it gets along with its devices."""

import uuid
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal, TypeVar

from pluginwatcher.model.cdi import Edits

T = TypeVar("T")
Role = Literal["init", "native sidecar", "main"]


@dataclass(frozen=True)
class ContainerRequest:
    name: str
    limits: Mapping[str, int]
    """How many devices of each resource."""
    role: Role = "main"
    claims: tuple[tuple[str, str], ...] = ()
    """The name of each ResourceClaim that it uses, with one of its requests or "" for all."""
    mounts: tuple[tuple[str, "Mount"], ...] = ()
    """Each volumeMount, after the name of its volume. Its host path is only the subPath."""


@dataclass(frozen=True)
class PodRequest:
    namespace: str
    name: str
    containers: tuple[ContainerRequest, ...]
    """In the order in which they start."""
    claims: tuple[str, ...] = ()
    """The names of its ResourceClaims. All are prepared, even if no container uses them."""

    @property
    def key(self) -> tuple[str, str]:
        return self.namespace, self.name

    @property
    def uid(self) -> str:
        return str(uuid.uuid5(uuid.NAMESPACE_URL, "/".join(self.key)))


@dataclass(frozen=True)
class Mount:
    container_path: str
    host_path: str
    read_only: bool


@dataclass(frozen=True)
class DeviceSpec:
    container_path: str
    host_path: str
    permissions: str


@dataclass(frozen=True)
class Allocation:
    """The devices of one container, with the variables, mounts and annotations that they bring."""

    resource: str
    """The name of a resource or a DRA driver. Several are joined by commas."""
    device_ids: tuple[str, ...]
    envs: Mapping[str, str] = field(default_factory=dict)
    mounts: tuple[Mount, ...] = ()
    devices: tuple[DeviceSpec, ...] = ()
    annotations: Mapping[str, str] = field(default_factory=dict)
    cdi_devices: tuple[str, ...] = ()


def merged(parts: Sequence[Allocation]) -> Allocation:
    """Combine allocations as a kubelet does for the runtime.

    If a variable or a path is repeated, even within one reply, the first one wins.
    """
    return Allocation(
        ",".join(dict.fromkeys(each.resource for each in parts)),
        tuple(id_ for each in parts for id_ in each.device_ids),
        {name: value for each in reversed(parts) for name, value in each.envs.items()},
        _firsts((m for each in parts for m in each.mounts), lambda m: m.container_path),
        _firsts((d for each in parts for d in each.devices), lambda d: d.container_path),
        {key: value for each in reversed(parts) for key, value in each.annotations.items()},
        tuple(dict.fromkeys(id_ for each in parts for id_ in each.cdi_devices)),
    )


def _firsts(items: Iterable[T], key: Callable[[T], str]) -> tuple[T, ...]:
    firsts: dict[str, T] = {}
    for item in items:
        firsts.setdefault(key(item), item)
    return tuple(firsts.values())


def with_edits(allocation: Allocation, edits: Edits) -> Allocation:
    """Add the container edits of the allocation's CDI ids.

    A runtime applies them last, so they win.
    """
    mounts = (Mount(m.container_path, m.host_path, "ro" in m.options) for m in edits.mounts)
    nodes = (DeviceSpec(n.path, n.host_path, n.permissions or "rwm") for n in edits.device_nodes)
    return replace(
        allocation,
        envs={**allocation.envs, **edits.envs},
        mounts=tuple({m.container_path: m for m in (*allocation.mounts, *mounts)}.values()),
        devices=tuple({d.container_path: d for d in (*allocation.devices, *nodes)}.values()),
    )
