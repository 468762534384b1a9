"""One node's API objects, as the rules about its machine ask for them."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

from pluginwatcher.doctor.evidence.cluster import ClusterObjects
from pluginwatcher.doctor.evidence.nodes import CsiNodeSummary, NodeSummary
from pluginwatcher.doctor.rules.pods import PodSummary, summarise_pods
from pluginwatcher.model.release import Release
from pluginwatcher.model.versions import nearest_release


@dataclass(frozen=True)
class NodeObjects:
    cluster: ClusterObjects
    name: str

    def has_read(self, kind: str) -> bool:
        """The kind is Nodes, CSINodes, CSIDrivers, ResourceSlices or Pods."""
        return kind in self.cluster.read

    @property
    def node(self) -> NodeSummary | None:
        """None if it was not read, or does not exist."""
        return self.cluster.nodes.get(self.name)

    @property
    def is_missing(self) -> bool:
        return self.has_read("Nodes") and not self.node

    @property
    def csinode(self) -> CsiNodeSummary | None:
        """None if it was not read, or does not exist."""
        return self.cluster.csinodes.get(self.name)

    @property
    def release(self) -> Release:
        return nearest_release(self.node.kubelet_version if self.node else "")

    @property
    def published(self) -> list[str]:
        """The drivers in the CSINode."""
        return list(self.cluster.drivers_on(self.name))

    @property
    def resources(self) -> Mapping[str, tuple[int, int]]:
        """Each extended resource's capacity and allocatable."""
        return self.node.resources if self.node else {}

    def has_csidriver(self, name: str) -> bool:
        return name in self.cluster.attaches

    @cached_property
    def dra_drivers(self) -> set[str]:
        """The drivers that have a slice for this node, even an empty one."""
        return {driver for driver, nodes in self.cluster.slices.items() if self.name in nodes}

    def has_dra_devices(self, driver: str) -> bool:
        """Whether its slices have a device for this node, or one that belongs to no node."""
        counts = self.cluster.slices.get(driver, {})
        return bool(counts.get(self.name) or counts.get(""))

    @cached_property
    def pods(self) -> list[PodSummary]:
        """The plugins' pods that have neither finished nor been deleted."""
        return [each for each in summarise_pods(self.cluster) if not each.is_over]
