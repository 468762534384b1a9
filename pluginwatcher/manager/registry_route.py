"""The first route: a worker for each socket that the watcher finds in plugins_registry.

One task owns each path. It serves one incarnation of the socket at a time, and is interrupted
when the path leads elsewhere; so the old plugin is deregistered before the new one is asked.
"""

import asyncio
from collections.abc import Callable, Hashable
from contextlib import suppress
from dataclasses import dataclass

from pluginwatcher.host.sockets import is_dead
from pluginwatcher.host.watcher import MAX_SOCKETS
from pluginwatcher.manager.backoff import Backoff
from pluginwatcher.manager.context import Runtime
from pluginwatcher.manager.dispatch import Dispatcher
from pluginwatcher.manager.handshake import Handshake
from pluginwatcher.manager.handshake_limiter import Lane
from pluginwatcher.model.instance import Instance

_FEW_SOCKETS = 50
"""In a registry with more than this, live sockets get their workers before dead ones."""


@dataclass
class _Serving:
    handshake: Handshake
    incarnation: Hashable
    scope: asyncio.Timeout
    """Made to expire when the path no longer leads to this socket."""


class RegistryRoute:
    def __init__(
        self,
        runtime: Runtime,
        dispatcher: Dispatcher,
        tasks: asyncio.TaskGroup,
        incarnation: Callable[[str], Hashable | None],
    ) -> None:
        """`incarnation` tells a path's socket from its predecessors, as the watcher sees them."""
        self._incarnation = incarnation
        self._runtime = runtime
        self._dispatcher = dispatcher
        self._tasks = tasks
        self._owned: dict[str, _Serving | None] = {}
        self._backoffs: dict[str, Backoff] = {}
        """A kubelet keeps a path's backoff for the next socket there."""
        self._retries = Lane()
        """Apart from the first tries, so that a retry never delays a newcomer."""
        self._put_off: dict[str, None] = {}
        """Dead sockets that have yet to get a worker, oldest first."""

    def look(self, path: str) -> None:
        """Bring a path's worker in line with what is there now."""
        if path not in self._owned:
            is_crowded = len(self._owned) >= _FEW_SOCKETS
            if is_crowded and is_dead(self._runtime.layout.locate(path)):
                if not self._put_off:
                    self._tasks.create_task(self._catch_up())
                self._put_off[path] = None
            else:
                self._adopt(path)
        elif (serving := self._owned[path]) and (
            serving.incarnation != self._incarnation(path)
            or serving.handshake.has_lost_its_socket()
        ):
            self._owned[path] = None
            serving.handshake.instance.is_leaving = True
            serving.scope.reschedule(0)

    async def _catch_up(self) -> None:
        """The newest goes first, since it may be a plugin that is just about to listen."""
        while self._put_off:
            self._adopt(self._put_off.popitem()[0])
            await asyncio.sleep(0)

    def _adopt(self, path: str) -> None:
        if path not in self._owned and self._incarnation(path) is not None:
            self._owned[path] = None
            self._tasks.create_task(self._own(self._runtime.add(path)))

    async def _own(self, instance: Instance) -> None:
        runtime, path = self._runtime, instance.socket
        incarnation = self._incarnation(path)
        while incarnation is not None:
            backoff = self._backoffs.pop(path, None) or Backoff(runtime.deadlines)
            with suppress(TimeoutError):
                async with asyncio.timeout(None) as scope:
                    handshake = Handshake(runtime, self._dispatcher, instance, backoff)
                    self._owned[path] = _Serving(handshake, incarnation, scope)
                    try:
                        await handshake.serve(self._retries)
                    finally:
                        self._owned[path] = None
            if backoff.pause and not runtime.release.resets_backoff:
                self._backoffs[path] = backoff
                if len(self._backoffs) > MAX_SOCKETS:
                    del self._backoffs[next(iter(self._backoffs))]
            if (incarnation := self._incarnation(path)) is not None:
                runtime.remove(instance, has_successor=True)
                instance = runtime.add(path)
        del self._owned[path]
        runtime.remove(instance)
