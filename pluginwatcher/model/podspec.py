"""A pod as a kubelet hands it to a container runtime: every variable and reference is resolved.

A bare command is a pod of one container, and each of its sidecars is one more.
"""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from pluginwatcher.model.rbac import Rights
from pluginwatcher.model.security import SecurityContext, User

Isolation = Literal["none", "kubelet root", "containers"]
"""How far a pod is kept from this machine: not at all; by a private kubelet root; or by its own
mounts, PID 1 and network.
"""

API_HOST, API_PORT = "127.0.0.1", 443
"""Where a pod with a network of its own finds the API server."""
API_NAMES = ("kubernetes.default.svc.cluster.local", "kubernetes.default.svc", "kubernetes.default")


POD_IP = "127.0.0.2"
"""The pod's IP. A pod here has only a loopback interface, and as on a node, this address does not
reach a server that listens only on 127.0.0.1.
"""
LOCALHOST = ("localhost", "127.0.0.1")


@dataclass(frozen=True, kw_only=True)
class Placement:
    """What a pod gets from the cluster and from its node, and not from its manifest."""

    node_name: str = "node-1"
    node_labels: Mapping[str, str] = field(default_factory=dict)
    uid: str = "00000000-0000-4000-8000-000000000000"
    pod_name: str = ""
    """By default, the pod's name is made from the workload's name and the UID."""
    host_ip: str = POD_IP
    pod_ip: str = POD_IP
    allocatable: Mapping[str, str] = field(
        default_factory=lambda: {"cpu": "2", "memory": "4Gi", "ephemeral-storage": "20Gi"}
    )
    """The node's resources, which a resourceFieldRef gives for a container with no limits."""
    service_env: Mapping[str, str] = field(default_factory=dict)
    """The variables for Services, such as KUBERNETES_SERVICE_HOST."""


@dataclass(frozen=True)
class Absent:
    """Something that a pod refers to, and that the manifests do not hold."""

    kind: str
    name: str
    key: str = ""
    optional: bool = False
    variable: str = ""
    """The variable that stays unset without it. For envFrom, this is the prefix and a star."""
    refusal: str = ""
    """Why a kubelet will not create the container, if the manifests alone show that."""

    def hides(self, name: str) -> bool:
        """Whether the absent object might have set this variable."""
        is_prefix = self.variable.endswith("*")
        return name.startswith(self.variable[:-1]) if is_prefix else name == self.variable

    def __str__(self) -> str:
        key = f"the key {self.key} of " if self.key else ""
        return f"{key}the {self.kind} {self.name}"


@dataclass(frozen=True, kw_only=True)
class Volume:
    name: str
    kind: str = ""
    """Its key in the manifest, such as hostPath or emptyDir."""
    host_path: str | None = None
    """The path of a hostPath volume. Any other kind is a directory that belongs to the pod."""
    host_path_type: str = ""
    files: Mapping[str, bytes] = field(default_factory=dict)
    """What a configMap, secret, downwardAPI or projected volume holds, by relative path."""
    mode: int = 0o644
    modes: Mapping[str, int] = field(default_factory=dict)
    """The files that have a mode of their own."""
    absent: tuple[Absent, ...] = ()


@dataclass(frozen=True, kw_only=True)
class VolumeMount:
    volume: Volume
    path: str
    sub_path: str = ""
    read_only: bool = False
    propagation: str = "None"


@dataclass(frozen=True, kw_only=True)
class Action:
    """What a probe or a hook does."""

    kind: Literal["exec", "httpGet", "tcpSocket", "grpc", "sleep"]
    command: tuple[str, ...] = ()
    host: str = ""
    """The host that the kubelet dials from the node. By default it is the pod's address."""
    port: int = 0
    path: str = ""
    """The URL's path, or the gRPC service."""
    scheme: str = "HTTP"
    headers: tuple[tuple[str, str], ...] = ()
    seconds: float = 0


@dataclass(frozen=True, kw_only=True)
class Probe:
    action: Action
    initial_delay: float = 0
    period: float = 10
    timeout: float = 1
    failure_threshold: int = 3
    success_threshold: int = 1


@dataclass(frozen=True, kw_only=True)
class Container:
    name: str
    role: Literal["init", "native sidecar", "main"] = "main"
    image: str = ""
    command: tuple[str, ...] = ()
    args: tuple[str, ...] = ()
    env: Mapping[str, str] = field(default_factory=dict)
    working_dir: str = ""
    mounts: tuple[VolumeMount, ...] = ()
    ports: tuple[int, ...] = ()
    """The ports that it declares, which need not be the ports that it listens on."""
    post_start: Action | None = None
    pre_stop: Action | None = None
    liveness_probe: Probe | None = None
    startup_probe: Probe | None = None
    readiness_probe: Probe | None = None
    stop_signal: str = ""
    """The STOPSIGNAL of its image, as that has it."""
    memory_limit: int | None = None
    """In bytes."""
    absent: tuple[Absent, ...] = ()
    """The objects and keys that its variables and volumes need, and that the input lacks."""
    security: SecurityContext = field(default_factory=SecurityContext)
    user: User = field(default_factory=User)
    """Who it runs as. That is known only once it has been given its image, or a program."""
    refusal: str = ""
    """Why a node would not create it with that image."""
    image_root: str | None = None
    """The directory of its unpacked image. Without one, it sees this machine's files."""
    image_owners: str | None = None
    """The file that lists the owners and modes that the unpacked image could not keep."""
    host_files: tuple[str, ...] = ()
    """Files of this machine that it sees in its image too, read-only and at the same paths."""
    user_words: tuple[str, ...] = ()
    """The words of its command and variables that the user gave, and not a manifest."""
    is_stand_in: bool = False
    """Its program is our imitation of a stock sidecar."""


@dataclass(frozen=True, kw_only=True)
class PodSpec:
    containers: tuple[Container, ...]
    """Init containers come first, in their order."""
    volumes: tuple[Volume, ...] = ()
    """The volumes that the manifest declares, whether or not a container mounts them."""
    name: str = "plugin"
    namespace: str = "default"
    hostname: str = ""
    uid: str = ""
    is_bare_command: bool = False
    isolation: Isolation = "none"
    host_network: bool = False
    host_pid: bool = False
    share_process_namespace: bool = False
    fs_group: int | None = None
    grace_period: float = 30
    memory_limit: int | None = None
    """In bytes, for all of its containers together."""
    api: Literal["none", "kubeconfig", "in-cluster"] = "none"
    """How the pod learns the API server's address and credentials."""
    automounts_token: bool = True
    rights: Rights | None = field(default=None, compare=False, repr=False)
    """What its account may do. A pod that comes from no manifest may do anything."""
    objects: Callable[[], Iterable[dict[str, Any]]] = field(default=tuple, compare=False)
    """Returns the objects that the API server should hold for it, including its own Pod."""
    as_created: Callable[[str, str], "PodSpec"] | None = field(default=None, compare=False)
    """Returns the same pod with the name and the UID that a real API server has given it."""
