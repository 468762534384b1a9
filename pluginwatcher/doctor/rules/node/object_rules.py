"""Applies the rules about API objects to one node, and says which of them could not be applied."""

from collections.abc import Iterator
from dataclasses import replace

from pluginwatcher.doctor.evidence import Evidence
from pluginwatcher.doctor.evidence.cluster import ClusterObjects
from pluginwatcher.doctor.evidence.nodes import NodeSummary
from pluginwatcher.doctor.rules import nodes
from pluginwatcher.doctor.rules.groups import (
    POD_DOWN,
)
from pluginwatcher.doctor.rules.node import kubelet, runtime
from pluginwatcher.doctor.rules.pods import summarise_pods
from pluginwatcher.doctor.rules.rollouts import with_rollouts
from pluginwatcher.doctor.rules.storage import storage_problems
from pluginwatcher.doctor.rules.symptoms import explained, pod_symptoms
from pluginwatcher.model.rules import Finding, finding
from pluginwatcher.model.text import printable, some_of

_TYPE_RULES = ("not-published", "kubelet-attach-detach", "no-slices", "not-registered")
"""These depend on what type a driver is, and on whether it needs attaching."""
_POD_RULES = (*POD_DOWN, "pod-not-followed")
_NODE_RULES = (
    *("ghost-driver", "csinode-owner", "node-missing", "nothing-allocatable", "node-not-ready"),
    *("no-devices", "driver-renamed", *_POD_RULES),
    *("kube-proxy-version", "cordon-mismatch", "migrated-driver-missing", *_TYPE_RULES),
)
_RULES_THAT_NEED = {
    "Nodes": _NODE_RULES,
    "CSINodes": _NODE_RULES,
    "CSIDrivers": _TYPE_RULES,
    "ResourceSlices": _TYPE_RULES,
    "Pods": _POD_RULES,
    "PersistentVolumeClaims": ("beta-provisioner-annotation",),
    "PersistentVolumes": ("migrated-driver-missing",),
}
_OPTIONAL = ("Pods", "Events")
"""Many roles leave these out, and registration can be judged without them."""


def node_findings(evidence: Evidence) -> list[Finding]:
    """The findings about the API objects of the node on which the evidence was collected."""
    assert evidence.machine
    cluster, name = evidence.cluster, evidence.machine.node_name
    if "Nodes" in cluster.read and name not in cluster.nodes:
        found = [finding("node-missing", f"Node/{name}", "the API server has no such Node")]
    else:
        found = list(_of_node(cluster.nodes.get(name) or NodeSummary(name), cluster))
    pods = summarise_pods(cluster)
    problems = [each for pod in pods for each in explained(pod_symptoms(pod, pods), evidence)]
    for each in with_rollouts(problems, pods):
        found.append(replace(each.alone(), subject=printable(str(each.pod))))
    found += [each.alone() for each in storage_problems(cluster)]
    return found + list(_gaps(cluster, name))


def _of_node(node: NodeSummary, cluster: ClusterObjects) -> Iterator[Finding]:
    subjects = {
        "kubelet-down": kubelet.SUBJECT,
        "runtime-down": runtime.SUBJECT,
        "csinode-owner": f"CSINode/{node.name}",
    }
    for each in (
        *nodes.readiness_problems(node, cluster, is_alone=True),
        *nodes.csinode_problems(node, cluster),
        *(nodes.setting_problems(node, cluster) if node.uid else ()),
        *filter(None, (nodes.resource_problem(node, name) for name in node.resources)),
    ):
        found = each.alone()
        subject = found.subject or subjects.get(found.rule, f"Node/{node.name}")
        yield replace(found, subject=printable(subject))


def _gaps(cluster: ClusterObjects, node_name: str) -> Iterator[Finding]:
    if not cluster.server:
        message = "with no API access, what the kubelet has registered is unknown"
        yield finding("unknown", "API server", f"{message}: give --kubeconfig or --in-cluster")
    for kind, reason in cluster.unread.items():
        subject, message = _subject(kind, node_name), f"cannot read it: {reason}"
        yield finding("unknown", subject, message, "info" if kind in _OPTIONAL else "warning")


def _subject(kind: str, node_name: str) -> str:
    return f"{kind[:-1]}/{node_name}" if kind in ("Nodes", "CSINodes") else kind


def unjudged_rules(cluster: ClusterObjects) -> frozenset[str]:
    """The rules whose findings may be missing, because a read failed."""
    return frozenset(rule for kind in cluster.unread for rule in _RULES_THAT_NEED.get(kind, ()))


def unread_objects(cluster: ClusterObjects, node_name: str, *, needs_slices: bool) -> Iterator[str]:
    """What prevents exit 0. Where DRA is off, a kubelet may not list slices, and need not."""
    optional = (*_OPTIONAL, *(() if needs_slices else ("ResourceSlices",)))
    if unread := [_subject(kind, node_name) for kind in cluster.unread if kind not in optional]:
        remedy = "give credentials that may read them, for an API server that answers"
        yield f"{printable(some_of(unread))} ({remedy})"
