"""--get-info: the one call that we may make on a live node, and what its answer lets us check."""

import asyncio
from dataclasses import replace

from pluginwatcher import validation
from pluginwatcher.contract import CSI, DEVICE, DRA, Deadlines, Plugin
from pluginwatcher.dialing import dial_path, endpoint_path, unreachable
from pluginwatcher.doctor.registry import Registry, Socket
from pluginwatcher.errors import Refusal
from pluginwatcher.layout import running_kubelets
from pluginwatcher.rpc import GET_INFO
from pluginwatcher.rules import Finding, finding_for
from pluginwatcher.sockets import knock
from pluginwatcher.text import quote


async def ask_all(registry: Registry) -> list[Finding]:
    """Put each live socket's answer in the registry, and return what is wrong with them."""
    kubelets = (each for each in running_kubelets() if each.has_root(registry.layout.root))
    # An endpoint is a path as the kubelet sees it, which may not be as we do.
    view = next((f"/proc/{each.pid}/root" for each in kubelets), "")
    places = asyncio.Semaphore(64)
    findings = []

    async def ask(socket: Socket) -> Socket:
        if socket.knock.reach != "listening":
            return socket
        try:
            async with places, dial_path(socket.path, 1, wait=False) as connection:
                info = await connection.call(GET_INFO, None, Deadlines.get_info)
            versions = tuple(info.supported_versions)
            plugin = Plugin(info.type, info.name, info.endpoint, versions, socket.path)
            socket = replace(socket, plugin=plugin, is_stray=False)
            _check(plugin, view)
        except Refusal as refusal:
            if refusal.rule == "not-a-registration-socket":
                return replace(socket, is_stray=True)
            findings.append(finding_for(refusal, socket.path))
        return socket

    registry.sockets = await asyncio.gather(*map(ask, registry.sockets))
    return findings


def _check(plugin: Plugin, view: str) -> None:
    if plugin.type == CSI:
        validation.csi_version(plugin.versions)
        validation.check_csi_name(plugin.name)
    elif plugin.type == DEVICE:
        validation.check_device_plugin(plugin.name, plugin.versions, plugin.route)
    elif plugin.type == DRA:
        validation.dra_service(plugin.versions)
    else:
        raise Refusal(f"the type is {quote(plugin.type)}", rule="unknown-plugin-type")
    if plugin.endpoint:
        path = endpoint_path(plugin.endpoint)
        # An absolute link under /proc/PID/root leads out of it, so our own view counts as well.
        reaches = [knock(view + path).reach, knock(path).reach]
        if "listening" not in reaches:
            raise unreachable(path, reaches[0], "endpoint-dead")
