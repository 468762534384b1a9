"""Looks whether a plugin that does not work serves another API than the one that was called."""

import asyncio
from contextlib import aclosing, suppress

from pluginwatcher.check.session import Session
from pluginwatcher.model import timings
from pluginwatcher.model.errors import Refusal
from pluginwatcher.model.rules import Finding, finding
from pluginwatcher.rpc.connection import CallError, Connection, Method
from pluginwatcher.rpc.dialing import dial_path
from pluginwatcher.rpc.messages.deviceplugin import Empty

_OTHER_PACKAGES = ("v1", "v1beta1", "v1alpha1", "registerapi", "pluginregistration.v1")
_MAX_SOCKETS = 8
# What a kubelet or a registrar calls, and each method that a plugin may have in its place.
_OLDER_METHODS = {
    "/csi.v1.Identity/GetPluginInfo": {
        "/csi.v0.Identity/GetPluginInfo": "CSI 0.2 and 0.3",
        "/csi.Identity/GetPluginInfo": "CSI 0.1",
    },
    "/csi.v1.Node/NodeGetInfo": {"/csi.v0.Node/NodeGetInfo": "CSI 0.3"},
    "/v1beta1.DevicePlugin/GetDevicePluginOptions": {
        "/deviceplugin.DevicePlugin/ListAndWatch": "the device plugin API v1alpha"
    },
    "/pluginregistration.Registration/GetInfo": {
        f"/{package}.Registration/GetInfo": "" for package in _OTHER_PACKAGES
    },
}


async def unsupported_services(session: Session) -> list[Finding]:
    given = filter(None, (session.subject.socket, session.subject.csi_endpoint))
    endpoints = (each.endpoint for each in session.observe().plugins)
    paths = {session.layout.locate(path): path for path in (*endpoints, *session.sockets(), *given)}
    found = await asyncio.gather(
        *(_older_api_at(*pair) for pair in list(paths.items())[:_MAX_SOCKETS])
    )
    return list(filter(None, found))


async def _older_api_at(located: str, path: str) -> Finding | None:
    with suppress(Refusal, TimeoutError):
        async with (
            asyncio.timeout(timings.PROBE),
            dial_path(located, timings.PROBE, wait=False) as connection,
        ):
            for current, others in _OLDER_METHODS.items():
                for method, api in others.items():
                    if await _answers(connection, method) and await _lacks(connection, current):
                        whose = f"of {api}, which no kubelet calls any more"
                        whose = whose if api else "in a package that no kubelet calls"
                        message = f"it serves {method}, {whose}, and not {current}"
                        return finding("api-unsupported", path, message, "error")
    return None


async def _answers(connection: Connection, path: str) -> bool:
    """Whether the method gives a reply. This works for unary and for streaming methods."""
    with suppress(CallError):
        async with aclosing(connection.newest(Method(path, Empty, ""))) as replies:
            await anext(replies)
            return True
    return False


async def _lacks(connection: Connection, path: str) -> bool:
    try:
        await connection.call(Method(path, Empty, ""), None, timings.PROBE)
    except CallError as error:
        return error.code == "UNIMPLEMENTED"
    return False
