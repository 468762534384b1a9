"""The objects that `check` or its plugin created. Nothing else is ever deleted.

A running check knows them by UID. Each also gets a mark that names the Node, so that if the check
is killed, the next check of that Node can find and delete them.
"""

import hashlib
import json
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress

from pluginwatcher.apiserver.guest.cascades import CascadeFinder, named
from pluginwatcher.apiserver.status import MALFORMED, succeeds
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
        """By UID, a sentence on each object that was kept to avoid deleting others with it."""
        self._api, self._node_name = api, node_name
        self._mark = {"metadata": {"annotations": {MARK: node_name}}}
        self._manager = f"pluginwatcher-{hashlib.sha256(node_name.encode()).hexdigest()[:16]}."
        self._made: dict[str, tuple[Kind, str]] = {}
        """The kind and name for each UID, oldest first."""
        self._gone: set[str] = set()
        self._unconfirmed: set[Kind] = set()
        """The collections in which a create got no clear response, and may have succeeded."""

    def __contains__(self, uid: object) -> bool:
        return uid in self._made

    def manager_for(self, manager: str) -> str:
        """A field manager name that marks an object as ours. It works for protobuf bodies too."""
        return f"{self._manager}{manager}"[:_LONGEST_MANAGER]

    def body_for(self, body: bytes) -> bytes:
        """Add the mark to a body that has only a name, for which the server records no manager."""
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
        """Record a new object, and mark it now if the request that created it could not."""
        self._made[made["metadata"]["uid"]] = kind, made["metadata"]["name"]
        if not self._is_marked(made):
            with suppress(ApiError):
                return await self._api.patch(kind, made, self._mark)
        return made

    async def adopt(self, kinds: Iterable[Kind]) -> None:
        """Record every object in these collections that has our mark."""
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
        """Delete the object if it is ours and would take nobody else's with it.

        Returns whether it was deleted. If it has changed since `live` was read, that is a conflict.
        """
        metadata = live["metadata"]
        unchanged = {"resourceVersion": metadata["resourceVersion"]}
        is_ours = metadata["uid"] in self._made
        return is_ours and await self._delete(kind, live, CascadeFinder(self._api), unchanged)

    async def remove(self, is_chosen: Callable[[Kind, str], bool]) -> None:
        """Delete the chosen objects, unless that would cascade to somebody else's."""
        await self.adopt(self._unconfirmed.copy())
        self._unconfirmed.clear()
        cascades, before = CascadeFinder(self._api), None
        # Repeat while objects go, since an owner can be deleted only after its dependents.
        while before != (before := len(self._made)):
            for uid, (kind, name) in reversed(self._made.copy().items()):
                if is_chosen(kind, name):
                    made = {"metadata": {"name": name, "uid": uid}}
                    # A conflict means that our object is gone, and another now has its name.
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
