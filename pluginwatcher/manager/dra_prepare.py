"""Prepares and unprepares a pod's ResourceClaims, and reads the replies as the kubelet does.

As with the kubelet's checkpoint, the claims and their pods are remembered across a restart. Whether
a claim is prepared is not remembered, so the next pod that uses it prepares it again.
"""

import asyncio
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from pluginwatcher.manager.dra import DraHandler
from pluginwatcher.model.errors import Refusal, Shortage
from pluginwatcher.model.prepared_claim import PreparedClaim, PreparedDevice
from pluginwatcher.model.text import quote, quote_all
from pluginwatcher.rpc.connection import CallError
from pluginwatcher.rpc.messages import dra

_PREPARE, _UNPREPARE = "NodePrepareResources", "NodeUnprepareResources"


class WrongClaims(Refusal):
    """A reply omits a requested claim or has an unknown one, which no driver does on purpose."""


@dataclass
class _CachedClaim:
    claim: PreparedClaim
    pods: set[str] = field(default_factory=set)
    is_prepared: bool = False


class ClaimPreparer:
    """The methods raise Refusal where a kubelet would leave the pod waiting and retry."""

    def __init__(self) -> None:
        self._cache: dict[str, _CachedClaim] = {}

    def restart(self, drivers: DraHandler) -> None:
        self.drivers = drivers
        self._lock = asyncio.Lock()
        for cached in self._cache.values():
            cached.is_prepared = False

    def of_pod(self, pod_uid: str) -> list[PreparedClaim]:
        return [cached.claim for cached in self._cache.values() if pod_uid in cached.pods]

    def is_held(self, claim_uid: str) -> bool:
        return claim_uid in self._cache

    async def prepare(
        self, pod_uid: str, claims: Sequence[Mapping[str, Any]], *, again: bool = False
    ) -> list[PreparedClaim]:
        """Each driver gets one call, with those of the claims that are not prepared yet.

        With `again`, prepared claims are sent too, as a kubelet does after another claim of the pod
        has failed.
        """
        async with self._lock:
            wanted = {each.uid: each for each in (self._admitted(pod_uid, c) for c in claims)}
            cached = [
                self._cache.setdefault(uid, _CachedClaim(claim)) for uid, claim in wanted.items()
            ]
            for each in cached:
                each.pods.add(pod_uid)
            due = [each for each in cached if again or not each.is_prepared]
            for driver, batch in _by_driver(each.claim for each in due).items():
                for uid, devices in (await self.send_prepare(driver, batch)).items():
                    claim = self._cache[uid].claim
                    self._cache[uid].claim = replace(claim, devices=claim.devices + devices)
            for each in due:
                each.is_prepared = True
            return [each.claim for each in cached]

    async def unprepare(self, pod_uid: str) -> None:
        """Unprepare the claims that no other pod uses, whether or not preparing them succeeded."""
        async with self._lock:
            for cached in self._cache.values():
                if len(cached.pods) > 1:
                    cached.pods.discard(pod_uid)
            last = self.of_pod(pod_uid)
            for driver, batch in _by_driver(last).items():
                await self.send_unprepare(driver, batch)
            for claim in last:
                del self._cache[claim.uid]

    async def send_prepare(
        self, driver: str, claims: Sequence[PreparedClaim]
    ) -> dict[str, tuple[PreparedDevice, ...]]:
        """Call NodePrepareResources, without reading or changing the cache of claims."""
        results = await self._send(driver, _PREPARE, claims, "dra-prepare-failed")
        return {
            uid: tuple(
                PreparedDevice(
                    driver, d.pool_name, d.device_name, (*d.request_names,), (*d.cdi_device_ids,)
                )
                for d in result.devices
            )
            for uid, result in results.items()
        }

    async def send_unprepare(self, driver: str, claims: Sequence[PreparedClaim]) -> None:
        await self._send(driver, _UNPREPARE, claims, "dra-unprepare-failed")

    def _admitted(self, pod_uid: str, claim: Mapping[str, Any]) -> PreparedClaim:
        status, lead = claim.get("status") or {}, f"the claim {quote(claim['metadata']['name'])}"
        if not status.get("allocation"):
            raise Refusal(f"{lead} is not allocated", rule="dra-prepare-failed")
        if all(each.get("uid") != pod_uid for each in status.get("reservedFor") or ()):
            raise Refusal(f"{lead} is not reserved for the pod", rule="dra-prepare-failed")
        admitted = PreparedClaim.of(claim)
        for driver in admitted.drivers:
            self.drivers.newest(driver, rule="dra-prepare-failed")
        return admitted

    async def _send(
        self, driver: str, method: str, claims: Sequence[PreparedClaim], rule: str
    ) -> Mapping[str, Any]:
        names = {claim.uid: claim.name for claim in claims}
        # The two requests are the same on the wire.
        request = dra.NodePrepareResourcesRequest(
            claims=[dra.Claim(namespace=c.namespace, uid=c.uid, name=c.name) for c in claims]
        )
        instance = self.drivers.newest(driver, rule=rule)
        try:
            results: Mapping[str, Any] = (await self.drivers.call(instance, method, request)).claims
        except Shortage:
            raise
        except Refusal as refusal:
            code = refusal.code if isinstance(refusal, CallError) else "UNAVAILABLE"
            raise CallError(str(refusal), rule=rule, code=code) from None
        for uid, result in sorted(results.items()):
            if uid not in names:
                message = f"{method} returned a result for the unknown claim UID {quote(uid)}"
                raise WrongClaims(message, rule=rule)
            if result.error:
                message = f"{method} failed for the claim {names[uid]}: {quote(result.error)}"
                raise Refusal(message, rule=rule)
        if skipped := [name for uid, name in names.items() if uid not in results]:
            raise WrongClaims(f"{method} skipped {quote_all(skipped)} in its reply", rule=rule)
        return results


def _by_driver(claims: Iterable[PreparedClaim]) -> dict[str, list[PreparedClaim]]:
    batches: dict[str, list[PreparedClaim]] = {}
    for claim in claims:
        for driver in claim.drivers:
            batches.setdefault(driver, []).append(claim)
    return batches
