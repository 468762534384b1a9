"""The plugins of a cluster: their DaemonSets, their pods, and what each provides."""

from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property

from pluginwatcher.doctor.evidence import Evidence
from pluginwatcher.doctor.evidence.nodes import NodeSummary
from pluginwatcher.doctor.rules.cluster.daemonsets import DaemonSet
from pluginwatcher.doctor.rules.cluster.provided import Provided, nodes_by_name, provided_by_plugins
from pluginwatcher.doctor.rules.plugins import TypeLabel, WorkloadPlugin
from pluginwatcher.doctor.rules.pods import PodSummary, summarise_pods

RECORDED_IN: dict[TypeLabel, str] = {"CSI": "CSINodes", "DRA": "ResourceSlices", "device": "Nodes"}


class Inventory:
    def __init__(self, evidence: Evidence) -> None:
        self.cluster, self.expect = evidence.cluster, evidence.expect
        self.daemonsets = {n: DaemonSet(n, each) for n, each in self.cluster.daemonsets.items()}
        self.pods = summarise_pods(self.cluster)
        self.nodes_with = nodes_by_name(self.cluster)
        """For each type of plugin, the nodes that have each driver or resource."""
        runs_on: dict[WorkloadPlugin, set[str]] = {p: set() for _, p in self.plugin_daemonsets()}
        self._pods_on: dict[str, list[PodSummary]] = defaultdict(list)
        for pod in self.pods:
            runs_on.setdefault(pod.plugin, set()).add(pod.node)
            self._pods_on[pod.node].append(pod)
        self._unscheduled = evidence.consumers.unscheduled
        wanted = (*self.expect, *self._unscheduled)
        self.provided = provided_by_plugins(self.cluster, runs_on, self.nodes_with, wanted)

    def plugin_daemonsets(self) -> Iterator[tuple[DaemonSet, WorkloadPlugin]]:
        for each in self.daemonsets.values():
            if each.plugin and each.plugin.type:
                yield each, each.plugin

    def pods_on(self, node: str) -> list[PodSummary]:
        return self._pods_on.get(node, [])

    def names_of(self, plugin: WorkloadPlugin) -> tuple[str, ...]:
        return self.provided[plugin].names if plugin in self.provided else ()

    def pod_providing(self, name: str, node: str) -> PodSummary | None:
        return next((p for p in self.pods_on(node) if name in self.names_of(p.plugin)), None)

    def is_expected(self, provided: Provided) -> bool:
        return any(name in self.expect for name in provided.names)

    def waiting_for(self, provided: Provided) -> str:
        """A pod that has long been unscheduled for want of these resources, if no node has any."""
        pods = (self._unscheduled[name] for name in provided.names if name in self._unscheduled)
        return "" if provided.nodes else next(pods, "")

    def lacks(self, provided: Provided, node: NodeSummary) -> bool:
        """Whether the node surely lacks what is provided. A missing CSINode has its own rule."""
        if provided.type == "CSI" and node.name not in self.cluster.csinodes:
            return False
        return RECORDED_IN[provided.type] in self.cluster.read and node.name not in provided.nodes

    @cached_property
    def ready_nodes(self) -> list[NodeSummary]:
        return [node for node in self.cluster.nodes.values() if node.state == "ready"]


def is_meant_for(plugin: WorkloadPlugin, node: NodeSummary) -> bool:
    return node.state == "unknown" or plugin.is_windows == node.is_windows
