"""The rules for the Node and the CSINode themselves, and for the names given with --expect."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from pluginwatcher.doctor.chain import PluginChain
from pluginwatcher.doctor.cluster import NodeObjects
from pluginwatcher.doctor.names import name_in
from pluginwatcher.doctor.registry import SocketScan
from pluginwatcher.kube.objects import is_owned_by
from pluginwatcher.model.objects import at
from pluginwatcher.model.plugin import DRA
from pluginwatcher.model.rules import Finding, finding
from pluginwatcher.model.validation import is_resource_name


def resources(cluster: NodeObjects) -> dict[str, tuple[str, str]]:
    """Each extended resource's capacity and allocatable."""
    allocatable = at(cluster.node, "status", "allocatable")
    capacity = at(cluster.node, "status", "capacity")
    return {n: (capacity[n], allocatable.get(n, "0")) for n in capacity if is_resource_name(n)}


def node_object_findings(cluster: NodeObjects) -> Iterator[Finding]:
    node, csinode, name = cluster.node, cluster.csinode, cluster.node_name
    if node == {}:
        yield finding("node-missing", f"Node/{name}", "the API server has no such Node")
        return
    for resource, (capacity, allocatable) in resources(cluster).items():
        if allocatable == "0" and capacity != "0":
            yield finding(
                "nothing-allocatable", resource, f"none of its {capacity} devices is allocatable"
            )
        elif allocatable == "0":
            message = "its capacity is 0: if the node has such devices, look at its plugin's pod"
            yield finding("nothing-allocatable", resource, message, "info")
    if csinode is None:
        return
    if not csinode:
        yield finding("csinode-owner", f"CSINode/{name}", "it does not exist")
    elif node and not is_owned_by(csinode, node):
        owners = [owner["uid"] for owner in at(csinode, "metadata", "ownerReferences")]
        message = f"the Node's UID is {node['metadata']['uid']}, but the CSINode "
        message += (
            f"belongs to {owners[0]} and will be garbage-collected" if owners else "has no owner"
        )
        yield finding("csinode-owner", f"CSINode/{name}", message, None if owners else "warning")


def expectations(
    names: Iterable[str],
    chains: list[PluginChain],
    registry: SocketScan,
    cluster: NodeObjects,
    others: list[Finding],
) -> Iterator[Finding]:
    for name in names:
        if is_resource_name(name) and cluster.node is not None:
            if resources(cluster).get(name, ("0", "0"))[1] == "0":
                yield finding("expected-missing", name, "the Node has none of it allocatable")
        elif registry.has(name) or any(each.name == name and each.may_be_live for each in chains):
            if doubt := _why_unproven(name, chains, cluster):
                yield finding("unknown", name, doubt)
        elif is_resource_name(name):
            yield finding(
                "unknown", name, "a device resource shows only in the Node: give API access"
            )
        elif any(gap.rule == "unknown" for gap in registry.gaps):
            yield finding(
                "unknown", name, "its socket may be in a directory that only root may list"
            )
        elif any(each.type == DRA and not each.name and each.may_be_live for each in chains):
            yield finding("unknown", name, "a socket with a hashed name may be its: use --get-info")
        elif name in cluster.published and any(each.may_be_unnamed_registrar for each in chains):
            if not _has_registrar_for_each(chains, cluster):
                yield finding("unknown", name, "a socket with no name may be its: use --get-info")
        elif cause := next((each for each in others if _concerns(each, name, chains)), None):
            message = f"it has no working socket: see {cause.rule} for {cause.subject}"
            yield replace(finding("expected-missing", name, message), fix=cause.fix)
        else:
            hint = "; --get-info asks the others" if registry.nameless() else ""
            yield finding(
                "expected-missing", name, f"no socket in the registry bears its name{hint}"
            )


def _why_unproven(name: str, chains: list[PluginChain], cluster: NodeObjects) -> str:
    """Why a socket that bears the name does not show that the plugin is there."""
    own = [each for each in chains if each.name == name and each.may_be_live]
    if own and not any(each.is_live for each in own):
        return "we cannot connect to its socket: run as root"
    is_unlisted = cluster.csinode is not None and name not in cluster.published
    if own and is_unlisted and not any(each.type for each in own):
        return "it is not in the CSINode, and its type is unknown: use --get-info"
    return ""


def _has_registrar_for_each(chains: list[PluginChain], cluster: NodeObjects) -> bool:
    """Whether the live sockets with no name are enough for the CSINode's drivers that lack one."""
    lacking = set(cluster.published) - {each.name for each in chains if each.may_be_live}
    return sum(each.is_live and each.may_be_unnamed_registrar for each in chains) >= len(lacking)


def _concerns(found: Finding, name: str, chains: list[PluginChain]) -> bool:
    is_of_its_chain = any(each.name == name and found.subject in each.subjects for each in chains)
    # If a pod never made a socket, we cannot tell its plugin's name, so it may be this one's.
    is_nameless_pod = any(not (e.name or e.socket) and e.pod == found.subject for e in chains)
    return found.severity == "error" and (
        is_of_its_chain or is_nameless_pod or name_in(found.subject) == name
    )
