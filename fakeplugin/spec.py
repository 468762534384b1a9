"""Everything that decides how a fake plugin behaves."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

DEFAULTS: dict[str, dict[str, object]] = {
    "csi": {"type": "CSIPlugin", "name": "fake.csi.example.com", "versions": ["1.0.0"]},
    "device": {"type": "DevicePlugin", "name": "example.com/fake", "versions": ["v1beta1"]},
    "dra": {"type": "DRAPlugin", "name": "fake.dra.example.com", "versions": ["v1.DRAPlugin"]},
}
IN_CLUSTER = "in-cluster"
DRA_SETTINGS = ("kubeconfig", "cdi_root", "node_name")
ROUTES = ("registry", "kubelet.sock", "none")


def is_in_pod() -> bool:
    return "KUBERNETES_SERVICE_HOST" in os.environ


@dataclass(frozen=True, kw_only=True)
class Spec:
    kind: str
    type: str
    name: str
    versions: Sequence[str]

    route: str = "registry"
    file: str | None = None
    """The registration socket, below the registry."""
    endpoint: str | None = None
    """The service socket, absolute or below the root."""
    shared: bool = False
    """Serve everything on the registration socket, as device plugins do anyway."""
    advertise: str | None = None
    """An endpoint to report in place of the true one. In it, {endpoint} stands for the true one."""
    device_plugin_dir: str | None = None
    registration_service: str = "pluginregistration.Registration"

    node_id: str = "node-1"
    max_volumes: int = 0
    topology: Mapping[str, str] = field(default_factory=dict)
    driver_name: str | None = None
    """What GetPluginInfo or a ResourceSlice reports, if not the name."""
    vendor_version: str = "1.0.0"
    stages: bool = True
    multi_writer: bool = False
    """Declare the capability SINGLE_NODE_MULTI_WRITER."""
    print_secrets: bool = False
    """As a command, print the secrets and tokens of each call as they are."""

    devices: Sequence[Sequence[str]] = (("dev-0", "Healthy"), ("dev-1", "Healthy"))
    numa_nodes: Mapping[str, Sequence[int]] = field(default_factory=dict)
    """The topology of some devices, by ID."""
    preferred_allocation: bool = False
    pre_start: bool = False

    kubeconfig: str | None = None
    """With this, cdi_root and node_name, a DRA driver publishes slices and writes CDI specs."""
    cdi_root: str | None = None
    node_name: str | None = None
    pod_uid: str | None = None
    """This is put in the names of a DRA driver's sockets, so that two instances can run at once."""

    call_faults: Mapping[str, str] = field(default_factory=dict)
    faults: frozenset[str] = frozenset()
    """The names of the faults that are in force."""
