"""Device plugins: which resource each socket serves, and whether the kubelet is connected.

Nothing on a node records which socket serves which resource. But a kubelet stays connected to each
device plugin that it has registered, and /proc shows that connection.
"""

from collections.abc import Iterator
from dataclasses import replace

from pluginwatcher.doctor.chain import PluginChain
from pluginwatcher.doctor.cluster import NodeObjects
from pluginwatcher.doctor.kubelet import KubeletStatus
from pluginwatcher.doctor.listeners import LostListener, is_superseded, unlinked, wrong_root
from pluginwatcher.doctor.names import resource_of, service_type
from pluginwatcher.doctor.node_objects import resources
from pluginwatcher.doctor.registry import SeenSocket, SocketScan
from pluginwatcher.host import proc
from pluginwatcher.host.layout import DEVICE_PLUGINS
from pluginwatcher.host.sockets import Knock
from pluginwatcher.model.plugin import DEVICE
from pluginwatcher.model.rules import Finding, Severity, finding

_REGISTER_AGAIN = (
    "Restart the plugin's pod. A kubelet deletes these sockets as it starts, so the plugin must "
    "notice that, listen again and call Register again."
)
_PLUGIN_GONE = "Read the plugin's log for why it stopped, and start it again."


def with_device_plugins(
    chains: list[PluginChain], registry: SocketScan, lost: list[LostListener], cluster: NodeObjects
) -> list[PluginChain]:
    counts = resources(cluster)
    advertised = {each.endpoint.path for each in chains if each.endpoint}
    sockets = {e.path: (e, e.knock.pid) for e in registry.devices if e.path not in advertised}
    # Register may name an endpoint outside device-plugins.
    known = {each.pid for each in chains} | {pid for _, pid in sockets.values()}
    for service in registry.services:
        is_free = service.knock.pid not in known and not service_type(service.path)
        if is_free and service.connections and resource_of(service.path, counts):
            sockets[service.path] = service, service.knock.pid
    for each in _unreachable(lost, registry):
        socket = SeenSocket(each.path, Knock("missing"), connections=each.connections)
        sockets[each.path] = socket, each.pid
    chains = chains + [
        PluginChain(resource_of(socket.path, counts), DEVICE, socket, socket, "kubelet.sock", pid)
        for socket, pid in sockets.values()
    ]
    spare = _resources_without_plugin(counts, chains)
    unnamed = [
        e for e in chains if not e.name and e.type in (DEVICE, None) and _may_have_kubelet_client(e)
    ]
    # A nameless socket in the registry may be a driver's, so count those in device-plugins first.
    devices = [each for each in unnamed if each.type]
    devices += [each for each in unnamed if not each.type] if len(spare) >= len(unnamed) else []
    name = next(iter(spare)) if len(spare) == len(devices) == 1 else None
    chains = [
        replace(each, name=name, type=DEVICE, endpoint=each.socket) if each in devices else each
        for each in chains
    ]
    named = {each.name for each in chains}
    dead = [name for name in spare - named if counts[name][1] == "0"]
    return chains + [PluginChain(name, DEVICE) for name in sorted(dead) if not devices]


def _resources_without_plugin(
    counts: dict[str, tuple[str, str]], chains: list[PluginChain]
) -> set[str]:
    """The resources that have capacity, but no plugin to which the kubelet may be connected."""
    served = {name for name, (capacity, _) in counts.items() if capacity != "0"}
    return served - {each.name for each in chains if _may_have_kubelet_client(each)}


def _may_have_kubelet_client(chain: PluginChain) -> bool:
    socket = chain.endpoint or chain.socket
    return bool(
        socket and (socket.connections or (socket.may_be_live and socket.connections is None))
    )


def _unreachable(lost: list[LostListener], registry: SocketScan) -> list[LostListener]:
    """The device plugins that listen on a socket which the kubelet cannot reach.

    A plugin that works under a new socket name may never close its old listener. That is left out.
    """
    working = {each.knock.pid for each in registry.devices if each.connections}
    return [
        each
        for each in lost
        if each.role == "device"
        and not is_superseded(each, registry)
        and (each.connections or each.pid not in working)
    ]


def device_findings(
    chains: list[PluginChain],
    registry: SocketScan,
    lost: list[LostListener],
    kubelet: KubeletStatus,
    cluster: NodeObjects,
) -> Iterator[Finding]:
    unreachable = {each.path: each for each in _unreachable(lost, registry)}
    for each in unreachable.values():
        if each.is_elsewhere:
            fix = f"Mount {DEVICE_PLUGINS}: a kubelet keeps it there, whatever its root is."
            yield replace(wrong_root(each, registry.layout.device_plugins), fix=fix)
        else:
            # An open ListAndWatch stream keeps working after the socket's file is deleted.
            found = replace(unlinked(each), fix=_REGISTER_AGAIN, kubelet_error="")
            expected = "A running device plugin's socket file is in device-plugins."
            yield replace(
                found, expected=expected, severity="warning" if each.connections else "error"
            )
    if not kubelet.is_up:
        return
    counts = resources(cluster)
    devices = [each for each in chains if each.type == DEVICE]
    connected = [each for each in devices if _may_have_kubelet_client(each)]
    spare = _resources_without_plugin(counts, devices)
    unnamed = [each for each in connected if not each.name]
    for chain in devices:
        if not (socket := chain.socket) or socket.path in unreachable:
            continue
        if chain not in connected and chain.name and any(e.name == chain.name for e in connected):
            continue  # another instance serves its resource
        who = proc.describe(chain.pid) if chain.pid else "a process"
        capacity, allocatable = counts.get(chain.name or "", ("0", "0"))
        if socket.is_unclear:
            yield finding("unknown", socket.path, "we cannot connect to it: run as root")
        elif not socket.is_live:
            if chain.route == "kubelet.sock":
                yield _dead(socket, chain.name, capacity)
        elif chain not in connected:
            message = f"{who} listens on it, but the kubelet is not connected, so gets no devices"
            yield finding("no-devices", socket.path, message)
        elif cluster.node and chain.name and capacity == allocatable == "0":
            message = f"{who} listens on it, but the Node has no {chain.name}"
            yield finding("no-devices", socket.path, message, "warning")
        elif cluster.node and not chain.name and len(unnamed) > len(spare):
            message = f"{who} listens on it, but the Node has no resource left that could be its"
            if spare:
                message = f"it is one of {len(unnamed)} plugins for only {len(spare)} resources"
            yield finding("no-devices", socket.path, message, "warning")


def _dead(socket: SeenSocket, name: str | None, capacity: str) -> Finding:
    if not name:
        message = "nobody listens on it; a kubelet ignores it, and deletes it at its next start"
        return finding("stale-socket", socket.path, message, "info")
    message = f"nothing accepts connections on it, and no other socket serves {name}"
    # Capacity falls to 0 five minutes after a plugin has left, as it does after an uninstall.
    severity: Severity = "warning" if capacity == "0" else "error"
    return replace(
        finding("endpoint-dead", socket.path, message), fix=_PLUGIN_GONE, severity=severity
    )
