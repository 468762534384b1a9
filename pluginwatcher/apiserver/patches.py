"""Merge, strategic merge and JSON patches, as far as node plugins use them.

No public function here changes its arguments.
"""

import copy
from typing import Any

from pluginwatcher.apiserver.status import StatusError, Unserved
from pluginwatcher.model.objects import Object

_MERGE_KEYS = {
    **dict.fromkeys(("conditions", "addresses"), "type"),
    **dict.fromkeys(("containers", "initContainers", "env", "volumes", "drivers"), "name"),
    "ownerReferences": "uid",
    "reservedFor": "uid",
}
"""The lists that a strategic patch merges, each with the field that identifies an item."""
_REMOVE_FROM = "$deleteFromPrimitiveList/"


def merge_patch(target: Any, patch: Any, *, is_strategic: bool = False) -> Any:
    if not isinstance(patch, dict):
        return patch
    directive = patch.get("$patch") if is_strategic else None
    if directive == "delete":
        return {}
    result = dict(target) if isinstance(target, dict) and directive != "replace" else {}
    for key, value in patch.items():
        if is_strategic and key.startswith(_REMOVE_FROM):
            name = key.removeprefix(_REMOVE_FROM)
            result[name] = [each for each in result.get(name) or () if each not in value]
        elif is_strategic and key.startswith("$"):
            if key != "$patch" and not key.startswith("$setElementOrder/"):
                raise Unserved(400, f"pluginwatcher does not know the patch directive {key}")
        elif value is None:
            result.pop(key, None)
        elif is_strategic and isinstance(value, list):
            result[key] = _merged_list(key, result.get(key) or [], value)
        else:
            result[key] = merge_patch(result.get(key), value, is_strategic=is_strategic)
    return result


def _merged_list(name: str, old: list[Any], patch: list[Any]) -> list[Any]:
    if name == "finalizers":
        return list(dict.fromkeys([*patch, *old]))
    if not (key := _MERGE_KEYS.get(name)):
        return patch
    items = {} if {"$patch": "replace"} in patch else {each[key]: each for each in old}
    for each in (each for each in patch if each != {"$patch": "replace"}):
        items[each[key]] = merge_patch(items.get(each[key]), each, is_strategic=True)
    return [each for each in items.values() if each]


def json_patch(target: Object, operations: Any) -> Any:
    if not isinstance(operations, list):
        raise StatusError(400, "a JSON patch must be a list of operations")
    root = {"": copy.deepcopy(target)}
    try:
        for each in operations:
            _apply(root, each)
        return root[""]
    except (LookupError, TypeError, ValueError, AttributeError):
        raise StatusError(
            422, "an operation of the JSON patch does not apply to the object"
        ) from None


def _apply(root: Object, operation: Object) -> None:
    op, value = operation["op"], operation.get("value")
    if op in ("move", "copy"):
        holder, key = _place(root, operation["from"])
        value = holder.pop(key) if op == "move" else copy.deepcopy(holder[key])
    holder, key = _place(root, operation["path"])
    is_list = isinstance(holder, list)
    if op == "remove":
        del holder[key]
    elif op == "test":
        if (holder[key] if is_list else holder.get(key)) != value:
            raise ValueError(op)
    elif op not in ("add", "move", "copy", "replace") or (is_list and key > len(holder)):
        raise ValueError(op)
    elif is_list and op != "replace":
        holder.insert(key, value)
    else:
        holder[key] = value


def _place(holder: Any, pointer: str) -> tuple[Any, Any]:
    """The dict or list that a JSON pointer leads into, and the key or index there."""

    def key_for(word: str) -> str | int:
        if isinstance(holder, list):
            return len(holder) if word == "-" else int(word)
        return word.replace("~1", "/").replace("~0", "~")

    *parents, last = pointer.split("/")
    for word in parents:
        holder = holder[key_for(word)]
    return holder, key_for(last)
