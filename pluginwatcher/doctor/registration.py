"""The rules for a CSI or DRA driver's service socket, and for its CSINode entry or its slices."""

from collections.abc import Iterator
from dataclasses import replace

from pluginwatcher.doctor.chain import PluginChain
from pluginwatcher.doctor.cluster import NodeObjects
from pluginwatcher.doctor.kubelet import KubeletStatus
from pluginwatcher.doctor.listeners import LostListener
from pluginwatcher.doctor.names import service_type
from pluginwatcher.doctor.registry import SocketScan, undialable
from pluginwatcher.host import proc
from pluginwatcher.model.plugin import CSI, DEVICE, DRA
from pluginwatcher.model.rules import Finding, finding
from pluginwatcher.model.text import quote, quote_all

_DRIVER_GONE = "Read the log of the driver's container for why it stopped, and start it again."
_SOCKET_DELETED = (
    "Restart the plugin's pod. Then find what deleted the file, such as a preStop hook."
)


def endpoint_findings(
    chains: list[PluginChain], lost: list[LostListener], cluster: NodeObjects
) -> Iterator[Finding]:
    live = [each for each in chains if each.is_live and each.type in (CSI, DRA)]
    for chain in live:
        socket, endpoint = chain.socket, chain.endpoint
        if not socket or socket.plugin:
            continue  # --get-info has checked the endpoint that it advertises
        who = chain.name or "its driver"
        if not endpoint or endpoint.is_unclear:
            message = "we cannot find or reach its service socket, which --get-info would name"
            yield finding("unknown", chain.name or socket.path, message)
        elif endpoint.knock.reach == "listening":
            if chain.type == CSI:
                yield from _renamed_behind_registrar(chain, endpoint.knock.pid)
        elif holder := next((each for each in lost if each.path == endpoint.path), None):
            message = f"{holder.who} serves {who} on {endpoint.path}, but that file was deleted"
            yield replace(finding("endpoint-dead", socket.path, message), fix=_SOCKET_DELETED)
        elif endpoint.knock.reach != "missing":
            message = f"it is live, but nothing accepts connections for {who} on {endpoint.path}"
            yield replace(finding("endpoint-dead", socket.path, message), fix=_DRIVER_GONE)
        else:
            message = f"it is live, but the service socket of {who}, {endpoint.path}, is missing"
            if chain.type == CSI and cluster.csinode and chain.name not in cluster.published:
                yield finding("endpoint-missing", socket.path, message)
            else:
                yield replace(finding("endpoint-dead", socket.path, message), fix=_DRIVER_GONE)
    yield from _shared(live, lost)
    yield from _suspended(chains)


def _suspended(chains: list[PluginChain]) -> Iterator[Finding]:
    """The kernel takes connections for a stopped or frozen process, so its socket looks live."""
    for chain in chains:
        if not (chain.socket and chain.is_live and chain.endpoint):
            continue
        if proc.is_suspended(pid := chain.endpoint.knock.pid):
            state, remedy = "is suspended by a signal", "Resume the process with SIGCONT"
        elif proc.is_frozen(pid):
            state, remedy = "its cgroup is frozen", "Resume the paused container"
        else:
            continue
        message = f"{proc.describe(pid)} listens on {chain.endpoint.path}, but {state}"
        fix = f"{remedy}, or restart the plugin's pod."
        yield replace(finding("endpoint-dead", chain.socket.path, message), fix=fix)


def _renamed_behind_registrar(chain: PluginChain, pid: int) -> Iterator[Finding]:
    """A registrar asks for its driver's name only at its start, so it misses a later change."""
    given = proc.flag(proc.command_line(pid), "drivername", "driver-name", "csi-driver-name")
    # A flag without a dot may be only the first part of the name.
    if chain.name and given and "." in given and given not in chain.name:
        message = f"the driver on its service socket (pid {pid}) was started as {quote(given)}"
        yield finding("driver-renamed", chain.name, message)


def _shared(live: list[PluginChain], lost: list[LostListener]) -> Iterator[Finding]:
    users: dict[str, set[str]] = {}
    for chain in live:
        if chain.name and chain.endpoint:
            users.setdefault(chain.endpoint.path, set()).add(chain.name)
    # In an upgrade, the old pod loses its registration socket as well as its service socket.
    is_upgrading = any(each.role == "registration" and not each.is_elsewhere for each in lost)
    without = {each.name for each in live if each.name and not each.endpoint}
    for path, names in users.items():
        displaced = [each for each in lost if each.path == path]
        is_taken_over = any(
            e.endpoint and e.endpoint.path == path and e.endpoint.is_live for e in live
        )
        if len(names) > 1:
            message = f"{quote_all(sorted(names))} all advertise it, so one driver answers for all"
            yield finding("endpoint-shared", path, message)
        elif displaced and is_taken_over and without and not is_upgrading:
            message = (
                f"{displaced[0].who} still listens on it, but another process has replaced the "
                f"file and now answers for {quote_all(names)}; we find no other service socket "
                f"for {quote_all(sorted(without))}"
            )
            yield finding("endpoint-shared", path, message)


def api_findings(
    chains: list[PluginChain],
    registry: SocketScan,
    kubelet: KubeletStatus,
    cluster: NodeObjects,
    table: proc.UnixSockets,
) -> Iterator[Finding]:
    if cluster.node == {}:
        return
    working = {each.name for each in chains if each.may_be_live}
    renamed = dict(_renames(chains, cluster))
    for chain in chains:
        name = chain.name
        is_unidentified = not (name and chain.type) and chain.type != DEVICE
        is_judged = is_unidentified and kubelet.state == "running" and cluster.csinode
        if is_judged and chain.socket and _is_unregistered(chain, chains, registry, cluster, table):
            message = (
                f"{proc.describe(chain.pid)} listens on it, but the CSINode has "
                "no driver that could be its, and the kubelet is not connected to it"
            )
            yield finding("not-registered", chain.socket.path, message)
            continue
        if chain.socket and chain.may_be_unnamed_registrar and cluster.csinode is not None:
            message = "nothing says whose it is, or whether it is registered: use --get-info"
            yield finding("unknown", chain.socket.path, message)
        if not name or (name in working and not chain.is_live):
            continue
        if name in cluster.published:
            if name not in working:
                yield from _listed_without_socket(chain, name, renamed.get(name), chains, cluster)
        elif kubelet.state == "down" or name in renamed.values():
            continue
        elif chain.type == CSI and cluster.csinode is not None:
            yield from _unpublished(chain, name, cluster)
        elif chain.type == DRA:
            yield from _dra(chain, name, kubelet, cluster, table)
        elif not chain.type and chain.socket and chain.is_live and cluster.csinode is not None:
            message = "it is not in the CSINode, and nothing says whether it is CSI: use --get-info"
            yield finding("unknown", chain.socket.path, message)


def _is_unregistered(
    chain: PluginChain,
    chains: list[PluginChain],
    registry: SocketScan,
    cluster: NodeObjects,
    table: proc.UnixSockets,
) -> bool:
    """Whether a socket of unknown name or type is surely not registered.

    A registered plugin would be in the CSINode, or would have a connection from the kubelet.
    """
    working = {each.name for each in chains if each.may_be_live}
    if not (chain.is_live and chain.pid and working.issuperset(cluster.published)):
        return False
    if chain.type == CSI:
        return True
    # Its endpoint may be another process's. A kubelet stays connected to no CSI driver.
    taken = {each.endpoint.path for each in chains if each.endpoint and each is not chain}
    may_be_connected = any(
        each.may_be_live and each.connections != 0 and service_type(each.path) != CSI
        for each in registry.services
        if each.path not in taken
    )
    is_alone = table.connections(chain.pid) == 0 and not may_be_connected
    return is_alone and bool(cluster.node) and cluster.release.follows_dra_endpoint


def _renames(chains: list[PluginChain], cluster: NodeObjects) -> Iterator[tuple[str, str]]:
    """The old and the new name of each driver that seems to have been renamed.

    The old name has a live service socket but no registrar, and one other registrar may use it.
    """
    for old in chains:
        if old.name not in cluster.published or old.may_be_live:
            continue
        if old.name and old.endpoint and old.endpoint.is_live:
            new = [
                each.name
                for each in chains
                if each.name
                and each.name != old.name
                and each.is_live
                and each.type in (CSI, None)
                and each.endpoint in (None, old.endpoint)
            ]
            yield from [(old.name, new[0])] if len(new) == 1 else []


def _listed_without_socket(
    chain: PluginChain,
    name: str,
    new_name: str | None,
    chains: list[PluginChain],
    cluster: NodeObjects,
) -> Iterator[Finding]:
    if new_name and chain.endpoint:
        message = (
            f"the CSINode lists it and {chain.endpoint.path} is live, but the only registrar "
            f"that can lead there is named {quote(new_name)}"
        )
        if not (chain.socket or new_name in cluster.published):
            message += ". If that is only its file's name, all is well: --get-info tells"
            yield finding("driver-renamed", name, message, "warning")
            return
        yield finding("driver-renamed", name, message)
    nameless = [
        each.socket.path
        for each in chains
        if each.socket and each.may_be_unnamed_registrar and each.type in (CSI, None)
    ]
    if chain.socket:
        yield finding(
            "ghost-driver", name, f"it is in the CSINode, but {chain.socket.path} is dead"
        )
    elif not nameless:
        yield finding("ghost-driver", name, "it is in the CSINode, but it has no socket")
    elif chain.endpoint and not chain.endpoint.may_be_live:
        message = f"it is in the CSINode, but nothing accepts connections on {chain.endpoint.path}"
        yield replace(finding("endpoint-dead", name, message), fix=_DRIVER_GONE)
    else:
        message = f"no socket bears its name; whether {nameless[0]} is its own is unknown"
        yield finding("ghost-driver", name, f"{message}: use --get-info", "info")


def _unpublished(chain: PluginChain, name: str, cluster: NodeObjects) -> Iterator[Finding]:
    if chain.socket and chain.is_live:
        message = f"a registrar listens on {chain.socket.path}, but the CSINode has no such driver"
        if not cluster.release.retries_register:
            message += f" (kubelet {cluster.release.version} does not retry a failed register step)"
        yield finding("not-published", name, message)
    elif _has_lost_registrar(chain) and chain.endpoint:
        message = (
            f"the driver lives and listens on {chain.endpoint.path}, but it is not in the CSINode "
            "and its registrar is not running, as after a refusal: see the registrar's log"
        )
        # With only a folder's name as evidence, this may be a controller, which never registers.
        is_driver = chain.socket or chain.pod or cluster.csidrivers.get(name)
        yield finding("not-published", name, message, None if is_driver else "warning")


def _has_lost_registrar(chain: PluginChain) -> bool:
    is_gone = not chain.socket or not (chain.socket.may_be_live or chain.pid)
    return is_gone and bool(chain.endpoint and chain.endpoint.is_live)


def _dra(
    chain: PluginChain,
    name: str,
    kubelet: KubeletStatus,
    cluster: NodeObjects,
    table: proc.UnixSockets,
) -> Iterator[Finding]:
    endpoint = chain.endpoint
    if endpoint and _has_lost_registrar(chain):
        message = f"the driver listens on {endpoint.path}, but has no live registration socket"
        yield finding("not-registered", name, message)
    if not (chain.socket and chain.is_live):
        return
    release = cluster.release
    would_connect = cluster.node and kubelet.state == "running" and release.follows_dra_endpoint
    if endpoint and endpoint.is_live and would_connect:
        causes = list(undialable(kubelet.layout, endpoint.path))
        # The driver may have advertised a link to this path, so the path alone proves nothing.
        if causes and endpoint.connections == 0:
            if not chain.socket.plugin:  # otherwise --get-info has reported this
                yield from causes
        elif table.connections(endpoint.knock.pid) == 0:
            message = (
                f"nothing is connected to {endpoint.path}, though kubelet {release.version} "
                "stays connected to each DRA driver that it has registered"
            )
            yield finding("not-registered", name, message)
    is_published = cluster.dra_drivers is None or name in cluster.dra_drivers
    if not (is_published or cluster.has_shared_pool.get(name)):
        message = f"it listens on {chain.socket.path}, but it has no ResourceSlice"
        yield finding("no-slices", name, f"{message}, so no claim can be given a device there")
