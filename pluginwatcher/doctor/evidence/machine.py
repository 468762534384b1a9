"""What was seen on one node's own machine: its kubelet, sockets and processes.

Every path is as the node spells it, without the prefix of --host-root.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import PurePath
from typing import Literal

from pluginwatcher.doctor.evidence.runtime import SeenRuntime
from pluginwatcher.doctor.evidence.volumes import SeenVolumes
from pluginwatcher.host.layout import DEFAULT_ROOT, DEVICE_PLUGINS
from pluginwatcher.host.sockets import Reach

SocketRole = Literal["registration", "service", "device"]


@dataclass(frozen=True)
class FailedCall:
    """The error of a dial or a call, and the rule that is named after such errors."""

    rule: str
    message: str


@dataclass(frozen=True)
class PluginInfo:
    """A plugin's answer to GetInfo."""

    type: str
    name: str
    endpoint: str = ""
    versions: tuple[str, ...] = ()
    endpoint_error: FailedCall | None = None


@dataclass(frozen=True)
class SeenSocket:
    """A socket's file, and what happened when we connected to it."""

    path: str
    reach: Reach = "listening"
    pid: int = 0
    """The process that began to listen, or 0 if we cannot see it."""
    connections: int | None = None
    """How many clients it had just before we looked, if we may see into its process."""
    modified: float | None = None
    owner: int | None = None
    mode: int | None = None
    is_other_service: bool = False
    """It is in the registry, but serves something other than Registration."""
    plugin: PluginInfo | None = None
    getinfo_error: FailedCall | None = None

    @property
    def folder(self) -> str:
        return PurePath(self.path).parent.name

    @property
    def is_live(self) -> bool:
        return self.reach == "listening" and not self.is_other_service

    @property
    def is_unclear(self) -> bool:
        """We could not try to connect, so we do not know whether anybody listens."""
        return self.reach in ("denied", "no descriptors")

    @property
    def may_be_live(self) -> bool:
        return self.is_live or (self.is_unclear and not self.is_other_service)


@dataclass(frozen=True)
class LostListener:
    """A process that listens on a socket which has no file in the kubelet's directories."""

    role: SocketRole
    path: str
    pid: int
    """0 if we cannot see its process, in which case the path is as that process saw it."""
    is_elsewhere: bool = False
    """True if its file is in some other directory. False if the file was deleted or replaced."""
    is_replaced: bool = False
    """Whether another file has taken its path."""
    connections: int | None = None


@dataclass(frozen=True)
class SocketScan:
    registry: tuple[SeenSocket, ...] = ()
    hidden: tuple[SeenSocket, ...] = ()
    """The sockets in the registry that a kubelet ignores."""
    services: tuple[SeenSocket, ...] = ()
    """The sockets in plugins/ and in its folders."""
    devices: tuple[SeenSocket, ...] = ()
    """The sockets in device-plugins, except kubelet.sock."""
    advertised: Mapping[str, SeenSocket] = field(default_factory=dict)
    """What is at each endpoint that a registrar advertises, unless that place is hidden from us."""
    lost: tuple[LostListener, ...] = ()
    folders: Mapping[str, float] = field(default_factory=dict)
    """When each folder in plugins/ was last modified, by its name."""
    unlisted: tuple[str, ...] = ()
    """The directories that we may not list."""
    registry_error: str = ""
    """Why the registry cannot be listed, if permission is not the reason."""
    service_listeners: Mapping[str, int] = field(default_factory=dict)
    """For each plugin type, how many listeners on the machine have its service socket's name."""


@dataclass(frozen=True)
class PodTrace:
    """What a process's cgroup and mounts say about its pod."""

    uid: str
    name: str = ""
    """NAMESPACE/NAME, if the pod has a directory of logs."""
    container: str = ""
    container_id: str = ""
    holds_node: bool = False
    """Whether PID 1 is in it too, as when a whole node runs in another cluster's pod."""


@dataclass(frozen=True)
class SeenProcess:
    pid: int
    program: str = ""
    state: Literal["running", "suspended", "frozen"] = "running"
    advertises: str = ""
    """Its --kubelet-registration-path, if it is a registrar."""
    driver_name: str = ""
    """The name that a flag gives to its driver."""
    listeners: int = 0
    connections: int | None = None
    """How many clients all its listeners had, if we may see into it."""
    pod: PodTrace | None = None

    def __str__(self) -> str:
        return f"{self.program} (pid {self.pid})" if self.pid else "a process"


@dataclass(frozen=True)
class OtherKubelet:
    pid: int
    root: str
    is_in_view: bool = True
    """Whether we may look at its files, and so know that its root is another directory."""


@dataclass(frozen=True)
class SeenKubelet:
    root: str = DEFAULT_ROOT
    process: SeenProcess | None = None
    is_in_view: bool = False
    """Whether we see the node's files as its process does, and not just some mounts."""
    is_pluginwatcher: bool = False
    """Whether pluginwatcher watches the root in its place."""
    pod_resources: Reach = "missing"
    """What connecting to that socket gave. It is tried only if we see no process."""
    socket: SeenSocket = SeenSocket(f"{DEVICE_PLUGINS}/kubelet.sock", "missing")
    has_device_directory: bool = False
    others: tuple[OtherKubelet, ...] = ()


@dataclass(frozen=True)
class Machine:
    node_name: str
    runtime: SeenRuntime = field(default_factory=SeenRuntime)
    volumes: SeenVolumes = field(default_factory=SeenVolumes)
    users: Mapping[str, int] = field(default_factory=dict)
    """The user ID of each running container of a plugin's pod, by NAMESPACE/POD/CONTAINER."""
    kubelet: SeenKubelet = field(default_factory=SeenKubelet)
    sockets: SocketScan = field(default_factory=SocketScan)
    processes: tuple[SeenProcess, ...] = ()
    """Those that listen on the sockets."""
    sees_every_process: bool = True
    unwatched_paths: frozenset[str] = frozenset()
    """The hostPaths of plugins' pods that are named as the kubelet's directories, but are not."""
    inotify: tuple[tuple[str, int, int, int], ...] | None = None
    """Each sysctl, with a user ID, the amount in use and the limit. None if it was not counted."""
    mentions: Mapping[str, frozenset[str]] = field(default_factory=dict)
    """The drivers and resources that a container's log names, by NAMESPACE/POD/CONTAINER."""
    kubelet_log: Mapping[str, str] | None = field(default_factory=dict)
    """The telling lines about each plugin that is not registered, by its socket's file name or its
    resource. None if we looked for the log and found none.
    """
