"""CSI drivers: one active instance for each name, published with its answer to NodeGetInfo."""

import asyncio
from dataclasses import dataclass

from pluginwatcher import rpc, validation
from pluginwatcher.contract import Plugin
from pluginwatcher.errors import Refusal
from pluginwatcher.node import Driver
from pluginwatcher.runtime import Runtime, cancel
from pluginwatcher.text import quote, quote_all


@dataclass(frozen=True)
class _Instance:
    plugin: Plugin
    driver: Driver
    follower: asyncio.Task[None] | None


class CsiHandler:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._instances: dict[str, list[_Instance]] = {}
        """In rising order of version: the last is the active one."""

    def validate(self, plugin: Plugin) -> None:
        version = validation.csi_version(plugin.versions)
        if instances := self._instances.get(plugin.name):
            active = instances[-1].plugin
            if version <= validation.csi_version(active.versions):
                message = (
                    f"{quote(plugin.name)} is already registered from {active.socket} with "
                    f"versions {quote_all(active.versions)}; {quote_all(plugin.versions)} from "
                    f"{plugin.socket} is not higher"
                )
                raise Refusal(message, rule="csi-name-taken")

    async def register(self, plugin: Plugin) -> None:
        runtime = self._runtime
        # The kubelet leaves the name to the API server, and so checks only this much first.
        if not plugin.name:
            validation.check_csi_name(plugin.name)
        async with runtime.dial(plugin, wait=False) as connection:
            deadline = runtime.deadlines.node_get_info
            info = await runtime.call(connection, plugin, rpc.NODE_GET_INFO, deadline)
        topology = dict(sorted(info.accessible_topology.segments.items()))
        validation.check_csi_name(plugin.name)
        validation.check_node_id(info.node_id)
        validation.check_topology(topology)
        driver = Driver(plugin.name, info.node_id, info.max_volumes_per_node, topology)
        await runtime.node.store.add_driver(driver)
        is_apart = plugin.endpoint != plugin.socket
        follower = runtime.tasks.create_task(runtime.follow(plugin)) if is_apart else None
        self._instances.setdefault(plugin.name, []).append(_Instance(plugin, driver, follower))

    async def deregister(self, plugin: Plugin) -> None:
        instances = self._instances.pop(plugin.name, [])
        if staying := [instance for instance in instances if instance.plugin != plugin]:
            self._instances[plugin.name] = staying
        self._runtime.node.set_driver(plugin.name, staying[-1].driver if staying else None)
        for instance in instances:
            if instance.plugin == plugin:
                await cancel(instance.follower)
