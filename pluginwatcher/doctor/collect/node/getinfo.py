"""--get-info: the one call that we may make on a live node."""

import asyncio
from collections.abc import Iterable
from dataclasses import replace

from pluginwatcher.doctor.collect.node.kubelet import FoundKubelet
from pluginwatcher.doctor.evidence.machine import FailedCall, PluginInfo, SeenSocket
from pluginwatcher.doctor.evidence.secrets import masked
from pluginwatcher.host.limits import free_descriptors
from pluginwatcher.host.sockets import knock
from pluginwatcher.model.errors import Refusal
from pluginwatcher.model.timings import DOCTOR_DIAL, Deadlines
from pluginwatcher.rpc.connection import GET_INFO
from pluginwatcher.rpc.dialing import dial_path, endpoint_path, unreachable

_MOST_VERSIONS = 100


async def ask_all(sockets: Iterable[SeenSocket], kubelet: FoundKubelet) -> tuple[SeenSocket, ...]:
    """The sockets, each live one with its answer or its error."""
    limit = asyncio.Semaphore(min(64, max(free_descriptors() // 4 - 3, 1)))  # gRPC needs some too

    async def ask(socket: SeenSocket) -> SeenSocket:
        if socket.reach != "listening":
            return socket
        dialing = dial_path(socket.path, DOCTOR_DIAL, wait=False, locate=kubelet.files.locate)
        try:
            async with limit, dialing as connection:
                info = await connection.call(GET_INFO, None, Deadlines.get_info)
        except Refusal as refusal:
            if refusal.rule == "not-a-registration-socket":
                return replace(socket, is_other_service=True)
            return replace(socket, getinfo_error=_failed(refusal))
        plugin = PluginInfo(
            masked(info.type),
            masked(info.name),
            masked(info.endpoint),
            tuple(map(masked, info.supported_versions[:_MOST_VERSIONS])),
            _endpoint_error(info.endpoint, kubelet) if info.endpoint else None,
        )
        return replace(socket, plugin=plugin, is_other_service=False)

    return tuple(await asyncio.gather(*map(ask, sockets)))


def _endpoint_error(endpoint: str, kubelet: FoundKubelet) -> FailedCall | None:
    try:
        path = endpoint_path(endpoint)
    except Refusal as refusal:
        return _failed(refusal)
    # If we lack permission to connect, that is not the plugin's fault.
    if (reach := knock(kubelet.locate(path)).reach) in ("listening", "denied"):
        return None
    return _failed(unreachable(path, reach, "endpoint-dead", kubelet.locate))


def _failed(refusal: Refusal) -> FailedCall:
    return FailedCall(refusal.rule, masked(str(refusal)))
