"""The handler for device plugins on both routes. It tracks which endpoint serves each resource.

As in the kubelet, a ListAndWatch stream that ends is not opened again: the plugin must register
anew. All releases behave alike while a resource has one plugin. With several, what matters is the
key under which the kubelet stores its clients, which `Release.device_clients_by` gives.
"""

import asyncio
import math
from collections.abc import Mapping
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass

from google.protobuf.message import Message

from pluginwatcher.host.sockets import identify
from pluginwatcher.host.tasks import cancel
from pluginwatcher.manager.context import ManagerContext, dropped, finding_about
from pluginwatcher.manager.device_stream import read_lists
from pluginwatcher.manager.resources import Resources
from pluginwatcher.model import timings
from pluginwatcher.model.errors import Refusal, Shortage
from pluginwatcher.model.instance import STREAM, Instance
from pluginwatcher.model.node import Resource
from pluginwatcher.model.rules import finding
from pluginwatcher.model.text import quote
from pluginwatcher.model.timings import Deadlines
from pluginwatcher.model.validation import check_device_plugin
from pluginwatcher.rpc.connection import DEVICE_OPTIONS, CallError, Connection, Method, R


@dataclass(eq=False)
class Endpoint:
    instance: Instance
    connection: Connection
    exit_stack: AsyncExitStack
    """Keeps the connection open."""
    has_client_record: bool = True
    """Whether the kubelet's map of clients still has this one. If not, it cannot disconnect it."""
    is_deregistered: bool = False


class DeviceHandler:
    def __init__(self, context: ManagerContext) -> None:
        self._context = context
        self._resources = Resources(context)
        self._endpoints: dict[Instance, Endpoint] = {}
        self._open: dict[str, list[Endpoint]] = {}
        """By resource, the endpoints whose stream the kubelet believes to be open, oldest first."""

    def active(self, name: str) -> Endpoint | None:
        """The endpoint that gets a resource's allocations."""
        listed = [each for each in self._open.get(name, ()) if each.instance.has_answered]
        return listed[-1] if listed else None

    async def call(
        self, endpoint: Endpoint, method: Method[R], request: Message, patience: float
    ) -> R:
        is_limited = method.name == "PreStartContainer"
        deadline = self._context.deadlines.device_call if is_limited else self._call_deadline
        if not endpoint.connection.is_open:
            raise Refusal(f"{method.name} cannot be called: the plugin's stream has ended")
        async with endpoint.connection as connection:
            return await self._context.call(
                connection, endpoint.instance, method, min(deadline, patience), request
            )

    @property
    def _call_deadline(self) -> float:
        """A kubelet sets no deadline. When we act as a release, we set one only if the user did."""
        deadline = self._context.deadlines.device_call
        is_kept = self._context.release.limits_plugins or deadline != Deadlines.device_call
        return deadline if is_kept else math.inf

    def validate(self, instance: Instance) -> None:
        plugin = instance.info
        check_device_plugin(plugin.name, plugin.versions, plugin.route)
        self._resources.check_room(plugin)

    async def register(self, instance: Instance) -> None:
        context, plugin = self._context, instance.info
        async with AsyncExitStack() as stack:
            try:
                connection = await stack.enter_async_context(context.dial(instance, wait=True))
                options = await context.call(
                    connection, instance, DEVICE_OPTIONS, self._call_deadline
                )
            except Refusal as refusal:
                if not isinstance(refusal, Shortage):
                    self._overwrite_conflicting(instance)
                raise
            if (
                self._overwrite_conflicting(instance)
                and context.release.device_clients_by == "endpoint"
            ):
                message = f"a stream from {quote(plugin.endpoint)} is, or seems, still open"
                raise Refusal(message, rule="device-endpoint-taken")
            self._resources.reserve_room(plugin)
            endpoint = self._endpoints[instance] = Endpoint(instance, connection, stack.pop_all())
        if plugin.route == "kubelet.sock":
            instance.identity = connection.pin.identity
        instance.pre_start_required = options.pre_start_required
        instance.get_preferred_allocation_available = options.get_preferred_allocation_available
        if differences := _differences(instance.options_in_register, options):
            message = f"{differences}; a kubelet goes by GetDevicePluginOptions alone"
            context.report(instance, "problem", finding("options-disagree", plugin.name, message))
        instance.stream_end = None
        self._open.setdefault(plugin.name, []).append(endpoint)
        context.streams[instance] = context.tasks.create_task(self._stream(endpoint))

    async def deregister(self, instance: Instance) -> None:
        endpoint = self._endpoints.get(instance)
        # A kubelet never deregisters a plugin of kubelet.sock. It only notices the stream's end.
        if instance.info.route == "registry" or (endpoint and not instance.stream_end):
            self._disconnect(instance)
        if endpoint and self._is_open(endpoint) and not instance.stream_end:
            # The kubelet no longer has this client in its map, so the stream stays open.
            endpoint.is_deregistered = True
        elif endpoint:
            await self._close(instance)

    async def close(self) -> None:
        for instance in list(self._endpoints):
            await self._close(instance)
        self._resources.close()

    def _conflicting(self, instance: Instance) -> list[Endpoint]:
        """The other endpoints that this release stores under the same key as this instance."""
        plugin = instance.info
        others = [each for each in self._open.get(plugin.name, ()) if each.instance is not instance]
        if not others or self._context.release.device_clients_by == "instance":
            return []
        if self._context.release.device_clients_by == "name":
            return others
        return [each for each in others if each.instance.info.endpoint == plugin.endpoint]

    def _overwrite_conflicting(self, instance: Instance) -> bool:
        """Overwrite the client records under this instance's key, and say whether there were any.

        A kubelet does that on every attempt to register, even a failed one.
        """
        conflicting = self._conflicting(instance)
        for other in conflicting:
            other.has_client_record = False
        return bool(conflicting)

    def _disconnect(self, instance: Instance) -> None:
        """Close the client that the kubelet has under this instance's key. It may be another's."""
        own = self._endpoints.get(instance)
        if own and own.has_client_record and self._is_open(own):
            self._drop(own)
            return
        for other in self._conflicting(instance):
            if other.has_client_record:
                cause = other.instance.stream_end = dropped(other.instance, instance)
                self._drop(other)
                self._context.streams[other.instance].cancel()
                self._context.report(other.instance, "unreachable", cause, peer=STREAM)

    def _drop(self, endpoint: Endpoint) -> None:
        instance = endpoint.instance
        self._forget(endpoint)
        successor = self.active(instance.info.name)
        keyed_by = (
            self._context.release.device_clients_by if instance.info.name in self._open else None
        )
        if keyed_by == "instance" and successor and successor.instance.devices:
            self._resources.update(successor.instance, successor.instance.devices)
        elif keyed_by != "endpoint":
            self._resources.mark_unhealthy(instance)

    def _forget(self, endpoint: Endpoint) -> None:
        plugin = endpoint.instance.info
        endpoint.instance.devices = None
        self._open[plugin.name].remove(endpoint)
        if not self._open[plugin.name]:
            del self._open[plugin.name]
        self._resources.release_room(plugin)

    def _is_open(self, endpoint: Endpoint) -> bool:
        return endpoint in self._open.get(endpoint.instance.info.name, ())

    async def _close(self, instance: Instance) -> None:
        endpoint, stream = self._endpoints.pop(instance), self._context.streams.pop(instance)
        if stream is not asyncio.current_task():
            await cancel(stream)
        await endpoint.exit_stack.aclose()

    async def _stream(self, endpoint: Endpoint) -> None:
        context, instance = self._context, endpoint.instance
        try:
            await read_lists(
                context, instance, endpoint.connection, lambda r: self._on_device_list(endpoint, r)
            )
        except Refusal as refusal:
            cause = instance.stream_end = finding_about(refusal, instance)
            may_be_leaving = isinstance(refusal, CallError) and refusal.is_like_a_shutdown
        self._disconnect(instance)
        instance.devices = None
        if self._is_open(endpoint) and context.release.device_clients_by == "name":
            self._forget(endpoint)
        if endpoint.is_deregistered:
            await self._close(instance)
        elif not (may_be_leaving and await self._removes_its_socket(endpoint)):
            context.report(instance, "unreachable", cause, peer=STREAM)

    def _on_device_list(self, endpoint: Endpoint, devices: Resource) -> None:
        instance = endpoint.instance
        instance.devices = devices
        is_active = self.active(instance.info.name) is endpoint
        # In a kubelet, the last list wins, whichever stream it came from.
        if is_active or self._context.release.device_clients_by != "instance":
            self._resources.update(instance, devices)

    async def _removes_its_socket(self, endpoint: Endpoint) -> bool:
        """A plugin that stops cleanly removes its socket just before or after its stream ends."""
        connection = endpoint.connection
        path = self._context.layout.locate(connection.path)
        with suppress(TimeoutError):
            async with asyncio.timeout(timings.CLEAN_STOP):
                await self._context.poller.until(lambda: identify(path) != connection.pin.identity)
        return identify(path) != connection.pin.identity


def _differences(in_register: Mapping[str, bool], options: Message) -> str:
    return "; ".join(
        f"{name} is {str(value).lower()} in Register, "
        f"but {str(not value).lower()} in GetDevicePluginOptions"
        for name, value in in_register.items()
        if value != getattr(options, name)
    )
