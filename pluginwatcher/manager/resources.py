"""The Node's device resources: their devices, their grace periods, and the limit on their names."""

import asyncio
from collections import Counter

from pluginwatcher.manager.context import ManagerContext
from pluginwatcher.model.errors import Refusal
from pluginwatcher.model.instance import Instance
from pluginwatcher.model.node import Resource, share_of_node
from pluginwatcher.model.plugin import Plugin

_SHARE_FOR_FURTHER_NAMES = 0.9
"""How full the Node may get through endpoints that already serve a resource.

The remaining room is kept for other plugins.
"""
_ROUNDING = 1e-9


class Resources:
    def __init__(self, context: ManagerContext) -> None:
        self._context = context
        self._plugin_counts: Counter[str] = Counter()
        self._names_by_endpoint: Counter[str] = Counter()
        self._unused = dict.fromkeys(context.node.resources)
        """The resources that no plugin serves, oldest first. They are deleted to make room."""
        self._held_share = 0.0
        self._unused_share = sum(map(share_of_node, self._unused))
        self._expiries: dict[str, asyncio.TimerHandle] = {}

    def check_room(self, plugin: Plugin) -> None:
        room = _SHARE_FOR_FURTHER_NAMES if self._names_by_endpoint[plugin.endpoint] else 1
        needed = 0 if self._plugin_counts[plugin.name] else share_of_node(plugin.name)
        if needed and self._held_share + needed > room + _ROUNDING:
            message = f"the Node has no room for more than its {len(self._plugin_counts)} resources"
            raise Refusal(message, rule="limit-exceeded")

    def reserve_room(self, plugin: Plugin) -> None:
        """Reserve room on the Node for a plugin's resource name, until `release_room`."""
        self.check_room(plugin)
        name = plugin.name
        if not self._plugin_counts[name]:
            self._held_share += share_of_node(name)
            if name in self._unused:
                self._remove_unused(name)
        self._plugin_counts[name] += 1
        self._names_by_endpoint[plugin.endpoint] += 1
        while self._unused and self._held_share + self._unused_share > 1 + _ROUNDING:
            self._remove_unused(oldest := next(iter(self._unused)))
            self._cancel_expiry(oldest)
            self._context.node.forget_resource(oldest)

    def release_room(self, plugin: Plugin) -> None:
        for counter, key in (
            (self._plugin_counts, plugin.name),
            (self._names_by_endpoint, plugin.endpoint),
        ):
            counter[key] -= 1
            if not counter[key]:
                del counter[key]
        if not self._plugin_counts[plugin.name]:
            self._unused[plugin.name] = None
            self._held_share -= share_of_node(plugin.name)
            self._unused_share += share_of_node(plugin.name)

    def update(self, instance: Instance, devices: Resource) -> None:
        self._cancel_expiry(instance.info.name)
        self._set(instance, devices)

    def mark_unhealthy(self, instance: Instance) -> None:
        """Mark all devices of a resource unhealthy, and remove them after the grace period."""
        name = instance.info.name
        if name not in self._expiries:
            last = self._context.node.resources.get(name, Resource())
            self._set(instance, Resource(unhealthy=last.healthy | last.unhealthy))
            grace = self._context.deadlines.device_grace
            loop = asyncio.get_running_loop()
            self._expiries[name] = loop.call_later(grace, self.update, instance, Resource())

    def close(self) -> None:
        for name in list(self._expiries):
            self._cancel_expiry(name)

    def _remove_unused(self, name: str) -> None:
        del self._unused[name]
        self._unused_share -= share_of_node(name)

    def _cancel_expiry(self, name: str) -> None:
        if expiry := self._expiries.pop(name, None):
            expiry.cancel()

    def _set(self, instance: Instance, resource: Resource) -> None:
        self._context.node.set_resource(instance.info.name, resource)
        counts = {"capacity": resource.capacity, "allocatable": resource.allocatable}
        self._context.report(instance, "devices", None, **counts)
