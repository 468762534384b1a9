"""Registers the plugins in plugins_registry, with one worker for each socket path.

A worker serves one socket at a time, and is interrupted when that socket is removed or replaced. So
the old plugin is always deregistered before the new one at its path is called.
"""

import asyncio
from collections.abc import Callable, Hashable
from contextlib import suppress
from dataclasses import dataclass

from pluginwatcher.host.sockets import is_dead
from pluginwatcher.host.watcher import MAX_SOCKETS
from pluginwatcher.manager.backoff import SocketBackoff
from pluginwatcher.manager.context import ManagerContext
from pluginwatcher.manager.dispatch import Dispatcher
from pluginwatcher.manager.handshake import Handshake
from pluginwatcher.manager.handshake_limiter import HandshakeLimiter
from pluginwatcher.model.instance import Instance

_FEW_SOCKETS = 50
"""In a registry with more than this, live sockets get their workers before dead ones."""


@dataclass
class _Serving:
    handshake: Handshake
    incarnation: Hashable
    scope: asyncio.Timeout
    """Interrupts the handshake: it is made to expire when the socket is removed or replaced."""


class RegistryRoute:
    def __init__(
        self,
        context: ManagerContext,
        dispatcher: Dispatcher,
        tasks: asyncio.TaskGroup,
        incarnation: Callable[[str], Hashable | None],
    ) -> None:
        """`incarnation` gives a value that differs for each socket at a path, or None for none."""
        self._incarnation = incarnation
        self._context = context
        self._dispatcher = dispatcher
        self._tasks = tasks
        self._serving: dict[str, _Serving | None] = {}
        self._backoffs: dict[str, SocketBackoff] = {}
        """A kubelet keeps a path's backoff for the next socket there."""
        self._retries = HandshakeLimiter()
        """Retries have their own limiter, so that they never delay a new plugin."""
        self._deferred: dict[str, None] = {}
        """Dead sockets that have yet to get a worker, oldest first."""

    def look(self, path: str) -> None:
        """Start or interrupt a path's worker, according to what is at the path now."""
        if path not in self._serving:
            is_crowded = len(self._serving) >= _FEW_SOCKETS
            if is_crowded and is_dead(self._context.layout.locate(path)):
                if not self._deferred:
                    self._tasks.create_task(self._start_deferred())
                self._deferred[path] = None
            else:
                self._start_worker(path)
        elif (serving := self._serving[path]) and (
            serving.incarnation != self._incarnation(path)
            or serving.handshake.has_lost_its_socket()
        ):
            self._serving[path] = None
            serving.handshake.instance.is_leaving = True
            serving.scope.reschedule(0)

    async def _start_deferred(self) -> None:
        """Start the newest first, since it may be a plugin that is just about to listen."""
        while self._deferred:
            self._start_worker(self._deferred.popitem()[0])
            await asyncio.sleep(0)

    def _start_worker(self, path: str) -> None:
        if path not in self._serving and self._incarnation(path) is not None:
            self._serving[path] = None
            self._tasks.create_task(self._run_worker(self._context.add(path)))

    async def _run_worker(self, instance: Instance) -> None:
        context, path = self._context, instance.socket
        incarnation = self._incarnation(path)
        while incarnation is not None:
            backoff = self._backoffs.pop(path, None) or SocketBackoff(context.deadlines)
            with suppress(TimeoutError):
                async with asyncio.timeout(None) as scope:
                    handshake = Handshake(context, self._dispatcher, instance, backoff)
                    self._serving[path] = _Serving(handshake, incarnation, scope)
                    try:
                        await handshake.serve(self._retries)
                    finally:
                        self._serving[path] = None
            if backoff.pause and not context.release.resets_backoff:
                self._backoffs[path] = backoff
                if len(self._backoffs) > MAX_SOCKETS:
                    del self._backoffs[next(iter(self._backoffs))]
            if (incarnation := self._incarnation(path)) is not None:
                context.remove(instance, has_successor=True)
                instance = context.add(path)
        del self._serving[path]
        context.remove(instance)
