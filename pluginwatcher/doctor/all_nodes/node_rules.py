"""The rules about Nodes and CSINodes themselves."""

from collections import defaultdict
from dataclasses import replace

from pluginwatcher.doctor.all_nodes.inventory import Inventory
from pluginwatcher.doctor.all_nodes.nodes import NodeSummary
from pluginwatcher.doctor.all_nodes.pods import is_recent
from pluginwatcher.doctor.all_nodes.problems import NodeProblem, NodeProblems
from pluginwatcher.doctor.cluster import NodeObjects
from pluginwatcher.doctor.deprecations import node_deprecations
from pluginwatcher.model import timings
from pluginwatcher.model.objects import Object
from pluginwatcher.model.rules import finding
from pluginwatcher.model.text import quote, some_of
from pluginwatcher.model.versions import nearest_release


def node_problems(inventory: Inventory) -> NodeProblems:
    if not inventory.nodes and "Nodes" not in inventory.unread:
        yield NodeProblem(finding("unknown", "Nodes", "the cluster has none", "warning"))
    for node in inventory.nodes.values():
        if node.state in ("not ready", "unreachable"):
            yield _not_ready(node, inventory)
        elif node.state == "ready":
            yield from _csinode(node, inventory)
            yield from _flags(node, inventory)
    yield from _shared_node_ids(inventory)


def _not_ready(node: NodeSummary, inventory: Inventory) -> NodeProblem:
    if node.state == "unreachable":
        message = "its kubelet has stopped reporting, so its plugins are not judged"
        return NodeProblem(finding("kubelet-down", "", message, "warning"), node.name)
    # Every node is not ready for a moment, as it joins and as its kubelet starts.
    is_new = is_recent(node.since, inventory.now, timings.POD_CHANGE)
    message = "it is not ready, so plugins that it lacks are not reported"
    found = finding("node-not-ready", "", message, "info" if is_new else None)
    detail = node.condition and f"The kubelet of {node.name} says: {quote(node.condition)}"
    return NodeProblem(found, node.name, detail)


def _csinode(node: NodeSummary, inventory: Inventory) -> NodeProblems:
    if "CSINodes" in inventory.unread:
        return
    if not (csinode := inventory.csinodes.get(node.name)):
        found = finding("csinode-owner", "", "the CSINode does not exist")
        yield NodeProblem(replace(found, fix="Restart the kubelet."), node.name)
    elif not csinode.owners:
        yield NodeProblem(
            finding("csinode-owner", "", "the CSINode has no owner", "warning"), node.name
        )
    elif node.trimmed["metadata"]["uid"] not in csinode.owners:
        message = "the CSINode belongs to an earlier Node, and will be garbage-collected"
        found = finding("csinode-owner", "", message)
        if nearest_release(node.kubelet_version).replaces_foreign_csinode:
            found = replace(found, fix="Restart the kubelet, which replaces such a CSINode.")
        yield NodeProblem(found, node.name)


def _flags(node: NodeSummary, inventory: Inventory) -> NodeProblems:
    drivers = inventory.drivers_on(node.name)
    cluster = NodeObjects(
        node.name,
        node=node.trimmed,
        csinode={"spec": {"drivers": [{"name": name} for name in sorted(drivers)]}},
        csidrivers={name: _csidriver(name, inventory) for name in drivers},
    )
    for found in node_deprecations(cluster):
        yield NodeProblem(replace(found, subject=""), node.name)


def _csidriver(name: str, inventory: Inventory) -> Object | None:
    """The driver's CSIDriver, or None if we may not list them. By default it needs attaching."""
    if "CSIDrivers" in inventory.unread:
        return None
    return {"spec": {"attachRequired": inventory.attaches.get(name, True)}}


def _shared_node_ids(inventory: Inventory) -> NodeProblems:
    users = defaultdict(list)
    for name, node in sorted(inventory.nodes.items()):
        if node.state not in ("leaving", "virtual"):
            for driver, node_id in inventory.drivers_on(name).items():
                users[driver, node_id].append(name)
    for (driver, node_id), names in users.items():
        if len(names) == 1:
            continue
        message = "the driver gives several nodes one node ID"
        if (csidriver := _csidriver(driver, inventory)) is None:
            message += ". Whether it attaches volumes is unknown"
        elif csidriver["spec"]["attachRequired"]:
            message += ", so it attaches volumes to the wrong machine"
        else:
            message += ". It attaches no volumes, but the CSI specification wants a unique ID"
        attaches = csidriver and csidriver["spec"]["attachRequired"]
        found = finding("node-id-shared", driver, message, None if attaches else "warning")
        detail = f"{quote(node_id)} is the ID of {some_of(names)}"
        yield from (NodeProblem(found, name, detail) for name in names)
