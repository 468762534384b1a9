"""The rules that compare where each plugin should run, where it runs, and what the nodes have."""

from dataclasses import replace
from functools import cached_property

from pluginwatcher.doctor.evidence.nodes import NodeSummary
from pluginwatcher.doctor.rules.cluster.daemonsets import DaemonSet
from pluginwatcher.doctor.rules.cluster.hardware import Hardware
from pluginwatcher.doctor.rules.cluster.inventory import Inventory, is_meant_for
from pluginwatcher.doctor.rules.cluster.provided import Provided
from pluginwatcher.doctor.rules.placement import NodeConstraints, Obstacle
from pluginwatcher.doctor.rules.plugins import WorkloadPlugin
from pluginwatcher.doctor.rules.pods import PodSummary, is_recent
from pluginwatcher.doctor.rules.symptoms import Symptom, Symptoms, pod_symptoms
from pluginwatcher.model import timings
from pluginwatcher.model.broken_releases import SUCCESSOR_DEVICES_LOST
from pluginwatcher.model.objects import at
from pluginwatcher.model.plugin import CSI
from pluginwatcher.model.rules import Finding, Severity, finding
from pluginwatcher.model.text import printable
from pluginwatcher.model.versions import nearest_release


class PluginRules:
    def __init__(self, inventory: Inventory) -> None:
        self._inventory, self._cluster = inventory, inventory.cluster
        self._hardware = Hardware(inventory.cluster.nodes)

    def symptoms(self) -> Symptoms:
        for pod in self._inventory.pods:
            yield from self._with_names(pod.plugin, self._pod(pod))
        if "Pods" in self._cluster.read:
            for daemonset, plugin in self._inventory.plugin_daemonsets():
                yield from self._with_names(plugin, self._daemonset(daemonset, plugin))

    def _with_names(self, plugin: WorkloadPlugin, symptoms: Symptoms) -> Symptoms:
        """Each symptom with the plugin's names. Its message gains the stated or expected ones."""
        names = self._inventory.names_of(plugin)
        known = {*self._inventory.expect, *plugin.stated_names}
        asked = [name for name in names if name in known]

        def with_names(found: Finding | None) -> Finding | None:
            if not found or all(name in f"{found.subject} {found.message}" for name in asked):
                return found
            message = f"{found.message}. The plugin provides {printable(', '.join(asked))}"
            return replace(found, message=message)

        for each in symptoms:
            found, if_warned = with_names(each.finding), with_names(each.if_warned)
            yield replace(each, finding=found, if_warned=if_warned, plugins=names)

    def _pod(self, pod: PodSummary) -> Symptoms:
        node, plugin = self._cluster.nodes.get(pod.node), pod.plugin
        if pod.node and not (node and is_meant_for(plugin, node)):
            return
        state = node.state if node else "ready"
        own = pod_symptoms(pod, self._inventory.pods_on(pod.node))
        if pod.loops and state in ("ready", "not ready", "unknown"):
            yield from own
        elif state != "ready" or not (provided := self._inventory.provided.get(plugin)):
            return
        elif pod.state == "unscheduled":
            yield self._unscheduled(pod, node)
        elif pod.state == "stuck" or not (node and self._inventory.lacks(provided, node)):
            yield from own
        elif pod.state == "changing":
            yield replace(next(own, Symptom(None, node.name)), finding=_too_early(plugin))
        elif provided.type == "CSI":
            yield self._not_published(pod, provided)
        else:
            yield from self._no_devices(pod, provided, node)

    def _unscheduled(self, pod: PodSummary, node: NodeSummary | None) -> Symptom:
        placement = NodeConstraints.of(pod.revision.seen.spec)
        nodes = [node] if node else list(self._cluster.nodes.values())
        obstacles = {placement.obstacle(each) for each in nodes}
        reasons = [] if None in obstacles else sorted(map(str, obstacles))[:3]
        message = "; ".join(["its pod is not scheduled", *reasons])
        severity = pod.severity_beside(self._inventory.pods_on(pod.node))
        found = finding("pod-unscheduled", pod.plugin.workload, message, severity)
        return Symptom(found, pod.node, pod=pod)

    def _not_published(self, pod: PodSummary, provided: Provided) -> Symptom:
        present = self._cluster.drivers_on(pod.node)
        missing = [name for name in provided.names if name not in present]
        rule = "expected-missing" if self._inventory.is_expected(provided) else "not-published"
        what = "no such driver" if missing else "no driver from it"
        message = f"the pod of {pod.plugin.workload} runs, but the CSINode has {what}"
        found = finding(rule, ", ".join(missing) or pod.plugin.workload, message)
        fix = (
            "Read the registrar's log, and the kubelet's. If the kubelet never called, see that "
            "the pod's hostPaths are under its root. If the socket was deleted, restart the pod."
        )
        is_unknown_to_cluster = (
            rule == "not-published" and not self._inventory.nodes_with["CSI"].keys() & missing
        )
        if is_unknown_to_cluster and (spare := sorted(present.keys() - self._accounted_for)):
            message += f", unless it registers as {' or '.join(spare)}"
            found = finding(rule, found.subject, message, "warning")
        return Symptom(replace(found.for_type(CSI), fix=fix), pod.node, pod=pod)

    @cached_property
    def _accounted_for(self) -> set[str]:
        return {name for each in self._inventory.provided.values() for name in each.names}

    def _no_devices(self, pod: PodSummary, provided: Provided, node: NodeSummary) -> Symptoms:
        workload, is_dra = pod.plugin.workload, provided.type == "DRA"
        is_expected = self._inventory.is_expected(provided)
        if listed := [name for name in provided.names if name in node.resources]:
            yield from self._nothing_allocatable(pod, listed, node)
            return
        rule, what = ("no-slices", "ResourceSlice") if is_dra else ("no-devices", "resource")
        message = f"the pod of {workload} runs, but the node has no {what} from it"
        if any(node.name in self._cluster.slices.get(name, ()) for name in provided.names):
            message = f"the pod of {workload} runs, but its ResourceSlice has no device"
        release = nearest_release(node.kubelet_version)
        severity: Severity = "error" if is_expected else "warning"
        excuse = ""
        if is_dra and not self._cluster.has_dra:
            message += ": the API server does not serve resource.k8s.io"
        elif waiting := self._inventory.waiting_for(provided):
            message += f", and no node has any. So the scheduler cannot place {printable(waiting)}"
        elif not (is_expected or self._should_have(pod, node)):
            severity, excuse = "info", "That is right if the node has no such hardware"
        elif is_dra and not release.has_dra:
            message += f". A kubelet {release.version} has DRA off, unless its feature gate is set"
        subject = ", ".join(provided.names) if is_dra else ""
        yield Symptom(finding(rule, subject or workload, message, severity), node.name, excuse, pod)

    def _nothing_allocatable(
        self, pod: PodSummary, names: list[str], node: NodeSummary
    ) -> Symptoms:
        """A plugin that finds no hardware may still register its resources."""
        lost = [name for name in names if node.resources[name][0]]
        asked = [name for name in names if name in self._inventory.expect]
        nodes_with = self._inventory.nodes_with["device"]
        missed = [name for name in names if nodes_with.get(name)] or names
        faulty = list(dict.fromkeys([*lost, *asked]))
        if not faulty and self._should_have(pod, node):
            faulty = missed
        if faulty:
            message = f"the pod of {pod.plugin.workload} runs, but no device is allocatable"
            message += (
                ": all are unhealthy, or the plugin has just left" if lost else ", or even known"
            )
            daemonset = self._inventory.daemonsets.get(pod.plugin.workload)
            surge = at(
                daemonset.source if daemonset else {}, "spec", "updateStrategy", "rollingUpdate"
            )
            has_surge = surge.get("maxSurge") not in (None, 0, "0%")
            known = SUCCESSOR_DEVICES_LOST.of_kubelet(node.kubelet_version) if has_surge else ""
            found = finding("nothing-allocatable", ", ".join(faulty), message)
            yield Symptom(found, node.name, known, pod)

    def _should_have(self, pod: PodSummary, node: NodeSummary) -> bool:
        """Whether anything suggests that the node has the plugin's hardware."""
        provided = self._inventory.provided[pod.plugin]
        daemonset = self._inventory.daemonsets.get(pod.plugin.workload)
        if (daemonset and daemonset.placement.picks_nodes) or self._inventory.waiting_for(provided):
            return True
        if not provided.nodes:
            # A device plugin is often installed in a cluster that has such nodes only at times.
            return provided.type == "DRA"
        return self._hardware.is_like(node, provided.nodes)

    def _daemonset(self, daemonset: DaemonSet, plugin: WorkloadPlugin) -> Symptoms:
        """The symptoms of the nodes on which this DaemonSet has no pod."""
        inventory = self._inventory
        provided = inventory.provided[plugin]
        is_expected = inventory.is_expected(provided)
        nodes = [each for each in inventory.ready_nodes if is_meant_for(plugin, each)]
        taken = {pod.node for pod in inventory.pods if pod.plugin.workload == daemonset.name}
        empty = [each for each in nodes if each.name not in taken]
        obstacles = {node.name: daemonset.placement.obstacle(node) for node in empty}
        is_nowhere = len(empty) == len(nodes)
        for node in empty:
            obstacle = obstacles[node.name]
            if not obstacle:
                is_new = is_nowhere and not daemonset.is_observed
                yield from self._no_pod(daemonset, plugin, node, is_new=is_new)
            elif is_expected or not inventory.lacks(provided, node):
                continue
            elif obstacle.kind == "taint":
                should_have = provided.type == "CSI" or daemonset.placement.picks_nodes
                yield _kept_off(daemonset, obstacle, node, "warning" if should_have else "info")
        is_unused = is_nowhere and not (provided.nodes or is_expected)
        if is_unused and not any(map(daemonset.placement.selects, self._cluster.nodes.values())):
            severity: Severity = "warning" if provided.type == "CSI" else "info"
            for node in empty:
                yield _kept_off(daemonset, obstacles[node.name], node, severity)

    def _no_pod(
        self, daemonset: DaemonSet, plugin: WorkloadPlugin, node: NodeSummary, *, is_new: bool
    ) -> Symptoms:
        provided = self._inventory.provided[plugin]
        is_lacking = self._inventory.lacks(provided, node)
        if not (is_lacking or daemonset.is_observed):
            return
        message = "the DaemonSet should have a pod there, but has none"
        severity: Severity = "error" if is_lacking else "warning"
        found = finding("pod-unscheduled", daemonset.name, message, severity)
        found = replace(found, fix="Read the DaemonSet's events, and the controller manager's log.")
        has_joined = is_recent(node.since, self._cluster.now, timings.PLUGIN_START)
        if is_new and self._inventory.is_expected(provided):
            return
        if is_new or has_joined or daemonset.is_rolling:
            early = replace(
                _too_early(plugin), message="its pod is yet to be made: look again soon"
            )
            yield Symptom(early, node.name, daemonset=daemonset.name, if_warned=found)
        else:
            yield Symptom(found, node.name, daemonset=daemonset.name)


def _too_early(plugin: WorkloadPlugin) -> Finding:
    found = finding(
        "unknown", plugin.workload, "its pod is being started or replaced: look again soon"
    )
    return replace(found, fix="Look again in a minute. Until then, this is not known to be fine.")


def _kept_off(
    daemonset: DaemonSet, obstacle: Obstacle | None, node: NodeSummary, severity: Severity
) -> Symptom:
    return Symptom(finding("pod-unscheduled", daemonset.name, str(obstacle), severity), node.name)
