"""The CSI specification's rules that a kubelet does not enforce."""

from collections.abc import AsyncIterator, Iterator, Mapping
from typing import Any

from pluginwatcher.check.blame import at_our_limit
from pluginwatcher.check.scenario import check
from pluginwatcher.check.session import Session
from pluginwatcher.check.suite.volumes import choice
from pluginwatcher.model import timings
from pluginwatcher.model.errors import Refusal, SetupError, Shortage
from pluginwatcher.model.node import Driver
from pluginwatcher.model.plugin import CSI, Plugin
from pluginwatcher.model.rules import Finding, finding
from pluginwatcher.model.text import quote, quote_all
from pluginwatcher.model.validation import MAX_NODE_ID, is_restricted_label
from pluginwatcher.rpc import connection as rpc
from pluginwatcher.rpc.messages import csi
from pluginwatcher.sandbox.registration_server import GET_PLUGIN_INFO

_MAX_STRING = 128
_MAX_MAP = 4096
_INCOMPLETE = "csi-identity-incomplete"
PLUGIN_CAPABILITIES = rpc.Method(
    "/csi.v1.Identity/GetPluginCapabilities", csi.GetPluginCapabilitiesResponse, _INCOMPLETE
)
_PROBE = rpc.Method("/csi.v1.Identity/Probe", csi.ProbeResponse, _INCOMPLETE)
NODE_CAPABILITIES = rpc.Method(
    "/csi.v1.Node/NodeGetCapabilities", csi.NodeGetCapabilitiesResponse, _INCOMPLETE
)

Breach = tuple[str, str]


@check(
    "csi-spec",
    "It follows the CSI specification",
    "getplugininfo-failed csi-name-mismatch csi-identity-incomplete csi-field-too-long "
    "volume-limit-invalid topology-nonconforming topology-capability-missing label-restricted",
    "register",
    type=CSI,
)
async def csi_spec(session: Session) -> list[Finding]:
    drivers = [(each.info, each.driver) for each in session.working if each.driver]
    return [each for plugin, driver in drivers async for each in _breaches(session, plugin, driver)]


async def reply_to(
    session: Session, plugin: Plugin, method: rpc.Method[rpc.R], deadline: float = timings.CSI_PROBE
) -> rpc.R:
    """The checks of a session share a reply. A call that fails raises Refusal, and is not kept."""
    reply: rpc.R = await session.once(_call, plugin, method, deadline)
    return reply


async def _call(session: Session, plugin: Plugin, method: rpc.Method[Any], deadline: float) -> Any:
    try:
        async with session.dial(plugin, wait=timings.CSI_PROBE) as connection:
            return await connection.call(method, None, deadline, session.recorder.add_call)
    except Shortage as shortage:
        raise SetupError(at_our_limit(plugin.name, shortage)) from None


async def _breaches(session: Session, plugin: Plugin, driver: Driver) -> AsyncIterator[Finding]:
    breaches, deadlines = list(_node_info(driver)), session.subject.sidecar_deadlines

    async def ask(method: rpc.Method[rpc.R], deadline: float = timings.CSI_PROBE) -> rpc.R | None:
        try:
            return await reply_to(session, plugin, method, deadline)
        except Refusal as refusal:
            breaches.append((method.rule, str(refusal)))
            return None

    if (info := await ask(GET_PLUGIN_INFO, deadlines.get_plugin_info)) is not None:
        breaches += _identity(plugin, info)
    if (reply := await ask(PLUGIN_CAPABILITIES)) is not None and driver.topology:
        wanted = csi.PluginCapability.Service.VOLUME_ACCESSIBILITY_CONSTRAINTS
        if all(each.service.type != wanted for each in reply.capabilities):
            message = f"it reports {quote_all(driver.topology)} without the capability"
            breaches.append(("topology-capability-missing", message))
    probe = await ask(_PROBE, deadlines.probe)
    if probe is not None and probe.HasField("ready") and not probe.ready.value:
        breaches.append((_INCOMPLETE, "Probe says that the registered driver is not ready"))
    # If the stage `serve` tries a volume, it makes this call too, and there a failure is an error.
    plan = session.plan
    if plan.only or not (plan.tries_serve and choice.sources_of(plan, plugin.name)):
        await ask(NODE_CAPABILITIES)
    for rule, message in breaches:
        yield finding(rule, plugin.name, message, "warning")
    if (size := len(driver.node_id.encode())) > _MAX_STRING:
        message = (
            f"node_id is {size} bytes long; the specification allows {MAX_NODE_ID}, "
            f"and recommends at most {_MAX_STRING}"
        )
        yield finding("csi-field-too-long", plugin.name, message, "info")


def _identity(plugin: Plugin, info: csi.GetPluginInfoResponse) -> Iterator[Breach]:
    if info.name != plugin.name:
        message = f"it registers as {quote(plugin.name)}, but GetPluginInfo says {quote(info.name)}"
        yield "csi-name-mismatch", message
    if not info.vendor_version:
        yield _INCOMPLETE, "GetPluginInfo gives no vendor_version"
    yield from _size("vendor_version", info.vendor_version)
    yield from _size("manifest", info.manifest)


def _node_info(driver: Driver) -> Iterator[Breach]:
    topology = driver.topology
    yield from _size("accessible_topology", topology)
    if not 0 <= driver.max_volumes < 2**31:
        effect = "ignores" if driver.max_volumes < 0 else "caps"
        message = f"max_volumes_per_node is {driver.max_volumes}, which a kubelet {effect}"
        yield "volume-limit-invalid", message
    prefixes = sorted({key.rpartition("/")[0] for key in topology})
    if len(prefixes) > 1:
        yield "topology-nonconforming", f"the keys have the prefixes {quote_all(prefixes)}"
    if long := [prefix for prefix in prefixes if len(prefix) > 63]:
        yield "topology-nonconforming", f"the prefixes {quote_all(long)} are over 63 bytes"
    if len({key.lower() for key in topology}) < len(topology):
        yield "topology-nonconforming", f"some of {quote_all(topology)} differ only in case"
    if empty := [key for key, value in topology.items() if not value]:
        yield "topology-nonconforming", f"the keys {quote_all(empty)} have empty values"
    if restricted := list(filter(is_restricted_label, topology)):
        yield "label-restricted", f"a node may not set {quote_all(restricted)}"


def _size(field: str, value: str | Mapping[str, str]) -> Iterator[Breach]:
    text = value if isinstance(value, str) else "".join([*value, *value.values()])
    limit = _MAX_STRING if isinstance(value, str) else _MAX_MAP
    if (size := len(text.encode())) > limit:
        yield (
            "csi-field-too-long",
            f"{field} is {size} bytes long; the specification allows {limit}",
        )
