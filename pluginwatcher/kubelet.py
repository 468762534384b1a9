"""Assembles discovery, the engine and the handlers. This is the library's entry point."""

import asyncio
import os
import time
from collections import deque
from collections.abc import AsyncGenerator, Callable, Mapping
from contextlib import AsyncExitStack
from pathlib import Path
from typing import Any, Self

from pluginwatcher.contract import CSI, DEVICE, DRA, Deadlines, Handler
from pluginwatcher.discovery import Watcher
from pluginwatcher.dispatch import Dispatcher
from pluginwatcher.engine import Engine
from pluginwatcher.errors import sole
from pluginwatcher.events import Event, PluginStatus, Roster
from pluginwatcher.handlers.csi import CsiHandler
from pluginwatcher.handlers.device import DeviceHandler
from pluginwatcher.handlers.dra import DraHandler
from pluginwatcher.kube import offline
from pluginwatcher.layout import Layout
from pluginwatcher.legacy import LegacyRoute
from pluginwatcher.node import NodeState, default_labels
from pluginwatcher.ownership import claim
from pluginwatcher.runtime import Lane, Runtime, cancel, uninterrupted

REPLAYED_EVENTS = 1000
UNREAD_EVENTS = 100_000
_SILENT_SOCKET_GRACE = 10


class Kubelet:
    """The kubelet's plugin manager on one root, running for the length of an `async with`.

    Entering it again is a kubelet restart: labels and the names of resources are remembered.
    """

    def __init__(
        self,
        root_dir: str | os.PathLike[str],
        handlers: Mapping[str, Handler | None] | None = None,
        *,
        device_plugin_dir: str | os.PathLike[str] | None = None,
        node_name: str = "node-1",
        node_labels: Mapping[str, str] | None = None,
        deadlines: Deadlines | None = None,
    ) -> None:
        """`handlers` adds to the three built-in types, replaces one, or removes one (None)."""
        devices = Path(device_plugin_dir) if device_plugin_dir else None
        self.layout = Layout.of(Path(root_dir), devices)
        self.root_dir = self.layout.root
        self.registry_dir = self.layout.registry
        self.device_plugin_dir = self.layout.device_plugins
        self.state = NodeState(node_name, default_labels(node_name) | dict(node_labels or {}))
        self.roster = Roster()
        self.runtime = Runtime(self.state, deadlines or Deadlines(), self._emit)
        self.handlers: dict[str, Handler] = {}
        self._overrides = dict(handlers or {})
        self._listeners: list[Callable[[Event], None]] = []
        self._recent: deque[Event] = deque(maxlen=REPLAYED_EVENTS)
        self._main: asyncio.Task[None] | None = None
        self._is_stopping = False

    async def __aenter__(self) -> Self:
        if self._main and not self._main.done():
            raise RuntimeError("this Kubelet is already running")
        started = asyncio.get_running_loop().create_future()
        # In a task of its own, so that the caller's exceptions never become an ExceptionGroup.
        self._main = asyncio.create_task(self._run(started))
        try:
            await asyncio.wait([started, self._main], return_when=asyncio.FIRST_COMPLETED)
        finally:
            if not started.done():
                await self.__aexit__()
        return self

    async def __aexit__(self, *_: object) -> None:
        self._is_stopping = True
        await uninterrupted(cancel(self._main))
        self._raise_any_crash()

    def subscribe(self, listener: Callable[[Event], None]) -> None:
        """Call the listener with each later event, on the event loop. It must not block."""
        self._listeners.append(listener)

    async def events(self) -> AsyncGenerator[Event]:
        """The latest 1,000 events of this run, then each new one, until the Kubelet stops."""
        main = self._running()
        unread = deque(self._recent, maxlen=UNREAD_EVENTS)
        news = asyncio.Event()

        def put(event: Event) -> None:
            unread.append(event)
            news.set()

        def wake(_: object) -> None:
            news.set()

        self._listeners.append(put)
        main.add_done_callback(wake)
        try:
            while unread or not main.done():
                if unread:
                    yield unread.popleft()
                else:
                    news.clear()
                    await news.wait()
        finally:
            self._listeners.remove(put)
            main.remove_done_callback(wake)
        self._raise_any_crash()

    async def wait_stopped(self) -> None:
        """Return once the Kubelet has stopped. By itself it does so only on an internal error."""
        await asyncio.wait([self._running()])

    def plugins(self) -> list[PluginStatus]:
        return [self.roster[key] for key in sorted(self.roster)]

    def node(self) -> dict[str, Any]:
        """The Node that a kubelet would store."""
        blank = offline.blank_node(self.state.name)
        return offline.node_with(blank, self.state.snapshot(), self.state.labels)

    def csinode(self) -> dict[str, Any]:
        """The CSINode that a kubelet would store."""
        return offline.csinode_with(offline.blank_node(self.state.name), self.state.snapshot())

    def _running(self) -> asyncio.Task[None]:
        if self._main is None:
            raise RuntimeError("enter the Kubelet first: async with Kubelet(...) as kubelet")
        return self._main

    def _raise_any_crash(self) -> None:
        main = self._running()
        if main.done() and not main.cancelled() and (error := main.exception()):
            raise sole(error)

    def _emit(self, event: Event) -> None:
        # Handlers are told of a stop so that they can clean up, but no plugin has left.
        if self._is_stopping:
            return
        self.roster.apply(event)
        self._recent.append(event)
        for listener in tuple(self._listeners):
            try:
                listener(event)
            except Exception as error:  # it must not break the registration that it was told of
                context = {"message": "a listener of the Kubelet failed", "exception": error}
                asyncio.get_running_loop().call_exception_handler(context)

    async def _run(self, started: asyncio.Future[None]) -> None:
        self._is_stopping = False
        self._recent.clear()
        self.roster.clear()
        self.state.restart()
        runtime = self.runtime
        runtime.first_tries = Lane()  # the last run may have had another event loop
        self.devices = DeviceHandler(runtime)
        built_in = {CSI: CsiHandler(runtime), DEVICE: self.devices, DRA: DraHandler(runtime)}
        chosen: dict[str, Any] = built_in | self._overrides
        self.handlers = {type_: each for type_, each in chosen.items() if each is not None}
        dispatcher = Dispatcher(self.handlers, self._emit)
        # Things stop in the reverse order: first the sources of work, last the claim.
        async with AsyncExitStack() as stack:
            stack.enter_context(claim(self.layout))
            runtime.tasks = await stack.enter_async_context(asyncio.TaskGroup())
            stack.push_async_callback(dispatcher.finish)
            workers = await stack.enter_async_context(asyncio.TaskGroup())
            legacy = LegacyRoute(self.layout, runtime, dispatcher, workers)
            engine = Engine(runtime, dispatcher, workers, lambda path: path in self.watcher.sockets)
            self._listeners.append(legacy.on_event)
            stack.callback(self._listeners.remove, legacy.on_event)
            await stack.enter_async_context(legacy.serving())
            self.watcher: Watcher = Watcher(
                self.registry_dir,
                engine.look,
                lambda problem: self._emit(Event("problem", finding=problem)),
            )
            stack.enter_context(self.watcher)
            started.set_result(None)
            await self._await_earlier_drivers()
            await asyncio.Future()

    async def _await_earlier_drivers(self) -> None:
        """Say which drivers of an earlier run may still return, until none may.

        Their entries stay published meanwhile, so that a restart makes no live driver flicker.
        """
        sockets = list(self.roster)
        give_up = time.monotonic() + _SILENT_SOCKET_GRACE
        while self.state.awaited != frozenset():
            statuses = [self.roster[path] for path in sockets if path in self.roster]
            if time.monotonic() > give_up or not any(map(_may_be_any_driver, statuses)):
                pending = (s.plugin for s in statuses if s.state == "pending")
                names = (plugin.name for plugin in pending if plugin and plugin.type == CSI)
                self.state.set_awaited(frozenset(names))
            await asyncio.sleep(0.05 if time.monotonic() < give_up else 1)


def _may_be_any_driver(status: PluginStatus) -> bool:
    is_ruled_out = status.finding and status.finding.rule in (
        "stale-socket",
        "not-grpc",
        "not-a-registration-socket",
    )
    return status.plugin is None and not is_ruled_out
