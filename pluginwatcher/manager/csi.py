"""The handler for CSI drivers.

Each name has one active instance, whose NodeGetInfo is published.
"""

import asyncio

from google.protobuf.message import Message

from pluginwatcher.host.tasks import cancel
from pluginwatcher.manager.context import ManagerContext, finding_about
from pluginwatcher.model import validation
from pluginwatcher.model.errors import Refusal, Shortage
from pluginwatcher.model.instance import Instance
from pluginwatcher.model.node import Driver, Offline
from pluginwatcher.model.text import quote, quote_all
from pluginwatcher.rpc.connection import NODE_GET_INFO, Method, R


class CsiHandler:
    def __init__(self, context: ManagerContext) -> None:
        self._context = context
        self._instances: dict[str, list[Instance]] = {}
        """By driver name, in rising order of CSI version. The last one is active."""
        self._tasks: dict[Instance, list[asyncio.Task[None]]] = {}

    def validate(self, instance: Instance) -> None:
        plugin = instance.info
        version = validation.csi_version(plugin.versions)
        if instances := self._instances.get(plugin.name):
            active = instances[-1].info
            if version <= validation.csi_version(active.versions):
                message = (
                    f"{quote(plugin.name)} is already registered from {active.socket} with "
                    f"versions {quote_all(active.versions)}; {quote_all(plugin.versions)} from "
                    f"{plugin.socket} is not higher"
                )
                raise Refusal(message, rule="csi-name-taken")

    async def register(self, instance: Instance) -> None:
        context, plugin = self._context, instance.info
        goes_by_name = not context.release.keeps_other_csi_instances
        # The kubelet only checks that the name is not empty, and leaves the rest to the API server.
        if not plugin.name:
            if goes_by_name:  # the kubelet has stored the empty name, and never removes it
                self._instances[""] = [instance]
            validation.check_csi_name(plugin.name)
        try:
            driver = await self._node_get_info(instance)
            await context.node.store.add_driver(driver)
        except Refusal as refusal:
            if goes_by_name and not isinstance(refusal, Shortage):
                await self._remove_name(instance)
            raise
        instance.driver = driver
        self._instances.setdefault(plugin.name, []).append(instance)
        work = [self._refresh(instance)]
        if plugin.endpoint != plugin.socket:
            work.append(context.watch_endpoint(instance))
        self._tasks[instance] = [context.tasks.create_task(each) for each in work]

    async def deregister(self, instance: Instance) -> None:
        context, name = self._context, instance.info.name
        if not context.release.keeps_other_csi_instances:
            await self._remove_name(instance)
            return
        if staying := [each for each in self._instances.pop(name, []) if each is not instance]:
            self._instances[name] = staying
        context.node.set_driver(name, staying[-1].driver if staying else None)
        await self._end_tasks(instance)

    def driver(self, name: str) -> Driver:
        driver = self._active(name).driver
        assert driver
        return driver

    def endpoint(self, name: str) -> str:
        return self._active(name).info.endpoint

    async def call(
        self, name: str, method: Method[R], request: Message | None, deadline: float
    ) -> R:
        """As in a kubelet, each call has a connection of its own."""
        context, instance = self._context, self._active(name)
        async with context.dial_new_channel(instance) as connection:
            return await context.call(connection, instance, method, deadline, request)

    def _active(self, name: str) -> Instance:
        if not self._instances.get(name):
            raise Refusal(f"{quote(name)} is not in the list of registered CSI drivers")
        return self._instances[name][-1]

    async def _remove_name(self, instance: Instance) -> None:
        """Remove all instances of a name, as a kubelet does when any of them fails or goes."""
        context, name = self._context, instance.info.name
        for each in self._instances.pop(name, []):
            context.drop(each, because_of=instance)
            await self._end_tasks(each)
        if not context.is_stopping:
            await context.node.store.remove_driver(name)

    async def _end_tasks(self, instance: Instance) -> None:
        for task in self._tasks.pop(instance, []):
            await cancel(task)

    async def _node_get_info(self, instance: Instance) -> Driver:
        context = self._context
        async with context.dial(instance, wait=False) as connection:
            deadline = context.deadlines.node_get_info
            info = await context.call(connection, instance, NODE_GET_INFO, deadline)
        if not info.node_id:
            validation.check_node_id(info.node_id)
        topology = dict(sorted(info.accessible_topology.segments.items()))
        return Driver(instance.info.name, info.node_id, info.max_volumes_per_node, topology)

    async def _refresh(self, instance: Instance) -> None:
        """Repeat NodeGetInfo at the CSIDriver's period. A failure leaves the driver registered."""
        context, name = self._context, instance.info.name
        store = context.node.store
        if isinstance(store, Offline) or not context.release.refreshes_node_info:
            return
        async for _ in store.refresh_ticks(name):
            if self._instances.get(name, [])[-1:] == [instance]:
                try:
                    await store.refresh_driver(driver := await self._node_get_info(instance))
                    instance.driver = driver
                except Refusal as refusal:
                    context.report(instance, "problem", finding_about(refusal, instance))
