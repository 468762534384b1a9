"""The handler for DRA drivers: which instance of a name is called, and when slices are wiped.

As in the kubelet, registering calls nothing on the endpoint, so it succeeds even if that is dead.
"""

import asyncio
from contextlib import aclosing
from dataclasses import dataclass, field
from typing import Any

from google.protobuf.message import Message

from pluginwatcher.host.tasks import cancel
from pluginwatcher.manager.context import ManagerContext
from pluginwatcher.model import timings, validation
from pluginwatcher.model.errors import Refusal
from pluginwatcher.model.instance import Instance
from pluginwatcher.model.rules import finding
from pluginwatcher.model.text import quote, quote_all
from pluginwatcher.rpc.connection import CallError, Method, parse
from pluginwatcher.rpc.messages import dra

HEALTH_SERVICES = ("v1.DRAResourceHealth", "v1alpha1.DRAResourceHealth")
"""In the order in which a kubelet prefers them, if it consults the driver's supported versions."""

_MOST_HEALTH_REPORTS = 10_000


def dra_method(service: str, name: str) -> Method[Any]:
    """A method of one of the services that a driver can list."""
    is_alpha = service == validation.DRA_ALPHA_SERVICE
    package = "v1alpha3.Node" if is_alpha else f"k8s.io.kubelet.pkg.apis.dra.{service}"
    return Method(f"/{package}/{name}", getattr(dra, f"{name}Response"), "dra-service-missing")


@dataclass
class Health:
    """What has been received on one instance's health stream."""

    devices: set[tuple[str, str]] = field(default_factory=set)
    """The pool and name of each device that it has reported on."""
    end: Refusal | None = None
    """Why the stream last ended. It is None again once another report arrives."""


@dataclass
class _Driver:
    tasks: dict[Instance, list[asyncio.Task[None]]] = field(default_factory=dict)
    """Its instances, oldest first, with the background work of each."""
    connected: set[Instance] = field(default_factory=set)
    health: dict[Instance, Health] = field(default_factory=dict)


class DraHandler:
    def __init__(self, context: ManagerContext) -> None:
        self._context = context
        self._release = context.release
        self._drivers: dict[str, _Driver] = {}
        self._wipes: dict[str, asyncio.Task[None]] = {}

    def validate(self, instance: Instance) -> None:
        plugin = instance.info
        validation.check_dra_versions(plugin.versions, self._release)
        for other in (each.info for each in self._instances(plugin.name)):
            if self._release.second_dra_socket == "must be higher" and (
                validation.csi_version(plugin.versions) <= validation.csi_version(other.versions)
            ):
                message = (
                    f"{quote(plugin.name)} is already registered from {other.socket}, and "
                    f"{quote_all(plugin.versions)} is not higher than {quote_all(other.versions)}"
                )
                raise Refusal(message, rule="dra-name-taken")

    async def register(self, instance: Instance) -> None:
        context, plugin = self._context, instance.info
        for other in self._instances(plugin.name):
            if self._release.second_dra_socket != "coexists":
                # The replaced instance is not notified, and its socket is not dialled again.
                await self._remove(other)
            elif other.info.endpoint == plugin.endpoint:
                message = f"{other.socket} has registered the endpoint {quote(plugin.endpoint)}"
                raise validation.dra_endpoint_taken(message, self._release)
        tasks = self._drivers.setdefault(plugin.name, _Driver()).tasks[instance] = []
        for service in self._health(instance):
            self.health(instance, service)
        if self._release.follows_dra_endpoint:
            work = context.watch_endpoint(instance, lambda up: self._set_connected(instance, up))
            tasks.append(context.tasks.create_task(work))
        # A kubelet that does not watch the endpoint counts the driver as connected while it is
        # registered.
        self._set_connected(instance, not self._release.follows_dra_endpoint)

    async def deregister(self, instance: Instance) -> None:
        """Remove the instances that the kubelet would.

        It matches them by name, or by name and endpoint, but never by registration socket.
        """
        for each in self._instances(instance.info.name):
            matches = each is instance or each.info.endpoint == instance.info.endpoint
            if matches or self._release.second_dra_socket != "coexists":
                self._context.drop(each, because_of=instance)
                self._set_connected(each, False)
                await self._remove(each)

    def newest(self, name: str, *, rule: str) -> Instance:
        """The instance that gets the calls, whether or not it can be reached."""
        if not (instances := self._instances(name)):
            raise Refusal(f"the DRA driver {quote(name)} is not registered", rule=rule)
        return instances[-1]

    async def call(self, instance: Instance, name: str, request: Message) -> Any:
        context = self._context
        method = dra_method(validation.dra_service(instance.info.versions, self._release), name)
        async with context.dial_new_channel(instance) as connection:
            deadline = context.deadlines.dra_call
            return await context.call(connection, instance, method, deadline, request)

    def health(self, instance: Instance, service: str) -> Health:
        """Open this health stream, unless one is open already: a driver may support only one."""
        driver = self._drivers[instance.info.name]
        if instance not in driver.health:
            driver.health[instance] = Health()
            work = self._watch_health(instance, service, driver.health[instance])
            driver.tasks[instance].append(self._context.tasks.create_task(work))
        return driver.health[instance]

    def _instances(self, name: str) -> list[Instance]:
        return list(self._drivers.get(name, _Driver()).tasks)

    async def _remove(self, instance: Instance) -> None:
        name = instance.info.name
        driver = self._drivers[name]
        tasks = driver.tasks.pop(instance)
        driver.connected.discard(instance)
        driver.health.pop(instance, None)
        if not driver.tasks:
            del self._drivers[name]
        for task in tasks:
            task.cancel()
        for task in tasks:
            await cancel(task)

    def _set_connected(self, instance: Instance, is_connected: bool) -> None:
        name, store = instance.info.name, self._context.node.store
        connected = self._drivers[name].connected
        if is_connected:
            connected.add(instance)
            if self._release.delays_slice_wipe:
                store.wipe_slices(name, wanted=False)
                if wipe := self._wipes.pop(name, None):
                    wipe.cancel()
            return
        connected.discard(instance)
        if connected or name in self._wipes or self._context.is_stopping:
            return
        if self._release.delays_slice_wipe:
            self._wipes[name] = self._context.tasks.create_task(self._wipe_later(name))
        else:
            store.wipe_slices(name, wanted=True)

    async def _wipe_later(self, name: str) -> None:
        await asyncio.sleep(self._context.deadlines.slice_wipe)
        del self._wipes[name]
        self._context.node.store.wipe_slices(name, wanted=True)

    def _health(self, instance: Instance) -> list[str]:
        """The health service that the release opens on this instance, if any."""
        match self._release.dra_health_stream:
            case "always":
                return [HEALTH_SERVICES[-1]]
            case "if listed":
                return [name for name in HEALTH_SERVICES if name in instance.info.versions][:1]
        return []

    async def _watch_health(self, instance: Instance, service: str, health: Health) -> None:
        """Read health reports until cancelled.

        A failure here affects no registration and no pod.
        """
        method = Method(f"/{service}/NodeWatchResources", dra.NodeWatchResourcesResponse, "")
        loop = asyncio.get_running_loop()

        def count(_: int) -> None:
            if instance.lists.begins("", loop.time()) and "plugin-floods" not in instance.remarks:
                message = "NodeWatchResources sends replies with hardly a pause"
                flood = finding("plugin-floods", instance.info.name, message)
                self._context.report(instance, "problem", flood)

        while True:
            try:
                async with (
                    self._context.dial_new_channel(instance) as connection,
                    aclosing(connection.newest(method, count)) as replies,
                ):
                    async for data in replies:
                        reports = parse(method, data).devices[:_MOST_HEALTH_REPORTS]
                        named = {(r.device.pool_name, r.device.device_name) for r in reports}
                        is_full = len(health.devices) > _MOST_HEALTH_REPORTS
                        health.devices = named if is_full else health.devices | named
                        health.end = None
            except Refusal as refusal:
                health.end = refusal.with_traceback(None)
                is_unserved = isinstance(refusal, CallError) and refusal.code == "UNIMPLEMENTED"
                if is_unserved and self._release.dra_health_stream == "if listed":
                    return
            await asyncio.sleep(timings.DRA_HEALTH_RETRY)
