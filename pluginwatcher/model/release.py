"""The kubelet releases, as rows of named traits. The manager asks a row wherever kubelets differ.

A new Kubernetes release is a new row, which states only what changed. pluginwatcher's own
behaviour, which recovers where every kubelet stays stuck, is one more row.
"""

from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field, replace
from operator import attrgetter
from typing import Any, Literal, TypeVar, cast

T = TypeVar("T")
Gate = Literal["on", "off", "locked"]
"""A locked gate is on, and cannot be turned off."""

DRA_GATE = "DynamicResourceAllocation"
MUTABLE_COUNT_GATE = "MutableCSINodeAllocatableCount"
HEALTH_GATE = "ResourceHealthStatus"
PROXY_GATE = "DisableNodeKubeProxyVersion"
PORTWORX_GATE = "CSIMigrationPortworx"
_GET_NODE_GATE = "KubeletRegistrationGetOnExistsOnly"
_POD_RESOURCES_GATES = ("KubeletPodResourcesGet", "KubeletPodResourcesDynamicResources")
GATE_MEANINGS = {
    DRA_GATE: "takes DRA drivers, and wipes their slices",
    MUTABLE_COUNT_GATE: "calls NodeGetInfo at the CSIDriver's period",
    HEALTH_GATE: "opens DRA health streams",
    PROXY_GATE: "leaves `kubeProxyVersion` empty",
    PORTWORX_GATE: "lists Portworx among the migrated plugins",
}


def _trait(meaning: str) -> Any:
    """A field whose meaning is its row's title in docs/releases.md."""
    return field(metadata={"meaning": meaning})


@dataclass(frozen=True, kw_only=True)
class Release:
    version: str
    """Such as 1.34."""
    patch: str
    """The patch release that the row describes, such as 1.34.3."""
    evidence: Literal["the real kubelet", "source and recordings", "source alone"]
    gates: Mapping[str, Gate] = field(hash=False)
    removed_gates: frozenset[str] = frozenset()
    """The gates that earlier releases had locked on, and that this one no longer knows."""
    needed_dra_gate: bool = False
    """DRA is not on by default, and has been turned on so that a DRA driver can be judged."""
    added_versions: frozenset[str] = frozenset()
    """The API versions that --runtime-config has turned on, such as storage.k8s.io/v1beta1."""

    retries_register: bool = _trait("Tries again after a handler's register step has failed")
    undoes_failed_notify: bool = _trait("Drops and retries a plugin whose notification fails")
    replaces_foreign_csinode: bool = _trait("Deletes a CSINode that this Node does not own")
    clears_device_plugins: Literal["files", "sockets"] = _trait(
        "What a start deletes from `device-plugins`"
    )
    device_clients_by: Literal["name", "endpoint", "instance"] = _trait(
        "What tells one device plugin from another. By name, either one's end cuts off the newer"
    )
    dra_versions: Literal["1.x", "any", "service"] = _trait(
        "What a DRA driver's `supported_versions` must hold"
    )
    dra_services: tuple[str, ...] = _trait("The DRA services that it can call")
    second_dra_socket: Literal["must be higher", "replaces", "coexists"] = _trait(
        "A second socket with a DRA driver's name"
    )
    delays_slice_wipe: bool = _trait("Waits 30 s before it wipes a departed driver's slices")
    follows_dra_endpoint: bool = _trait("Stays connected to a DRA driver, and wipes if it dies")
    slice_version: str = _trait("Its version of `resource.k8s.io`")
    resource_versions: tuple[str, ...] = _trait(
        "The versions of `resource.k8s.io` that its API server serves, with DRA on"
    )
    optional_resource_versions: tuple[str, ...] = _trait(
        "The further versions that `--runtime-config` can turn on"
    )
    selects_slices_by_pool: bool = _trait("Its API server can select slices by `spec.pool.name`")
    keeps_newer_slice_fields: bool = _trait(
        "Its API server keeps a slice's taints, counters and other fields that were gated off"
    )
    authorizes_device_status: bool = _trait(
        "A change to a claim's `status.devices` needs a right to `resourceclaims/driver`"
    )
    skips_incomplete_pools: bool = _trait("Its scheduler leaves out a pool that lacks a slice")
    dra_health: Literal["never", "always", "if listed"] = _trait(
        "Opens a DRA driver's health stream, with `ResourceHealthStatus` on"
    )

    # Every kubelet has False in these. docs/differences.md describes what True changes.
    rescans_registry: bool = False
    dials_any_path: bool = False
    resets_backoff: bool = False
    keeps_other_csi_instances: bool = False
    reconciles_objects: bool = False
    limits_plugins: bool = False
    serves_socket_again: bool = False
    lifts_rate_limit: bool = False

    @property
    def has_dra(self) -> bool:
        return self._is_on(DRA_GATE)

    @property
    def refreshes_node_info(self) -> bool:
        """Whether it calls NodeGetInfo again, at the period that the CSIDriver object gives."""
        return self._is_on(MUTABLE_COUNT_GATE)

    @property
    def dra_health_stream(self) -> Literal["never", "always", "if listed"]:
        return self.dra_health if self._is_on(HEALTH_GATE) else "never"

    @property
    def gets_pod_resources(self) -> bool:
        return self._is_on(_POD_RESOURCES_GATES[0])

    @property
    def lists_dynamic_resources(self) -> bool:
        return self._is_on(_POD_RESOURCES_GATES[1])

    @property
    def sets_kube_proxy_version(self) -> bool:
        return not self._is_on(PROXY_GATE)

    @property
    def migrates_portworx(self) -> bool:
        return self._is_on(PORTWORX_GATE)

    def _is_on(self, gate: str) -> bool:
        """A feature is off before its gate exists, and stays on after the gate has been removed."""
        return gate in self.removed_gates or self.gates.get(gate, "off") != "off"


def _after(
    previous: Release, patch: str, gates: Mapping[str, Gate | None], **traits: Any
) -> Release:
    """The next release. A gate that is None has been removed."""
    kept = {name: state for name, state in {**previous.gates, **gates}.items() if state}
    removed = previous.removed_gates | (previous.gates.keys() - kept.keys())
    version = patch.rpartition(".")[0]
    return replace(
        previous, version=version, patch=patch, gates=kept, removed_gates=removed, **traits
    )


V1_31 = Release(
    version="1.31",
    patch="1.31.4",
    evidence="the real kubelet",
    gates={
        DRA_GATE: "off",
        HEALTH_GATE: "off",
        PROXY_GATE: "off",
        PORTWORX_GATE: "on",
        **dict.fromkeys(_POD_RESOURCES_GATES, "off"),
        "CSIVolumeHealth": "off",
    },
    retries_register=False,
    undoes_failed_notify=False,
    replaces_foreign_csinode=False,
    clears_device_plugins="files",
    device_clients_by="name",
    dra_versions="1.x",
    dra_services=("v1alpha3.NodeService",),
    second_dra_socket="must be higher",
    delays_slice_wipe=False,
    follows_dra_endpoint=False,
    slice_version="v1alpha3",
    resource_versions=("v1alpha3",),
    optional_resource_versions=(),
    selects_slices_by_pool=False,
    keeps_newer_slice_fields=False,
    authorizes_device_status=False,
    skips_incomplete_pools=False,
    dra_health="never",
)
V1_32 = _after(
    V1_31,
    "1.32.3",
    {_GET_NODE_GATE: "off"},
    dra_versions="any",
    dra_services=("v1beta1.DRAPlugin", "v1alpha3.NodeService"),
    second_dra_socket="replaces",
    slice_version="v1beta1",
    resource_versions=("v1beta1",),
)
V1_33 = _after(
    V1_32,
    "1.33.4",
    {MUTABLE_COUNT_GATE: "off", PROXY_GATE: "on", PORTWORX_GATE: "locked"},
    clears_device_plugins="sockets",
    second_dra_socket="coexists",
    delays_slice_wipe=True,
    resource_versions=("v1beta2", "v1beta1"),
)
V1_34 = _after(
    V1_33,
    "1.34.3",
    {DRA_GATE: "on", **dict.fromkeys(_POD_RESOURCES_GATES, "on")},
    dra_versions="service",
    dra_services=("v1.DRAPlugin", "v1beta1.DRAPlugin"),
    follows_dra_endpoint=True,
    slice_version="v1",
    resource_versions=("v1",),
    optional_resource_versions=("v1beta2", "v1beta1"),
    dra_health="always",
)
V1_35 = _after(
    V1_34,
    "1.35.6",
    {DRA_GATE: "locked", MUTABLE_COUNT_GATE: "on"},
    evidence="source and recordings",
    replaces_foreign_csinode=True,
)
V1_36 = _after(
    V1_35,
    "1.36.3",
    {
        MUTABLE_COUNT_GATE: "locked",
        HEALTH_GATE: "on",
        PROXY_GATE: "locked",
        PORTWORX_GATE: None,
        **dict.fromkeys(_POD_RESOURCES_GATES, "locked"),
    },
    retries_register=True,
    undoes_failed_notify=True,
    keeps_newer_slice_fields=True,
    authorizes_device_status=True,
    skips_incomplete_pools=True,
)
V1_37 = _after(
    V1_36,
    "1.37.0",
    {},
    evidence="source alone",
    device_clients_by="endpoint",
    dra_health="if listed",
    selects_slices_by_pool=True,
)

RELEASES = {each.version: each for each in globals().values() if isinstance(each, Release)}
"""The rows above, by version."""

DEFAULT = V1_34
"""The release that the fixtures behave as, unless they are given another."""

RECOVERING = replace(
    DEFAULT,
    retries_register=True,
    undoes_failed_notify=True,
    device_clients_by="instance",
    rescans_registry=True,
    dials_any_path=True,
    resets_backoff=True,
    keeps_other_csi_instances=True,
    reconciles_objects=True,
    limits_plugins=True,
    serves_socket_again=True,
    lifts_rate_limit=True,
)
"""How `run` and `Kubelet` behave when they are given no release."""


class Consultation:
    """Takes the place of a release during one run, and records each trait that the run reads.

    Another release with the same values of those traits would have had the same run, so `check`
    does not run the plugin again for it.
    """

    def __init__(self, release: Release, on_new_trait: Callable[[], None] = lambda: None) -> None:
        self._release, self._on_new_trait = release, on_new_trait
        self._answers: dict[Hashable, tuple[Callable[[Release], Any], Any]] = {}

    def __getattr__(self, trait: str) -> object:
        return self.ask(trait, attrgetter(trait))

    def ask(self, key: Hashable, question: Callable[[Release], T]) -> T:
        if key not in self._answers:
            self._answers[key] = question, question(self._release)
            self._on_new_trait()
        answer: T = self._answers[key][1]
        return answer

    def as_release(self) -> Release:
        return cast(Release, self)

    def holds_for(self, other: Release) -> bool:
        return all(question(other) == answer for question, answer in self._answers.values())


def consult(release: Release, key: Hashable, question: Callable[[Release], T]) -> T:
    """Ask something that is no single trait. A run then depends on the answer, and on no more.

    Two questions with equal keys must be the same question.
    """
    given: object = release
    return given.ask(key, question) if isinstance(given, Consultation) else question(release)


def unconsulted(release: Release) -> Release:
    """The release itself, for reading a trait that has no effect on the run."""
    given: object = release
    return given._release if isinstance(given, Consultation) else release
