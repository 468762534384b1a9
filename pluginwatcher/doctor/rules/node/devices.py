"""Device plugins: which resource each socket serves, and whether the kubelet is connected.

Nothing on a node records which socket serves which resource. But a kubelet stays connected to each
device plugin that it has registered, and /proc shows that connection.
"""

from collections.abc import Iterator
from dataclasses import replace

from pluginwatcher.doctor.evidence.machine import LostListener, SeenSocket
from pluginwatcher.doctor.rules.node.chain import PluginChain
from pluginwatcher.doctor.rules.node.names import resource_of, service_type
from pluginwatcher.doctor.rules.node.sockets import unlinked, wrong_root
from pluginwatcher.doctor.rules.node.view import NodeView
from pluginwatcher.host.layout import DEVICE_PLUGINS
from pluginwatcher.model.plugin import DEVICE
from pluginwatcher.model.rules import Finding, Severity, finding

_REGISTER_AGAIN = (
    "Restart the plugin's pod. A kubelet deletes these sockets as it starts, so the plugin must "
    "notice that, listen again and call Register again."
)
_PLUGIN_GONE = "Read the plugin's log for why it stopped, and start it again."


def with_device_plugins(chains: list[PluginChain], node: NodeView) -> list[PluginChain]:
    counts, scan = node.objects.resources, node.sockets
    advertised = {each.endpoint.path for each in chains if each.endpoint}
    sockets = {each.path: (each, each.pid) for each in scan.devices if each.path not in advertised}
    # Register may name an endpoint outside device-plugins.
    known = {each.pid for each in chains} | {pid for _, pid in sockets.values()}
    for service in scan.services:
        is_free = service.pid not in known and not service_type(service.path)
        if is_free and service.connections and resource_of(service.path, counts):
            sockets[service.path] = service, service.pid
    for lost in _unreachable(node):
        socket = SeenSocket(lost.path, "missing", connections=lost.connections)
        sockets[lost.path] = socket, lost.pid
    chains = chains + [
        PluginChain(resource_of(socket.path, counts), DEVICE, socket, socket, "kubelet.sock", pid)
        for socket, pid in sockets.values()
    ]
    unserved = _resources_without_plugin(chains, node)
    spare = {name for name in unserved if counts[name][0]}
    unnamed = [
        e for e in chains if not e.name and e.type in (DEVICE, None) and _may_have_kubelet_client(e)
    ]
    # A nameless socket in the registry may be a driver's, so count those in device-plugins first.
    devices = [each for each in unnamed if each.type]
    devices += [each for each in unnamed if not each.type] if len(spare) >= len(unnamed) else []
    # Somebody serves a resource that has healthy devices. The plugin of any other may have left.
    named = {each.name for each in chains}
    candidates = {name for name in spare if counts[name][1]} or unserved - named
    name = next(iter(candidates)) if len(candidates) == len(devices) == 1 else None
    chains = [
        replace(each, name=name, type=DEVICE, endpoint=each.socket) if each in devices else each
        for each in chains
    ]
    dead = sorted(each for each in spare - named - {name} if not counts[each][1])
    is_all_named = name or not devices
    return chains + [PluginChain(each, DEVICE) for each in dead if is_all_named]


def _resources_without_plugin(chains: list[PluginChain], node: NodeView) -> set[str]:
    """The Node's resources that have no plugin to which the kubelet may be connected."""
    served = {each.name for each in chains if _may_have_kubelet_client(each)}
    return {name for name in node.objects.resources if name not in served}


def _may_have_kubelet_client(chain: PluginChain) -> bool:
    socket = chain.endpoint or chain.socket
    return bool(
        socket and (socket.connections or (socket.may_be_live and socket.connections is None))
    )


def _unreachable(node: NodeView) -> list[LostListener]:
    """The device plugins that listen on a socket which the kubelet cannot reach.

    A plugin that works under a new socket name may never close its old listener. That is left out.
    """
    working = {each.pid for each in node.sockets.devices if each.connections}
    return [
        each
        for each in node.sockets.lost
        if each.role == "device"
        and not node.is_superseded(each)
        and (each.connections or each.pid not in working)
    ]


def device_findings(chains: list[PluginChain], node: NodeView) -> Iterator[Finding]:
    unreachable = {each.path: each for each in _unreachable(node)}
    yield from (_unreachable_finding(each, node) for each in unreachable.values())
    if not node.kubelet.is_up:
        return
    counts, has_node = node.objects.resources, bool(node.objects.node)
    devices = [each for each in chains if each.type == DEVICE]
    connected = [each for each in devices if _may_have_kubelet_client(each)]
    spare = _resources_without_plugin(devices, node)
    unnamed = [each for each in connected if not each.name]
    for chain in devices:
        if not (socket := chain.socket) or socket.path in unreachable:
            continue
        if chain not in connected and chain.name and any(e.name == chain.name for e in connected):
            continue  # another instance serves its resource
        who = node.process(chain.pid)
        if socket.is_unclear:
            yield finding(
                "unknown", socket.path, "pluginwatcher cannot connect to this socket: run as root"
            )
        elif not socket.is_live:
            if chain.route == "kubelet.sock":
                yield _dead(socket, chain.name, counts.get(chain.name or "", (0, 0))[0])
        elif chain not in connected:
            message = f"{who} listens, but the kubelet is not connected, so gets no devices"
            yield finding("no-devices", socket.path, message)
        elif has_node and chain.name and chain.name not in counts:
            message = f"{who} listens on this socket, but the Node has no {chain.name}"
            yield finding("no-devices", socket.path, message, "warning")
        elif chain.name and counts.get(chain.name) == (0, 0):
            message = f"its plugin, {who}, listens but offers no device: the node may have none"
            yield finding("nothing-allocatable", chain.name, message, "info")
        elif has_node and not chain.name and len(unnamed) > len(spare):
            message = f"{who} listens on this socket, but the Node has no resource left for it"
            if spare:
                message = f"this is one of {len(unnamed)} plugins for only {len(spare)} resources"
            yield finding("no-devices", socket.path, message, "warning")


def _unreachable_finding(lost: LostListener, node: NodeView) -> Finding:
    if lost.is_elsewhere:
        fix = f"Mount {DEVICE_PLUGINS}: a kubelet keeps it there, whatever its root is."
        return replace(wrong_root(lost, node.devices_path, node), fix=fix)
    return replace(
        unlinked(lost, node),
        fix=_REGISTER_AGAIN,
        kubelet_error="",
        expected="A running device plugin's socket file is in device-plugins.",
        # An open ListAndWatch stream keeps working after the socket's file is deleted.
        severity="warning" if lost.connections else "error",
    )


def _dead(socket: SeenSocket, name: str | None, capacity: int) -> Finding:
    if not name:
        message = "nobody listens on this socket; a kubelet ignores it, and deletes it on starting"
        return finding("stale-socket", socket.path, message, "info")
    message = f"nothing accepts connections on this socket, and no other serves {name}"
    # Capacity falls to 0 five minutes after a plugin has left, as it does after an uninstall.
    severity: Severity = "error" if capacity else "warning"
    return replace(
        finding("endpoint-dead", socket.path, message), fix=_PLUGIN_GONE, severity=severity
    )
