"""Keeps the API server's Node and CSINode equal to the node's state.

One task does all the writing. Each pass compares the whole state with the live objects, so a
burst costs a few requests, a failed pass is simply run again, and others' edits are undone by
the same code. A driver waits in add_driver until it is stored, through any outage.
"""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace

from pluginwatcher.errors import Refusal, SetupError
from pluginwatcher.kube import objects
from pluginwatcher.kube.client import CSINODES, NODES, ApiError, Kind, Writer
from pluginwatcher.kube.objects import Object, at
from pluginwatcher.kube.preflight import preflight, refuse_live_kubelet
from pluginwatcher.kube.settings import NodeSettings
from pluginwatcher.kube.slices import SliceWiper
from pluginwatcher.node import Driver, NodeState
from pluginwatcher.rules import Finding, finding
from pluginwatcher.validation import check_collisions

QUIET_SECONDS = 0.5
"""The least time between passes that no driver is waiting for, such as device updates."""


@dataclass(frozen=True)
class _Candidate:
    driver: Driver
    stored: asyncio.Future[None]

    def refuse(self, refusal: Refusal) -> None:
        if not self.stored.done():
            self.stored.set_exception(refusal)


class Publisher:
    def __init__(
        self,
        api: Writer,
        state: NodeState,
        settings: NodeSettings,
        on_problem: Callable[[Finding], None],
    ) -> None:
        self.problem: Finding | None = None
        """Why the objects are not being kept."""
        self.is_synced = False
        self._api = api
        self._state = state
        self._settings = settings
        self._on_problem = on_problem
        self._wiper = SliceWiper(api, settings.name, on_problem)
        self._candidates: list[_Candidate] = []
        self._live: dict[Kind, Object] = {}
        """The objects as last seen. One that is absent is read again."""
        self._stale: set[Kind] = set()
        self._node_uid: str | None = None
        self._is_cleared = False
        self._lease_read_at = 0.0
        self._dirty, self._urgent = asyncio.Event(), asyncio.Event()

    async def add_driver(self, driver: Driver) -> None:
        candidate = _Candidate(driver, asyncio.get_running_loop().create_future())
        self._candidates.append(candidate)
        self.changed(urgent=True)
        try:
            await candidate.stored
        finally:
            self._candidates.remove(candidate)
            if candidate.stored.cancelled():  # it may be half written
                self.changed(urgent=True)

    def changed(self, *, urgent: bool) -> None:
        self._dirty.set()
        if urgent:
            self._urgent.set()

    def wipe_slices(self, driver: str, *, wanted: bool) -> None:
        self._wiper.ask(driver, wanted=wanted)

    async def check(self) -> None:
        """Raise SetupError if publishing cannot work. An outage is no reason: run waits it out."""
        try:
            await self._clear()
        except ApiError as error:
            if error.is_misconfigured:
                raise SetupError(str(error)) from None

    async def run(self) -> None:
        name = f"metadata.name={self._settings.name}"
        async with asyncio.TaskGroup() as tasks:
            await self._converge()
            tasks.create_task(self._wiper.run())
            tasks.create_task(self._api.watch(NODES, name, lambda new: self._saw(NODES, new)))
            tasks.create_task(self._api.watch(CSINODES, name, lambda new: self._saw(CSINODES, new)))
            while True:
                with suppress(TimeoutError):
                    async with asyncio.timeout(QUIET_SECONDS):
                        await self._urgent.wait()
                await self._dirty.wait()
                await self._converge()

    def _saw(self, kind: Kind, new: Object | None) -> None:
        known = self._live.get(kind)
        if new is None or known is None:
            self._stale.add(kind)
        elif _version(new) > _version(known):
            self._live[kind] = new
        else:
            return  # the echo of our own write
        self._dirty.set()

    async def _clear(self) -> None:
        if not self._is_cleared:
            await preflight(self._api, self._settings)
            self._is_cleared, self._lease_read_at = True, time.monotonic()

    async def _converge(self) -> None:
        """Run passes until one succeeds."""
        pause = 0.0
        while True:
            self._dirty.clear()
            self._urgent.clear()
            while self._stale:
                self._live.pop(self._stale.pop(), None)
            try:
                await self._clear()
                await self._admit([each for each in self._candidates if not each.stored.done()])
            except ApiError as error:
                self._live.clear()
                # A conflict, or a deletion that we had not heard of, needs only a fresh read.
                if error.code != 409 and (error.code != 404 or pause):
                    self._report(str(error))
                await asyncio.sleep(pause)
                pause = min(2 * pause + 0.01, 2)
            else:
                self.problem, self.is_synced = None, True
                return

    def _report(self, message: str) -> None:
        problem = finding("api-unavailable", f"Node/{self._settings.name}", message)
        if problem != self.problem:
            self._on_problem(problem)
        self.problem = problem

    async def _admit(self, batch: list[_Candidate]) -> None:
        """Store a batch. If the server refuses it, halve it until the culprit stands alone."""
        batch, labels = await self._without_collisions(batch)
        try:
            await self._write([each.driver for each in batch], labels)
        except ApiError as error:
            if not (error.refuses_data and batch):
                raise
            if len(batch) > 1:
                await self._admit(batch[: len(batch) // 2])
                await self._admit(batch[len(batch) // 2 :])
            else:
                # This rolls the driver back, and shows that the fault was its own.
                await self._write([], {})
                batch[0].refuse(Refusal(f"the API server says: {error}", rule="api-refused"))
            return
        for each in batch:
            if not each.stored.done():
                # The state must have it before the next pass, which may precede its handler.
                self._state.drivers[each.driver.name] = each.driver
                each.stored.set_result(None)

    async def _without_collisions(
        self, batch: list[_Candidate]
    ) -> tuple[list[_Candidate], dict[str, str]]:
        """The candidates that fit the live labels, and the labels that they add."""
        if any(each.driver.topology for each in batch):
            self._live.pop(NODES, None)  # a verdict must not rest on a watch that lags
        labels = dict(at(await self._node(), "metadata", "labels"))
        fitting = []
        added: dict[str, str] = {}
        for each in batch:
            try:
                check_collisions(each.driver.topology, labels)
            except Refusal as refusal:
                if not added.keys() & each.driver.topology.keys():
                    each.refuse(refusal)
                else:  # its rival may yet be refused, so it waits for the next pass
                    self.changed(urgent=True)
            else:
                fitting.append(each)
                added |= {k: v for k, v in each.driver.topology.items() if k not in labels}
                labels |= each.driver.topology
        return fitting, added

    async def _write(self, new: list[Driver], labels: dict[str, str]) -> None:
        snapshot = self._state.snapshot()
        snapshot = replace(snapshot, drivers={**snapshot.drivers, **{d.name: d for d in new}})
        node = await self._node()
        if patch := objects.node_patch(node, snapshot, labels):
            node = await self._patch(NODES, node, patch, "status")
        csinode = self._live.get(CSINODES) or await self._api.get(CSINODES, self._settings.name)
        if csinode is None:
            await self._mind_the_lease()
            csinode = await self._api.create(CSINODES, objects.new_csinode(node))
        self._live.setdefault(CSINODES, csinode)
        for _ in range(2):  # a changed entry is removed, then added
            if patch := objects.csinode_patch(csinode, node, snapshot):
                csinode = await self._patch(CSINODES, csinode, patch)

    async def _node(self) -> Object:
        settings = self._settings
        node = self._live.get(NODES) or await self._api.get(NODES, settings.name)
        # Like a kubelet, we create the Node only at start: deleting it later is an operator's act.
        if node is None and settings.register and self._node_uid is None:
            node = await self._api.create(NODES, settings.new_node())
        if node is None:
            raise ApiError(404, f"the Node {settings.name} was deleted; waiting for a new one")
        self._live.setdefault(NODES, node)
        if node["metadata"]["uid"] != self._node_uid:
            topology = {k: v for d in self._state.drivers.values() for k, v in d.topology.items()}
            missing = {k: v for k, v in topology.items() if k not in at(node, "metadata", "labels")}
            if patch := settings.start_patch(node, missing):
                node = await self._patch(NODES, node, patch, "status")
            self._node_uid = node["metadata"]["uid"]
        return node

    async def _patch(self, kind: Kind, live: Object, patch: Object, *subresource: str) -> Object:
        await self._mind_the_lease()
        result = await self._api.patch(kind, live, patch, *subresource)
        # If the watch has meanwhile seen a later edit, that stands.
        if _version(self._live[kind]) <= _version(result):
            self._live[kind] = result
        return result

    async def _mind_the_lease(self) -> None:
        """Stop rather than fight a kubelet that has started since we did."""
        if time.monotonic() - self._lease_read_at > 10:
            await refuse_live_kubelet(self._api, self._settings.name)
            self._lease_read_at = time.monotonic()


def _version(live: Object) -> int:
    return int(live["metadata"]["resourceVersion"])
