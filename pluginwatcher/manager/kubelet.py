"""Assembles the watcher, the two routes and the handlers. This is the library's entry point."""

import asyncio
import os
from collections import deque
from collections.abc import AsyncGenerator, Callable, Mapping
from contextlib import AsyncExitStack
from pathlib import Path
from typing import Any, Self

from pluginwatcher.host.kubelet_watcher import KubeletWatcher
from pluginwatcher.host.layout import Layout
from pluginwatcher.host.own_socket import OwnSocket
from pluginwatcher.host.ownership import lock_root
from pluginwatcher.host.tasks import cancel, uninterrupted
from pluginwatcher.host.watcher import Watcher
from pluginwatcher.kube import offline
from pluginwatcher.manager.admission import Admission
from pluginwatcher.manager.context import ManagerContext
from pluginwatcher.manager.csi import CsiHandler
from pluginwatcher.manager.device import DeviceHandler
from pluginwatcher.manager.dispatch import CustomHandler, Dispatcher, InstanceHandler, Verb
from pluginwatcher.manager.dra import DraHandler
from pluginwatcher.manager.dra_prepare import ClaimPreparer
from pluginwatcher.manager.kubelet_socket_route import KubeletSocketRoute
from pluginwatcher.manager.pod_resources import PodResources
from pluginwatcher.manager.registry_route import RegistryRoute
from pluginwatcher.manager.restart_grace import await_earlier_plugins
from pluginwatcher.model.errors import sole
from pluginwatcher.model.events import Event, PluginStatus
from pluginwatcher.model.instance import Instance
from pluginwatcher.model.node import NodeState, default_labels
from pluginwatcher.model.plugin import CSI, DEVICE, DRA, Handler
from pluginwatcher.model.release import Release
from pluginwatcher.model.rules import Finding
from pluginwatcher.model.timings import Deadlines
from pluginwatcher.model.versions import parse_release

REPLAYED_EVENTS = 1000
UNREAD_EVENTS = 100_000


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
        kubelet_version: str | Release | None = None,
        feature_gates: Mapping[str, bool] | None = None,
    ) -> None:
        """`handlers` adds to the three built-in types, replaces one, or removes one (None).

        With `kubelet_version` it behaves as that release. Without one, it recovers from the
        failures that leave a real kubelet stuck.
        """
        devices = Path(device_plugin_dir) if device_plugin_dir else None
        self.layout = Layout.of(Path(root_dir), devices)
        self.root_dir = self.layout.root
        self.registry_dir = self.layout.registry
        self.device_plugin_dir = self.layout.device_plugins
        self.release: Release = (
            parse_release(kubelet_version, feature_gates)
            if isinstance(kubelet_version, str | float | None)
            else kubelet_version
        )
        labels = default_labels(node_name) | dict(node_labels or {})
        self.state = NodeState(node_name, labels, self.release)
        self.history: deque[Instance] = deque(maxlen=0)
        """The latest instances, including ended ones and earlier runs.

        A sandbox raises `maxlen`.
        """
        self.guard: Verb = lambda _: None
        """A sandbox sets this, to see each plugin before any handler does."""
        self.claims = ClaimPreparer()
        self.admission = Admission(self.state, lambda: self.devices)
        self._deadlines = deadlines or Deadlines()
        self._context: ManagerContext | None = None
        self._parts: list[Watcher | KubeletWatcher | OwnSocket] = []
        self._overrides = dict(handlers or {})
        self._listeners: list[Callable[[Event], None]] = []
        self._recent: deque[Event] = deque(maxlen=REPLAYED_EVENTS)
        self._main: asyncio.Task[None] | None = None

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
        if self._context:
            self._context.is_stopping = True
        await uninterrupted(cancel(self._main))
        self._raise_any_crash()

    def subscribe(self, listener: Callable[[Event], None]) -> None:
        """Call the listener with each later event, on the event loop. It must not block."""
        self._listeners.append(listener)

    async def events(self) -> AsyncGenerator[Event]:
        """The latest 1,000 events of this run, then each new one, until the Kubelet stops."""
        main = self._running()
        unread = deque(self._recent, maxlen=UNREAD_EVENTS)
        has_event = asyncio.Event()

        def put(event: Event) -> None:
            unread.append(event)
            has_event.set()

        def wake(_: object) -> None:
            has_event.set()

        self._listeners.append(put)
        main.add_done_callback(wake)
        try:
            while unread or not main.done():
                if unread:
                    yield unread.popleft()
                else:
                    has_event.clear()
                    await has_event.wait()
        finally:
            self._listeners.remove(put)
            main.remove_done_callback(wake)
        self._raise_any_crash()

    async def wait_stopped(self) -> None:
        """Return once the Kubelet has stopped. Only an internal error makes it stop by itself."""
        await asyncio.wait([self._running()])

    def plugins(self) -> list[PluginStatus]:
        in_order = sorted(self.instances, key=lambda each: (each.socket, each.name or ""))
        return [each.status() for each in in_order]

    def node(self) -> dict[str, Any]:
        """The Node that a kubelet would store."""
        state, blank = self.state, offline.blank_node(self.state.name, self.release)
        return offline.node_with(blank, state.snapshot(), state.labels, self.release)

    def csinode(self) -> dict[str, Any]:
        """The CSINode that a kubelet would store."""
        blank = offline.blank_node(self.state.name, self.release)
        return offline.csinode_with(blank, self.state.snapshot(), self.release)

    @property
    def instances(self) -> list[Instance]:
        """The current instances of the latest run, oldest first."""
        return list(self._context.instances) if self._context else []

    @property
    def problems(self) -> list[Finding]:
        """The current faults of our watcher and sockets, because of which plugins may be missed."""
        return [problem for part in self._parts if (problem := part.problem)]

    def set_layout(self, layout: Layout) -> None:
        """Change how plugins' paths map to this machine's. The directories must stay the same."""
        self.layout = layout
        if self._context:
            self._context.layout = layout

    def _running(self) -> asyncio.Task[None]:
        if self._main is None:
            raise RuntimeError("enter the Kubelet first: async with Kubelet(...) as kubelet")
        return self._main

    def _raise_any_crash(self) -> None:
        main = self._running()
        if main.done() and not main.cancelled() and (error := main.exception()):
            raise sole(error)

    def _emit(self, event: Event, instance: Instance | None) -> None:
        if instance and event.kind == "discovered":
            self.history.append(instance)
        self._recent.append(event)
        for listener in tuple(self._listeners):
            try:
                listener(event)
            except Exception as error:  # a listener's bug must not break a registration
                details = {"message": "a listener of the Kubelet failed", "exception": error}
                asyncio.get_running_loop().call_exception_handler(details)

    def _handlers(self, context: ManagerContext) -> dict[str, InstanceHandler]:
        built_in: dict[str, InstanceHandler | None]
        built_in = {CSI: self.csi, DEVICE: self.devices, DRA: self.claims.drivers}
        users = {t: None if h is None else CustomHandler(h) for t, h in self._overrides.items()}
        return {type_: each for type_, each in (built_in | users).items() if each is not None}

    async def _run(self, started: asyncio.Future[None]) -> None:
        self._recent.clear()
        for instance in self.instances:
            instance.is_gone = True
        self.state.restart()
        # These stop in reverse order: first the watcher and the sockets, and last the lock on the
        # root.
        async with AsyncExitStack() as stack:
            stack.enter_context(lock_root(self.layout))
            tasks = await stack.enter_async_context(asyncio.TaskGroup())
            context = self._context = ManagerContext(
                self.layout, self.state, self.release, self._deadlines, tasks, self._emit
            )
            self.claims.restart(DraHandler(context))
            self.csi: CsiHandler = CsiHandler(context)
            self.devices: DeviceHandler = DeviceHandler(context)
            stack.push_async_callback(self.devices.close)
            dispatcher = Dispatcher(context, self._handlers(context), lambda i: self.guard(i))
            stack.push_async_callback(dispatcher.finish)
            workers = await stack.enter_async_context(asyncio.TaskGroup())

            # The pod resources API starts first, since a plugin that sees kubelet.sock may at once
            # ask which devices are in use.
            lister = PodResources(context, self.admission)
            lister.clear_path()
            await stack.enter_async_context(lister.socket)
            socket_route = KubeletSocketRoute(context, dispatcher, workers)
            had_live_plugin = socket_route.clear_directory()
            await stack.enter_async_context(socket_route.socket)
            registry_route = RegistryRoute(
                context, dispatcher, workers, lambda p: watcher.incarnation(p)
            )
            watch = Watcher if self.release.rescans_registry else KubeletWatcher
            watcher: Watcher | KubeletWatcher = watch(
                self.registry_dir,
                registry_route.look,
                context.report_problem,
                lambda path: self.layout.locate(path),
            )
            stack.enter_context(watcher)
            self._parts = [watcher, socket_route.socket, lister.socket]
            stack.callback(self._parts.clear)
            started.set_result(None)
            await await_earlier_plugins(context, expects_register=had_live_plugin)
            await asyncio.Future()
