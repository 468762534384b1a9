"""The base of Publisher and NodeInfoManager: it registers the Node, and runs the reconcile loop.

Each reconcile compares the node's state with the live objects. So a burst of changes costs few
requests, a failed reconcile is simply repeated, and other writers' edits are undone by the same
code. Every write goes through this module, which first confirms that the Node is still ours.
"""

import asyncio
import math
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Callable
from contextlib import suppress
from typing import ClassVar

from pluginwatcher.kube.client import ApiError, Writer
from pluginwatcher.kube.kinds import NODES, Kind
from pluginwatcher.kube.node_ownership import NodeOwnership
from pluginwatcher.kube.preflight import preflight
from pluginwatcher.kube.refresh import RefreshTimers
from pluginwatcher.kube.retries import Retries
from pluginwatcher.kube.settings import NodeSettings
from pluginwatcher.kube.slices import SliceWiper
from pluginwatcher.model import timings
from pluginwatcher.model.errors import Refusal, SetupError
from pluginwatcher.model.node import Driver, NodeState, Snapshot
from pluginwatcher.model.objects import Object, merged
from pluginwatcher.model.rules import Finding, finding

_CONTESTED_REPAIRS = 6
_FAILURES_BEFORE_REPORT = {404: 1, 409: 6}
"""How many failures with each status go unreported, since a fresh read usually cures them."""


class ApiStore(ABC):
    _WATCHED: ClassVar[tuple[Kind, ...]]

    def __init__(
        self,
        api: Writer,
        state: NodeState,
        settings: NodeSettings,
        ownership: NodeOwnership,
        on_problem: Callable[[Finding], None],
    ) -> None:
        self.problem: Finding | None = None
        """Why the objects cannot be published at the moment, if they cannot."""
        self.is_synced = False
        self._api = api
        self._state = state
        self._settings = settings
        self._release = settings.release
        self._ownership = ownership
        self._on_problem = on_problem
        self._wiper = SliceWiper(api, settings, ownership, on_problem)
        self._timers = RefreshTimers(api, on_problem)
        self._live: dict[Kind, Object] = {}
        """A cache of the objects. One that is not in it is read from the server."""
        self._stale: set[Kind] = set()
        self._node_uid: str | None = None
        self._newest_version = 0
        self._writes, self._wrote_node_at = 0, -math.inf
        self._published: Snapshot | None = None
        self._repairs, self._repaired_at = 0, 0.0
        self._is_allowed = False
        self._dirty = asyncio.Event()
        """Set when a reconcile is needed."""
        self._urgent = asyncio.Event()
        """Set when that reconcile must not wait for the pause between writes."""
        self._edited = asyncio.Event()
        """Set when somebody else has changed one of the objects."""

    @abstractmethod
    async def add_driver(self, driver: Driver) -> None: ...

    @abstractmethod
    async def remove_driver(self, name: str) -> None: ...

    @abstractmethod
    async def refresh_driver(self, driver: Driver) -> None: ...

    @abstractmethod
    async def _reconcile(self) -> None:
        """Make the live objects match the node's state, or raise ApiError."""

    @abstractmethod
    def _start_patch(self, node: Object) -> Object:
        """What to change on a Node that we have not seen before."""

    def refresh_ticks(self, name: str) -> AsyncIterator[None]:
        return self._timers.ticks(name)

    def changed(self, *, urgent: bool) -> None:
        self._dirty.set()
        if urgent:
            self._urgent.set()

    def wipe_slices(self, driver: str, *, wanted: bool) -> None:
        self._wiper.set_wanted(driver, wanted=wanted)

    async def check(self) -> None:
        """Raise SetupError if publishing cannot work. An outage is no error, as `run` retries."""
        try:
            await self._ensure_allowed()
        except ApiError as error:
            if error.is_misconfigured:
                raise SetupError(str(error)) from None

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            await self._reconcile_until_success()
            tasks.create_task(self._timers.run())
            if self._release.has_dra:
                tasks.create_task(self._wiper.run())
            for kind in self._WATCHED:
                tasks.create_task(self._watch(kind))
            while True:
                await _wait(self._urgent, timings.DEVICE_WRITE_PAUSE)
                await self._dirty.wait()
                await self._reconcile_until_success()

    async def _watch(self, kind: Kind) -> None:
        def on_watch_event(new: Object | None) -> None:
            known = self._live.get(kind)
            if new and _version(new) > self._newest_version:
                self._newest_version = _version(new)
                self._edited.set()
            if new is None or known is None:
                self._stale.add(kind)
            elif _version(new) > _version(known):
                self._live[kind] = new
            else:
                return  # this event reports our own write
            self._dirty.set()

        await self._api.watch(kind, f"metadata.name={self._settings.name}", on_watch_event)

    async def _ensure_allowed(self) -> None:
        """Make sure, once, that we have the rights and that the Node is nobody else's."""
        if not self._is_allowed:
            await preflight(self._api, self._settings)
            await self._ownership.examine()
            self._is_allowed = True

    async def _reconcile_until_success(self) -> None:
        """Reconcile, with pauses after failures, until it succeeds."""
        retries = Retries()
        while True:
            for event in (self._dirty, self._urgent, self._edited):
                event.clear()
            # The event that triggered this reconcile may be newer than our last write, so confirm
            # ownership again.
            self._wrote_node_at = -math.inf
            while self._stale:
                self._live.pop(self._stale.pop(), None)
            try:
                await self._reconcile()
            except ApiError as error:
                self._live.clear()
                if retries.failures >= _FAILURES_BEFORE_REPORT.get(error.code, 0):
                    self._report(str(error))
                # If the server refused our data, a new driver ends the pause, since it must not be
                # held up. After any other failure, somebody's edit ends it: that may be a new Node,
                # or another pluginwatcher's challenge.
                wake_up = self._urgent if error.refuses_data else self._edited
                await _wait(wake_up, retries.pause_after(error))
            else:
                self.problem, self.is_synced = None, True
                return

    def _report(self, message: str) -> None:
        problem = finding("api-unavailable", f"Node/{self._settings.name}", message)
        if problem != self.problem:
            self._on_problem(problem)
        self.problem = problem

    def _detect_competing_writer(self, published: Snapshot, *, has_written: bool) -> None:
        """Report a writer that keeps undoing our writes but sets no publisher annotation."""
        is_repair = has_written and self._published == published == self._state.snapshot()
        self._published = published
        if is_repair:
            now = asyncio.get_running_loop().time()
            is_soon = now - self._repaired_at < timings.CONTEST_PAUSE
            self._repairs, self._repaired_at = self._repairs + 1 if is_soon else 1, now
            if self._repairs == _CONTESTED_REPAIRS:
                message = (
                    "another writer keeps undoing pluginwatcher's writes to the Node or CSINode"
                )
                self._on_problem(finding("node-contested", f"Node/{self._settings.name}", message))

    async def _node(self) -> Object:
        """Return the Node, after creating it if necessary and setting our publisher annotation."""
        await self._ensure_allowed()
        settings = self._settings
        node = self._live.get(NODES) or await self._api.get(NODES, settings.name)
        # Like a kubelet, we create the Node only at start. If it goes later, an operator has
        # deleted it on purpose.
        if node is None and settings.register and self._node_uid is None:
            node = await self._create(NODES, merged(settings.new_node(), self._ownership.patch({})))
        if node is None:
            raise ApiError(404, f"the Node {settings.name} was deleted; waiting for a new one")
        self._live.setdefault(NODES, node)
        node = await self._patch(NODES, node, self._ownership.patch(node))
        if node["metadata"]["uid"] != self._node_uid:
            # After a restart, managedFields tells us which resources are ours. A Node that was
            # created empty has no managedFields.
            if "managedFields" not in node["metadata"]:
                await self._ownership.confirm(node)
                node = self._wrote(NODES, await self._api.track_fields(NODES, node, "status"))
            node = await self._patch(NODES, node, self._start_patch(node))
            self._node_uid = node["metadata"]["uid"]
        return node

    async def _create(self, kind: Kind, body: Object) -> Object:
        await self._ownership.confirm()
        return self._wrote(kind, await self._api.create(kind, body))

    async def _delete(self, kind: Kind, live: Object) -> None:
        await self._ownership.confirm()
        await self._api.delete(kind, live)

    async def _patch(self, kind: Kind, live: Object, patch: Object) -> Object:
        """The object after the patch. An empty patch is not sent."""
        if not patch:
            return live
        # A patch carries the resourceVersion of `live`, so ownership can be confirmed on that copy
        # of the Node without reading it again.
        if kind == NODES or not self._has_just_written_node():
            await self._ownership.confirm(live if kind == NODES else None)
        subresource = ["status"] if kind == NODES else []
        return self._wrote(kind, await self._api.patch(kind, live, patch, *subresource))

    def _has_just_written_node(self) -> bool:
        """If the server has just accepted a write, the Node was still ours a moment ago."""
        return asyncio.get_running_loop().time() - self._wrote_node_at < timings.OWNERSHIP_CONFIRMED

    def _wrote(self, kind: Kind, result: Object) -> Object:
        self._writes += 1
        if kind == NODES:
            self._wrote_node_at = asyncio.get_running_loop().time()
        self._newest_version = max(self._newest_version, _version(result))
        # If the watch has meanwhile cached a later version, keep that one.
        if _version(self._live.get(kind, result)) <= _version(result):
            self._live[kind] = result
        return result


def refused_by_server(error: ApiError) -> Refusal:
    return Refusal(f"the API server says: {error}", rule="api-refused")


async def _wait(event: asyncio.Event, seconds: float) -> None:
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await event.wait()


def _version(live: Object) -> int:
    return int(live["metadata"]["resourceVersion"])
