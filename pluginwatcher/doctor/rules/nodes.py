"""The rules about a Node and its CSINode. A finding with no subject is about the Node."""

import re
from collections.abc import Iterator
from dataclasses import replace

from pluginwatcher.doctor.evidence.cluster import ClusterObjects
from pluginwatcher.doctor.evidence.nodes import NodeSummary, NodeTaint
from pluginwatcher.doctor.rules.pods import is_recent
from pluginwatcher.doctor.rules.problems import NodeProblem, NodeProblems
from pluginwatcher.kube.settings import ATTACH, CORDON_TAINT
from pluginwatcher.model import timings
from pluginwatcher.model.broken_releases import FOREIGN_CSINODE_KEPT
from pluginwatcher.model.rules import Finding, Severity, finding
from pluginwatcher.model.text import quote, quote_all

_RUNTIME_DOWN = re.compile(r"container runtime is down|container runtime not ready")
_STILL_STARTING = re.compile(
    r"may not have completed|yet to be succ|NetworkReady=false|not yet init"
)


def readiness_problems(
    node: NodeSummary, cluster: ClusterObjects, *, is_alone: bool
) -> NodeProblems:
    """Most clusters have a sick node, so one is an error only to whoever asks about it alone."""
    severity: Severity = "error" if is_alone else "warning"
    detail = node.condition and f"The kubelet of {node.name} says: {quote(node.condition)}"
    if node.ready == "Unknown":
        message = "its kubelet has stopped posting the Node's status, so what the Node shows is old"
        yield NodeProblem(finding("kubelet-down", "", message, severity), node.name)
    elif node.ready == "False" and _RUNTIME_DOWN.search(node.condition):
        message = "the Node is not ready, because its container runtime does not answer"
        yield NodeProblem(finding("runtime-down", "", message), node.name, detail)
    elif node.ready == "False":
        # Every node is not ready for a moment, as it joins and as its kubelet starts.
        is_new = is_recent(node.since, cluster.now, timings.POD_CHANGE)
        if is_new and (not is_alone or _STILL_STARTING.search(node.condition)):
            severity = "info"
        effect = "it gets no new pods" if is_alone else "plugins that it lacks are not reported"
        found = finding("node-not-ready", "", f"the Node is not ready, so {effect}", severity)
        yield NodeProblem(found, node.name, detail)


def csinode_problems(node: NodeSummary, cluster: ClusterObjects) -> NodeProblems:
    if "CSINodes" not in cluster.read:
        return
    if not (csinode := cluster.csinodes.get(node.name)):
        found = finding("csinode-owner", "", "the CSINode does not exist")
        yield NodeProblem(replace(found, fix="Restart the kubelet."), node.name)
    elif node.uid and not csinode.owners:
        found = finding("csinode-owner", "", "the CSINode has no owner", "warning")
        yield NodeProblem(found, node.name)
    elif node.uid and node.uid not in csinode.owners:
        message = "the CSINode belongs to an earlier Node, and will be garbage-collected"
        found = finding("csinode-owner", "", message)
        detail = f"The UID of {node.name} is {node.uid}, but the owner is {csinode.owners[0]}"
        if known := FOREIGN_CSINODE_KEPT.of_kubelet(node.kubelet_version):
            detail += f". {known}"
        else:
            found = replace(found, fix="Restart the kubelet, which replaces such a CSINode.")
        yield NodeProblem(found, node.name, detail)


def setting_problems(node: NodeSummary, cluster: ClusterObjects) -> NodeProblems:
    """The Node's deprecated fields and settings that affect its plugins."""
    return (NodeProblem(each, node.name) for each in _settings(node, cluster))


def _settings(node: NodeSummary, cluster: ClusterObjects) -> Iterator[Finding]:
    # The attach/detach controller only checks that the annotation exists. A driver with no
    # CSIDriver object needs attaching.
    if not node.has_attach_annotation and "CSIDrivers" in cluster.read:
        drivers = sorted(cluster.drivers_on(node.name))
        if lacking := [name for name in drivers if cluster.attaches.get(name, True)]:
            names = quote_all(lacking)
            message = f"the Node lacks {ATTACH}, so nothing attaches the volumes of {names}"
            yield finding("kubelet-attach-detach", "", message)
    if version := node.kube_proxy_version:
        message = f"kubeProxyVersion is {quote(version)}: the kubelet's version, never kube-proxy's"
        yield finding("kube-proxy-version", "", message)
    taints = (replace(each, value="") for each in node.taints)
    if node.is_cordoned != (NodeTaint(**CORDON_TAINT) in taints):
        message = (
            "spec.unschedulable is true, but the taint is missing"
            if node.is_cordoned
            else "the taint is set without spec.unschedulable, so the controller will remove it"
        )
        yield finding("cordon-mismatch", "", message)


def resource_problem(node: NodeSummary, name: str) -> NodeProblem | None:
    capacity, allocatable = node.resources[name]
    if allocatable:
        return None
    if capacity:
        found = finding("nothing-allocatable", name, "none of its devices is allocatable")
        return NodeProblem(found, node.name, f"Its capacity on {node.name} is {capacity}")
    message = "the resource has no devices: its plugin found none, or left over 5 minutes ago"
    return NodeProblem(finding("nothing-allocatable", name, message, "info"), node.name)
