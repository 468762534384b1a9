"""The state and services that the routes and the built-in handlers share while a Kubelet runs."""

import asyncio
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, field
from typing import Any

from google.protobuf.message import Message

from pluginwatcher.host.layout import Layout
from pluginwatcher.host.poller import Poller
from pluginwatcher.host.sockets import knock
from pluginwatcher.manager.handshake_limiter import HandshakeLimiter
from pluginwatcher.model import timings
from pluginwatcher.model.errors import Refusal, Shortage
from pluginwatcher.model.events import Event, Kind
from pluginwatcher.model.flood import FLOOD_LIMIT, Floods
from pluginwatcher.model.instance import ENDPOINT, Instance
from pluginwatcher.model.node import NodeState
from pluginwatcher.model.plugin import Plugin
from pluginwatcher.model.release import Release
from pluginwatcher.model.rules import Finding, finding, finding_for
from pluginwatcher.model.timings import Deadlines
from pluginwatcher.rpc.connection import Connection, Method, R
from pluginwatcher.rpc.dialing import dial_path, endpoint_path


def finding_about(refusal: Refusal, instance: Instance) -> Finding:
    found = finding_for(refusal, instance.name or instance.socket)
    return found.for_type(instance.plugin.type) if instance.plugin else found


@dataclass(eq=False)
class ManagerContext:
    layout: Layout
    node: NodeState
    release: Release
    deadlines: Deadlines
    tasks: asyncio.TaskGroup
    """Owns the handlers' background work, and outlives every handler call."""
    on_event: Callable[[Event, Instance | None], None]
    is_stopping: bool = False
    instances: dict[Instance, None] = field(default_factory=dict)
    """The current instances, oldest first. The dict serves as an ordered set."""
    connections: dict[Instance, Connection] = field(default_factory=dict)
    """The registry route's connection to each registration socket."""
    streams: dict[Instance, asyncio.Task[None]] = field(default_factory=dict)
    """The task that reads each registered device plugin's lists. It ends with the stream."""
    poller: Poller = field(default_factory=Poller)
    idle_poller: Poller = field(default_factory=Poller)
    """Polls dead sockets and lost plugins. There may be many, and they must not slow `poller`."""
    first_attempts: HandshakeLimiter = field(default_factory=HandshakeLimiter)
    _registration_counts: Floods = field(default_factory=Floods)

    def add(self, socket: str, plugin: Plugin | None = None) -> Instance:
        """Create an instance, and report that it was discovered."""
        now = asyncio.get_running_loop().time()
        instance = Instance(socket, now, plugin)
        if not self.is_stopping:
            self.instances[instance] = None
        self.report(instance, "discovered")
        if self._registration_counts.begins(socket, now):
            message = f"it registered over {FLOOD_LIMIT} times within {timings.FLOOD_WINDOW} s"
            self.report(instance, "problem", finding("plugin-floods", socket, message))
        return instance

    def remove(self, instance: Instance, *, has_successor: bool = False) -> None:
        """End an instance. If a new socket replaces it, only that one's discovery is reported."""
        if not self.is_stopping:
            del self.instances[instance]
            instance.is_gone = True
            if not has_successor:
                self.report(instance, "removed")

    def report(
        self,
        instance: Instance,
        kind: Kind,
        cause: Finding | None = None,
        *,
        at: float | None = None,
        **fields: Any,
    ) -> None:
        """`at` is when it happened, on the loop's clock, if that is not now."""
        # A stop deregisters every plugin so that the handlers can clean up. That is not reported,
        # since no plugin has left.
        if not self.is_stopping:
            event = Event(kind, instance.socket, instance.plugin, cause, **fields)
            instance.apply(event, at or asyncio.get_running_loop().time())
            self.on_event(event, instance)

    def report_problem(self, problem: Finding) -> None:
        """Report something that concerns no instance."""
        self.on_event(Event("problem", finding=problem), None)

    def drop(self, instance: Instance, because_of: Instance) -> None:
        """Report an instance as deregistered because the kubelet removed another of its name."""
        if instance is not because_of and instance.state == "registered":
            self.report(instance, "deregistered", dropped(instance, because_of))

    def dial(self, instance: Instance, *, wait: bool) -> AbstractAsyncContextManager[Connection]:
        """Connect to a plugin's endpoint, sharing the handshake's channel if it leads there."""
        shared = self.connections.get(instance)
        if shared and shared.is_ready and instance.info.endpoint == instance.socket:
            return shared
        return self.dial_new_channel(instance, wait=wait)

    def dial_new_channel(
        self, instance: Instance, *, wait: bool = False
    ) -> AbstractAsyncContextManager[Connection]:
        path = self._path(instance.info)
        return dial_path(path, self.deadlines.dial, wait=wait, locate=self.layout.locate)

    async def call(
        self,
        connection: Connection,
        instance: Instance,
        method: Method[R],
        deadline: float,
        request: Message | None = None,
    ) -> R:
        return await connection.call(
            method, request, deadline, lambda call: self.report(instance, "called", call=call)
        )

    async def watch_endpoint(
        self, instance: Instance, on_change: Callable[[bool], None] = lambda _: None
    ) -> None:
        """Until cancelled, report when a plugin's endpoint is lost or back.

        It makes no gRPC call.
        """
        while True:
            try:
                async with self.dial_new_channel(instance) as connection:
                    if ENDPOINT in instance.lost:
                        self.report(instance, "reachable", peer=ENDPOINT)
                    on_change(True)
                    await connection.until_dead()
            except Shortage:  # we lack a descriptor, which is not the plugin's fault
                await asyncio.sleep(timings.SHORTAGE_RETRY)
            except Refusal as refusal:
                if ENDPOINT not in instance.lost:
                    self.report(
                        instance, "unreachable", finding_about(refusal, instance), peer=ENDPOINT
                    )
                    on_change(False)
                await self._until_worth_dialing(instance.info)

    async def _until_worth_dialing(self, plugin: Plugin) -> None:
        def is_listening() -> bool:
            return knock(self.layout.locate(path)).reach == "listening"

        try:
            path = self._path(plugin)
        except Refusal:
            await asyncio.Future()  # no socket can ever be dialled at such an endpoint
        if is_listening():  # it listens, yet the dial failed, so do not retry at once
            await asyncio.sleep(timings.LONGEST_POLL)
        await self.poller.until(is_listening)

    def _path(self, plugin: Plugin) -> str:
        # The registration socket has been dialled already, so its path needs no validation.
        if plugin.endpoint == plugin.socket and plugin.route == "registry":
            return plugin.endpoint
        return endpoint_path(self.layout.on_node(plugin.endpoint))


def dropped(instance: Instance, because_of: Instance) -> Finding:
    message = f"the kubelet dropped it when the instance at {because_of.socket} failed or ended"
    return finding("dropped-by-name", instance.info.name, message).for_type(instance.info.type)
