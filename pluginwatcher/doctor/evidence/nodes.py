"""The few facts that we keep of each Node and CSINode, so that a large cluster fits in memory."""

import sys
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property
from typing import Literal

from pluginwatcher.kube.objects import MIGRATED, count_of
from pluginwatcher.kube.settings import ATTACH
from pluginwatcher.model.objects import Object, at
from pluginwatcher.model.redaction import redacted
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
class NodeTaint:
    key: str
    effect: str
    value: str = ""

    def __str__(self) -> str:
        return f"{self.key}{f'={self.value}' if self.value else ''}:{self.effect}"


@dataclass(frozen=True)
class NodeSummary:
    name: str
    uid: str = ""
    """Empty if the Node itself was not read."""
    ready: str = ""
    """The status of its Ready condition."""
    condition: str = ""
    """What that condition says."""
    since: datetime | None = None
    """When that condition last changed."""
    is_deleted: bool = False
    kubelet_version: str = ""
    kube_proxy_version: str = ""
    is_windows: bool = False
    labels: Mapping[str, str] = field(default_factory=dict)
    taints: tuple[NodeTaint, ...] = ()
    is_cordoned: bool = False
    has_attach_annotation: bool = False
    resources: Mapping[str, tuple[int, int]] = field(default_factory=dict)
    """Each extended resource's capacity and allocatable."""

    @classmethod
    def of(cls, node: Object, name: str) -> "NodeSummary":
        metadata, spec, status = node["metadata"], at(node, "spec"), at(node, "status")
        info, allocatable = at(status, "nodeInfo"), at(status, "allocatable")
        ready = condition(node, "Ready")
        said = ready.get("message") or ready.get("reason", "")
        # Thousands of nodes repeat the same few labels.
        labels = {sys.intern(k): sys.intern(v) for k, v in at(metadata, "labels").items()}
        return cls(
            name=name,
            uid=metadata["uid"],
            ready=ready.get("status", ""),
            condition="" if ready.get("status") == "True" else redacted(said),
            since=time_of(ready.get("lastTransitionTime")),
            is_deleted="deletionTimestamp" in metadata,
            kubelet_version=info.get("kubeletVersion", ""),
            kube_proxy_version=info.get("kubeProxyVersion", ""),
            is_windows="windows" in (labels.get("kubernetes.io/os"), info.get("operatingSystem")),
            labels=labels,
            taints=tuple(
                NodeTaint(each["key"], each["effect"], each.get("value", ""))
                for each in at(spec, "taints")
            ),
            is_cordoned=bool(spec.get("unschedulable")),
            has_attach_annotation=ATTACH in at(metadata, "annotations"),
            resources={
                sys.intern(key): (count_of(capacity), count_of(allocatable.get(key, "0")))
                for key, capacity in at(status, "capacity").items()
                if is_resource_name(key)
            },
        )

    @cached_property
    def state(self) -> NodeState:
        taints = {each.key for each in self.taints}
        if not self.uid:
            return "unknown"
        if (
            any(self.labels.get(key) in values for key, values in _VIRTUAL_LABELS.items())
            or taints & _VIRTUAL_TAINTS
            or "-vk-" in self.kubelet_version
        ):
            return "virtual"
        if taints & _LEAVING_TAINTS or self.is_deleted:
            return "leaving"
        # `pluginwatcher run` publishes a Node with no conditions.
        states: dict[str, NodeState] = {"Unknown": "unreachable", "False": "not ready"}
        return states.get(self.ready, "ready")


@dataclass(frozen=True, slots=True)
class CsiNodeSummary:
    node_ids: Mapping[str, str]
    """The node ID of each driver."""
    owners: tuple[str, ...] = ()
    migrated: str = ""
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
