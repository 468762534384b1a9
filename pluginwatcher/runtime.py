"""What the engine and the built-in handlers share: events, deadlines, tasks and connections."""

import asyncio
from collections.abc import AsyncIterator, Callable, Coroutine
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from typing import Any

from google.protobuf.message import Message

from pluginwatcher.contract import Deadlines, Plugin
from pluginwatcher.dialing import dial_path, endpoint_path, pauses
from pluginwatcher.errors import Refusal
from pluginwatcher.events import Event
from pluginwatcher.node import NodeState
from pluginwatcher.rpc import Connection, Method, R
from pluginwatcher.rules import Finding, finding_for


def blame(refusal: Refusal, plugin: Plugin | str) -> Finding:
    """The finding for a refusal of a plugin, or of a socket that has not said what it is."""
    subject = plugin if isinstance(plugin, str) else plugin.name or plugin.socket
    return finding_for(refusal, subject)


async def cancel(task: asyncio.Task[None] | None) -> None:
    """End a task, and wait until it has cleaned up."""
    if task:
        task.cancel()
        await asyncio.wait([task])


async def uninterrupted(work: Coroutine[Any, Any, None]) -> None:
    """Finish the work even if we are cancelled meanwhile; the cancellation follows it."""
    task = asyncio.create_task(work)
    cancelled = None
    while not task.done():
        try:
            await asyncio.wait([task])
        except asyncio.CancelledError as error:
            cancelled = error
    task.result()
    if cancelled:
        raise cancelled


class Lane:
    """Paces handshakes, so that a burst cannot make us miss the plugins' one-second deadline.

    A place is given up after a moment even if the handshake goes on: hung plugins block nobody.
    """

    def __init__(self) -> None:
        self._places = asyncio.Semaphore(32)

    @asynccontextmanager
    async def place(self) -> AsyncIterator[Callable[[], None]]:
        await self._places.acquire()

        def leave() -> None:
            if not timer.cancelled():
                timer.cancel()
                self._places.release()

        timer = asyncio.get_running_loop().call_later(0.1, leave)
        try:
            yield leave
        finally:
            leave()


class Runtime:
    tasks: asyncio.TaskGroup
    """Owns the handlers' background work, and outlives every handler call."""

    def __init__(
        self, node: NodeState, deadlines: Deadlines, emit: Callable[[Event], None]
    ) -> None:
        self.node = node
        self.deadlines = deadlines
        self.emit = emit
        self.first_tries = Lane()
        self.connections: dict[str, Connection] = {}
        """The engine's connection to each registration socket."""

    def dial(self, plugin: Plugin, *, wait: bool) -> AbstractAsyncContextManager[Connection]:
        """Connect to a plugin's endpoint, sharing the handshake's channel if it leads there."""
        shared = self.connections.get(plugin.endpoint)
        if shared and shared.is_ready and plugin.endpoint == plugin.socket:
            return shared
        return dial_path(self._path(plugin), self.deadlines.dial, wait=wait)

    async def call(
        self,
        connection: Connection,
        plugin: Plugin | None,
        method: Method[R],
        deadline: float,
        request: Message | None = None,
    ) -> R:
        socket = plugin.socket if plugin else connection.path
        return await connection.call(
            method,
            request,
            deadline,
            lambda call: self.emit(Event("called", socket, plugin, call=call)),
        )

    async def follow(self, plugin: Plugin, on_change: Callable[[bool], None] | None = None) -> None:
        """Report for ever whether a plugin's endpoint can be reached. This makes no call."""
        lost = False
        waits = pauses(longest=2)
        while True:
            try:
                path = self._path(plugin)
                async with dial_path(path, self.deadlines.dial, wait=False) as connection:
                    if lost:
                        self.emit(Event("reachable", plugin.socket, plugin, peer="endpoint"))
                    lost = False
                    if on_change:
                        on_change(True)
                    await connection.until_dead()
                waits = pauses(longest=2)
            except Refusal as refusal:
                # Our own lack of descriptors says nothing about the plugin.
                if not lost and refusal.rule != "descriptors-exhausted":
                    lost = True
                    cause = blame(refusal, plugin)
                    self.emit(Event("unreachable", plugin.socket, plugin, cause, peer="endpoint"))
                    if on_change:
                        on_change(False)
            await asyncio.sleep(next(waits))

    @staticmethod
    def _path(plugin: Plugin) -> str:
        # A socket that we found ourselves can be dialled whatever its length.
        is_found = plugin.endpoint == plugin.socket and plugin.route == "registry"
        return plugin.endpoint if is_found else endpoint_path(plugin.endpoint)
