"""The resources at 0 and the names of --expect that no plugin's own fault accounts for."""

from collections.abc import Iterable
from dataclasses import replace
from difflib import get_close_matches

from pluginwatcher.doctor.evidence.nodes import NodeSummary
from pluginwatcher.doctor.rules.cluster.daemonsets import DaemonSet
from pluginwatcher.doctor.rules.cluster.inventory import RECORDED_IN, Inventory, is_meant_for
from pluginwatcher.doctor.rules.nodes import resource_problem
from pluginwatcher.doctor.rules.placement import is_control_plane
from pluginwatcher.doctor.rules.plugins import TypeLabel, is_called_csi
from pluginwatcher.doctor.rules.pods import PodSummary
from pluginwatcher.doctor.rules.problems import NodeProblem, NodeProblems
from pluginwatcher.model.plugin import CSI
from pluginwatcher.model.rules import RULES, Finding, Severity, finding
from pluginwatcher.model.text import some_of

_RESTART = (
    "Read that pod's log for why it does not offer this one, and see that its configuration asks "
    "for it. Then restart the pod, since most plugins register only as they start."
)
_INSTALL = (
    "Install the plugin that provides it, if it is not installed. If one of the pods on that node "
    "should, read its log and restart it."
)


def absences(inventory: Inventory, others: Iterable[NodeProblem]) -> NodeProblems:
    explained = {
        (name, each.node)
        for each in others
        if each.finding.severity == "error" or each.finding.rule == "unknown"
        for name in each.plugins
    }
    for each in _resources(inventory, explained):
        if each.finding.severity == "error":
            explained.add((each.finding.subject, each.node))
        yield each
    for name in inventory.expect:
        yield from _expected(name, inventory, explained)


def _resources(inventory: Inventory, explained: set[tuple[str, str]]) -> NodeProblems:
    for node in inventory.ready_nodes:
        for name, (capacity, _) in node.resources.items():
            if (name, node.name) in explained or not (problem := resource_problem(node, name)):
                continue
            if capacity and not _is_uninstalled(name, node, inventory):
                yield replace(problem, pod=inventory.pod_providing(name, node.name))
            elif capacity and name not in inventory.expect:
                message = (
                    "no pod serves this resource, and no node has any allocatable, as after an "
                    "uninstall. If its plugin runs on the host, name it with --expect"
                )
                yield NodeProblem(finding("nothing-allocatable", name, message, "info"), node.name)
            elif name not in inventory.expect:
                yield problem


def _is_uninstalled(name: str, node: NodeSummary, inventory: Inventory) -> bool:
    """A kubelet keeps the capacity for 5 minutes after the plugin has gone."""
    is_read = {"Pods", "DaemonSets"} <= inventory.cluster.read
    if not is_read or inventory.nodes_with["device"].get(name):
        return False
    # A plugin of which we know no resource on this node may be this one's.
    plugins = (pod.plugin for pod in inventory.pods_on(node.name) if pod.plugin.type == "device")
    if any(node.resources.keys().isdisjoint(inventory.names_of(each)) for each in plugins):
        return False
    return not any(name in each.names for each in inventory.provided.values())


def _expected(name: str, inventory: Inventory, explained: set[tuple[str, str]]) -> NodeProblems:
    cluster, ready = inventory.cluster, inventory.ready_nodes
    types: list[TypeLabel] = [
        type_ for type_, names in inventory.nodes_with.items() if name in names
    ]
    types = types or (["device"] if "/" in name else ["CSI", "DRA"])
    if unread := [RECORDED_IN[each] for each in types if RECORDED_IN[each] not in cluster.read]:
        message = f"it may be in the {' or the '.join(unread)}: grant the right to list them"
        yield NodeProblem(finding("unknown", name, message, "warning"))
        return
    having = frozenset().union(*(inventory.nodes_with[type_].get(name, ()) for type_ in types))
    daemonsets = [(d, p) for d, p in inventory.plugin_daemonsets() if name in inventory.names_of(p)]
    is_for_windows = any(plugin.is_windows for _, plugin in daemonsets) or any(
        cluster.nodes[each].is_windows for each in having & cluster.nodes.keys()
    )
    nodes = [each for each in ready if is_for_windows or not each.is_windows]
    if ready and not nodes:
        message = "every ready node runs Windows: wait for a Linux node"
        yield NodeProblem(finding("unknown", name, message, "warning"))
    if cluster.nodes and "Nodes" in cluster.read and not ready:
        yield NodeProblem(
            finding("expected-missing", name, "the cluster has no node that is ready")
        )
    working = [each for names in inventory.nodes_with.values() for each, on in names.items() if on]
    close = [] if having else get_close_matches(name, working, 1, 0.92)
    hint = f"Did you mean {close[0]}?" if close else ""
    is_csi = types == ["CSI"] or any(plugin.sure_type == CSI for _, plugin in daemonsets)
    for node in nodes:
        if node.name in having or (name, node.name) in explained:
            continue
        if types == ["CSI"] and node.name not in cluster.csinodes:
            continue
        if pod := inventory.pod_providing(name, node.name) or _of_domain(name, node, inventory):
            yield _not_offered(name, pod, inventory)
        else:
            fitting = [each for each, plugin in daemonsets if is_meant_for(plugin, node)]
            type_ = CSI if is_csi or is_called_csi(name) else None
            yield NodeProblem(_absent(name, node, fitting).for_type(type_), node.name, hint)


def _of_domain(name: str, node: NodeSummary, inventory: Inventory) -> PodSummary | None:
    """The one pod that serves another resource of the same domain on this node."""
    domain = f"{name.partition('/')[0]}/"
    served = {e for e, (_, usable) in node.resources.items() if usable and e.startswith(domain)}
    pods = [p for p in inventory.pods_on(node.name) if served & {*inventory.names_of(p.plugin)}]
    return pods[0] if "/" in name and len(pods) == 1 else None


def _not_offered(name: str, pod: PodSummary, inventory: Inventory) -> NodeProblem:
    provided = inventory.provided[pod.plugin]
    nodes_with = inventory.nodes_with[provided.type]
    served = [each for each in provided.names if pod.node in nodes_with.get(each, ())]
    message = f"the pod of {pod.plugin.workload} runs there"
    message += (
        f" and serves {some_of(served)}, but not this" if served else ", but does not serve it"
    )
    found = replace(finding("expected-missing", name, message), fix=_RESTART)
    namespace, own = pod.seen.namespace, f"{pod.seen.name} -c {pod.plugin.container}"
    return NodeProblem(found, pod.node, f"See kubectl logs -n {namespace} {own}", pod=pod)


def _absent(name: str, node: NodeSummary, daemonsets: list[DaemonSet]) -> Finding:
    severity: Severity = "warning" if is_control_plane(node) else "error"
    if not daemonsets:
        message = "the plugin is expected, but absent, and no DaemonSet is known to provide it"
        return replace(finding("expected-missing", name, message, severity), fix=_INSTALL)
    obstacles = [(each.name, each.placement.obstacle(node)) for each in daemonsets]
    causes = [(daemonset, obstacle) for daemonset, obstacle in obstacles if obstacle]
    if len(causes) < len(obstacles):
        return finding("expected-missing", name, "the plugin is expected, but absent", severity)
    # Of a driver's DaemonSets, the one that selects the node is the one that is meant for it.
    daemonset, obstacle = min(causes, key=lambda cause: cause[1].kind == "selector")
    message = f"the plugin is expected, but {daemonset} stays away: {obstacle}"
    found = finding("expected-missing", name, message, severity)
    return replace(found, fix=RULES["pod-unscheduled"].fix)
