"""Stands between the engine and a handler, so that `check` sees what kubelet 1.34 would keep."""

import asyncio
import os

from pluginwatcher.contract import CSI, Plugin
from pluginwatcher.dispatch import finish_call
from pluginwatcher.errors import Refusal, SetupError
from pluginwatcher.kube.objects import NODE_ID, Object, at, node_ids
from pluginwatcher.kubelet import Kubelet
from pluginwatcher.ownership import owner_above
from pluginwatcher.rpc import Connection
from pluginwatcher.sockets import identify
from pluginwatcher.text import quote

MADE_UP_REFUSAL = "pluginwatcher check refuses this once, on purpose, to see the plugin recover"


class Referee:
    """Takes the place of every handler of one run of a Kubelet, and passes the calls on."""

    def __init__(self, kubelet: Kubelet, node: Object, *, refuse_once: bool) -> None:
        self.veto: SetupError | None = None
        """Why the check must not go on."""
        self._kubelet = kubelet
        self._node = node
        self._refuse_once = refuse_once
        self._held: dict[Plugin, Connection | None] = {}
        self._is_leaving = False
        self._handlers = dict(kubelet.handlers)
        kubelet.handlers.update(dict.fromkeys(self._handlers, self))

    async def validate(self, plugin: Plugin) -> None:
        for held in [each for each in self._held if each.name == plugin.name]:
            if held.route == "registry" and held.socket not in self._standing():
                await self._release(held)
        if self._refuse_once:
            self._refuse_once = False
            raise Refusal(MADE_UP_REFUSAL)
        if plugin not in self._held:
            await finish_call(self._handlers[plugin.type].validate(plugin))

    async def register(self, plugin: Plugin) -> None:
        if plugin in self._held:
            return
        endpoint = os.path.join("/", plugin.endpoint)
        if identify(endpoint) and (evidence := owner_above(endpoint, but=self._kubelet.root_dir)):
            message = f"the endpoint {endpoint} is on a live node: {evidence}. Use --host-paths"
            self.veto = SetupError(message)
            await asyncio.Future()
        if plugin.type == CSI and node_ids(self._node) is None:
            text = at(self._node, "metadata", "annotations", NODE_ID)
            raise Refusal(f"the annotation is {quote(text)}", rule="node-annotation-invalid")
        self._held[plugin] = self._kubelet.runtime.connections.get(plugin.socket)
        try:
            await finish_call(self._handlers[plugin.type].register(plugin))
        except Exception:
            del self._held[plugin]
            raise

    async def deregister(self, plugin: Plugin) -> None:
        # With the socket still there, this is our rollback of a failed notification. 1.34 has none.
        if self._is_leaving or plugin.socket not in self._standing():
            await self._release(plugin)

    async def leave(self) -> None:
        """Call this before the Kubelet stops."""
        self._is_leaving = True
        for plugin in list(self._held):
            status = self._kubelet.roster.get(plugin.socket)
            if plugin.route == "registry" and (status is None or status.state == "failed"):
                await self._release(plugin)

    def _standing(self) -> set[str]:
        """The sockets that are still the very ones that registered."""
        connections = self._kubelet.runtime.connections
        return {
            plugin.socket
            for plugin, connection in self._held.items()
            if connection
            and connection is connections.get(plugin.socket)
            and connection.pin.identity == identify(plugin.socket)
        }

    async def _release(self, plugin: Plugin) -> None:
        if plugin in self._held:
            del self._held[plugin]
            await finish_call(self._handlers[plugin.type].deregister(plugin))
