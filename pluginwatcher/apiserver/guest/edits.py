"""Undoes a plugin's changes to objects that existed before the run, such as a ConfigMap.

The record is kept only in memory, since such an object may be a Secret.
"""

from collections import defaultdict
from typing import Any

from pluginwatcher.apiserver.guest.cascades import named
from pluginwatcher.apiserver.guest.fields import METADATA
from pluginwatcher.kube.client import ApiError, Writer
from pluginwatcher.kube.kinds import Kind
from pluginwatcher.model.objects import Object

_ATTEMPTS = 10


class PluginEdits:
    def __init__(self, api: Writer) -> None:
        self.kept: set[str] = set()
        """The names of the objects whose change the server did not let us undo."""
        self._api = api
        self._made: dict[tuple[Kind, str, str], list[tuple[Object, Object]]] = defaultdict(list)

    def add(self, kind: Kind, subresource: str, before: Object, after: Object) -> None:
        self._made[kind, before["metadata"]["name"], subresource].append((before, after))

    async def undo(self) -> None:
        while self._made:
            (kind, name, subresource), edits = self._made.popitem()
            for _ in range(_ATTEMPTS):
                try:
                    await self._undo(kind, name, subresource, edits)
                    break
                except ApiError:  # usually a conflict with another writer
                    continue
            else:
                self.kept.add(named(kind, {"name": name}))

    async def _undo(
        self, kind: Kind, name: str, subresource: str, edits: list[tuple[Object, Object]]
    ) -> None:
        if not (live := await self._api.get(kind, name)):
            return
        wanted = _content(live)
        for before, after in reversed(edits):
            if before["metadata"]["uid"] == live["metadata"]["uid"]:
                wanted = reverted(wanted, _content(before), _content(after)) or {}
        if wanted != _content(live):
            stays = {k: v for k, v in live["metadata"].items() if k not in METADATA}
            body = wanted | {"metadata": stays | wanted.get("metadata", {})}
            await self._api.replace(kind, body, *filter(None, [subresource]))


def reverted(live: Any, before: Any, after: Any) -> Any:
    """Put back each field that went from `before` to `after`, unless it has changed since.

    None stands for a field that is absent, and a list is one field.
    """
    if live == after:
        return before
    if before == after or not all(isinstance(e, dict | None) for e in (live, before, after)):
        return live
    live, before, after = (each or {} for each in (live, before, after))
    fields = {k: reverted(live.get(k), before.get(k), after.get(k)) for k in live | before}
    return {key: value for key, value in fields.items() if value is not None} or None


def _content(found: Object) -> Object:
    """The object without the metadata that the server manages, such as its resourceVersion."""
    return found | {"metadata": {k: v for k, v in found["metadata"].items() if k in METADATA}}
