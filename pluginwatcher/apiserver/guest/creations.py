"""The objects that `check` or its plugin created. Nothing else is ever deleted.

While we live, we know them by UID. For the check that follows a killed one, each also bears a mark
that names the Node: whoever holds that Node may remove them.
"""

import hashlib
import json
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress

from pluginwatcher.apiserver.guest.cascades import CascadeFinder, named
from pluginwatcher.apiserver.routes import MALFORMED
from pluginwatcher.apiserver.status import succeeds
from pluginwatcher.kube.client import ApiError, Writer
from pluginwatcher.kube.kinds import Kind
from pluginwatcher.model.objects import Object, at, merged

MARK = "pluginwatcher/made-for"
_LONGEST_MANAGER = 128
_WITHOUT_IDENTITY = {
    "apiVersion": None,
    "kind": None,
    "metadata": {"name": None, "namespace": None},
}


class CreatedObjects:
    def __init__(self, api: Writer, node_name: str) -> None:
        self.kept: dict[str, str] = {}
        """By UID, a sentence on each object that could not go without harm to another."""
        self._api, self._node_name = api, node_name
        self._mark = {"metadata": {"annotations": {MARK: node_name}}}
        self._manager = f"pluginwatcher-{hashlib.sha256(node_name.encode()).hexdigest()[:16]}."
        self._made: dict[str, tuple[Kind, str]] = {}
        """The kind and name for each UID, oldest first."""
        self._gone: set[str] = set()
        self._unconfirmed: set[Kind] = set()
        """Where a request may have created something without telling us."""

    def __contains__(self, uid: object) -> bool:
        return uid in self._made

    def manager_for(self, manager: str) -> str:
        """A field manager that marks an object as it is written, whatever its encoding."""
        return f"{self._manager}{manager}"[:_LONGEST_MANAGER]

    def body_for(self, body: bytes) -> bytes:
        """An object that has only a name gets no field manager, so its body must bear the mark."""
        with suppress(*MALFORMED):
            given = json.loads(body)
            if not _has_content(merged(given, _WITHOUT_IDENTITY)):
                return json.dumps(merged(given, self._mark)).encode()
        return body

    @contextmanager
    def attempt(self, kind: Kind) -> Iterator[None]:
        """Surround a request that may create an object."""
        try:
            yield
        except ApiError as error:
            if not 400 <= error.code < 500:
                self._unconfirmed.add(kind)
            raise

    async def create(self, kind: Kind, body: Object) -> Object:
        with self.attempt(kind):
            return await self.add(kind, await self._api.create(kind, merged(body, self._mark)))

    async def add(self, kind: Kind, made: Object) -> Object:
        """Take note of a new object. If the request could not mark it, that is done now."""
        self._made[made["metadata"]["uid"]] = kind, made["metadata"]["name"]
        if not self._is_marked(made):
            with suppress(ApiError):
                return await self._api.patch(kind, made, self._mark)
        return made

    async def adopt(self, kinds: Iterable[Kind]) -> None:
        """Take note of whatever bears our mark in these collections."""
        for kind in kinds:
            try:
                async for each in self._api.items(kind, only_metadata=True):
                    self.adopt_one(kind, each)
            except ApiError as error:
                if error.code not in (403, 404, 405):
                    raise

    def adopt_one(self, kind: Kind, found: Object) -> None:
        if self._is_marked(found):
            self._made[found["metadata"]["uid"]] = kind, found["metadata"]["name"]

    async def delete(self, kind: Kind, name: str) -> None:
        """Delete the object of this name if it is ours. The API version does not matter."""
        place = (kind.group, kind.plural, kind.namespace, name)
        await self.remove(lambda k, name: (k.group, k.plural, k.namespace, name) == place)

    async def delete_unchanged(self, kind: Kind, live: Object) -> bool:
        """Whether the object was ours and could go. If it has changed since, that is a conflict."""
        metadata = live["metadata"]
        unchanged = {"resourceVersion": metadata["resourceVersion"]}
        is_ours = metadata["uid"] in self._made
        return is_ours and await self._delete(kind, live, CascadeFinder(self._api), unchanged)

    async def remove(self, is_chosen: Callable[[Kind, str], bool]) -> None:
        """Delete the chosen objects, except those that would take somebody else's with them."""
        await self.adopt(self._unconfirmed.copy())
        self._unconfirmed.clear()
        cascades, before = CascadeFinder(self._api), None
        while before != (before := len(self._made)):  # an owner goes after its dependents
            for uid, (kind, name) in reversed(self._made.copy().items()):
                if is_chosen(kind, name):
                    made = {"metadata": {"name": name, "uid": uid}}
                    # A conflict means that the name is another object's by now.
                    if not await succeeds(self._delete(kind, made, cascades, {}), unless=409):
                        self._forget(uid)

    async def _delete(
        self, kind: Kind, made: Object, cascades: CascadeFinder, preconditions: Object
    ) -> bool:
        metadata = made["metadata"]
        if theirs := await cascades.dependent(kind, made, self._gone):
            self.kept[metadata["uid"]] = (
                f"{named(kind, metadata)} stays on the API server, since deleting it would also "
                f"delete {theirs}."
            )
            return False
        # With a grace period, a Pod would wait for a kubelet to confirm its end.
        options = {"gracePeriodSeconds": 0, "propagationPolicy": "Background"}
        await self._api.delete(kind, made, preconditions=preconditions, **options)
        self._forget(metadata["uid"])
        return True

    def _forget(self, uid: str) -> None:
        self._gone.add(uid)
        self._made.pop(uid, None)
        self.kept.pop(uid, None)

    def _is_marked(self, found: Object) -> bool:
        managers = (each.get("manager", "") for each in at(found, "metadata", "managedFields"))
        is_annotated = at(found, "metadata", "annotations", MARK) == self._node_name
        return is_annotated or any(each.startswith(self._manager) for each in managers)


def _has_content(value: object) -> bool:
    return any(map(_has_content, value.values())) if isinstance(value, dict) else bool(value)
