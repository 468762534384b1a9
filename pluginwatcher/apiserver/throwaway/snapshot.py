"""Puts back what one sandbox has changed on the server, so that the next one finds none of it."""

from contextlib import suppress

from pluginwatcher.kube.client import ApiError, Writer
from pluginwatcher.kube.kinds import NAMESPACES, Kind
from pluginwatcher.model.objects import Object, at, merged


class Snapshot:
    def __init__(self, api: Writer) -> None:
        self._api = api
        self._before: dict[Kind, dict[str, Object]] = {}
        """The objects of each collection by name, as they were before its first write."""

    async def keep(self, kind: Kind) -> None:
        """Call this before each write to a collection."""
        if kind not in self._before:
            # Another write may be quicker, and so have the older state.
            self._before.setdefault(kind, await self._list(kind))

    async def restore(self) -> None:
        """The last collection goes first, so a Namespace or a CRD is empty when it is deleted."""
        while self._before:
            kind, before = self._before.popitem()
            now = await self._list(kind)
            for name in now.keys() - before.keys():
                await remove(self._api, kind, now[name])
            for name, old in before.items():
                if (live := now.get(name)) != old:
                    await self._put_back(kind, old, live)

    async def _put_back(self, kind: Kind, old: Object, live: Object | None) -> None:
        stored = None
        if live and "deletionTimestamp" not in live["metadata"]:
            with suppress(ApiError):  # a field may be immutable once it is set
                stored = await self._api.replace(kind, _in_place_of(live, old))
        if not stored:
            if live:
                await remove(self._api, kind, live)
            stored = await self._api.create(kind, _in_place_of({}, old))
        if stored.get("status") != old.get("status"):
            await self._api.replace(kind, _in_place_of(stored, old), "status")

    async def _list(self, kind: Kind) -> dict[str, Object]:
        try:
            return {each["metadata"]["name"]: each async for each in self._api.items(kind)}
        except ApiError as error:
            # These say that there is no such collection, or that it stores nothing.
            if error.code not in (400, 404, 405):
                raise
        return {}


async def remove(api: Writer, kind: Kind, found: Object) -> None:
    """Delete an object for good. No kubelet or controller is here to finish that."""
    await api.delete(kind, found, gracePeriodSeconds=0, propagationPolicy="Background")
    while live := await api.get(kind, found["metadata"]["name"]):
        if at(live, "metadata", "finalizers"):
            step = api.patch(kind, live, {"metadata": {"finalizers": None}})
        elif kind == NAMESPACES and at(live, "spec", "finalizers"):
            step = api.replace(kind, live | {"spec": {}}, "finalize")
        else:
            return
        try:
            await step
        except ApiError as error:
            if error.code not in (404, 409):  # the server has just finished or changed it
                raise


def _in_place_of(live: Object, old: Object) -> Object:
    identity = {key: at(live, "metadata", key) or None for key in ("uid", "resourceVersion")}
    return merged(old, {"metadata": identity})
