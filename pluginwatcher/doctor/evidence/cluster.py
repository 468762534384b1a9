"""What the API server has said, of one node or of all."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime

from pluginwatcher.doctor.evidence.events import WarningEvent
from pluginwatcher.doctor.evidence.nodes import CsiNodeSummary, NodeSummary
from pluginwatcher.doctor.evidence.pods import Revision
from pluginwatcher.model.objects import Object


@dataclass(frozen=True)
class ClaimGroup:
    """The PersistentVolumeClaims that have the same two provisioner annotations, which differ."""

    provisioner: str | None
    beta_provisioner: str
    count: int
    names: tuple[str, ...]
    """The first few, as NAMESPACE/NAME."""


@dataclass(frozen=True)
class InTreeGroup:
    """The PersistentVolumes that have the same in-tree plugin and the same node affinity."""

    plugin: str
    affinity: Object
    count: int
    names: tuple[str, ...]
    """The first few."""


@dataclass(frozen=True)
class ClusterObjects:
    server: str = ""
    """Empty if no API server was given."""
    context: str = ""
    now: datetime = field(default_factory=lambda: datetime.now(UTC))
    """The time by the API server's clock, to compare with the times in its objects."""
    read: frozenset[str] = frozenset()
    """The kinds that were read, such as Nodes. Only then does an absent object not exist."""
    unread: Mapping[str, str] = field(default_factory=dict)
    """For each kind that could not be read, the reason."""
    nodes: Mapping[str, NodeSummary] = field(default_factory=dict)
    csinodes: Mapping[str, CsiNodeSummary] = field(default_factory=dict)
    attaches: Mapping[str, bool] = field(default_factory=dict)
    """The attachRequired of each CSIDriver object."""
    slices: Mapping[str, Mapping[str, int]] = field(default_factory=dict)
    """For each DRA driver, its number of devices on each node. "" is for slices with no node."""
    has_dra: bool = True
    """Whether the API server serves ResourceSlices."""
    daemonsets: Mapping[str, Object] = field(default_factory=dict)
    """The plugins' DaemonSets, trimmed and masked, by DaemonSet/NAMESPACE/NAME."""
    revisions: tuple[Revision, ...] = ()
    """The plugins' pods."""
    warnings: Mapping[str, tuple[WarningEvent, ...]] = field(default_factory=dict)
    """The events of the plugins' pods and DaemonSets that are in trouble, by KIND/NAMESPACE/NAME,
    with the newest last.
    """
    claims: tuple[ClaimGroup, ...] = ()
    in_tree_volumes: tuple[InTreeGroup, ...] = ()

    def drivers_on(self, node: str) -> Mapping[str, str]:
        """The node ID of each CSI driver on this node."""
        return self.csinodes[node].node_ids if node in self.csinodes else {}
