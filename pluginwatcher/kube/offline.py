"""Builds the Node and CSINode that a kubelet would store, without an API server."""

import uuid
from collections.abc import Mapping

from pluginwatcher.kube.objects import csinode_patch, new_csinode, node_patch
from pluginwatcher.kube.settings import NodeSettings
from pluginwatcher.model.node import Snapshot
from pluginwatcher.model.objects import Object, merged
from pluginwatcher.model.release import DEFAULT, Release


def blank_node(name: str, release: Release = DEFAULT) -> Object:
    """The Node as a kubelet registers it."""
    uid = str(uuid.uuid5(uuid.NAMESPACE_DNS, name))
    settings = NodeSettings(name, register=True, release=release)
    return merged(settings.new_node(), {"metadata": {"uid": uid}})


def node_with(
    base: Object, snapshot: Snapshot, labels: Mapping[str, str], release: Release = DEFAULT
) -> Object:
    versions = NodeSettings(base["metadata"]["name"], release=release).versions(base)
    node = merged(base, {"status": {"nodeInfo": versions}})
    return merged(node, node_patch(node, snapshot, labels))


def csinode_with(node: Object, snapshot: Snapshot, release: Release = DEFAULT) -> Object:
    blank = new_csinode(node, release)
    return merged(blank, csinode_patch(blank, node, snapshot, release))
