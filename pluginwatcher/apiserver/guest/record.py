"""The record of what `check` has changed on a Node or CSINode, kept in an annotation of it.

The request that makes a change also stores the record, so the record is correct whenever we are
killed. It holds only digests of the written values. Anybody who may write the object can forge the
record, so it only says where to look for our objects, and never proves that one is ours.
docs/real-apiserver.md has the format.
"""

import hashlib
import json
import re
from collections.abc import Mapping
from dataclasses import astuple, dataclass, field, replace
from typing import Any, NamedTuple

from pluginwatcher.apiserver.guest.fields import (
    NODE_IDS,
    OWNERS,
    FieldPath,
    Fields,
    differences,
    fields_of,
    is_field,
    with_fields,
)
from pluginwatcher.apiserver.status import MALFORMED
from pluginwatcher.kube.kinds import Kind
from pluginwatcher.kube.node_ownership import CHALLENGER
from pluginwatcher.kube.objects import node_ids
from pluginwatcher.model.errors import SetupError
from pluginwatcher.model.objects import Object, at

UNDO = "pluginwatcher/undo"
VERSION = 1

_UNDO_PATH = ("metadata", "annotations", UNDO)
_UNRECORDED = (_UNDO_PATH, ("metadata", "annotations", CHALLENGER))
_URL_PART = re.compile(r"([a-z0-9][a-z0-9.-]*)?")


class FieldChange(NamedTuple):
    before: Any
    written: str
    """The digest of the value that we wrote."""


@dataclass(frozen=True)
class UndoRecord:
    changes: Mapping[FieldPath, FieldChange] = field(default_factory=dict)
    collections: frozenset[Kind] = frozenset()
    """The collections that may hold objects with our mark."""

    @classmethod
    def of(cls, found: Object) -> "UndoRecord | None":
        """Read an object's record. None if it has no record, or a damaged one."""
        try:
            stored = json.loads(at(found, *_UNDO_PATH))
            if stored["version"] > VERSION:
                raise SetupError(
                    f"a newer pluginwatcher left the annotation {UNDO} for the Node "
                    f"{found['metadata']['name']}. Check with that version, or choose another "
                    "--node-name"
                )
            changes = {
                tuple(e["path"]): FieldChange(e["before"], e["written"]) for e in stored["fields"]
            }
            record = cls(changes, frozenset(Kind(**each) for each in stored["collections"]))
            fields_of(record.undone(found))  # this raises if a value does not fit its field
            is_sound = all(map(is_field, changes)) and all(map(is_collection, record.collections))
        except MALFORMED:
            return None
        return record if is_sound and stored["version"] == VERSION else None

    def stored_in(self, found: Object) -> Object:
        """The object with this record in it. An empty record is not stored."""
        stored = {
            "version": VERSION,
            "fields": [{"path": path, **each._asdict()} for path, each in self.changes.items()],
            "collections": [vars(each) for each in sorted(self.collections, key=astuple)],
        }
        text = json.dumps(stored, separators=(",", ":"))
        return with_fields(found, {_UNDO_PATH: text if self.changes or self.collections else None})

    def ours_in(self, live: Object) -> dict[FieldPath, FieldChange]:
        """The changes whose fields still hold what we wrote."""
        fields = fields_of(live)
        return {p: c for p, c in self.changes.items() if c.written == _digest(fields.get(p))}

    def after(self, live: Object, new: Object) -> "UndoRecord":
        """The record as it must be after we have replaced `live` with `new`."""
        old, changes = fields_of(live), self.ours_in(live)
        for path, value in differences(old, fields_of(new)).items():
            before = changes.pop(path).before if path in changes else old.get(path)
            if before != value and path not in _UNRECORDED:
                changes[path] = FieldChange(before, _digest(value))
        return replace(self, changes=changes)

    def undone(self, live: Object) -> Object:
        """The object without our changes."""
        # An owner is never put back: the garbage collector deletes an object whose owner is gone.
        fields: Fields = {
            path: change.before
            for path, change in self.ours_in(live).items()
            if path[:2] != OWNERS or change.before is None
        }
        result = with_fields(live, {p: v for p, v in fields.items() if p != NODE_IDS})
        if NODE_IDS in fields:
            # The annotation's entries were restored one by one above. Restore its old text too if
            # that has the same entries, or if one of the two texts cannot be parsed.
            as_spelled = with_fields(result, {NODE_IDS: fields[NODE_IDS]})
            old_ids, ids = node_ids(as_spelled), node_ids(result)
            if old_ids == ids or None in (old_ids, ids):
                return as_spelled
        return result


def is_collection(kind: Kind) -> bool:
    """Whether the kind's URL is that of a collection. A forged record must not lead elsewhere."""
    return bool(kind.plural and kind.version) and all(map(_URL_PART.fullmatch, astuple(kind)))


def _digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]
