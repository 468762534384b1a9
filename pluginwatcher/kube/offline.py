"""The objects that an API server would hold for a node, when there is none."""

import uuid
from collections.abc import Mapping

from pluginwatcher.kube.objects import Object, csinode_patch, merged, new_csinode, node_patch
from pluginwatcher.kube.settings import NodeSettings
from pluginwatcher.node import Snapshot


def blank_node(name: str) -> Object:
    """The Node as a kubelet registers it."""
    uid = str(uuid.uuid5(uuid.NAMESPACE_DNS, name))
    return merged(NodeSettings(name, register=True).new_node(), {"metadata": {"uid": uid}})


def node_with(base: Object, snapshot: Snapshot, labels: Mapping[str, str]) -> Object:
    return merged(base, node_patch(base, snapshot, labels))


def csinode_with(node: Object, snapshot: Snapshot) -> Object:
    blank = new_csinode(node)
    return merged(blank, csinode_patch(blank, node, snapshot))
