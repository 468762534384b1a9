"""Device plugins, by either route: their options, device lists and grace period.

A resource has the devices of its newest instance that is still streaming. As in the kubelet, a
stream that ends is not opened again: the plugin must register anew.
"""

import asyncio
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import AsyncExitStack, aclosing
from dataclasses import dataclass, field

from pluginwatcher import rpc
from pluginwatcher._proto.deviceplugin import Device, DevicePluginOptions
from pluginwatcher.contract import Plugin
from pluginwatcher.errors import Refusal
from pluginwatcher.events import Event
from pluginwatcher.node import Resource
from pluginwatcher.runtime import Runtime, blame, cancel
from pluginwatcher.text import plural, quote_all
from pluginwatcher.validation import check_device_plugin

MAX_DEVICES = 300_000
"""More healthy devices than this do not fit in a kubelet's 4 MiB either."""
MAX_RESOURCES = 5000
"""Every name stays in the Node for ever, and a Node has a limited size."""
LISTS_PER_SECOND = 20


@dataclass
class Instance:
    plugin: Plugin
    connection: rpc.Connection
    options: DevicePluginOptions
    release: AsyncExitStack
    stream: asyncio.Task[None] | None = None
    devices: Resource | None = None
    """None before the first list, and after the stream's end."""
    warned: set[str] = field(default_factory=set)

    @property
    def has_answered(self) -> bool:
        """Whether its stream has brought a list, or has ended."""
        return self.devices is not None or self.stream is None or self.stream.done()


class DeviceHandler:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._instances: dict[str, list[Instance]] = {}
        self._names = set(runtime.node.resources)
        self._expiries: dict[str, asyncio.Task[None]] = {}

    def active(self, name: str) -> Instance | None:
        streaming = [each for each in self._instances.get(name, ()) if each.devices is not None]
        return streaming[-1] if streaming else None

    def instance(self, plugin: Plugin) -> Instance | None:
        instances = self._instances.get(plugin.name, ())
        return next((each for each in instances if each.plugin == plugin), None)

    def validate(self, plugin: Plugin) -> None:
        check_device_plugin(plugin.name, plugin.versions, plugin.route)
        if plugin.name not in self._names and len(self._names) >= MAX_RESOURCES:
            raise Refusal(f"the node already has {MAX_RESOURCES} resources", rule="limit-exceeded")

    async def register(self, plugin: Plugin) -> None:
        runtime = self._runtime
        async with AsyncExitStack() as stack:
            connection = await stack.enter_async_context(runtime.dial(plugin, wait=True))
            deadline = runtime.deadlines.device_call
            options = await runtime.call(connection, plugin, rpc.DEVICE_OPTIONS, deadline)
            instance = Instance(plugin, connection, options, stack.pop_all())
        self._names.add(plugin.name)
        instance.stream = runtime.tasks.create_task(self._stream(instance))
        self._instances.setdefault(plugin.name, []).append(instance)

    async def deregister(self, plugin: Plugin) -> None:
        if (instance := self.instance(plugin)) is None:
            return
        instances = self._instances[plugin.name]
        instances.remove(instance)
        if not instances:
            del self._instances[plugin.name]
        await cancel(instance.stream)
        instance.stream = None
        self._publish(plugin)
        await instance.release.aclose()

    async def _stream(self, instance: Instance) -> None:
        plugin = instance.plugin
        # In a burst, the handshakes that are already waiting go first.
        async with self._runtime.first_tries.place():
            pass
        try:
            async with aclosing(instance.connection.newest(rpc.LIST_AND_WATCH)) as lists:
                async for data in lists:
                    started = time.process_time()
                    self._take(instance, rpc.parse(rpc.LIST_AND_WATCH, data).devices)
                    # Lists that come meanwhile replace each other, so a flood costs little.
                    spent = time.process_time() - started
                    await asyncio.sleep(max(1 / LISTS_PER_SECOND, 10 * spent))
        except Refusal as refusal:
            cause = blame(refusal, plugin)
            instance.devices = None
            self._publish(plugin)
            self._runtime.emit(Event("unreachable", plugin.socket, plugin, cause, peer="stream"))

    def _take(self, instance: Instance, devices: Sequence[Device]) -> None:
        plugin = instance.plugin
        if len(devices) > MAX_DEVICES:
            message = f"the list has {len(devices)} devices; the limit is {MAX_DEVICES}"
            raise Refusal(message, rule="limit-exceeded")
        pairs = [(device.ID, device.health) for device in devices]
        instance.devices = Resource(
            frozenset(id_ for id_, health in pairs if health == "Healthy"),
            frozenset(id_ for id_, health in pairs if health != "Healthy"),
        )
        for oddity in _oddities(pairs):
            if oddity.rule not in instance.warned:
                instance.warned.add(oddity.rule)
                self._runtime.emit(Event("problem", plugin.socket, plugin, blame(oddity, plugin)))
        self._publish(plugin)

    def _publish(self, plugin: Plugin) -> None:
        name = plugin.name
        active = self.active(name)
        if active and active.devices:
            if expiry := self._expiries.pop(name, None):
                expiry.cancel()
            self._set(active.plugin, active.devices)
        elif name not in self._expiries:
            last = self._runtime.node.resources.get(name, Resource())
            self._set(plugin, Resource(unhealthy=last.healthy | last.unhealthy))
            self._expiries[name] = self._runtime.tasks.create_task(self._expire(plugin))

    async def _expire(self, plugin: Plugin) -> None:
        await asyncio.sleep(self._runtime.deadlines.device_grace)
        del self._expiries[plugin.name]
        self._set(plugin, Resource())

    def _set(self, plugin: Plugin, resource: Resource) -> None:
        self._runtime.node.set_resource(plugin.name, resource)
        counts = resource.capacity, resource.allocatable
        self._runtime.emit(
            Event("devices", plugin.socket, plugin, capacity=counts[0], allocatable=counts[1])
        )


def _oddities(devices: list[tuple[str, str]]) -> Iterator[Refusal]:
    """What a kubelet takes from a list without complaint, though the author cannot mean it."""
    if repeated := [id_ for id_, n in Counter(id_ for id_, _ in devices).items() if n > 1]:
        yield Refusal(f"the list repeats {quote_all(repeated)}", rule="device-id-duplicate")
    states = {health for _, health in devices}
    if unknown := sorted(states - {"Healthy", "Unhealthy"}):
        yield Refusal(f"the list has the health {quote_all(unknown)}", rule="device-health-unknown")
    if "Healthy" not in states:
        message = f"the list has {plural(len(devices), 'device')} and none is healthy"
        yield Refusal(message, rule="no-healthy-device")
