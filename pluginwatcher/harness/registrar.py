"""Plays node-driver-registrar for a CSI driver that serves only its own socket.

Like the real one, it asks the driver's name once, offers the version 1.0.0, and starts afresh
with a new socket after a refusal. Like a sidecar, it lives as long as the driver does.
"""

import asyncio
import re
from collections.abc import Callable
from contextlib import suppress

from pluginwatcher import rpc
from pluginwatcher._proto.csi import GetPluginInfoResponse
from pluginwatcher._proto.registration import PluginInfo, RegistrationStatus
from pluginwatcher.contract import CSI
from pluginwatcher.dialing import dial_path
from pluginwatcher.errors import Refusal, SetupError
from pluginwatcher.events import Event
from pluginwatcher.kubelet import Kubelet
from pluginwatcher.rules import Finding, finding
from pluginwatcher.serving import serve
from pluginwatcher.sockets import Identity, identify, knock

GET_PLUGIN_INFO = rpc.Method(
    "/csi.v1.Identity/GetPluginInfo", GetPluginInfoResponse, "getplugininfo-failed"
)
DEADLINE = 1


class StandIn:
    def __init__(
        self,
        kubelet: Kubelet,
        candidates: Callable[[], list[str]],
        *,
        grace: float,
        is_alone: bool,
    ) -> None:
        """A driver has `grace` seconds to register by itself.

        With is_alone there is only one plugin, so any other socket must be its own registrar.
        """
        self.socket: str | None = None
        """Our registration socket, once there has been one."""
        self.problem: Finding | None = None
        """Why the real registrar would exit without making a socket."""
        self.is_displaced = False
        self._kubelet = kubelet
        self._candidates = candidates
        self._grace = grace
        self._is_alone = is_alone
        self._ours: Identity | None = None
        self._claimed: set[str] = set()
        """The endpoints and CSI names that others have registered."""
        self._driver: set[str] = set()
        self._leave = asyncio.Event()
        kubelet.subscribe(self._on_event)

    async def run(self) -> None:
        pause = 0.2
        while not self.is_displaced:
            if not self._endpoints():
                await asyncio.sleep(0.02)
                continue
            await asyncio.sleep(0 if self.socket or self.problem else self._grace)
            # A guess must not keep the socket that we asked for waiting.
            asked = str(self._kubelet.layout.csi_socket)
            for endpoint in sorted(self._endpoints(), key=lambda path: path != asked):
                await self._stand_in(endpoint)
            await asyncio.sleep(pause if self._endpoints() else 0)
            pause = min(2 * pause, 1)

    def _endpoints(self) -> list[str]:
        # A socket that has not said what it is may be the driver's own, broken, registrar.
        statuses = self._kubelet.roster.values()
        if self.is_displaced or any(not s.plugin and s.socket != self.socket for s in statuses):
            return []
        unclaimed = (path for path in self._candidates() if path not in self._claimed)
        return [path for path in unclaimed if knock(path).reach == "listening"]

    def _on_event(self, event: Event) -> None:
        if event.kind not in ("discovered", "identified"):
            return
        if event.socket == self.socket and identify(event.socket) in (self._ours, None):
            return
        if event.plugin:
            self._claimed.add(event.plugin.endpoint)
            if event.plugin.type == CSI:
                self._claimed.add(event.plugin.name)
        if self._is_alone or self._claimed & self._driver:
            self.is_displaced = True
            self._leave.set()
            # At once, so that the newcomer is not refused as our duplicate.
            if self.socket and self._ours and identify(self.socket) == self._ours:
                (self._kubelet.registry_dir / self.socket).unlink()

    async def _stand_in(self, endpoint: str) -> None:
        runtime = self._kubelet.runtime
        try:
            async with dial_path(endpoint, runtime.deadlines.dial, wait=False) as driver:
                name = (await runtime.call(driver, None, GET_PLUGIN_INFO, DEADLINE)).name
                if not name:
                    raise Refusal("GetPluginInfo returned no name", rule="getplugininfo-failed")
                self.problem, self._driver = None, {endpoint, name}
                if self._claimed & self._driver:
                    self._claimed.add(endpoint)
                elif not self.is_displaced:
                    await self._serve(name, driver)
        except Refusal as refusal:
            is_guess = self._grace and endpoint != str(self._kubelet.layout.csi_socket)
            if is_guess and isinstance(refusal, rpc.CallError) and refusal.code == "UNIMPLEMENTED":
                self._claimed.add(endpoint)  # some other kind of service
            else:
                self.problem = finding(refusal.rule, endpoint, str(refusal), "error")

    async def _serve(self, name: str, driver: rpc.Connection) -> None:
        info = PluginInfo(type=CSI, name=name, endpoint=driver.path, supported_versions=["1.0.0"])
        is_refused = asyncio.Event()

        async def get_info(_: bytes) -> bytes:
            return info.SerializeToString()

        async def notify(data: bytes) -> bytes:
            if not RegistrationStatus.FromString(data).plugin_registered:
                is_refused.set()
            return b""

        path = (
            self._kubelet.registry_dir
            / f"{re.sub(r'^[.]|[^-.0-9A-Za-z]', '_', name[:63])}-reg.sock"
        )
        methods = {"GetInfo": get_info, "NotifyRegistrationStatus": notify}
        self.socket = str(path)
        with suppress(SetupError):  # the driver's own registrar has just taken the name
            async with serve(path, "pluginregistration.Registration", methods):
                self._ours = identify(self.socket)
                async with asyncio.TaskGroup() as tasks:
                    ends = (driver.until_dead(), is_refused.wait(), self._leave.wait())
                    waits = [tasks.create_task(end) for end in ends]
                    await asyncio.wait(waits, return_when=asyncio.FIRST_COMPLETED)
                    for wait in waits:
                        wait.cancel()
        self._ours = None
