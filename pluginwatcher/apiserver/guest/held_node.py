"""The Node and CSINode that `check` holds from its first sandbox to its last.

Every write to them passes here. It is made only while the Node is ours, only if the object is still
as it was read, and together with the record by which it is undone.
"""

import asyncio
import os
import re
from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from pluginwatcher.apiserver.guest.creations import Creations
from pluginwatcher.apiserver.guest.fields import (
    NODE_IDS,
    OWNERS,
    FieldPath,
    Fields,
    differences,
    fields_of,
    with_fields,
)
from pluginwatcher.apiserver.guest.record import Record, is_collection
from pluginwatcher.apiserver.status import succeeds
from pluginwatcher.kube.client import ApiError, Writer
from pluginwatcher.kube.holders import PUBLISHER, claim_in
from pluginwatcher.kube.kinds import CSINODES, NODES, Kind
from pluginwatcher.kube.node_ownership import NodeClaim
from pluginwatcher.kube.objects import FIELD_MANAGER
from pluginwatcher.model.errors import SetupError
from pluginwatcher.model.objects import Object, at, merged

_CLAIM: FieldPath = ("metadata", "annotations", PUBLISHER)
_RESTORER = "pluginwatcher-undo"
"""Under our usual name, a daemon would take a resource that we put back for one of its own."""
_PLACE_OF_A_CHECK = re.compile(r".*:/check-[0-9a-f]+")


@dataclass
class _Seen:
    """What we know of one object."""

    fields: Fields
    """As it was last read or stored."""
    sent: Fields
    """As we last wrote it. We may have missed the answer."""
    theirs: set[FieldPath] = field(default_factory=set)
    """What somebody else has added, changed or removed during the run."""
    record: Record = field(default_factory=Record)
    is_new: bool = False
    """This run created it."""


class HeldNode:
    def __init__(
        self, api: Writer, name: str, creations: Creations, log: Callable[[str], object]
    ) -> None:
        self.name = name
        self._api, self._creations = api, creations
        # No lock keeps two checks apart, so each has a place of its own, and is always challenged.
        self._claim = NodeClaim(api, name, Path(f"/check-{os.urandom(8).hex()}"), log)
        self._seen: dict[str, _Seen] = {}
        self._usual: frozenset[Kind] = frozenset()
        """The collections in which every check looks for marked objects."""
        self._collections: frozenset[Kind] = frozenset()
        """The others in which the plugin may have created one."""
        self._turn = asyncio.Lock()

    async def examine(self) -> None:
        """Return once the Node is known to be free or abandoned, or raise SetupError."""
        await self._claim.examine()

    async def recover(self, usual: Iterable[Kind]) -> None:
        """Remove and undo what a killed check has left."""
        found = {kind: await self.read(kind) or {} for kind in (NODES, CSINODES)}
        record, self._usual = Record.of(found[NODES]), frozenset(usual)
        self._collections = record.collections if record else frozenset()
        for kind, each in found.items():
            self._creations.adopt_one(kind, each)
        await self._creations.adopt(self._usual | self._collections)
        await self._claim.confirm()  # so what was listed is not of a check that has just begun
        await self.release()
        self._seen.clear()
        if record:  # a daemon's claim may have come back
            await self.examine()

    async def read(self, kind: Kind) -> Object | None:
        """The Node or the CSINode. It raises SetupError if the Node shows that we have lost it."""
        async with self._turn:
            if not (live := await self._api.get(kind, self.name)):
                return None
            fields = fields_of(live)
            seen = self._seen.setdefault(live["metadata"]["uid"], _Seen(fields, fields))
            seen.theirs |= differences(seen.fields, fields).keys() & differences(seen.sent, fields)
            seen.fields = seen.sent = fields
            # If somebody has removed the record, we still remember it.
            seen.record = Record.of(live) or seen.record
        if kind == NODES:
            self._claim.patch(live)
        return live

    async def create(self, kind: Kind, body: Object) -> Object:
        await self._claim.confirm()
        if kind == NODES:
            new = merged(body, self._claim.patch({}))
            record = Record(collections=self._collections).after(body, new)
        else:  # if others add drivers it must stay, and then without our Node as its owner
            new, record = body, Record().after({}, body)
        async with self._turn:
            made = await self._creations.create(kind, record.stored_in(new))
            fields = fields_of(made)
            self._seen[made["metadata"]["uid"]] = _Seen(fields, fields, record=record, is_new=True)
        return made

    async def update(self, kind: Kind, wanted: Object) -> Object:
        """The write of the sandbox's kubelet. It touches only fields that are empty or ours."""
        live = await self.read(kind)
        if not live or _version(live) != _version(wanted):
            raise ApiError(409, "the object has been modified")
        seen = self._seen[live["metadata"]["uid"]]
        old, ours = fields_of(live), seen.record.ours_in(live)
        allowed = {
            path: value
            for path, value in differences(old, fields_of(wanted)).items()
            if (seen.is_new or path in ours or not old.get(path))
            and path not in (*seen.theirs, NODE_IDS)
            and path[:2] != OWNERS
        }
        subresource = ["status"] if kind == NODES else []
        return await self.write(kind, live, with_fields(live, allowed), *subresource)

    async def write(
        self, kind: Kind, live: Object, new: Object, *subresource: str, manager: str = FIELD_MANAGER
    ) -> Object:
        """Replace what `read` gave, and record the change. A newer object is a conflict."""
        record = self._seen[live["metadata"]["uid"]].record
        if kind == NODES:
            new = merged(new, self._claim.patch(new))
            record = replace(record, collections=self._collections)
        return await self._put(kind, live, new, record.after(live, new), subresource, manager)

    async def hold(self) -> None:
        """Claim the Node, if there is one, and answer any challenge."""
        while node := await self.read(NODES):
            if await succeeds(self.write(NODES, node, node, "status"), unless=409):
                return

    async def keep_holding(self) -> None:
        """Between sandboxes too, a second pluginwatcher must get an answer."""
        is_stale = asyncio.Event()
        async with asyncio.TaskGroup() as tasks:
            selector = f"metadata.name={self.name}"
            tasks.create_task(self._api.watch(NODES, selector, lambda _: is_stale.set()))
            while await is_stale.wait():
                is_stale.clear()
                with suppress(ApiError, SetupError):  # the sandbox meets these too, and says so
                    await self.hold()

    async def expect(self, kind: Kind) -> None:
        """Record that an object is about to be created in this collection."""
        if kind not in self._usual and is_collection(kind):
            self._collections |= {kind}
            await self.hold()

    async def reset(self) -> None:
        """Remove and undo all that a sandbox has done. The Node stays ours."""
        pair = [(NODES, self.name), (CSINODES, self.name)]
        try:
            await self._creations.remove(lambda *place: place not in pair)
        finally:
            # If a kubelet has taken the Node meanwhile, then these two are that kubelet's.
            await self._claim.confirm()
            await _despite_conflicts(lambda: self._undo(CSINODES))
            await _despite_conflicts(lambda: self._undo(NODES))
            await _despite_conflicts(self._delete_csinode)

    async def release(self) -> None:
        """Delete the Node if we made it, and otherwise take back our claim."""
        await self.reset()
        self._collections = frozenset()
        await _despite_conflicts(self._let_go)

    async def _undo(self, kind: Kind) -> None:
        if not (live := await self.read(kind)):
            return
        seen = self._seen[live["metadata"]["uid"]]
        if not seen.record.changes:
            return
        old = fields_of(live)
        goal = differences(old, fields_of(seen.record.undone(live)))
        goal.pop(_CLAIM, None)
        # A Node's status is written apart, and a driver's entry must go before it can change.
        first = {p: v for p, v in goal.items() if p[0] == "status"}
        first |= {p: None for p in goal if p[:2] == ("spec", "drivers") and goal[p] and p in old}
        if first:
            subresource = ["status"] if kind == NODES else []
            new = with_fields(live, first)
            live = await self.write(kind, live, new, *subresource, manager=_RESTORER)
        claim = {path: each for path, each in seen.record.changes.items() if path == _CLAIM}
        new = with_fields(live, {path: goal[path] for path in sorted(goal)})
        await self._put(kind, live, new, replace(seen.record, changes=claim))

    async def _delete_csinode(self) -> None:
        if live := await self.read(CSINODES):
            await self._claim.confirm()
            await self._creations.delete_unchanged(CSINODES, live)

    async def _let_go(self) -> None:
        if not (live := await self.read(NODES)):
            return
        new = self._seen[live["metadata"]["uid"]].record.undone(live)
        if _PLACE_OF_A_CHECK.fullmatch(str(claim_in(new).get("place"))):
            new = with_fields(new, {_CLAIM: None})
        # If a claim remains, a daemon has made the Node its own since a check created it.
        if claim_in(new) or not await self._creations.delete_unchanged(NODES, live):
            await self._put(NODES, live, new, Record())

    async def _put(
        self,
        kind: Kind,
        live: Object,
        new: Object,
        record: Record,
        subresource: Iterable[str] = (),
        manager: str = FIELD_MANAGER,
    ) -> Object:
        seen, new = self._seen[live["metadata"]["uid"]], record.stored_in(new)
        if new == live:
            return live
        await self._claim.confirm(live if kind == NODES else None)
        async with self._turn:
            seen.sent = fields_of(new)
            stored = await self._api.replace(kind, new, *subresource, manager=manager)
            seen.fields, seen.record = fields_of(stored), record
        return stored


async def _despite_conflicts(step: Callable[[], Awaitable[None]]) -> None:
    while not await succeeds(step(), unless=409):
        pass


def _version(found: Object) -> object:
    return at(found, "metadata", "resourceVersion")
