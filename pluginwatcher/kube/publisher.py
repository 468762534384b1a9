"""The default NodeStore. It keeps reconciling the Node and CSINode with the node's state.

One task does all the writing, so drivers that register together are stored in one batch. A driver
waits in add_driver until it is stored, even through an outage of the API server.
"""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass, replace

from pluginwatcher.kube import objects
from pluginwatcher.kube.client import ApiError, Writer
from pluginwatcher.kube.kinds import CSINODES, NODES
from pluginwatcher.kube.node_ownership import NodeOwnership
from pluginwatcher.kube.settings import NodeSettings
from pluginwatcher.kube.store import ApiStore, refused_by_server
from pluginwatcher.model.errors import Refusal
from pluginwatcher.model.node import Driver, NodeState
from pluginwatcher.model.objects import Object, at
from pluginwatcher.model.rules import Finding
from pluginwatcher.model.validation import check_entry, check_labels, immutable_entry


@dataclass(frozen=True)
class _PendingDriver:
    driver: Driver
    stored: asyncio.Future[None]

    def refuse(self, refusal: Refusal) -> None:
        if not self.stored.done():
            self.stored.set_exception(refusal)


class Publisher(ApiStore):
    _WATCHED = (NODES, CSINODES)

    def __init__(
        self,
        api: Writer,
        state: NodeState,
        settings: NodeSettings,
        ownership: NodeOwnership,
        on_problem: Callable[[Finding], None],
    ) -> None:
        super().__init__(api, state, settings, ownership, on_problem)
        self._pending: list[_PendingDriver] = []

    async def add_driver(self, driver: Driver) -> None:
        pending = _PendingDriver(driver, asyncio.get_running_loop().create_future())
        self._pending.append(pending)
        self.changed(urgent=True)
        try:
            await pending.stored
        finally:
            self._pending.remove(pending)
            if pending.stored.cancelled():  # it may be in the Node but not the CSINode
                self.changed(urgent=True)

    async def remove_driver(self, name: str) -> None:
        self._state.set_driver(name, None)

    async def refresh_driver(self, driver: Driver) -> None:
        """As in a kubelet, a refresh may change only the volume limit."""
        old = self._state.drivers[driver.name]
        if (driver.node_id, driver.topology.keys()) != (old.node_id, old.topology.keys()):
            entries = objects.driver_entry(old), objects.driver_entry(driver)
            raise immutable_entry(driver.name, objects.entry_changes(*entries))
        if driver.max_volumes != old.max_volumes:
            await self.add_driver(replace(old, max_volumes=driver.max_volumes))

    async def _reconcile(self) -> None:
        snapshot, writes, node = self._state.snapshot(), self._writes, await self._node()
        batch = [each for each in self._pending if not each.stored.done()]
        try:
            # Resources come first, since they may make room in a Node that is full.
            await self._patch(NODES, node, objects.resources_patch(node, snapshot))
        except ApiError as error:
            if error.refuses_data:  # refused resources must not hold up CSI drivers
                await self._admit(batch)
            raise
        await self._admit(batch)
        self._detect_competing_writer(snapshot, has_written=self._writes > writes and not batch)

    def _start_patch(self, node: Object) -> Object:
        topology = {k: v for d in self._state.drivers.values() for k, v in d.topology.items()}
        missing = {k: v for k, v in topology.items() if k not in at(node, "metadata", "labels")}
        return self._settings.start_patch(node, missing)

    async def _admit(self, batch: list[_PendingDriver]) -> None:
        """Store a batch of drivers. If the server refuses it, bisect it to find the invalid one."""
        batch, labels = await self._acceptable(batch)
        try:
            await self._write([each.driver for each in batch], labels)
        except ApiError as error:
            if not (error.refuses_data and batch):
                raise
            if len(batch) > 1:
                await self._admit(batch[: len(batch) // 2])
                await self._admit(batch[len(batch) // 2 :])
            else:
                await self._roll_back(batch[0].driver.name)
                batch[0].refuse(refused_by_server(error))
            return
        for each in batch:
            if not each.stored.done():
                # Add the driver to the state now, since the next reconcile may run before the CSI
                # handler resumes.
                self._state.drivers[each.driver.name] = each.driver
                each.stored.set_result(None)

    async def _roll_back(self, name: str) -> None:
        """Undo the writes for a refused driver. If that works, the driver caused the refusal."""
        node = await self._node()
        # During the grace period after a start, `_write` would keep this node ID in case the driver
        # registers again.
        if name not in self._state.drivers:
            ids = objects.node_ids(node) or {}
            await self._patch(NODES, node, objects.uninstall_patch(node, ids, name))
        await self._write([], {})

    async def _acceptable(
        self, batch: list[_PendingDriver]
    ) -> tuple[list[_PendingDriver], dict[str, str]]:
        """The drivers that are valid and fit the Node's labels, and the labels that they add."""
        if any(each.driver.topology for each in batch):
            self._live.pop(NODES, None)  # never refuse a driver because of a stale cache
        labels = dict(at(await self._node(), "metadata", "labels"))
        fitting = []
        added: dict[str, str] = {}
        for each in batch:
            try:
                check_labels(each.driver.topology, labels)
                check_entry(each.driver.name, each.driver.node_id)
            except Refusal as refusal:
                if not added.keys() & each.driver.topology.keys():
                    each.refuse(refusal)
                else:  # it collides with a driver that may yet be refused, so it waits
                    self.changed(urgent=True)
            else:
                fitting.append(each)
                added |= {k: v for k, v in each.driver.topology.items() if k not in labels}
                labels |= each.driver.topology
        return fitting, added

    async def _write(self, new: list[Driver], labels: dict[str, str]) -> None:
        snapshot, release = self._state.snapshot(), self._release
        snapshot = replace(snapshot, drivers={**snapshot.drivers, **{d.name: d for d in new}})
        node = await self._node()
        node = await self._patch(NODES, node, objects.drivers_patch(node, snapshot, labels))
        csinode = self._live.get(CSINODES) or await self._api.get(CSINODES, self._settings.name)
        csinode = csinode or await self._create(CSINODES, objects.new_csinode(node, release))
        self._live.setdefault(CSINODES, csinode)
        if release.refreshes_node_info:
            patch = objects.limits_patch(csinode, snapshot)
            try:
                csinode = await self._patch(CSINODES, csinode, patch)
            except ApiError as error:
                if error.code != 422:  # without the gate, the server needs the two steps below
                    raise
        for _ in range(2):  # entries are immutable, so a changed one is removed, then added
            patch = objects.csinode_patch(csinode, node, snapshot, release)
            csinode = await self._patch(CSINODES, csinode, patch)
