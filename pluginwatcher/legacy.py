"""The second route for device plugins: Register on device-plugins/kubelet.sock.

There is no retry here, because the plugin holds the call and gets the verdict. A plugin stays
registered until its stream has ended and its socket is gone, or it registers again.
"""

import asyncio
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import Any

from google.protobuf.message import DecodeError

from pluginwatcher._proto.deviceplugin import RegisterRequest
from pluginwatcher.contract import DEVICE, Plugin
from pluginwatcher.dialing import pauses
from pluginwatcher.discovery import MAX_SOCKETS
from pluginwatcher.dispatch import Dispatcher, Stopped, check_size
from pluginwatcher.errors import Refusal, SetupError
from pluginwatcher.events import Event
from pluginwatcher.layout import Layout
from pluginwatcher.runtime import Runtime, blame, cancel, uninterrupted
from pluginwatcher.serving import serve
from pluginwatcher.sockets import identify
from pluginwatcher.text import quote
from pluginwatcher.validation import check_device_plugin


class LegacyRoute:
    def __init__(
        self, layout: Layout, runtime: Runtime, dispatcher: Dispatcher, tasks: asyncio.TaskGroup
    ) -> None:
        self._layout = layout
        self._runtime = runtime
        self._emit = runtime.emit
        self._dispatcher = dispatcher
        self._tasks = tasks
        self._workers: dict[tuple[str, str], asyncio.Task[None]] = {}
        self._stream_ends: dict[Plugin, asyncio.Event] = {}

    def on_event(self, event: Event) -> None:
        if event.kind == "unreachable" and event.plugin in self._stream_ends:
            self._stream_ends[event.plugin].set()

    @asynccontextmanager
    async def serving(self) -> AsyncIterator[None]:
        self._remove_old_sockets()
        methods = {"Register": self._register}
        async with serve(self._layout.kubelet_socket, "v1beta1.Registration", methods):
            yield

    def _remove_old_sockets(self) -> None:
        """Losing its socket is a device plugin's cue to register again."""
        try:
            for path in self._layout.device_plugins.iterdir():
                if identify(str(path)):
                    path.unlink(missing_ok=True)
        except OSError as error:
            raise SetupError(f"cannot remove {error.filename}: {error.strerror}") from None

    async def _register(self, data: bytes) -> bytes:
        try:
            plugin = self._admit(data)
        except Refusal as refusal:
            cause = blame(refusal, str(self._layout.kubelet_socket))
            self._emit(Event("problem", finding=cause))
            raise Refusal(str(cause)) from None
        key = (plugin.socket, plugin.name)
        verdict: asyncio.Future[str] = asyncio.get_running_loop().create_future()
        worker = self._tasks.create_task(self._own(plugin, self._workers.get(key), verdict))
        self._workers[key] = worker
        either: list[asyncio.Future[Any]] = [worker, verdict]
        await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
        if error := verdict.result() if verdict.done() else "a later Register replaced this one":
            raise Refusal(error)
        return b""

    def _admit(self, data: bytes) -> Plugin:
        """Refuse what deserves no row in the table, or must not displace a working plugin."""
        try:
            request = RegisterRequest.FromString(data)
        except (DecodeError, UnicodeDecodeError):
            message = f"Register was sent no valid RegisterRequest: {data[:60]!r}"
            raise Refusal(message, rule="reply-garbled") from None
        name, versions = request.resource_name, (request.version,)
        check_size([name, request.endpoint], versions)
        # As in the kubelet, an absolute endpoint lands below the directory too.
        path = os.path.normpath(f"{self._layout.device_plugins}/{request.endpoint}")
        if (path, name) not in self._workers:
            if len(self._workers) >= MAX_SOCKETS:
                raise Refusal(f"{MAX_SOCKETS} plugins have called Register", rule="limit-exceeded")
        elif any((each.socket, each.name) == (path, name) for each in self._stream_ends):
            check_device_plugin(name, versions, "kubelet.sock")
        return Plugin(DEVICE, name, path, versions, path, "kubelet.sock")

    async def _own(
        self, plugin: Plugin, previous: asyncio.Task[None] | None, verdict: asyncio.Future[str]
    ) -> None:
        key = (plugin.socket, plugin.name)
        await uninterrupted(cancel(previous))
        self._emit(Event("discovered", plugin.socket, plugin))
        if stopped := await self._try_until_verdict(plugin, verdict):
            verdict.set_result(str(stopped.finding))
            self._emit(Event("rejected", plugin.socket, plugin, stopped.finding, stopped.step))
            # The refusal stays in the table for a while, where an operator can find it.
            with suppress(TimeoutError):
                async with asyncio.timeout(self._runtime.deadlines.device_grace):
                    await _until_changed(plugin.socket)
        if self._workers[key] is asyncio.current_task():
            del self._workers[key]
        self._emit(Event("removed", plugin.socket, plugin))

    async def _try_until_verdict(
        self, plugin: Plugin, verdict: asyncio.Future[str]
    ) -> Stopped | None:
        """While the fault is ours, the plugin's call is held."""
        while True:
            try:
                await self._keep_registered(plugin, verdict)
                return None
            except Stopped as stopped:
                if stopped.is_verdict:
                    return stopped
                self._emit(Event("failed", plugin.socket, plugin, stopped.finding, stopped.step, 1))
            await asyncio.sleep(1)

    async def _keep_registered(self, plugin: Plugin, verdict: asyncio.Future[str]) -> None:
        self._check_endpoint(plugin)
        stream_end = self._stream_ends[plugin] = asyncio.Event()
        try:
            async with self._dispatcher.registration(plugin):
                verdict.set_result("")
                self._emit(Event("registered", plugin.socket, plugin))
                await stream_end.wait()
                if identify(plugin.socket):
                    await _until_changed(plugin.socket)
        finally:
            del self._stream_ends[plugin]
            if verdict.done():
                self._emit(Event("deregistered", plugin.socket, plugin))

    def _check_endpoint(self, plugin: Plugin) -> None:
        directory = os.path.realpath(self._layout.device_plugins)
        if "\0" in plugin.endpoint or not os.path.realpath(plugin.endpoint).startswith(
            directory + os.sep
        ):
            message = f"the endpoint leads to {quote(plugin.endpoint)}, not into {directory}"
            outside = Refusal(message, rule="endpoint-outside-directory")
            raise Stopped("validate", blame(outside, plugin))


async def _until_changed(path: str) -> None:
    before = identify(path)
    for pause in pauses(longest=2):
        await asyncio.sleep(pause)
        if identify(path) != before:
            return
