"""Validates the spec of a v1 ResourceSlice as the API server does.

Each error begins with the field's path, as the server's do. The end-to-end tests compare them.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from pluginwatcher.model.text import quote
from pluginwatcher.model.validation import is_dns_label, is_label_key, is_label_value, is_subdomain

Fields = Mapping[str, Any]

_IDENTIFIER = re.compile(r"[A-Za-z_][A-Za-z0-9_]{0,31}")
_NUMBER = r"(0|[1-9][0-9]*)"
_PRERELEASE = rf"({_NUMBER}|[0-9]*[A-Za-z-][0-9A-Za-z-]*)"
SEMVER = re.compile(
    rf"{_NUMBER}\.{_NUMBER}\.{_NUMBER}(-{_PRERELEASE}(\.{_PRERELEASE})*)?"
    r"(\+[0-9A-Za-z-]+(\.[0-9A-Za-z-]+)*)?"
)
_NODE_SELECTION = ("nodeName", "nodeSelector", "allNodes")
_VALUE_COUNTS = {
    **dict.fromkeys(("In", "NotIn"), range(1, 2**31)),
    **dict.fromkeys(("Exists", "DoesNotExist"), range(1)),
    **dict.fromkeys(("Gt", "Lt"), range(1, 2)),
}


def slice_errors(spec: Fields) -> list[str]:
    """The spec must already be pruned, so that it has only known fields of the right types."""
    return list(_spec(spec))


def immutable_errors(old: Fields, new: Fields) -> list[str]:
    def fixed(spec: Fields) -> dict[str, object]:
        named = {key: spec.get(key) for key in ("driver", "nodeName")}
        return named | {"pool.name": spec["pool"].get("name")}

    changed = (path for path, value in fixed(new).items() if value != fixed(old)[path])
    return [f"spec.{path}: Invalid value: field is immutable" for path in changed]


def _spec(spec: Fields) -> Iterator[str]:
    pool, devices = spec.get("pool", {}), spec.get("devices", [])
    if not _is_driver(driver := spec.get("driver", "")):
        yield _invalid("spec.driver", driver, "must be a DNS subdomain of at most 63 characters")
    if len(name := pool.get("name", "")) > 253 or not all(map(is_subdomain, name.split("/"))):
        yield _invalid("spec.pool.name", name, "must be DNS subdomains joined by /, at most 253")
    for key, least in (("generation", 0), ("resourceSliceCount", 1)):
        if pool.get(key, 0) < least:
            yield _invalid(f"spec.pool.{key}", pool.get(key, 0), f"must be at least {least}")
    yield from _node_selection("spec", spec, (*_NODE_SELECTION, "perDeviceNodeSelection"))
    yield from _too_many("spec.devices", devices, 64 if any(map(_is_advanced, devices)) else 128)
    yield from _names("spec.devices", devices, "name")
    for n, device in enumerate(devices):
        yield from _device(f"spec.devices[{n}]", device, spec)
    sets = spec.get("sharedCounters", [])
    if sets and devices:
        yield "spec: Invalid value: only one of `sharedCounters` or `devices` is allowed"
    yield from _counter_sets("spec.sharedCounters", sets, "name", 8)


def _device(path: str, device: Fields, spec: Fields) -> Iterator[str]:
    attributes, capacity = device.get("attributes", {}), device.get("capacity", {})
    if (count := len(attributes) + len(capacity)) > 32:
        yield _invalid(path, count, "attributes and capacities together must not exceed 32")
    for field, keys in (("attributes", attributes), ("capacity", capacity)):
        for key in (key for key in keys if not _is_qualified(key)):
            rule = "must be [domain/]id, where the id is a C identifier of at most 32 characters"
            yield _invalid(f"{path}.{field}[{key}]", key, rule)
    for key, attribute in attributes.items():
        yield from _attribute(f"{path}.attributes[{key}]", attribute)
    if spec.get("perDeviceNodeSelection"):
        yield from _node_selection(path, device, _NODE_SELECTION)
    elif any(key in device for key in _NODE_SELECTION):
        yield f"{path}: Invalid value: a device selects nodes only with `perDeviceNodeSelection`"
    yield from _too_many(f"{path}.taints", taints := device.get("taints", []), 16)
    for n, taint in enumerate(taints):
        if not (is_label_key(taint.get("key", "")) and is_label_value(taint.get("value", ""))):
            yield _invalid(f"{path}.taints[{n}]", taint.get("key", ""), "must be a valid label")
        if (effect := taint.get("effect", "")) not in ("None", "NoSchedule", "NoExecute"):
            yield _invalid(f"{path}.taints[{n}].effect", effect, "is not supported")
    consumed = device.get("consumesCounters", [])
    yield from _counter_sets(f"{path}.consumesCounters", consumed, "counterSet", 2)


def _attribute(path: str, attribute: Fields) -> Iterator[str]:
    if len(attribute) != 1:
        yield f"{path}: Invalid value: exactly one value must be specified"
    for key in (key for key in ("string", "version") if key in attribute):
        if len(attribute[key].encode(errors="replace")) > 64:
            yield f"{path}.{key}: Too long: may not be more than 64 bytes"
        elif key == "version" and not SEMVER.fullmatch(attribute[key]):
            yield _invalid(f"{path}.{key}", attribute[key], "must be a version by semver.org 2.0.0")


def _node_selection(path: str, holder: Fields, keys: Sequence[str]) -> Iterator[str]:
    if "nodeName" in holder and not is_subdomain(holder["nodeName"]):
        yield _invalid(f"{path}.nodeName", holder["nodeName"], "must be a DNS subdomain")
    for key in (key for key in keys if holder.get(key) is False):
        yield _invalid(f"{path}.{key}", "false", "must be either unset or set to true")
    if "nodeSelector" in holder:
        terms_path = f"{path}.nodeSelector.nodeSelectorTerms"
        terms = holder["nodeSelector"].get("nodeSelectorTerms", [])
        if len(terms) != 1:
            yield f"{terms_path}: Invalid value: must have exactly one term"
        for term in terms:
            yield from _term(terms_path, term)
    if sum(key in holder for key in keys) != 1:
        yield f"{path}: Invalid value: exactly one of {', '.join(keys)} is required"


def _term(path: str, term: Fields) -> Iterator[str]:
    for each in term.get("matchExpressions", []):
        key, values = each.get("key", ""), each.get("values", [])
        fits = len(values) in _VALUE_COUNTS.get(each.get("operator"), ())
        if not (fits and is_label_key(key) and all(map(is_label_value, values))):
            yield _invalid(path, key, "must be a label, with an operator and values that fit it")
    for each in term.get("matchFields", []):
        key, values = each.get("key", ""), each.get("values", [])
        fits = each.get("operator") in ("In", "NotIn") and len(values) == 1
        if not (fits and key == "metadata.name" and is_subdomain(values[0])):
            yield _invalid(path, key, "must be metadata.name, with In or NotIn and one node's name")


def _counter_sets(path: str, sets: Sequence[Fields], key: str, most: int) -> Iterator[str]:
    yield from _too_many(path, sets, most)
    yield from _names(path, sets, key)
    for n, each in enumerate(sets):
        counters = each.get("counters", {})
        if not (0 < len(counters) <= 32 and all(map(is_dns_label, counters))):
            yield f"{path}[{n}].counters: Invalid value: must be 1 to 32, named by DNS labels"


def _names(path: str, items: Sequence[Fields], key: str) -> Iterator[str]:
    seen = set()
    for n, name in enumerate(each.get(key, "") for each in items):
        if not is_dns_label(name):
            rule = "must be a DNS label: at most 63 lower case letters, digits and -"
            yield _invalid(f"{path}[{n}].{key}", name, rule)
        elif name in seen:
            yield f"{path}[{n}].{key}: Duplicate value: {quote(name)}"
        seen.add(name)


def _too_many(path: str, items: Sequence[object], most: int) -> Iterator[str]:
    if len(items) > most:
        yield f"{path}: Too many: {len(items)}: must have at most {most} items"


def _invalid(path: str, value: object, rule: str) -> str:
    return f"{path}: Invalid value: {quote(str(value))}: {rule}"


def _is_advanced(device: Fields) -> bool:
    return bool(device.get("taints") or device.get("consumesCounters"))


def _is_driver(name: str) -> bool:
    return len(name) <= 63 and is_subdomain(name.lower())


def _is_qualified(key: str) -> bool:
    *domains, identifier = key.split("/")
    # The API server validates only keys that have at most one slash.
    is_valid = all(map(_is_driver, domains)) and bool(_IDENTIFIER.fullmatch(identifier))
    return is_valid or len(domains) > 1
