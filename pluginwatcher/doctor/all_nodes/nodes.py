"""The few facts that we keep of each Node and CSINode, so that a large cluster fits in memory."""

import sys
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime
from typing import Literal

from pluginwatcher.kube.objects import MIGRATED, count_of
from pluginwatcher.kube.settings import ATTACH
from pluginwatcher.model.objects import Object, at
from pluginwatcher.model.validation import is_resource_name

NodeState = Literal["ready", "not ready", "unreachable", "leaving", "virtual", "unknown"]
"""A missing plugin is a fault only on a ready node. A virtual node has no kubelet."""

_VIRTUAL_LABELS = {
    "type": ("virtual-kubelet", "kwok"),
    "eks.amazonaws.com/compute-type": ("fargate",),
    "liqo.io/type": ("virtual-node",),
    "vcluster.loft.sh/fake-node": ("true",),
}
_VIRTUAL_TAINTS = {"virtual-kubelet.io/provider", "kwok.x-k8s.io/node"}
_LEAVING_TAINTS = {
    "ToBeDeletedByClusterAutoscaler",
    "karpenter.sh/disrupted",
    "node.cloudprovider.kubernetes.io/shutdown",
    "node.kubernetes.io/out-of-service",
}


@dataclass(frozen=True, slots=True)
class NodeSummary:
    name: str
    state: NodeState = "unknown"
    condition: str = ""
    """What its Ready condition says."""
    since: datetime | None = None
    """When that condition last changed."""
    kubelet_version: str = ""
    is_windows: bool = False
    labels: Mapping[str, str] = field(default_factory=dict)
    resources: Mapping[str, tuple[int, int]] = field(default_factory=dict)
    """Each extended resource's capacity and allocatable."""
    trimmed: Object = field(default_factory=dict)
    """The Node, cut down to its UID, its taints and what the kubelet's flags set."""

    @classmethod
    def of(cls, node: Object) -> "NodeSummary":
        metadata, spec, status = node["metadata"], at(node, "spec"), at(node, "status")
        info, allocatable = at(status, "nodeInfo"), at(status, "allocatable")
        ready = condition(node, "Ready")
        # Thousands of nodes repeat the same few labels.
        labels = {sys.intern(k): sys.intern(v) for k, v in at(metadata, "labels").items()}
        annotations = {ATTACH: ""} if ATTACH in at(metadata, "annotations") else {}
        return cls(
            name=metadata["name"],
            state=_state(node, ready.get("status")),
            condition=ready.get("message") or ready.get("reason", ""),
            since=time_of(ready.get("lastTransitionTime")),
            kubelet_version=info.get("kubeletVersion", ""),
            is_windows="windows" in (labels.get("kubernetes.io/os"), info.get("operatingSystem")),
            labels=labels,
            resources={
                sys.intern(name): (count_of(capacity), count_of(allocatable.get(name, "0")))
                for name, capacity in at(status, "capacity").items()
                if is_resource_name(name)
            },
            trimmed={
                "metadata": {"uid": metadata["uid"], "annotations": annotations},
                "spec": {key: spec[key] for key in ("taints", "unschedulable") if key in spec},
                "status": {
                    "nodeInfo": {k: info.get(k, "") for k in ("kubeProxyVersion", "kubeletVersion")}
                },
            },
        )


@dataclass(frozen=True, slots=True)
class CsiNodeSummary:
    node_ids: Mapping[str, str]
    """The node ID of each driver."""
    owners: tuple[str, ...]
    migrated: str
    """The in-tree plugins that the kubelet hands to CSI drivers, joined by commas."""

    @classmethod
    def of(cls, csinode: Object) -> "CsiNodeSummary":
        drivers, metadata = at(csinode, "spec", "drivers"), csinode["metadata"]
        return cls(
            {sys.intern(each["name"]): each["nodeID"] for each in drivers},
            tuple(each["uid"] for each in at(metadata, "ownerReferences")),
            sys.intern(at(metadata, "annotations").get(MIGRATED, "")),
        )


def condition(source: Object, type_: str) -> Object:
    return next((each for each in at(source, "status", "conditions") if each["type"] == type_), {})


def time_of(stamp: str | None) -> datetime | None:
    return datetime.fromisoformat(stamp) if stamp else None


def _state(node: Object, ready: str | None) -> NodeState:
    labels = at(node, "metadata", "labels")
    taints = {each["key"] for each in at(node, "spec", "taints")}
    if (
        any(labels.get(key) in values for key, values in _VIRTUAL_LABELS.items())
        or taints & _VIRTUAL_TAINTS
        or "-vk-" in at(node, "status", "nodeInfo").get("kubeletVersion", "")
    ):
        return "virtual"
    if taints & _LEAVING_TAINTS or at(node, "metadata", "deletionTimestamp"):
        return "leaving"
    # `pluginwatcher run` publishes a Node with no conditions.
    return "unreachable" if ready == "Unknown" else "not ready" if ready == "False" else "ready"
