"""The registration handshake, with its rollback and retries.

One task owns each path. It serves one incarnation of the socket at a time, and is interrupted
when the path leads elsewhere; so the old plugin is deregistered before the new one is asked.
"""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

from pluginwatcher import rpc
from pluginwatcher._proto.registration import RegistrationStatus
from pluginwatcher.contract import Plugin
from pluginwatcher.dialing import dial, unreachable
from pluginwatcher.dispatch import Dispatcher, Stopped, bounded
from pluginwatcher.errors import Refusal
from pluginwatcher.events import Event
from pluginwatcher.rules import finding
from pluginwatcher.runtime import Lane, Runtime, blame
from pluginwatcher.sockets import Identity, identify, reach_of


@dataclass
class _Serving:
    identity: Identity | None
    scope: asyncio.Timeout
    """Made to expire when the path no longer leads to this socket."""


class Engine:
    def __init__(
        self,
        runtime: Runtime,
        dispatcher: Dispatcher,
        tasks: asyncio.TaskGroup,
        is_watched: Callable[[str], bool],
    ) -> None:
        """Only a path that discovery knows is served: it would not say when another went."""
        self._is_watched = is_watched
        self._runtime = runtime
        self._emit = runtime.emit
        self._dispatcher = dispatcher
        self._tasks = tasks
        self._owned: dict[str, _Serving | None] = {}
        self._retries = Lane()
        """Apart from the first tries, so that a retry never delays a newcomer."""

    def look(self, path: str) -> None:
        """Bring a path's worker in line with what is there now."""
        if path not in self._owned:
            if self._is_watched(path):
                self._owned[path] = None
                self._emit(Event("discovered", path))
                self._tasks.create_task(self._own(path))
        elif (serving := self._owned[path]) and not (
            self._is_watched(path) and serving.identity == identify(path)
        ):
            self._owned[path] = None
            serving.scope.reschedule(0)

    async def _own(self, path: str) -> None:
        is_announced = True
        while self._is_watched(path) and identify(path):
            if not is_announced:
                self._emit(Event("discovered", path))
            is_announced = True
            try:
                connection = rpc.Connection(path)
            except OSError as error:
                if identify(path):
                    cause = blame(unreachable(path, reach_of(error), "stale-socket"), path)
                    self._emit(Event("failed", path, None, cause, "dial", retry_in=1))
                    await asyncio.sleep(1)
                continue
            async with connection:
                self._runtime.connections[path] = connection
                try:
                    with suppress(TimeoutError):
                        async with asyncio.timeout(None) as scope:
                            self._owned[path] = _Serving(connection.pin.identity, scope)
                            await self._serve(connection)
                finally:
                    self._owned[path] = None
                    del self._runtime.connections[path]
            is_announced = False
        del self._owned[path]
        self._emit(Event("removed", path))

    async def _serve(self, connection: rpc.Connection) -> None:
        """Register one socket and keep it so. The backoff is local: a new socket starts afresh."""
        deadlines = self._runtime.deadlines
        lane, backoff = self._runtime.first_tries, deadlines.first_retry
        while True:
            async with lane.place() as leave_lane:
                await self._attempt(connection, leave_lane, backoff)
            await connection.hang_up()
            await asyncio.sleep(backoff)
            lane, backoff = self._retries, min(backoff * 2, deadlines.longest_retry)

    async def _attempt(
        self, connection: rpc.Connection, leave_lane: Callable[[], None], backoff: float
    ) -> None:
        """Return only after a failure, which has been rolled back and reported."""
        plugin, told = None, False
        try:
            plugin = await self._identify(connection)
            async with self._dispatcher.registration(plugin):
                await self._notify(connection, plugin, RegistrationStatus(plugin_registered=True))
                told = True
                self._emit(Event("registered", plugin.socket, plugin))
                leave_lane()
                await self._keep(connection, plugin)
        except Stopped as stopped:
            step, cause, is_verdict = stopped.step, stopped.finding, stopped.is_verdict
        finally:
            if told:
                self._emit(Event("deregistered", connection.path, plugin))
        try:
            if plugin and is_verdict:
                # A registrar exits inside this call, so its failure means nothing.
                with suppress(Stopped):
                    await self._notify(connection, plugin, RegistrationStatus(error=str(cause)))
        finally:
            self._emit(
                Event(
                    "rejected" if is_verdict else "failed",
                    connection.path,
                    plugin,
                    cause,
                    step,
                    backoff,
                )
            )

    async def _identify(self, connection: rpc.Connection) -> Plugin:
        path, deadlines = connection.path, self._runtime.deadlines

        def slow(refusal: Refusal) -> None:
            self._emit(Event("unreachable", path, None, blame(refusal, path), "dial"))

        try:
            await dial(connection, deadlines.dial, slow)
        except Refusal as refusal:
            raise Stopped("dial", blame(refusal, path)) from None
        try:
            info = await self._runtime.call(connection, None, rpc.GET_INFO, deadlines.get_info)
        except Refusal as refusal:
            raise Stopped("get_info", blame(refusal, path)) from None
        plugin = bounded(info.type, info.name, info.endpoint or path, info.supported_versions, path)
        self._emit(Event("identified", path, plugin))
        return plugin

    async def _notify(
        self, connection: rpc.Connection, plugin: Plugin, status: RegistrationStatus
    ) -> None:
        deadline = self._runtime.deadlines.notify
        try:
            await self._runtime.call(connection, plugin, rpc.NOTIFY, deadline, status)
        except Refusal as refusal:
            cause = finding("notify-failed", plugin.name or plugin.socket, str(refusal))
            raise Stopped("notify", cause) from None

    async def _keep(self, connection: rpc.Connection, plugin: Plugin) -> None:
        """Wait to be interrupted. As in the kubelet, only the socket's removal deregisters."""
        await connection.until_dead()
        cause = blame(unreachable(plugin.socket, "refused", "stale-socket"), plugin)
        self._emit(Event("unreachable", plugin.socket, plugin, cause))
        await connection.hang_up()
        await asyncio.Future()
