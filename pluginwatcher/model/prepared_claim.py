"""ResourceClaims as a kubelet knows them: which they are, and what their drivers made of them."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self


@dataclass(frozen=True)
class PreparedDevice:
    """One device of a driver's reply, which the kubelet takes on trust."""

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
    """Those of every reply so far, since a repeated prepare adds to them."""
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
        """Those that the container gets. A device that names no request is for all of them."""
        request = self.request
        return [d for d in self.devices if not (request and d.requests) or request in d.requests]

    def cdi_ids(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(id_ for each in self.wanted_devices() for id_ in each.cdi_ids))
