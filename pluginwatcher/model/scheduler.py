"""Allocates a claim of one request as the DRA scheduler does. This is pure.

The end-to-end tests compare it with the real scheduler.
"""

import uuid
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Any

from pluginwatcher.model.cel import Undecided
from pluginwatcher.model.device_classes import DeviceClass
from pluginwatcher.model.pools import Device, has_room

REQUEST = "devices"
"""The name of the one request in our claims."""
MOST_DEVICES = 32
"""The most devices in one claim. The API server refuses more."""
_MOST_TRIES = 20_000


def choose(
    devices: Sequence[Device],
    count: int,
    taken: Sequence[Device] = (),
    selects: Callable[[Device], bool] = lambda _: True,
) -> list[Device] | None:
    """The first selected devices that fit beside those that are taken, or None if there are none.

    `taken` has a shareable device once for each share. As in the scheduler, a selector sees a
    device only when its turn comes, so it cannot fail on one that is taken or not needed. One claim
    may get several shares of a device.
    """
    free = [each for each in devices if each.is_shareable or each not in taken]
    is_selected, tries = cache(selects), iter(range(_MOST_TRIES))

    def extend(chosen: list[Device], start: int) -> list[Device] | None:
        if len(chosen) == count:
            return chosen
        for index, device in enumerate(free[start:], start):
            if next(tries, None) is None:
                raise Undecided(f"{_MOST_TRIES} tries have found no {count} devices that fit")
            fits = is_selected(device) and has_room(device, [*taken, *chosen])
            if fits and (whole := extend([*chosen, device], index + (not device.is_shareable))):
                return whole
            if fits and not device.counters:
                break  # it takes nothing from the others, so they cannot do better without it
        return None

    return extend([], 0)


def allocated_claim(
    name: str,
    namespace: str,
    devices: Sequence[Device],
    device_class: DeviceClass | None = None,
    parameters: Mapping[str, Any] | None = None,
) -> dict[str, Any]:
    """A ResourceClaim as the scheduler leaves it, reserved for a pod that has the claim's name."""
    driver = devices[0].driver
    device_class = device_class or DeviceClass(driver.lower())
    exactly = {"deviceClassName": device_class.name, "allocationMode": "ExactCount"}
    wanted: dict[str, Any] = {
        "requests": [{"name": REQUEST, "exactly": exactly | {"count": len(devices)}}]
    }
    config = [{"source": "FromClass", "requests": [REQUEST], **c} for c in device_class.config]
    if parameters is not None:
        own = {"requests": [REQUEST], "opaque": {"driver": driver, "parameters": parameters}}
        wanted["config"] = [own]
        config.append({"source": "FromClaim", **own})
    given = {"results": list(map(_result, devices))} | ({"config": config} if config else {})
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
    if device.is_shareable:
        result["shareID"] = str(uuid.uuid4())
        if device.share:
            result["consumedCapacity"] = device.share
    return result
