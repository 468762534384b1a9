"""Plays node-driver-registrar for a CSI driver that comes with no manifest and no registrar.

Like the real one, it asks the driver's name once, offers the version 1.0.0, and starts afresh
with a new socket after a refusal. It stops if the driver turns out to register itself.
"""

import asyncio
import os
import re
from collections.abc import Callable
from contextlib import suppress
from typing import Self

from pluginwatcher.host.sockets import Identity, identify, knock
from pluginwatcher.host.tasks import cancel
from pluginwatcher.model import timings
from pluginwatcher.model.errors import Refusal, SetupError, Shortage
from pluginwatcher.model.events import Call, Event
from pluginwatcher.model.plugin import CSI
from pluginwatcher.model.rules import Finding, finding
from pluginwatcher.rpc.connection import CallError, Connection
from pluginwatcher.rpc.dialing import dial_path
from pluginwatcher.rpc.messages.registration import RegistrationStatus
from pluginwatcher.sandbox.registration_server import GET_PLUGIN_INFO, serve_registration
from pluginwatcher.sandbox.sandbox import Sandbox


class StandIn:
    def __init__(
        self, sandbox: Sandbox, candidates: Callable[[], list[str]], *, grace: float, in_pod: bool
    ) -> None:
        """A driver at one of the candidate sockets has `grace` seconds to register by itself.

        With in_pod, the sandbox has only one plugin. Any other registration socket is then the
        driver's own, and ours stays if the driver dies, as a sidecar container's would.
        """
        self.socket: str | None = None
        """Our registration socket, once there has been one."""
        self.problem: Finding | None = None
        """Why the real registrar would exit without making a socket."""
        self.has_met_other_service = False
        """Whether a candidate socket has answered that it has no CSI Identity service."""
        self.calls: list[Call] = []
        self.is_displaced = False
        """Whether the driver has registered by itself, so that we have stopped for good."""
        self._sandbox = sandbox
        self._candidates = candidates
        self.grace = grace
        self._in_pod = in_pod
        self._task: asyncio.Task[None] | None = None
        self._socket_identity: Identity | None = None
        self._registered_by_others: set[str] = set()
        """The endpoints and CSI names that others have registered."""
        self._endpoint_and_name: set[str] = set()
        self._displaced = asyncio.Event()
        sandbox.kubelet.subscribe(self._on_event)

    @property
    def is_playing(self) -> bool:
        return self.socket is not None and not self.is_displaced

    def start(self) -> Self:
        self._task = self._task or asyncio.create_task(self._run())
        return self

    async def stop(self) -> None:
        task, self._task = self._task, None
        await cancel(task)
        if task and not task.cancelled():
            task.result()

    async def _run(self) -> None:
        pause = timings.RESTART_STEP
        while not self.is_displaced:
            if not self._endpoints():
                await asyncio.sleep(timings.SANDBOX_POLL)
                continue
            await asyncio.sleep(0 if self.socket or self.problem else self.grace)
            # Try {csi_socket} first, so that a socket which may be no driver cannot delay it.
            for endpoint in sorted(self._endpoints(), key=self._is_guess):
                await self._register_driver_at(endpoint)
            await asyncio.sleep(pause if self._endpoints() else 0)
            pause = min(2 * pause, timings.LONGEST_RESTART_PAUSE)

    def _is_guess(self, endpoint: str) -> bool:
        """Whether we only found this socket in the sandbox, and nobody said it is a driver."""
        layout = self._sandbox.layout
        places = filter(None, (layout.root, layout.other_host_paths))
        is_in_sandbox = any(endpoint.startswith(f"{place}/") for place in places)
        return is_in_sandbox and endpoint != str(layout.csi_socket)

    def _endpoints(self) -> list[str]:
        # A socket that has not answered GetInfo may be the driver's own registrar, which is broken.
        instances = self._sandbox.kubelet.instances
        if self.is_displaced or any(not i.plugin and i.socket != self.socket for i in instances):
            return []
        unregistered = (
            path for path in self._candidates() if path not in self._registered_by_others
        )
        return [path for path in unregistered if knock(path).reach == "listening"]

    def _on_event(self, event: Event) -> None:
        if event.kind not in ("discovered", "identified"):
            return
        if event.socket == self.socket and identify(event.socket) in (self._socket_identity, None):
            return
        if event.plugin:
            self._registered_by_others.add(self._sandbox.layout.locate(event.plugin.endpoint))
            if event.plugin.type == CSI:
                self._registered_by_others.add(event.plugin.name)
        if self._in_pod or self._registered_by_others & self._endpoint_and_name:
            self.is_displaced, self.problem = True, None
            self._displaced.set()
            # Remove our socket at once, or the driver's own would be refused as a duplicate.
            if (
                self.socket
                and self._socket_identity
                and identify(self.socket) == self._socket_identity
            ):
                os.unlink(self.socket)

    async def _register_driver_at(self, endpoint: str) -> None:
        deadline = timings.GET_PLUGIN_INFO
        try:
            async with dial_path(endpoint, timings.Deadlines.dial, wait=False) as driver:
                name = (await driver.call(GET_PLUGIN_INFO, None, deadline, self.calls.append)).name
                if not name:
                    raise Refusal("GetPluginInfo returned no name", rule="getplugininfo-failed")
                self.problem, self._endpoint_and_name = None, {endpoint, name}
                if self._registered_by_others & self._endpoint_and_name:
                    self._registered_by_others.add(endpoint)
                elif not self.is_displaced:
                    await self._serve(name, driver)
        except Shortage:
            pass
        except Refusal as refusal:
            is_unserved = isinstance(refusal, CallError) and refusal.code == "UNIMPLEMENTED"
            self.has_met_other_service |= is_unserved
            if is_unserved and self._is_guess(endpoint):
                self._registered_by_others.add(endpoint)
                self.calls.pop()
            elif not self.is_displaced:
                self.problem = finding(refusal.rule, endpoint, str(refusal), "error")
                self._sandbox.wake()

    async def _serve(self, name: str, driver: Connection) -> None:
        is_refused = asyncio.Event()

        def on_status(status: RegistrationStatus) -> None:
            if not status.plugin_registered:
                is_refused.set()

        file = f"{re.sub(r'^[.]|[^-.0-9A-Za-z]', '_', name[:63])}-reg.sock"
        path = self._sandbox.layout.registry / file
        self.socket = str(path)
        with suppress(SetupError):  # the driver's own registrar has just taken the name
            async with serve_registration(path, name, driver.path, on_status=on_status):
                self._socket_identity = identify(self.socket)
                async with asyncio.TaskGroup() as tasks:
                    ends = [is_refused.wait(), self._displaced.wait()]
                    waits: list[asyncio.Task[object]] = [tasks.create_task(end) for end in ends]
                    if not self._in_pod:
                        waits.append(tasks.create_task(driver.until_dead()))
                    await asyncio.wait(waits, return_when=asyncio.FIRST_COMPLETED)
                    for wait in waits:
                        wait.cancel()
        self._socket_identity = None
