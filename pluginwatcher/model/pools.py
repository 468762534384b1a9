"""A small model of the DRA scheduler: it finds a node's usable devices, and allocates a claim.

There is no CEL, so there are no selectors and no constraints, and shared counters are not counted.
"""

import uuid
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from pluginwatcher.model.release import Release
from pluginwatcher.model.rules import Finding, Severity, finding
from pluginwatcher.model.text import plural, quote, quote_all

REQUEST = "devices"
"""The name of the one request in our claims."""
MOST_DEVICES = 32
"""The most devices in one claim. The API server refuses more."""

_Object = Mapping[str, Any]


@dataclass(frozen=True)
class Device:
    driver: str
    pool: str
    name: str
    published: _Object = field(default_factory=dict, compare=False, repr=False)


@dataclass(frozen=True)
class Offer:
    devices: tuple[Device, ...]
    faults: tuple[Finding, ...]
    """What is wrong with the driver's pools."""
    why_none: str
    """Why there is no device, unless `faults` says so."""


def offer(
    slices: Iterable[_Object], driver: str, node: str, labels: Mapping[str, str], release: Release
) -> Offer:
    """The devices in this driver's ResourceSlices that a pod on this node could be allocated."""
    specs = [each["spec"] for each in slices]
    pools = defaultdict(list)
    for spec in (each for each in specs if each["driver"] == driver):
        pools[spec["pool"]["name"]].append(spec)
    devices: list[Device] = []
    faults = []
    for name, pool in sorted(pools.items()):
        generation = max(spec["pool"].get("generation", 0) for spec in pool)
        current = [spec for spec in pool if spec["pool"].get("generation", 0) == generation]
        here = [s for s in current if s.get("perDeviceNodeSelection") or _selects(s, node, labels)]
        listed = [(spec, device) for spec in here for device in spec.get("devices") or ()]
        counts = Counter(device["name"] for _, device in listed)
        if repeated := [device for device, count in counts.items() if count > 1]:
            message = f"several slices of the pool {quote(name)} have {quote_all(repeated)}"
            faults.append(finding("dra-device-duplicate", driver, message))
            continue
        if here and len(current) != (declared := here[0]["pool"]["resourceSliceCount"]):
            message = (
                f"the pool {quote(name)} has {plural(len(current), 'slice')} of generation "
                f"{generation}, but its resourceSliceCount is {declared}"
            )
            is_skipped = release.skips_incomplete_pools
            severity: Severity = "error" if is_skipped else "warning"
            faults.append(finding("dra-pool-incomplete", driver, message, severity))
            if is_skipped:
                continue
        devices += [
            Device(driver, name, device["name"], device)
            for spec, device in listed
            if not spec.get("perDeviceNodeSelection") or _selects(device, node, labels)
            if not _is_tainted(device)
        ]
    why_none = "" if devices or faults else _why_none(specs, driver, node, labels)
    return Offer(tuple(devices), tuple(faults), why_none)


def allocated_claim(
    name: str, namespace: str, devices: Sequence[Device], parameters: _Object | None = None
) -> dict[str, Any]:
    """A ResourceClaim as the scheduler leaves it, reserved for a pod that has the claim's name."""
    driver = devices[0].driver
    exactly = {"deviceClassName": driver.lower(), "allocationMode": "ExactCount"}
    wanted: dict[str, Any] = {
        "requests": [{"name": REQUEST, "exactly": exactly | {"count": len(devices)}}]
    }
    given: dict[str, Any] = {"results": [_result(device) for device in devices]}
    if parameters is not None:
        config = {"requests": [REQUEST], "opaque": {"driver": driver, "parameters": parameters}}
        wanted["config"], given["config"] = [config], [config | {"source": "FromClaim"}]
    return {
        "apiVersion": "resource.k8s.io/v1",
        "kind": "ResourceClaim",
        "metadata": {"namespace": namespace, "name": name},
        "spec": {"devices": wanted},
        "status": {
            "allocation": {"devices": given},
            "reservedFor": [{"resource": "pods", "name": name, "uid": str(uuid.uuid4())}],
        },
    }


def _result(device: Device) -> dict[str, Any]:
    result: dict[str, Any] = {"request": REQUEST, "driver": device.driver, "pool": device.pool}
    result["device"] = device.name
    if device.published.get("allowMultipleAllocations"):
        # A request that names no amount consumes the policy's default, or else everything.
        result["shareID"] = str(uuid.uuid4())
        result["consumedCapacity"] = {
            name: capacity.get("requestPolicy", {}).get("default", capacity["value"])
            for name, capacity in device.published.get("capacity", {}).items()
        }
    return result


def _is_tainted(device: _Object) -> bool:
    return any(t.get("effect") in ("NoSchedule", "NoExecute") for t in device.get("taints") or ())


def _selects(holder: _Object, node: str, labels: Mapping[str, str]) -> bool:
    """Whether a slice, or a device that chooses its own nodes, is available on this one."""
    for term in (holder.get("nodeSelector") or {}).get("nodeSelectorTerms") or ():
        met = [_meets(each, labels) for each in term.get("matchExpressions") or ()]
        met += [_meets(each, {"metadata.name": node}) for each in term.get("matchFields") or ()]
        if met and all(met):
            return True
    return bool(holder.get("allNodes")) or holder.get("nodeName") == node


def _meets(requirement: _Object, labels: Mapping[str, str]) -> bool:
    value, values = labels.get(requirement.get("key", "")), requirement.get("values") or []
    match operator := str(requirement.get("operator")):
        case "In" | "NotIn":
            return (value in values) == (operator == "In")
        case "Exists" | "DoesNotExist":
            return (value is not None) == (operator == "Exists")
    try:
        difference = int(value or "") - int(values[0])
    except (ValueError, IndexError):
        return False
    return difference > 0 if operator == "Gt" else difference < 0


def _why_none(specs: list[_Object], driver: str, node: str, labels: Mapping[str, str]) -> str:
    own = [spec for spec in specs if spec["driver"] == driver]
    here = [s for s in own if s.get("perDeviceNodeSelection") or _selects(s, node, labels)]
    if any(spec.get("devices") for spec in here):
        return "each of its devices is tainted, is for another node, or is of an old generation"
    if here:
        return "its ResourceSlices list no device"
    if others := sorted({spec["nodeName"] for spec in own if spec.get("nodeName")}):
        return f"its ResourceSlices are for {quote_all(others)}, but this node is {quote(node)}"
    if own:
        return "the nodeSelector of its ResourceSlices does not select this node"
    if others := sorted({spec["driver"] for spec in specs if _selects(spec, node, labels)}):
        return f"no ResourceSlice has its name: the node's are of {quote_all(others)}"
    return "it has published no ResourceSlice"
