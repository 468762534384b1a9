"""Where the sockets on a node and the API server's record of it disagree."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import replace

from pluginwatcher.contract import CSI, DRA
from pluginwatcher.doctor.cluster import Cluster
from pluginwatcher.doctor.registry import Registry, Socket
from pluginwatcher.kube.objects import at, is_owned_by
from pluginwatcher.rules import Finding, finding
from pluginwatcher.sockets import knock, sockets_under
from pluginwatcher.validation import is_resource_name


def resources(cluster: Cluster) -> dict[str, tuple[str, str]]:
    """Each extended resource's capacity and allocatable."""
    allocatable = at(cluster.node, "status", "allocatable")
    capacity = at(cluster.node, "status", "capacity")
    return {n: (capacity[n], allocatable.get(n, "0")) for n in capacity if is_resource_name(n)}


def type_of(socket: Socket, registry: Registry, cluster: Cluster) -> str | None:
    """The plugin's type, from the best evidence that there is."""
    name = socket.name or ""
    if socket.plugin:
        return socket.plugin.type
    if name in cluster.published:
        return CSI
    if on_disk := registry.type_on_disk(socket):
        return on_disk
    if name in (cluster.dra_drivers or ()):
        return DRA
    is_called_csi = cluster.dra_drivers is not None and "csi" in re.split(r"[-.]", name.lower())
    return CSI if cluster.csidrivers.get(name) or is_called_csi else None


def drift(registry: Registry, cluster: Cluster) -> Iterator[Finding]:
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
            message = "it has no devices: its plugin found none, or left over 5 minutes ago"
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
    yield from _unpublished(registry, cluster)
    if not registry.gaps:
        yield from _ghosts(registry, cluster)


def _unpublished(registry: Registry, cluster: Cluster) -> Iterator[Finding]:
    for socket in registry.sockets:
        if not (socket.is_live and socket.name) or socket.name in cluster.published:
            continue
        type_ = type_of(socket, registry, cluster)
        if type_ == CSI:
            message = f"a registrar listens on {socket.path}, but the CSINode has no such driver"
            yield finding("not-published", socket.name, message)
        elif type_ is None:
            message = "it is not in the CSINode, and nothing says whether it is CSI: use --get-info"
            yield finding("unknown", socket.path, message)


def _ghosts(registry: Registry, cluster: Cluster) -> Iterator[Finding]:
    nameless = registry.nameless()
    for name in cluster.published:
        if registry.has(name):
            continue
        dead = [each.path for each in registry.sockets if each.name == name]
        if dead:
            yield finding("ghost-driver", name, f"it is in the CSINode, but {dead[0]} is dead")
        elif len(nameless) <= _device_plugins_in_registry(registry, cluster):
            yield finding("ghost-driver", name, "it is in the CSINode, but it has no socket")
        else:
            message = f"no socket bears its name; whether {nameless[0]} is its own is unknown"
            yield finding("ghost-driver", name, f"{message}: use --get-info", "info")


def _device_plugins_in_registry(registry: Registry, cluster: Cluster) -> int:
    """At least this many sockets in the registry are device plugins', which bear no name."""
    layout = registry.layout
    others = [
        path for path in sockets_under(layout.device_plugins) if path != str(layout.kubelet_socket)
    ]
    served = [name for name, (_, allocatable) in resources(cluster).items() if allocatable != "0"]
    return max(len(served) - sum(knock(path).reach == "listening" for path in others), 0)


def expectations(
    names: Iterable[str], registry: Registry, cluster: Cluster, others: list[Finding]
) -> Iterator[Finding]:
    for name in names:
        if is_resource_name(name) and cluster.node is not None:
            if resources(cluster).get(name, ("0", "0"))[1] == "0":
                yield finding("expected-missing", name, "the Node has none of it allocatable")
        elif registry.has(name):
            continue
        elif is_resource_name(name):
            yield finding(
                "unknown", name, "a device resource shows only in the Node: give API access"
            )
        elif any(gap.rule == "unknown" for gap in registry.gaps):
            yield finding("unknown", name, "its socket may be in a directory that we may not list")
        elif cause := next((f for f in others if f.subject.endswith(f"{name}-reg.sock")), None):
            message = f"it has no working socket: see {cause.rule}"
            yield replace(finding("expected-missing", name, message), fix=cause.fix)
        else:
            hint = "; --get-info asks the others" if registry.nameless() else ""
            yield finding(
                "expected-missing", name, f"no socket in the registry bears its name{hint}"
            )
