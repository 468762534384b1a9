"""The pods that wait for a volume, a device or a claim, or were refused one."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime

from pluginwatcher.doctor.evidence.events import WarningEvent


@dataclass(frozen=True, slots=True)
class AwaitedVolume:
    """A pod's volume that is, or may be, a CSI driver's."""

    name: str
    """Its name in the pod."""
    source: str = ""
    """As a kubelet's errors name it: the PersistentVolume, or else the same name.

    Empty if its claim could not be read.
    """
    driver: str = ""
    """Empty if its PersistentVolume could not be read."""
    is_in_tree: bool = False
    """Whether it is an inline volume of an in-tree plugin, to which a kubelet gives a new name."""


@dataclass(frozen=True, slots=True)
class Consumer:
    namespace: str
    name: str
    node: str
    started: datetime | None = None
    """When its kubelet took it."""
    awaits_sandbox: bool = False
    """A kubelet makes a pod's sandbox only after it has mounted its volumes and prepared claims."""
    volumes: tuple[AwaitedVolume, ...] = ()
    claim_drivers: tuple[str, ...] = ()
    """The DRA drivers of its ResourceClaims. "" stands for a claim that could not be read."""
    resources: tuple[str, ...] = ()
    """The extended resources that it asks for. With `container_error`, only that container's."""
    container_error: str = ""
    """Why a container cannot be started with its devices, or with a volume."""
    rejection: str = ""
    """Why the kubelet did not admit it."""
    rejected: datetime | None = None
    """The latest time in a rejected pod's status. A kubelet that restarts may reject it later."""
    is_replaced: bool = False
    """Whether a pod runs that has taken this rejected pod's place, or its devices."""
    events: tuple[WarningEvent, ...] = ()
    """With the newest last. Those that show progress have no message."""
    has_unread_events: bool = False
    """If so, `events` has what the kubelet's log says."""
    uid: str = ""

    def __str__(self) -> str:
        return f"{self.namespace}/{self.name}"


@dataclass(frozen=True, slots=True)
class RunningPod:
    name: str
    """NAMESPACE/NAME."""
    only_reads: bool = False
    """Whether it mounts all of its claims read-only."""


@dataclass(frozen=True)
class Consumers:
    is_read: bool = False
    """Whether the pods were listed."""
    unread: Mapping[str, str] = field(default_factory=dict)
    """For each kind that was needed and could not be read, the reason."""
    pods: tuple[Consumer, ...] = ()
    left_out: int = 0
    """At least this many more pods wait or were rejected, beyond the most that we keep."""
    running: Mapping[str, RunningPod] = field(default_factory=dict)
    """On a node, the running pods that have a claim or a CSI volume, by UID."""
    unscheduled: Mapping[str, str] = field(default_factory=dict)
    """For each resource that the scheduler has long found too little of, one pod that wants it."""
