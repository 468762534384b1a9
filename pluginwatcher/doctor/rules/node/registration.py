"""Whether the kubelet has registered each driver, going by the CSINode, slices and connections."""

from collections.abc import Iterator
from dataclasses import replace

from pluginwatcher.doctor.rules.node.chain import PluginChain
from pluginwatcher.doctor.rules.node.endpoints import DRIVER_GONE
from pluginwatcher.doctor.rules.node.names import service_type
from pluginwatcher.doctor.rules.node.objects import NodeObjects
from pluginwatcher.doctor.rules.node.sockets import undialable
from pluginwatcher.doctor.rules.node.view import NodeView
from pluginwatcher.model.plugin import CSI, DEVICE, DRA
from pluginwatcher.model.rules import Finding, finding
from pluginwatcher.model.text import quote


def api_findings(chains: list[PluginChain], node: NodeView) -> Iterator[Finding]:
    objects, kubelet = node.objects, node.kubelet
    if objects.is_missing:
        return
    has_read_csinode = objects.has_read("CSINodes")
    working = {each.name for each in chains if each.may_be_live}
    renamed = dict(_renames(chains, objects))
    for chain in chains:
        name = chain.name
        is_unidentified = not (name and chain.type) and chain.type != DEVICE
        is_judged = is_unidentified and kubelet.state == "running" and objects.csinode
        if is_judged and chain.socket and _is_unregistered(chain, chains, node):
            message = (
                f"{node.process(chain.pid)} listens on this socket, but no driver in the CSINode "
                "could be this plugin, and the kubelet is not connected to it"
            )
            yield finding("not-registered", chain.socket.path, message)
            continue
        if chain.socket and chain.may_be_unnamed_registrar and has_read_csinode:
            message = (
                "nothing says whose socket this is, or whether it is registered: use --get-info"
            )
            yield finding("unknown", chain.socket.path, message)
        if not name or (name in working and not chain.is_live):
            continue
        if name in objects.published:
            if name not in working:
                yield from _listed_without_socket(chain, name, renamed.get(name), chains, objects)
        elif kubelet.state == "down" or name in renamed.values():
            continue
        elif chain.type == CSI and has_read_csinode:
            yield from _unpublished(chain, name, objects)
        elif chain.type == DRA:
            yield from _dra(chain, name, node)
        elif not chain.type and chain.socket and chain.is_live and has_read_csinode:
            message = "the CSINode lacks this plugin, and its type is unknown: use --get-info"
            yield finding("unknown", chain.socket.path, message)


def _is_unregistered(chain: PluginChain, chains: list[PluginChain], node: NodeView) -> bool:
    """Whether a socket of unknown name or type is surely not registered.

    A registered plugin would be in the CSINode, or would have a connection from the kubelet.
    """
    objects = node.objects
    working = {each.name for each in chains if each.may_be_live}
    if not (chain.is_live and chain.pid and working.issuperset(objects.published)):
        return False
    if chain.type == CSI:
        return True
    # Its endpoint may be another process's. A kubelet stays connected to no CSI driver.
    taken = {each.endpoint.path for each in chains if each.endpoint and each is not chain}
    may_be_connected = any(
        each.may_be_live and each.connections != 0 and service_type(each.path) != CSI
        for each in node.sockets.services
        if each.path not in taken
    )
    is_alone = node.process(chain.pid).connections == 0 and not may_be_connected
    return is_alone and bool(objects.node) and objects.release.follows_dra_endpoint


def _renames(chains: list[PluginChain], objects: NodeObjects) -> Iterator[tuple[str, str]]:
    """The old and the new name of each driver that seems to have been renamed.

    The old name has a live service socket but no registrar, and one other registrar may use it.
    """
    for old in chains:
        if old.name not in objects.published or old.may_be_live:
            continue
        if old.name and old.endpoint and old.endpoint.is_live:
            others = [
                (each.name, each.endpoint)
                for each in chains
                if each.name and each.name != old.name and each.is_live and each.type in (CSI, None)
            ]
            sure = [name for name, endpoint in others if endpoint == old.endpoint]
            new = sure or [name for name, endpoint in others if not endpoint]
            yield from [(old.name, new[0])] if len(new) == 1 else []


def _listed_without_socket(
    chain: PluginChain,
    name: str,
    new_name: str | None,
    chains: list[PluginChain],
    objects: NodeObjects,
) -> Iterator[Finding]:
    if new_name and chain.endpoint:
        message = (
            f"the CSINode lists the driver and {chain.endpoint.path} is live, but the only "
            f"registrar that can lead there is named {quote(new_name)}"
        )
        if not (chain.socket or new_name in objects.published):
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
            "ghost-driver", name, f"the CSINode lists the driver, but {chain.socket.path} is dead"
        )
    elif not nameless:
        yield finding("ghost-driver", name, "the CSINode lists the driver, but it has no socket")
    elif chain.endpoint and not chain.endpoint.may_be_live:
        message = f"the CSINode lists the driver, but nothing listens on {chain.endpoint.path}"
        yield replace(finding("endpoint-dead", name, message), fix=DRIVER_GONE)
    else:
        message = f"no socket has the driver's name, but {nameless[0]} may be its socket"
        yield finding("ghost-driver", name, f"{message}: use --get-info", "info")


def _unpublished(chain: PluginChain, name: str, objects: NodeObjects) -> Iterator[Finding]:
    if chain.socket and chain.is_live:
        message = f"a registrar listens on {chain.socket.path}, but the CSINode has no such driver"
        if not objects.release.retries_register:
            message += f" (kubelet {objects.release.version} does not retry a failed register step)"
        yield finding("not-published", name, message)
    elif _has_lost_registrar(chain) and chain.endpoint:
        # A registrar listens only once it has reached its driver, and exits if it is refused.
        registrar = "has exited and left its socket" if chain.socket else "has made no socket"
        message = (
            f"the driver lives and listens on {chain.endpoint.path}, but it is not in the CSINode, "
            f"and its registrar {registrar}"
        )
        # With only a folder's name as evidence, this may be a controller, which never registers.
        is_driver = chain.socket or chain.pod or objects.has_csidriver(name)
        yield finding("not-published", name, message, None if is_driver else "warning")


def _has_lost_registrar(chain: PluginChain) -> bool:
    is_gone = not chain.socket or not (chain.socket.may_be_live or chain.pid)
    return is_gone and bool(chain.endpoint and chain.endpoint.is_live)


def _dra(chain: PluginChain, name: str, node: NodeView) -> Iterator[Finding]:
    objects, kubelet, endpoint = node.objects, node.kubelet, chain.endpoint
    if endpoint and _has_lost_registrar(chain):
        message = f"the driver listens on {endpoint.path}, but has no live registration socket"
        yield finding("not-registered", name, message)
    if not (chain.socket and chain.is_live):
        return
    release = objects.release
    would_connect = objects.node and kubelet.state == "running" and release.follows_dra_endpoint
    if endpoint and endpoint.is_live and would_connect:
        causes = list(undialable(endpoint.path, node))
        # The driver may have advertised a link to this path, so the path alone proves nothing.
        if causes and endpoint.connections == 0:
            if not chain.socket.plugin:  # otherwise --get-info has reported this
                yield from causes
        elif node.process(endpoint.pid).connections == 0:
            message = (
                f"nothing is connected to {endpoint.path}, though kubelet {release.version} "
                "stays connected to each DRA driver that it has registered"
            )
            yield finding("not-registered", name, message)
    if objects.has_read("ResourceSlices") and not objects.has_dra_devices(name):
        lack = (
            "no device in its ResourceSlices" if name in objects.dra_drivers else "no ResourceSlice"
        )
        message = f"the driver listens on {chain.socket.path}, but has {lack}"
        yield finding("no-slices", name, f"{message}, so no claim can be given a device there")
