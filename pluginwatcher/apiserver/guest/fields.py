"""Splits a Node or CSINode into single fields, each of which may have a different writer.

A label is a field, and so is one taint, one driver of a CSINode and one entry of the node ID
annotation. None stands for a field that is absent. No function changes its argument.
"""

import copy
from collections.abc import Iterator, Mapping
from typing import Any

from pluginwatcher.kube.objects import NODE_ID, node_ids, node_ids_text
from pluginwatcher.model.objects import Object, at

FieldPath = tuple[str, ...]
Fields = dict[FieldPath, Any]

NODE_IDS = ("metadata", "annotations", NODE_ID)
"""The path of the node ID annotation's text. Each of its entries is a field below this path."""
OWNERS = ("metadata", "ownerReferences")
METADATA = ("labels", "annotations", "ownerReferences", "finalizers")
"""The parts of the metadata that clients write. The server manages the others."""

_LIST_KEYS: dict[FieldPath, tuple[str, ...]] = {
    OWNERS: ("uid",),
    ("metadata", "finalizers"): (),
    ("spec", "drivers"): ("name",),
    ("spec", "taints"): ("key", "effect"),
    ("status", "addresses"): ("type", "address"),
    ("status", "conditions"): ("type",),
}
"""The lists whose items have different writers, each with the keys that identify an item.

Any other list counts as one field.
"""
_SET_ONCE = (("spec", "podCIDR"), ("spec", "podCIDRs"), ("spec", "providerID"))
"""The API server does not allow these to be changed once they are set."""


def is_field(path: FieldPath) -> bool:
    """Whether a client can set the field at this path, and later restore it."""
    if path[:1] == ("metadata",):
        return len(path) > 2 and path[1] in METADATA
    return len(path) > 1 and path[0] in ("spec", "status") and path not in _SET_ONCE


def fields_of(found: Object) -> Fields:
    fields = {path: value for path, value in _leaves((), found) if is_field(path)}
    return fields | {(*NODE_IDS, name): id_ for name, id_ in (node_ids(found) or {}).items()}


def differences(old: Fields, new: Fields) -> Fields:
    """The new value of each field that differs."""
    return {path: new.get(path) for path in old | new if old.get(path) != new.get(path)}


def with_fields(found: Object, fields: Mapping[FieldPath, Any]) -> Object:
    result = copy.deepcopy(found)
    for path, value in fields.items():
        parent, key = path[:-1], path[-1]
        if parent == NODE_IDS:
            ids = node_ids(result)
            if ids is not None and ids.get(key) != value:
                _put(result, parent, node_ids_text(_with_item(ids, key, value)))
        elif parent in _LIST_KEYS:
            items = _with_item(_by_key(parent, at(result, *parent)), key, value)
            _put(result, parent, list(items.values()) or None)
        else:
            _put(result, path, value)
    return result


def _leaves(path: FieldPath, value: Any) -> Iterator[tuple[FieldPath, Any]]:
    if path in _LIST_KEYS:
        yield from (((*path, key), item) for key, item in _by_key(path, value or ()).items())
    elif isinstance(value, dict):
        for key, inner in value.items():
            yield from _leaves((*path, key), inner)
    elif value is not None:
        yield path, value


def _by_key(path: FieldPath, items: Any) -> Object:
    keys = _LIST_KEYS[path]
    return {":".join(each.get(k, "") for k in keys) if keys else each: each for each in items}


def _with_item(items: Object, key: str, value: Any) -> Object:
    return {k: v for k, v in (items | {key: value}).items() if v is not None}


def _put(holder: Object, path: FieldPath, value: Any) -> None:
    key, *rest = path
    if rest:
        inner = holder.get(key) or {}
        _put(inner, tuple(rest), value)
        value = inner or None
    if value is None:
        holder.pop(key, None)
    else:
        holder[key] = value
