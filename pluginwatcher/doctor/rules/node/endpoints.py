"""The rules for a CSI or DRA driver's service socket."""

from collections.abc import Iterator
from dataclasses import replace

from pluginwatcher.doctor.evidence.machine import SeenProcess
from pluginwatcher.doctor.rules.node.chain import PluginChain
from pluginwatcher.doctor.rules.node.view import NodeView
from pluginwatcher.model.plugin import CSI, DRA
from pluginwatcher.model.rules import Finding, finding
from pluginwatcher.model.text import quote, quote_all

DRIVER_GONE = "Read the log of the driver's container for why it stopped, and start it again."
_LIVE = "this socket is live"
_SOCKET_DELETED = (
    "Restart the plugin's pod. Then find what deleted the file, such as a preStop hook."
)


def endpoint_findings(chains: list[PluginChain], node: NodeView) -> Iterator[Finding]:
    lost, objects = node.sockets.lost, node.objects
    live = [each for each in chains if each.is_live and each.type in (CSI, DRA)]
    for chain in live:
        socket, endpoint = chain.socket, chain.endpoint
        if not socket or socket.plugin:
            continue  # --get-info has checked the endpoint that it advertises
        who = chain.name or "its driver"
        if not endpoint or endpoint.is_unclear:
            message = "cannot find or reach the driver's service socket: --get-info would name it"
            yield finding("unknown", chain.name or socket.path, message)
        elif endpoint.reach == "listening":
            if chain.type == CSI:
                yield from _renamed_behind_registrar(chain, node.process(endpoint.pid))
        elif holder := next((each for each in lost if each.path == endpoint.path), None):
            process = node.process(holder.pid)
            message = f"{process} serves {who} on {endpoint.path}, but that file was deleted"
            yield replace(finding("endpoint-dead", socket.path, message), fix=_SOCKET_DELETED)
        elif endpoint.reach != "missing":
            message = f"{_LIVE}, but nothing accepts connections for {who} on {endpoint.path}"
            yield replace(finding("endpoint-dead", socket.path, message), fix=DRIVER_GONE)
        else:
            message = f"{_LIVE}, but the service socket of {who}, {endpoint.path}, is missing"
            if chain.type == CSI and objects.csinode and chain.name not in objects.published:
                yield finding("endpoint-missing", socket.path, message)
            else:
                yield replace(finding("endpoint-dead", socket.path, message), fix=DRIVER_GONE)
    yield from _shared(live, node)
    yield from _suspended(chains, node)


def _suspended(chains: list[PluginChain], node: NodeView) -> Iterator[Finding]:
    """The kernel takes connections for a stopped or frozen process, so its socket looks live."""
    for chain in chains:
        if not (chain.socket and chain.is_live and chain.endpoint):
            continue
        process = node.process(chain.endpoint.pid)
        if process.state == "suspended":
            state, remedy = "is suspended by a signal", "Resume the process with SIGCONT"
        elif process.state == "frozen":
            state, remedy = "its cgroup is frozen", "Resume the paused container"
        else:
            continue
        message = f"{process} listens on {chain.endpoint.path}, but {state}"
        fix = f"{remedy}, or restart the plugin's pod."
        yield replace(finding("endpoint-dead", chain.socket.path, message), fix=fix)


def _renamed_behind_registrar(chain: PluginChain, driver: SeenProcess) -> Iterator[Finding]:
    """A registrar asks for its driver's name only at its start, so it misses a later change."""
    given = driver.driver_name
    # A flag without a dot may be only the first part of the name.
    if chain.name and given and "." in given and given not in chain.name:
        message = f"the driver on its service socket, {driver}, was started as {quote(given)}"
        yield finding("driver-renamed", chain.name, message)


def _shared(live: list[PluginChain], node: NodeView) -> Iterator[Finding]:
    lost = node.sockets.lost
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
            message = (
                f"{quote_all(sorted(names))} all advertise this socket, so one answers for all"
            )
            yield finding("endpoint-shared", path, message)
        elif displaced and is_taken_over and without and not is_upgrading:
            message = (
                f"{node.process(displaced[0].pid)} still listens on this socket, but another "
                f"process has replaced the file and now answers for {quote_all(names)}; "
                f"no other service socket was found for {quote_all(sorted(without))}"
            )
            yield finding("endpoint-shared", path, message)
