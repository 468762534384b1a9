"""A ResourceClaim as a kubelet caches it: its identity, and the devices that drivers prepared."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self


@dataclass(frozen=True)
class PreparedDevice:
    """One device of a NodePrepareResources reply. The kubelet does not validate it."""

    driver: str
    pool: str
    name: str
    requests: tuple[str, ...]
    cdi_ids: tuple[str, ...]


@dataclass(frozen=True)
class PreparedClaim:
    namespace: str
    name: str
    uid: str
    drivers: tuple[str, ...]
    devices: tuple[PreparedDevice, ...] = ()
    """The devices of every reply so far. Preparing a claim again adds to them."""
    request: str = ""
    """The request that a container names, if it does not want them all."""

    @classmethod
    def of(cls, claim: Mapping[str, Any]) -> Self:
        """An allocated ResourceClaim that no driver has answered for yet."""
        metadata = claim["metadata"]
        results = claim["status"]["allocation"].get("devices", {}).get("results") or ()
        drivers = tuple(dict.fromkeys(result["driver"] for result in results))
        return cls(metadata["namespace"], metadata["name"], metadata["uid"], drivers)

    def for_request(self, request: str) -> Self:
        return replace(self, request=request)

    def wanted_devices(self) -> list[PreparedDevice]:
        """The devices that the container gets.

        One that names no request belongs to every request.
        """
        request = self.request
        return [d for d in self.devices if not (request and d.requests) or request in d.requests]

    def cdi_ids(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(id_ for each in self.wanted_devices() for id_ in each.cdi_ids))
