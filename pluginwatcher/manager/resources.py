"""The Node's device resources: their lists, the grace period of lost ones, and room for names."""

import asyncio
from collections import Counter

from pluginwatcher.manager.context import Runtime
from pluginwatcher.model.errors import Refusal
from pluginwatcher.model.instance import Instance
from pluginwatcher.model.node import Resource, share_of_node
from pluginwatcher.model.plugin import Plugin

_SHARE_FOR_FURTHER_NAMES = 0.9
"""An endpoint that already has a name may not fill the Node: the rest is kept for other plugins."""
_ROUNDING = 1e-9


class Resources:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._holders: Counter[str] = Counter()
        self._names_at: Counter[str] = Counter()
        self._departed = dict.fromkeys(runtime.node.resources)
        """The names that no plugin holds, oldest first. They make room when it is needed."""
        self._held_share = 0.0
        self._departed_share = sum(map(share_of_node, self._departed))
        self._expiries: dict[str, asyncio.TimerHandle] = {}

    def check_room(self, plugin: Plugin) -> None:
        room = _SHARE_FOR_FURTHER_NAMES if self._names_at[plugin.endpoint] else 1
        needed = 0 if self._holders[plugin.name] else share_of_node(plugin.name)
        if needed and self._held_share + needed > room + _ROUNDING:
            message = f"the Node has no room for more than its {len(self._holders)} resources"
            raise Refusal(message, rule="limit-exceeded")

    def hold(self, plugin: Plugin) -> None:
        """Keep room for a name for as long as a plugin streams it."""
        self.check_room(plugin)
        name = plugin.name
        if not self._holders[name]:
            self._held_share += share_of_node(name)
            if name in self._departed:
                self._remove_departed(name)
        self._holders[name] += 1
        self._names_at[plugin.endpoint] += 1
        while self._departed and self._held_share + self._departed_share > 1 + _ROUNDING:
            self._remove_departed(oldest := next(iter(self._departed)))
            self._cancel_expiry(oldest)
            self._runtime.node.forget_resource(oldest)

    def let_go(self, plugin: Plugin) -> None:
        for counter, key in (self._holders, plugin.name), (self._names_at, plugin.endpoint):
            counter[key] -= 1
            if not counter[key]:
                del counter[key]
        if not self._holders[plugin.name]:
            self._departed[plugin.name] = None
            self._held_share -= share_of_node(plugin.name)
            self._departed_share += share_of_node(plugin.name)

    def take(self, instance: Instance, devices: Resource) -> None:
        self._cancel_expiry(instance.info.name)
        self._set(instance, devices)

    def lose(self, instance: Instance) -> None:
        """Every device turns unhealthy, and leaves the capacity after the grace period."""
        name = instance.info.name
        if name not in self._expiries:
            last = self._runtime.node.resources.get(name, Resource())
            self._set(instance, Resource(unhealthy=last.healthy | last.unhealthy))
            grace = self._runtime.deadlines.device_grace
            loop = asyncio.get_running_loop()
            self._expiries[name] = loop.call_later(grace, self.take, instance, Resource())

    def close(self) -> None:
        for name in list(self._expiries):
            self._cancel_expiry(name)

    def _remove_departed(self, name: str) -> None:
        del self._departed[name]
        self._departed_share -= share_of_node(name)

    def _cancel_expiry(self, name: str) -> None:
        if expiry := self._expiries.pop(name, None):
            expiry.cancel()

    def _set(self, instance: Instance, resource: Resource) -> None:
        self._runtime.node.set_resource(instance.info.name, resource)
        counts = {"capacity": resource.capacity, "allocatable": resource.allocatable}
        self._runtime.report(instance, "devices", None, **counts)
