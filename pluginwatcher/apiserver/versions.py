"""Converts DRA objects between v1, in which they are stored, and the older API versions."""

import copy
from collections.abc import Iterator

from pluginwatcher.model.objects import Object, at
from pluginwatcher.model.release import Release

_FLAT = ("v1beta1", "v1alpha3")
"""In these versions, a device has its fields under `basic`, and a request has no `exactly`."""
_GATED_IN_SPEC = ("perDeviceNodeSelection", "sharedCounters")
_ALWAYS_IN_DEVICE = ("name", "attributes", "capacity")


def to_v1(given: Object) -> Object:
    """Objects of other groups are returned as they are."""
    group, _, version = given["apiVersion"].rpartition("/")
    if group != "resource.k8s.io":
        return given
    result = copy.deepcopy(given) | {"apiVersion": f"{group}/v1"}
    if version in _FLAT:
        for device in _devices(result):
            device.update(device.pop("basic", None) or {})
            if version == "v1alpha3" and "capacity" in device:
                device["capacity"] = {k: {"value": v} for k, v in device["capacity"].items()}
        for request in _requests(result):
            if "firstAvailable" not in request:
                request["exactly"] = {k: request.pop(k) for k in list(request) if k != "name"}
    return result


def in_version(held: Object, api_version: str) -> Object:
    group, _, version = api_version.rpartition("/")
    if group != "resource.k8s.io" or version not in _FLAT:
        return held | {"apiVersion": api_version}
    result = copy.deepcopy(held) | {"apiVersion": api_version}
    for device in _devices(result):
        if version == "v1alpha3" and "capacity" in device:
            device["capacity"] = {k: v["value"] for k, v in device["capacity"].items()}
        device["basic"] = {k: device.pop(k) for k in list(device) if k != "name"}
    for request in _requests(result):
        request.update(request.pop("exactly", {}))
    return result


def drop_gated_fields(spec: Object, release: Release) -> None:
    """Remove the fields of a slice that this release's API server drops with its default gates.

    Those that every release drops, such as list attributes, are not even read from a request.
    """
    found = [(holder, key) for holder, key in _gated(spec) if key in holder]
    if found and not release.keeps_newer_slice_fields:
        for holder, key in found:
            del holder[key]


def _gated(spec: Object) -> Iterator[tuple[Object, str]]:
    """Each place where a slice may have a field whose gate is on from 1.36: parent and key."""
    yield from ((spec, key) for key in _GATED_IN_SPEC)
    for device in at(spec, "devices"):
        yield from ((device, key) for key in device if key not in _ALWAYS_IN_DEVICE)
        yield from ((each, "requestPolicy") for each in at(device, "capacity").values())


def _devices(found: Object) -> list[Object]:
    return list(at(found, "spec", "devices")) if found["kind"] == "ResourceSlice" else []


def _requests(found: Object) -> list[Object]:
    paths = {"ResourceClaim": ["spec"], "ResourceClaimTemplate": ["spec", "spec"]}
    path = paths.get(found["kind"])
    return list(at(found, *path, "devices", "requests")) if path else []
