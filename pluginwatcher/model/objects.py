"""API objects as plain dicts, and JSON merge patches on them."""

import copy
from collections.abc import Mapping
from typing import Any

Object = dict[str, Any]


def at(value: Object | None, *keys: str) -> Any:
    """A nested field's value, or an empty dict if it is missing or empty."""
    found: Any = value or {}
    for key in keys:
        found = found.get(key) or {}
    return found


def containers_of(spec: Object) -> list[Object]:
    """The containers in a pod's spec, with its init containers first."""
    return [*at(spec, "initContainers"), *at(spec, "containers")]


def statuses_of(pod: Object) -> list[Object]:
    """The statuses of a pod's containers, with those of its init containers first."""
    status = at(pod, "status")
    return [*at(status, "initContainerStatuses"), *at(status, "containerStatuses")]


def merged(target: Object, patch: Mapping[str, Any]) -> Object:
    result = {key: old if key in patch else copy.deepcopy(old) for key, old in target.items()}
    for key, value in patch.items():
        if value is None:
            result.pop(key, None)
        else:
            result[key] = merged(at(result, key), value) if isinstance(value, dict) else value
    return result


def changes(live: Object, wanted: Mapping[str, Any]) -> Object:
    """The part of a merge patch that would change something."""
    patch = {}
    for key, value in wanted.items():
        if isinstance(value, dict):
            if inner := changes(at(live, key), value):
                patch[key] = inner
        elif live.get(key) != value:
            patch[key] = value
    return patch
