"""Registers the device plugins that call Register on device-plugins/kubelet.sock.

A refused plugin is not retried, because it gets the error as the result of its call. A plugin stays
registered until it registers again, or until its stream has ended and its socket is gone.
"""

import asyncio
import os
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from google.protobuf.message import DecodeError

from pluginwatcher.host.own_socket import OwnSocket
from pluginwatcher.host.sockets import identify, knock
from pluginwatcher.host.tasks import cancel, uninterrupted
from pluginwatcher.host.watcher import MAX_SOCKETS
from pluginwatcher.manager.context import ManagerContext, finding_about
from pluginwatcher.manager.dispatch import Dispatcher, RegistrationFailed
from pluginwatcher.model import timings
from pluginwatcher.model.errors import Refusal, SetupError
from pluginwatcher.model.instance import Instance
from pluginwatcher.model.plugin import DEVICE, Plugin
from pluginwatcher.model.rules import finding, finding_for
from pluginwatcher.model.text import printable, quote
from pluginwatcher.model.validation import check_device_plugin, check_dialable, check_size
from pluginwatcher.rpc.messages.deviceplugin import RegisterRequest
from pluginwatcher.rpc.serving import serve

CHECKPOINT = "kubelet_internal_checkpoint"
_OBSOLETE_REGISTER = "/deviceplugin.Registration/Register"
_MAX_UNKNOWN_METHODS = 16
_OPTIONS = ("pre_start_required", "get_preferred_allocation_available")


class KubeletSocketRoute:
    def __init__(
        self, context: ManagerContext, dispatcher: Dispatcher, tasks: asyncio.TaskGroup
    ) -> None:
        self._context = context
        self._dispatcher = dispatcher
        self._tasks = tasks
        self._workers: dict[tuple[str, str], dict[asyncio.Task[None], Instance | None]] = {}
        """By endpoint and resource name.

        A key has several streams only when we act as a release.
        """
        self._idle: dict[asyncio.Task[None], None] = {}
        """The workers that only keep a refused or dead plugin in the status, oldest first."""
        self._unknown_methods: set[str] = set()
        path = self._context.layout.kubelet_socket
        self.socket = OwnSocket(
            path,
            lambda: serve(
                path,
                "v1beta1.Registration",
                {"Register": self._register},
                self._report_unknown_method,
            ),
            context.report_problem,
            serves_again=context.release.serves_socket_again,
        )

    def clear_directory(self) -> bool:
        """Delete old sockets, which tells their plugins to register again. Say if any was live."""
        had_live_plugin, directory = False, self._context.layout.device_plugins
        # Old kubelets delete every file here. We do so only if the directory has the standard name,
        # since another may hold the user's own files.
        has_standard_name = directory.resolve().name == "device-plugins"
        try:
            for path in directory.iterdir():
                target = self._context.layout.locate(str(path))
                if identify(target):
                    had_live_plugin = had_live_plugin or knock(target).reach == "listening"
                    path.unlink(missing_ok=True)
                elif path.name == CHECKPOINT or (path.is_dir() and not path.is_symlink()):
                    continue
                elif has_standard_name and self._context.release.clears_device_plugins == "files":
                    path.unlink(missing_ok=True)
        except OSError as error:
            raise SetupError(f"cannot remove {error.filename}: {error.strerror}") from None
        return had_live_plugin

    def _report_unknown_method(self, method: str) -> None:
        """Report a call of a method that we lack, unless it is gRPC's own health or reflection."""
        has_told_enough = len(self._unknown_methods) >= _MAX_UNKNOWN_METHODS
        if has_told_enough or method in self._unknown_methods or method.startswith("/grpc."):
            return
        self._unknown_methods.add(method)
        what = (
            "that is the API v1alpha, which no kubelet serves any more"
            if method == _OBSOLETE_REGISTER
            else "a kubelet serves only /v1beta1.Registration/Register there"
        )
        message = f"{quote(method)} was called on kubelet.sock, and got UNIMPLEMENTED: {what}"
        subject = str(self._context.layout.kubelet_socket)
        self._context.report_problem(finding("api-unsupported", subject, message))

    async def _register(self, data: bytes) -> bytes:
        try:
            plugin, options = self._admit(data)
        except Refusal as refusal:
            cause = finding_for(refusal, str(self._context.layout.kubelet_socket))
            self._context.report_problem(cause)
            raise Refusal(str(cause)) from None
        workers = self._workers.setdefault((plugin.socket, plugin.name), {})
        replaced = [task for task, instance in workers.items() if self._is_replaceable(instance)]
        verdict: asyncio.Future[str] = asyncio.get_running_loop().create_future()
        worker = self._tasks.create_task(self._run_worker(plugin, options, replaced, verdict))
        workers[worker] = None
        worker.add_done_callback(lambda _: self._forget(worker, plugin))
        either: list[asyncio.Future[Any]] = [worker, verdict]
        await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
        if error := verdict.result() if verdict.done() else "a later Register replaced this one":
            raise Refusal(error)
        return b""

    def _admit(self, data: bytes) -> tuple[Plugin, Mapping[str, bool]]:
        """Parse a Register request.

        One that is garbled, oversized or would wrongly replace a working plugin is refused here,
        before it gets an instance.
        """
        try:
            request = RegisterRequest.FromString(data)
        except (DecodeError, UnicodeDecodeError):
            shown = printable(repr(data[:5000]), 200)
            message = f"Register was sent no valid RegisterRequest: {shown}"
            raise Refusal(message, rule="reply-garbled") from None
        name, versions = request.resource_name, (request.version,)
        # As in the kubelet, an absolute endpoint lands below the directory too.
        path = f"{self._context.layout.device_plugins}/{request.endpoint}"
        if "\0" not in path:  # before Python 3.11.5, normpath would cut it there
            path = os.path.normpath(path)
        try:
            check_size([name, request.endpoint], versions)
        except Refusal:  # if a kubelet would refuse it too, give the kubelet's reason
            check_device_plugin(name, versions, "kubelet.sock")
            check_dialable(path)
            raise
        if workers := self._workers.get((path, name)):
            if any(each and each.state == "registered" for each in workers.values()):
                check_device_plugin(name, versions, "kubelet.sock")
        elif len(self._workers) >= MAX_SOCKETS:
            if not self._idle:
                raise Refusal(f"{MAX_SOCKETS} plugins have called Register", rule="limit-exceeded")
            self._idle.pop(oldest := next(iter(self._idle)))
            oldest.cancel()
        given = _OPTIONS if request.HasField("options") else ()
        options = {option: getattr(request.options, option) for option in given}
        return Plugin(DEVICE, name, path, versions, path, "kubelet.sock"), options

    def _is_replaceable(self, instance: Instance | None) -> bool:
        """Whether a new Register with the same endpoint and name ends this instance."""
        is_streaming = instance in self._context.streams and instance and not instance.stream_end
        return not is_streaming or self._context.release.device_clients_by == "instance"

    def _forget(self, worker: asyncio.Task[None], plugin: Plugin) -> None:
        key = (plugin.socket, plugin.name)
        self._idle.pop(worker, None)
        del self._workers[key][worker]
        if not self._workers[key]:
            del self._workers[key]

    async def _run_worker(
        self,
        plugin: Plugin,
        options: Mapping[str, bool],
        replaced: list[asyncio.Task[None]],
        verdict: asyncio.Future[str],
    ) -> None:
        """Serve one Register call until its plugin has left.

        `verdict` gets the error for the caller, or an empty string for success.
        """
        context, worker = self._context, asyncio.current_task()
        assert worker
        for previous in replaced:
            await uninterrupted(cancel(previous))
        workers = self._workers[plugin.socket, plugin.name]
        instance = workers[worker] = context.add(plugin.socket, plugin)
        instance.options_in_register = options
        try:
            if failure := await self._try_until_verdict(instance, verdict):
                cause = finding_about(failure.refusal, instance)
                verdict.set_result(str(cause))
                context.report(instance, "rejected", cause, step=failure.step)
                instance.identity = identify(self._context.layout.locate(plugin.socket))
                # The refused plugin stays in the status for a while, where an operator can find it.
                with suppress(TimeoutError):
                    async with asyncio.timeout(context.deadlines.device_grace):
                        await self._until_socket_changes(instance)
        finally:
            context.remove(instance, has_successor=None in workers.values())

    async def _try_until_verdict(
        self, instance: Instance, verdict: asyncio.Future[str]
    ) -> RegistrationFailed | None:
        """Register the plugin. While we lack a resource, retry and leave its call unanswered."""
        while True:
            try:
                await self._keep_registered(instance, verdict)
                return None
            except RegistrationFailed as failure:
                if failure.is_rejection:
                    return failure
                cause, pause = finding_about(failure.refusal, instance), timings.SHORTAGE_RETRY
                self._context.report(instance, "failed", cause, step=failure.step, retry_in=pause)
            await asyncio.sleep(pause)

    async def _keep_registered(self, instance: Instance, verdict: asyncio.Future[str]) -> None:
        context = self._context
        self._check_endpoint(instance)
        was_serving = bool(identify(context.layout.locate(instance.socket)))
        try:
            async with self._dispatcher.registration(instance):
                verdict.set_result("")
                context.report(instance, "registered")
                if stream := context.streams.get(instance):
                    await asyncio.wait([stream])
                    await self._until_socket_changes(instance)
                else:
                    await self._until_it_leaves(instance, was_serving=was_serving)
        finally:
            if verdict.done():
                context.report(instance, "deregistered")

    def _check_endpoint(self, instance: Instance) -> None:
        plugin, directory = instance.info, os.path.realpath(self._context.layout.device_plugins)
        is_path = "\0" not in plugin.endpoint
        if is_path and os.path.realpath(plugin.endpoint).startswith(directory + os.sep):
            return
        is_directory = plugin.endpoint == str(self._context.layout.device_plugins)
        message = f"the endpoint leads to {quote(plugin.endpoint)}, which is outside {directory}"
        if is_directory:
            message = "the endpoint is empty, or names the directory itself"
        if self._context.release.limits_plugins:
            try:
                check_device_plugin(plugin.name, plugin.versions, plugin.route)
                raise Refusal(message, rule="endpoint-outside-directory")
            except Refusal as refusal:
                raise RegistrationFailed("validate", refusal) from None
        if is_path and not is_directory:
            warning = finding("endpoint-outside-directory", plugin.name, message, "warning")
            self._context.report(instance, "problem", warning)

    async def _until_socket_changes(self, instance: Instance) -> None:
        worker = asyncio.current_task()
        assert worker
        self._idle[worker] = None
        path = self._context.layout.locate(instance.socket)
        await self._context.idle_poller.until(lambda: identify(path) != instance.identity)

    async def _until_it_leaves(self, instance: Instance, *, was_serving: bool) -> None:
        """Wait until nobody listens on the socket. A custom handler has no stream to tell us."""
        poller, path = self._context.poller, self._context.layout.locate(instance.socket)
        await poller.until(lambda: was_serving or knock(path).reach == "listening")
        await poller.until(lambda: knock(path).reach in ("missing", "refused"))
