"""The Node and CSINode that `check` holds from its first sandbox to its last.

Every write to the two objects goes through this module. A write is made only while the Node is
still ours and the object is unchanged since it was read, and it includes the record for undoing it.
"""

import asyncio
import os
import re
from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from pluginwatcher.apiserver.guest.creations import CreatedObjects
from pluginwatcher.apiserver.guest.fields import (
    NODE_IDS,
    OWNERS,
    FieldPath,
    Fields,
    differences,
    fields_of,
    with_fields,
)
from pluginwatcher.apiserver.guest.record import UndoRecord, is_collection
from pluginwatcher.apiserver.status import succeeds
from pluginwatcher.kube.client import ApiError, Writer
from pluginwatcher.kube.holders import PUBLISHER, publisher_of
from pluginwatcher.kube.kinds import CSINODES, NODES, Kind
from pluginwatcher.kube.node_ownership import NodeOwnership
from pluginwatcher.kube.objects import FIELD_MANAGER
from pluginwatcher.model.errors import SetupError
from pluginwatcher.model.objects import Object, at, merged

_PUBLISHER_PATH: FieldPath = ("metadata", "annotations", PUBLISHER)
_UNDO_MANAGER = "pluginwatcher-undo"
"""The field manager for undoing.

Under our usual one, a daemon would mistake a restored resource for one that it had published.
"""
_LOCATION_OF_A_CHECK = re.compile(r".*:/check-[0-9a-f]+")


@dataclass
class _KnownState:
    """What we know of the Node or the CSINode."""

    fields: Fields
    """Its fields when it was last read or stored."""
    sent: Fields
    """Its fields in our last write, which may have succeeded even if we got no response."""
    theirs: set[FieldPath] = field(default_factory=set)
    """The fields that somebody else has added, changed or removed during the run."""
    record: UndoRecord = field(default_factory=UndoRecord)
    is_new: bool = False
    """Whether this run created the object."""


class HeldNode:
    def __init__(
        self, api: Writer, name: str, creations: CreatedObjects, log: Callable[[str], object]
    ) -> None:
        self.name = name
        self._api, self._creations = api, creations
        # Two daemons on one root exclude each other by a lock, but two checks do not. So each check
        # gives a unique location, which makes any later check challenge it.
        self._ownership = NodeOwnership(api, name, Path(f"/check-{os.urandom(8).hex()}"), log)
        self._known: dict[str, _KnownState] = {}
        self._always_searched: frozenset[Kind] = frozenset()
        """The collections in which every check looks for marked objects."""
        self._collections: frozenset[Kind] = frozenset()
        """The further collections in which the plugin may have created an object."""
        self._lock = asyncio.Lock()

    async def examine(self) -> None:
        """Return once the Node is known to be free or abandoned, or raise SetupError."""
        await self._ownership.examine()

    async def recover(self, always_searched: Iterable[Kind]) -> None:
        """Delete the objects and undo the changes that an earlier, killed check has left."""
        found = {kind: await self.read(kind) or {} for kind in (NODES, CSINODES)}
        record, self._always_searched = UndoRecord.of(found[NODES]), frozenset(always_searched)
        self._collections = record.collections if record else frozenset()
        for kind, each in found.items():
            self._creations.adopt_one(kind, each)
        await self._creations.adopt(self._always_searched | self._collections)
        # Make sure that the objects we found do not belong to a check that has just started.
        await self._ownership.confirm()
        await self.release()
        self._known.clear()
        if record:  # undoing may have restored a daemon's publisher annotation
            await self.examine()

    async def read(self, kind: Kind) -> Object | None:
        """Read the Node or the CSINode. Raises SetupError if somebody else has taken the Node."""
        async with self._lock:
            if not (live := await self._api.get(kind, self.name)):
                return None
            fields = fields_of(live)
            known = self._known.setdefault(live["metadata"]["uid"], _KnownState(fields, fields))
            changed = differences(known.fields, fields).keys()
            known.theirs |= changed & differences(known.sent, fields)
            known.fields = known.sent = fields
            # If somebody has removed the record, we still remember it.
            known.record = UndoRecord.of(live) or known.record
        if kind == NODES:
            self._ownership.patch(live)
        return live

    async def create(self, kind: Kind, body: Object) -> Object:
        await self._ownership.confirm()
        if kind == NODES:
            new = merged(body, self._ownership.patch({}))
            record = UndoRecord(collections=self._collections).after(body, new)
        else:  # all is recorded: if others add drivers, the CSINode stays and only our part goes
            new, record = body, UndoRecord().after({}, body)
        async with self._lock:
            made = await self._creations.create(kind, record.stored_in(new))
            fields = fields_of(made)
            self._known[made["metadata"]["uid"]] = _KnownState(
                fields, fields, record=record, is_new=True
            )
        return made

    async def update(self, kind: Kind, wanted: Object) -> Object:
        """Write for the sandbox's kubelet. Only fields that are empty or ours are changed."""
        live = await self.read(kind)
        if not live or _version(live) != _version(wanted):
            raise ApiError(409, "the object has been modified")
        known = self._known[live["metadata"]["uid"]]
        old, ours = fields_of(live), known.record.ours_in(live)
        allowed = {
            path: value
            for path, value in differences(old, fields_of(wanted)).items()
            if (known.is_new or path in ours or not old.get(path))
            and path not in (*known.theirs, NODE_IDS)
            and path[:2] != OWNERS
        }
        subresource = ["status"] if kind == NODES else []
        return await self.write(kind, live, with_fields(live, allowed), *subresource)

    async def write(
        self, kind: Kind, live: Object, new: Object, *subresource: str, manager: str = FIELD_MANAGER
    ) -> Object:
        """Replace `live`, which `read` returned, and record the change.

        If the object has changed since, that is a conflict.
        """
        record = self._known[live["metadata"]["uid"]].record
        if kind == NODES:
            new = merged(new, self._ownership.patch(new))
            record = replace(record, collections=self._collections)
        return await self._put(kind, live, new, record.after(live, new), subresource, manager)

    async def hold(self) -> None:
        """Put our publisher annotation on the Node, if it exists, and answer any challenge."""
        while node := await self.read(NODES):
            if await succeeds(self.write(NODES, node, node, "status"), unless=409):
                return

    async def keep_holding(self) -> None:
        """Answer the challenges of other pluginwatchers, also while no sandbox is running."""
        is_stale = asyncio.Event()
        async with asyncio.TaskGroup() as tasks:
            selector = f"metadata.name={self.name}"
            tasks.create_task(self._api.watch(NODES, selector, lambda _: is_stale.set()))
            while await is_stale.wait():
                is_stale.clear()
                with suppress(ApiError, SetupError):  # the sandbox reports these errors itself
                    await self.hold()

    async def record_collection(self, kind: Kind) -> None:
        """Record that an object is about to be created in this collection."""
        if kind not in self._always_searched and is_collection(kind):
            self._collections |= {kind}
            await self.hold()

    async def reset(self) -> None:
        """Remove and undo all that a sandbox has done. The Node stays ours."""
        pair = [(NODES, self.name), (CSINODES, self.name)]
        try:
            await self._creations.remove(lambda *place: place not in pair)
        finally:
            # If a kubelet has taken the Node meanwhile, this raises, and its Node and CSINode are
            # left alone.
            await self._ownership.confirm()
            await _retry_on_conflict(lambda: self._undo(CSINODES))
            await _retry_on_conflict(lambda: self._undo(NODES))
            await _retry_on_conflict(self._delete_csinode)

    async def release(self) -> None:
        """Delete the Node if we created it, and otherwise remove our publisher annotation."""
        await self.reset()
        self._collections = frozenset()
        await _retry_on_conflict(self._release_node)

    async def _undo(self, kind: Kind) -> None:
        if not (live := await self.read(kind)):
            return
        known = self._known[live["metadata"]["uid"]]
        if not known.record.changes:
            return
        old = fields_of(live)
        goal = differences(old, fields_of(known.record.undone(live)))
        goal.pop(_PUBLISHER_PATH, None)
        # Two kinds of change need an earlier request: a Node's status has its own subresource, and
        # a CSINode's entry is immutable, so it is removed before the old one is put back.
        first = {p: v for p, v in goal.items() if p[0] == "status"}
        first |= {p: None for p in goal if p[:2] == ("spec", "drivers") and goal[p] and p in old}
        if first:
            subresource = ["status"] if kind == NODES else []
            new = with_fields(live, first)
            live = await self.write(kind, live, new, *subresource, manager=_UNDO_MANAGER)
        publisher_change = {
            path: each for path, each in known.record.changes.items() if path == _PUBLISHER_PATH
        }
        new = with_fields(live, {path: goal[path] for path in sorted(goal)})
        await self._put(kind, live, new, replace(known.record, changes=publisher_change))

    async def _delete_csinode(self) -> None:
        if live := await self.read(CSINODES):
            await self._ownership.confirm()
            await self._creations.delete_unchanged(CSINODES, live)

    async def _release_node(self) -> None:
        if not (live := await self.read(NODES)):
            return
        new = self._known[live["metadata"]["uid"]].record.undone(live)
        if _LOCATION_OF_A_CHECK.fullmatch(str(publisher_of(new).get("place"))):
            new = with_fields(new, {_PUBLISHER_PATH: None})
        # If a publisher annotation remains, a daemon has taken the Node since a check created it.
        if publisher_of(new) or not await self._creations.delete_unchanged(NODES, live):
            await self._put(NODES, live, new, UndoRecord())

    async def _put(
        self,
        kind: Kind,
        live: Object,
        new: Object,
        record: UndoRecord,
        subresource: Iterable[str] = (),
        manager: str = FIELD_MANAGER,
    ) -> Object:
        known, new = self._known[live["metadata"]["uid"]], record.stored_in(new)
        if new == live:
            return live
        await self._ownership.confirm(live if kind == NODES else None)
        async with self._lock:
            known.sent = fields_of(new)
            stored = await self._api.replace(kind, new, *subresource, manager=manager)
            known.fields, known.record = fields_of(stored), record
        return stored


async def _retry_on_conflict(step: Callable[[], Awaitable[None]]) -> None:
    while not await succeeds(step(), unless=409):
        pass


def _version(found: Object) -> object:
    return at(found, "metadata", "resourceVersion")
