"""--get-info: the one call that we may make on a live node, and what its answer lets us check."""

import asyncio
from collections.abc import Iterator
from dataclasses import replace

from pluginwatcher.doctor.kubelet import KubeletStatus
from pluginwatcher.doctor.registry import SeenSocket, SocketScan
from pluginwatcher.host.limits import free_descriptors
from pluginwatcher.host.sockets import knock
from pluginwatcher.model import validation
from pluginwatcher.model.errors import Refusal
from pluginwatcher.model.plugin import CSI, DEVICE, DRA, Plugin
from pluginwatcher.model.release import Release
from pluginwatcher.model.rules import Finding, finding_for
from pluginwatcher.model.text import quote
from pluginwatcher.model.timings import DOCTOR_DIAL, Deadlines
from pluginwatcher.rpc.connection import GET_INFO
from pluginwatcher.rpc.dialing import dial_path, endpoint_path, unreachable


async def ask_all(registry: SocketScan) -> list[Finding]:
    """Put each live socket's answer in the registry, and return the calls that failed."""
    limit = asyncio.Semaphore(min(64, max(free_descriptors() // 4 - 3, 1)))  # gRPC needs some too
    findings = []

    async def ask(socket: SeenSocket) -> SeenSocket:
        if socket.knock.reach != "listening":
            return socket
        try:
            async with limit, dial_path(socket.path, DOCTOR_DIAL, wait=False) as connection:
                info = await connection.call(GET_INFO, None, Deadlines.get_info)
            versions = tuple(info.supported_versions)
            plugin = Plugin(info.type, info.name, info.endpoint, versions, socket.path)
            socket = replace(socket, plugin=plugin, is_other_service=False)
        except Refusal as refusal:
            if refusal.rule == "not-a-registration-socket":
                return replace(socket, is_other_service=True)
            findings.append(finding_for(refusal, socket.path))
        return socket

    registry.sockets = await asyncio.gather(*map(ask, registry.sockets))
    return findings


def answer_findings(
    registry: SocketScan, kubelet: KubeletStatus, release: Release
) -> Iterator[Finding]:
    """A finding for each GetInfo answer that this node's kubelet release would refuse."""
    for socket in registry.sockets:
        try:
            if socket.plugin:
                _check(socket.plugin, kubelet, release)
        except Refusal as refusal:
            yield finding_for(refusal, socket.path)


def _check(plugin: Plugin, kubelet: KubeletStatus, release: Release) -> None:
    if plugin.type == CSI:
        validation.csi_version(plugin.versions)
        validation.check_csi_name(plugin.name)
    elif plugin.type == DEVICE:
        validation.check_device_plugin(plugin.name, plugin.versions, plugin.route)
    elif plugin.type == DRA:
        validation.check_dra_versions(plugin.versions, release)
    else:
        raise Refusal(f"the type is {quote(plugin.type)}", rule="unknown-plugin-type")
    if plugin.endpoint:
        path = endpoint_path(plugin.endpoint)
        # If we lack permission to connect, that is not the plugin's fault.
        if (reach := knock(kubelet.locate(path)).reach) not in ("listening", "denied"):
            raise unreachable(path, reach, "endpoint-dead")
