"""Finds the devices that a driver's pools offer a node, and whether one has room beside others."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from fractions import Fraction
from functools import cached_property
from typing import Any

from pluginwatcher.model.quantity import parse_quantity
from pluginwatcher.model.release import Release
from pluginwatcher.model.rules import Finding, Severity, finding
from pluginwatcher.model.text import plural, quote, quote_all

_Object = Mapping[str, Any]
_Counters = Mapping[tuple[str, str], Fraction]
"""Amounts, by the names of a counter set and of a counter."""


@dataclass(frozen=True)
class Device:
    driver: str
    pool: str
    name: str
    published: _Object = field(default_factory=dict, compare=False, repr=False)
    pool_counters: _Counters = field(default_factory=dict, compare=False, repr=False)

    @cached_property
    def counters(self) -> _Counters:
        """What it takes of its pool's shared counters while it is allocated."""
        return _counters(self.published.get("consumesCounters") or (), "counterSet")

    @property
    def is_shareable(self) -> bool:
        return bool(self.published.get("allowMultipleAllocations"))

    @property
    def share(self) -> dict[str, str]:
        """A request that names no amount consumes the policy's default, or else everything."""
        return {
            name: (capacity.get("requestPolicy") or {}).get("default", capacity["value"])
            for name, capacity in (self.published.get("capacity") or {}).items()
        }


@dataclass(frozen=True)
class Offer:
    """What one driver's ResourceSlices offer one node."""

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
        counters = _counters((c for s in current for c in s.get("sharedCounters") or ()), "name")
        devices += [
            Device(driver, name, device["name"], device, counters)
            for spec, device in listed
            if not spec.get("perDeviceNodeSelection") or _selects(device, node, labels)
            if not _is_tainted(device)
        ]
    devices = [each for each in devices if has_room(each, ())]
    why_none = "" if devices or faults else _why_none(specs, driver, node, labels)
    return Offer(tuple(devices), tuple(faults), why_none)


def is_misaddressed(slices: Iterable[_Object], driver: str, node: str) -> bool:
    """Whether devices are published, but all under another name or for another node."""
    specs = [each["spec"] for each in slices if each["spec"].get("devices")]
    return bool(specs) and all(
        spec["driver"] != driver or spec.get("nodeName", node) != node for spec in specs
    )


def has_room(device: Device, taken: Sequence[Device]) -> bool:
    """Whether it can be allocated too. `taken` has a shareable device once for each share."""
    if device in taken:  # its counters are consumed only once
        shares, capacity = taken.count(device) + 1, device.published.get("capacity") or {}
        return device.is_shareable and all(
            shares * _amount(share) <= _amount(capacity[name]["value"])
            for name, share in device.share.items()
        )
    pool = {each for each in (*taken, device) if each.driver == device.driver}
    users = [each.counters for each in pool if each.pool == device.pool]
    return all(
        sum(each.get(key, 0) for each in users) <= device.pool_counters.get(key, 0)
        for key in device.counters
    )


def _counters(sets: Iterable[_Object], name_key: str) -> _Counters:
    return {
        (each[name_key], name): _amount(counter.get("value", 0))
        for each in sets
        for name, counter in each["counters"].items()
    }


def _amount(quantity: object) -> Fraction:
    return parse_quantity(str(quantity)) or Fraction(0)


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
        return (
            "each of its devices is tainted, is for another node, is of an old generation, "
            "or needs more of a shared counter than its pool has"
        )
    if here:
        return "its ResourceSlices list no device"
    if others := sorted({spec["nodeName"] for spec in own if spec.get("nodeName")}):
        return f"its ResourceSlices are for {quote_all(others)}, but this node is {quote(node)}"
    if own:
        return "the nodeSelector of its ResourceSlices does not select this node"
    if others := sorted({spec["driver"] for spec in specs if _selects(spec, node, labels)}):
        return f"no ResourceSlice has its name: the node's are of {quote_all(others)}"
    return "it has published no ResourceSlice"
