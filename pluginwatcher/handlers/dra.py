"""DRA drivers: several instances of one name coexist, and each one's connection is followed.

Registering makes no call, so a dead endpoint registers. A driver's ResourceSlices are wiped once
none of its instances has been connected for a while.
"""

import asyncio
from dataclasses import dataclass, field

from pluginwatcher.contract import Plugin
from pluginwatcher.errors import Refusal
from pluginwatcher.runtime import Runtime, cancel
from pluginwatcher.text import quote
from pluginwatcher.validation import dra_service


@dataclass
class _Driver:
    followers: dict[Plugin, asyncio.Task[None]] = field(default_factory=dict)
    connected: set[Plugin] = field(default_factory=set)


class DraHandler:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._drivers: dict[str, _Driver] = {}
        self._wipes: dict[str, asyncio.Task[None]] = {}

    def validate(self, plugin: Plugin) -> None:
        dra_service(plugin.versions)

    def register(self, plugin: Plugin) -> None:
        driver = self._drivers.setdefault(plugin.name, _Driver())
        for other in driver.followers:
            if other.endpoint == plugin.endpoint:
                message = f"{other.socket} has registered the endpoint {quote(plugin.endpoint)}"
                raise Refusal(message, rule="dra-endpoint-taken")
        following = self._runtime.follow(plugin, lambda up: self._set_connected(plugin, up))
        driver.followers[plugin] = self._runtime.tasks.create_task(following)
        self._set_connected(plugin, False)

    async def deregister(self, plugin: Plugin) -> None:
        driver = self._drivers[plugin.name]
        await cancel(driver.followers.pop(plugin))
        self._set_connected(plugin, False)
        if not driver.followers:
            del self._drivers[plugin.name]

    def _set_connected(self, plugin: Plugin, is_connected: bool) -> None:
        name, connected = plugin.name, self._drivers[plugin.name].connected
        if is_connected:
            connected.add(plugin)
            self._runtime.node.store.wipe_slices(name, wanted=False)
            if wipe := self._wipes.pop(name, None):
                wipe.cancel()
        else:
            connected.discard(plugin)
            if not connected and name not in self._wipes:
                self._wipes[name] = self._runtime.tasks.create_task(self._wipe_later(name))

    async def _wipe_later(self, name: str) -> None:
        await asyncio.sleep(self._runtime.deadlines.slice_wipe)
        del self._wipes[name]
        self._runtime.node.store.wipe_slices(name, wanted=True)
