"""The rules that compare where each plugin should run, where it runs, and what the nodes have."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

from pluginwatcher.doctor.advice import type_by_name
from pluginwatcher.doctor.all_nodes.hardware import Hardware
from pluginwatcher.doctor.all_nodes.inventory import DaemonSet, Inventory
from pluginwatcher.doctor.all_nodes.nodes import NodeSummary
from pluginwatcher.doctor.all_nodes.placement import Obstacle, is_control_plane
from pluginwatcher.doctor.all_nodes.plugins import TypeLabel, WorkloadPlugin
from pluginwatcher.doctor.all_nodes.pods import PodSummary, is_recent
from pluginwatcher.doctor.all_nodes.problems import NodeProblem, NodeProblems
from pluginwatcher.doctor.all_nodes.provided import Provided, nodes_by_name, provided_by_plugins
from pluginwatcher.model import timings
from pluginwatcher.model.plugin import CSI
from pluginwatcher.model.rules import RULES, Finding, Severity, finding
from pluginwatcher.model.text import quote
from pluginwatcher.model.versions import nearest_release

_RECORDED_IN: dict[TypeLabel, str] = {"CSI": "CSINodes", "DRA": "ResourceSlices", "device": "Nodes"}


class PluginRules:
    def __init__(self, inventory: Inventory, expect: Sequence[str]) -> None:
        self._inventory, self._api_link, self._expect = inventory, nodes_by_name(inventory), expect
        self._provided = provided_by_plugins(inventory, self._api_link, expect)
        self._hardware = Hardware(inventory.nodes)
        self._explained: set[tuple[str, str]] = set()
        """Each driver or resource, with a node on which a problem already says why it is absent."""

    def problems(self) -> NodeProblems:
        """All the problems. Causes are found first, so that their effects can be left out."""
        for pod in self._inventory.pods:
            yield from self._explaining(pod.plugin, self._pod(pod))
        if "Pods" not in self._inventory.unread:
            for daemonset, plugin in self._inventory.plugin_daemonsets():
                yield from self._explaining(plugin, self._daemonset(daemonset, plugin))
        yield from self._resources()
        for name in self._expect:
            yield from self._expected(name)

    def _explaining(self, plugin: WorkloadPlugin, problems: NodeProblems) -> NodeProblems:
        names = self._provided[plugin].names if plugin in self._provided else ()
        for each in problems:
            if each.finding.severity == "error" or each.finding.rule == "unknown":
                self._explained.update((name, each.node) for name in names)
            yield each

    @cached_property
    def _pods(self) -> dict[tuple[str, str], list[PodSummary]]:
        """The plugins' pods, by workload and node."""
        pods = defaultdict(list)
        for pod in self._inventory.pods:
            pods[pod.plugin.workload, pod.node].append(pod)
        return dict(pods)

    def _pod(self, pod: PodSummary) -> NodeProblems:
        node, plugin = self._inventory.nodes.get(pod.node), pod.plugin
        if pod.node and not (node and _is_meant_for(plugin, node)):
            return
        state = node.state if node else "ready"
        if pod.loops and state in ("ready", "not ready", "unknown"):
            yield _crash_looping(pod)
        if pod.loops or state != "ready" or plugin not in self._provided:
            return
        provided = self._provided[plugin]
        if pod.state in ("stuck", "unscheduled"):
            # In an update with a surge, the old pod serves until the new one is ready.
            is_served = any(p.state == "running" for p in self._pods[plugin.workload, pod.node])
            yield self._not_running(pod, node, "warning" if is_served else "error")
        elif node and self._lacks(provided, node):
            if pod.state == "changing":
                yield NodeProblem(_too_early(plugin), node.name)
            elif provided.type == "CSI":
                yield self._not_published(pod, provided)
            else:
                yield from self._no_devices(pod, provided, node)
        elif pod.state == "unready":
            yield self._not_running(pod, node, "warning")

    def _lacks(self, provided: Provided, node: NodeSummary) -> bool:
        """Whether the node surely lacks what the plugin provides. A missing CSINode has its own
        rule.
        """
        if provided.type == "CSI" and node.name not in self._inventory.csinodes:
            return False
        is_known = _RECORDED_IN[provided.type] not in self._inventory.unread
        return is_known and node.name not in provided.nodes

    def _is_expected(self, provided: Provided) -> bool:
        return any(name in self._expect for name in provided.names)

    def _not_running(
        self, pod: PodSummary, node: NodeSummary | None, severity: Severity
    ) -> NodeProblem:
        workload = pod.plugin.workload
        said = f": {quote(pod.message)}" if pod.message else ""
        if not pod.placement:
            found = finding("pod-not-running", workload, f"its pod {pod.reason}", severity)
            events = "" if said else f"Pod/{pod}"
            return NodeProblem(found, pod.node, f"See the pod {pod}{said}", events_of=events)
        nodes = [node] if node else list(self._inventory.nodes.values())
        obstacles = {pod.placement.obstacle(each) for each in nodes}
        reasons = [] if None in obstacles else sorted(map(str, obstacles))[:3]
        message = "; ".join(["its pod is not scheduled", *reasons])
        found = finding("pod-unscheduled", workload, message, severity)
        return NodeProblem(found, pod.node, f"See the pod {pod}{said}")

    def _not_published(self, pod: PodSummary, provided: Provided) -> NodeProblem:
        present = self._inventory.drivers_on(pod.node)
        missing = [name for name in provided.names if name not in present]
        rule = "expected-missing" if self._is_expected(provided) else "not-published"
        what = "no such driver" if missing else "no driver from it"
        message = f"the pod of {pod.plugin.workload} runs, but the CSINode has {what}"
        found = finding(rule, ", ".join(missing) or pod.plugin.workload, message)
        fix = (
            "Read the registrar's log, and the kubelet's. If the kubelet never called, see that "
            "the pod's hostPaths are under its root. If the socket was deleted, restart the pod."
        )
        is_unknown_to_cluster = (
            rule == "not-published" and not self._api_link["CSI"].keys() & missing
        )
        if is_unknown_to_cluster and (spare := sorted(present.keys() - self._accounted_for)):
            message += f", unless it registers as {' or '.join(spare)}"
            found = finding(rule, found.subject, message, "warning")
        return NodeProblem(replace(found.for_type(CSI), fix=fix), pod.node, log_of=pod)

    @cached_property
    def _accounted_for(self) -> set[str]:
        return {name for each in self._provided.values() for name in each.names}

    def _no_devices(self, pod: PodSummary, provided: Provided, node: NodeSummary) -> NodeProblems:
        workload, is_dra = pod.plugin.workload, provided.type == "DRA"
        listed = [name for name in provided.names if name in node.resources]
        for name in listed:
            capacity = node.resources[name][0]
            message = f"the pod of {workload} runs, but no device is allocatable"
            message += ": all are unhealthy, or it has just left" if capacity else ", or even known"
            # A plugin that finds no hardware may still register its resource.
            should_have = capacity or self._is_expected(provided) or self._should_have(pod, node)
            if should_have:
                yield NodeProblem(
                    finding("nothing-allocatable", name, message), node.name, log_of=pod
                )
        if listed:
            return
        rule, what = ("no-slices", "ResourceSlice") if is_dra else ("no-devices", "resource")
        message = f"the pod of {workload} runs, but the node has no {what} from it"
        release = nearest_release(node.kubelet_version)
        severity: Severity = "warning"
        if is_dra and not self._inventory.has_dra:
            message += ": the API server does not serve resource.k8s.io"
        elif not (self._is_expected(provided) or self._should_have(pod, node)):
            message, severity = f"{message}, which is right if it has no such hardware", "info"
        elif is_dra and not release.has_dra:
            message += f". A kubelet {release.version} has DRA off, unless its feature gate is set"
        subject = ", ".join(provided.names) if is_dra else ""
        severity = "error" if self._is_expected(provided) else severity
        found = finding(rule, subject or workload, message, severity)
        yield NodeProblem(found, node.name, log_of=None if severity == "info" else pod)

    def _should_have(self, pod: PodSummary, node: NodeSummary) -> bool:
        """Whether anything suggests that the node has the plugin's hardware."""
        provided = self._provided[pod.plugin]
        daemonset = self._inventory.daemonsets.get(pod.plugin.workload)
        if daemonset and daemonset.placement.picks_nodes:
            return True
        if not provided.nodes:
            # A device plugin is often installed in a cluster that has such nodes only at times.
            return provided.type == "DRA"
        return self._hardware.is_like(node, provided.nodes)

    def _daemonset(self, daemonset: DaemonSet, plugin: WorkloadPlugin) -> NodeProblems:
        """The problems of the nodes on which this DaemonSet has no pod."""
        provided = self._provided[plugin]
        nodes = [each for each in self._ready_nodes if _is_meant_for(plugin, each)]
        empty = [each for each in nodes if (daemonset.name, each.name) not in self._pods]
        obstacles = {node.name: daemonset.placement.obstacle(node) for node in empty}
        is_nowhere = len(empty) == len(nodes)
        for node in empty:
            obstacle = obstacles[node.name]
            if not obstacle:
                is_new = is_nowhere and not daemonset.is_observed
                yield from self._no_pod(daemonset, plugin, node, is_new=is_new)
            elif self._is_expected(provided) or not self._lacks(provided, node):
                continue
            elif obstacle.kind == "taint":
                should_have = provided.type == "CSI" or daemonset.placement.picks_nodes
                yield _not_scheduled(
                    daemonset, obstacle, node, "warning" if should_have else "info"
                )
        is_unused = is_nowhere and not (provided.nodes or self._is_expected(provided))
        if is_unused and not any(map(daemonset.placement.selects, self._inventory.nodes.values())):
            severity: Severity = "warning" if provided.type == "CSI" else "info"
            for node in empty:
                yield _not_scheduled(daemonset, obstacles[node.name], node, severity)

    def _no_pod(
        self, daemonset: DaemonSet, plugin: WorkloadPlugin, node: NodeSummary, *, is_new: bool
    ) -> NodeProblems:
        is_lacking = self._lacks(self._provided[plugin], node)
        if not (is_lacking or daemonset.is_observed):
            return
        message = "it should have a pod there, but has none"
        found = finding(
            "pod-unscheduled", daemonset.name, message, None if is_lacking else "warning"
        )
        found = replace(found, fix="Read the DaemonSet's events, and the controller manager's log.")
        has_joined = is_recent(node.since, self._inventory.now, timings.PLUGIN_START)
        if is_new and self._is_expected(self._provided[plugin]):
            return
        if is_new or has_joined or daemonset.is_rolling:
            early = replace(
                _too_early(plugin), message="its pod is yet to be made: look again soon"
            )
            yield NodeProblem(early, node.name, events_of=daemonset.name, if_warned=found)
        else:
            yield NodeProblem(found, node.name, events_of=daemonset.name)

    def _resources(self) -> NodeProblems:
        for node in self._ready_nodes:
            for name, (capacity, allocatable) in node.resources.items():
                if allocatable or (name, node.name) in self._explained:
                    continue
                if capacity:
                    self._explained.add((name, node.name))
                    found = finding(
                        "nothing-allocatable", name, "none of its devices is allocatable"
                    )
                    yield NodeProblem(found, node.name)
                elif name not in self._expect:
                    message = "it has no devices: its plugin found none, or left over 5 minutes ago"
                    yield NodeProblem(
                        finding("nothing-allocatable", name, message, "info"), node.name
                    )

    def _expected(self, name: str) -> NodeProblems:
        types: list[TypeLabel] = [type_ for type_, names in self._api_link.items() if name in names]
        types = types or (["device"] if "/" in name else ["CSI", "DRA"])
        if unread := [_RECORDED_IN[t] for t in types if _RECORDED_IN[t] in self._inventory.unread]:
            message = f"it may be in the {' or the '.join(unread)}: grant the right to list them"
            yield NodeProblem(finding("unknown", name, message, "warning"))
            return
        having = frozenset().union(*(self._api_link[type_].get(name, ()) for type_ in types))
        daemonsets = [
            (daemonset, plugin)
            for daemonset, plugin in self._inventory.plugin_daemonsets()
            if name in self._provided[plugin].names
        ]
        is_for_windows = any(plugin.is_windows for _, plugin in daemonsets) or any(
            self._inventory.nodes[each].is_windows for each in having & self._inventory.nodes.keys()
        )
        nodes = [each for each in self._ready_nodes if is_for_windows or not each.is_windows]
        if self._ready_nodes and not nodes:
            message = "every ready node runs Windows: wait for a Linux node"
            yield NodeProblem(finding("unknown", name, message, "warning"))
        is_known = self._inventory.nodes and "Nodes" not in self._inventory.unread
        if is_known and not self._ready_nodes:
            yield NodeProblem(
                finding("expected-missing", name, "the cluster has no node that is ready")
            )
        for node in nodes:
            if node.name in having or (name, node.name) in self._explained:
                continue
            if types == ["CSI"] and node.name not in self._inventory.csinodes:
                continue
            fitting = [each for each, plugin in daemonsets if _is_meant_for(plugin, node)]
            found = _expected_missing(name, node, fitting)
            is_csi = types == ["CSI"] or any(plugin.sure_type == CSI for _, plugin in daemonsets)
            yield NodeProblem(found.for_type(CSI if is_csi else type_by_name(found)), node.name)

    @cached_property
    def _ready_nodes(self) -> list[NodeSummary]:
        return [node for node in self._inventory.nodes.values() if node.state == "ready"]


def _is_meant_for(plugin: WorkloadPlugin, node: NodeSummary) -> bool:
    return node.state == "unknown" or plugin.is_windows == node.is_windows


def _too_early(plugin: WorkloadPlugin) -> Finding:
    found = finding(
        "unknown", plugin.workload, "its pod is being started or replaced: look again soon"
    )
    return replace(found, fix="Look again in a minute. Until then, this is not known to be fine.")


def _crash_looping(pod: PodSummary) -> NodeProblem:
    reasons = sorted({each.reason for each in pod.loops} - {"", "Error", "Completed"})
    message = "its pod keeps exiting" + (f" ({', '.join(reasons)})" if reasons else "")
    detail = f"In {pod}, {' and '.join(map(str, pod.loops))}"
    return NodeProblem(
        finding("crash-looping", pod.plugin.workload, message), pod.node, detail, pod
    )


def _not_scheduled(
    daemonset: DaemonSet, obstacle: Obstacle | None, node: NodeSummary, severity: Severity
) -> NodeProblem:
    return NodeProblem(
        finding("pod-unscheduled", daemonset.name, str(obstacle), severity), node.name
    )


def _expected_missing(name: str, node: NodeSummary, daemonsets: list[DaemonSet]) -> Finding:
    severity: Severity = "warning" if is_control_plane(node) else "error"
    obstacles = [(each.name, each.placement.obstacle(node)) for each in daemonsets]
    causes = [(daemonset, obstacle) for daemonset, obstacle in obstacles if obstacle]
    if not causes or len(causes) < len(obstacles):
        return finding("expected-missing", name, "it is expected, but absent", severity)
    # Of a driver's DaemonSets, the one that selects the node is the one that is meant for it.
    daemonset, obstacle = min(causes, key=lambda cause: cause[1].kind == "selector")
    message = f"it is expected, but {daemonset} stays away: {obstacle}"
    found = finding("expected-missing", name, message, severity)
    return replace(found, fix=RULES["pod-unscheduled"].fix)
