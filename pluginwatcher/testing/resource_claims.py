"""The fixtures' claims: which devices are taken, and what preparing a claim gives a container."""

import itertools
from collections.abc import Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, replace
from typing import Any

from pluginwatcher.kube.kinds import RESOURCE_CLAIMS, SLICES
from pluginwatcher.kube.transport.errors import ApiError
from pluginwatcher.model.allocation import Allocation, PodRequest
from pluginwatcher.model.cel import SelectorFailed, Undecided
from pluginwatcher.model.device_classes import DeviceClass, fits_of
from pluginwatcher.model.errors import Refusal
from pluginwatcher.model.objects import Object
from pluginwatcher.model.pools import Device, has_room
from pluginwatcher.model.prepared_claim import PreparedClaim
from pluginwatcher.model.scheduler import MOST_DEVICES, allocated_claim, choose
from pluginwatcher.model.text import plural, printable, quote, quote_all
from pluginwatcher.sandbox.dra_devices import granted, input_classes, offer_of, resolve
from pluginwatcher.sandbox.sandbox import Sandbox
from pluginwatcher.testing.admission import AllocationError


@dataclass(frozen=True)
class Claim:
    """An allocated ResourceClaim on the sandbox's API server."""

    name: str
    namespace: str
    uid: str
    driver: str
    devices: tuple[str, ...]


class Scheduler:
    """Allocates a test's ResourceClaims. Use it only on the sandbox's event loop."""

    def __init__(self, sandbox: Sandbox) -> None:
        self._sandbox = sandbox
        self._numbers = itertools.count(1)
        self._stored: dict[Claim, Object] = {}
        self._devices: dict[Claim, Sequence[Device]] = {}
        self._given_back: set[Claim] = set()

    def slices(self, driver: str, count: int | None) -> list[Object] | None:
        """The driver's slices, if its pools are whole and offer so many devices, or any."""
        now = offer_of(self._sandbox, driver)
        if now.faults or not (bool(now.devices) if count is None else len(now.devices) == count):
            return None
        return [deepcopy(s) for s in self._sandbox.api.slices if s["spec"]["driver"] == driver]

    async def describe_slices(self, driver: str) -> str:
        """Say what the driver has published, for the message of a wait that has failed."""
        api = self._sandbox.api
        now = offer_of(self._sandbox, driver, await api.list(SLICES))
        lines = [str(each) for each in now.faults]
        lines.append(f"{driver}: {now.why_none or plural(len(now.devices), 'usable device')}")
        if not api.was_asked:
            lines.append("Nothing has called the API server: pass the driver {kubeconfig}.")
        return "\n".join(map(printable, lines))

    async def claim(
        self,
        driver: str,
        count: int,
        names: Sequence[str] | None,
        class_name: str | None,
        parameters: Mapping[str, Any] | None,
        namespace: str,
    ) -> Claim:
        if not 1 <= (count := count if names is None else len(names)) <= MOST_DEVICES:
            raise ValueError(f"a claim has from 1 to {MOST_DEVICES} devices, not {count}")
        offered = offer_of(self._sandbox, driver).devices
        device_class = self._class_for(driver, offered, names, class_name)
        chosen = self._choose(driver, offered, count, names, device_class)
        name = f"claim-{next(self._numbers)}"
        body = allocated_claim(name, namespace, chosen, device_class, parameters)
        kind = replace(RESOURCE_CLAIMS, namespace=namespace)
        try:
            stored = await self._sandbox.api.create(kind, body)
        except ApiError as error:
            raise AllocationError(f"the API server refused the claim: {error}") from None
        uid = stored["metadata"]["uid"]
        claim = Claim(name, namespace, uid, driver, tuple(each.name for each in chosen))
        self._stored[claim], self._devices[claim] = stored, chosen
        return claim

    async def prepare(self, claim: Claim) -> Allocation:
        pod_uid, claims = self._pod_uid(claim), self._sandbox.kubelet.claims
        self._given_back.discard(claim)
        try:
            [prepared] = await claims.prepare(pod_uid, [self._stored[claim]], again=True)
        except Refusal as refusal:
            raise AllocationError(f"{refusal.rule}: {refusal}") from None
        resolution = resolve(self._sandbox, prepared.cdi_ids())
        # The hardware may be simulated, so only what is wrong with the specs themselves counts.
        for problem in (each for each in resolution.problems if each.rule == "cdi-unresolved"):
            raise AllocationError(printable(f"{problem.rule}: {problem.message}"))
        return granted(prepared, claim.devices, resolution)

    async def unprepare(self, claim: Claim) -> None:
        pod_uid, claims = self._pod_uid(claim), self._sandbox.kubelet.claims
        try:
            if claims.is_held(claim.uid):
                await claims.unprepare(pod_uid)
            else:
                await claims.send_unprepare(claim.driver, [PreparedClaim.of(self._stored[claim])])
        except Refusal as refusal:
            raise AllocationError(f"{refusal.rule}: {refusal}") from None
        self._given_back.add(claim)

    def claims_of(self, pod: PodRequest) -> list[Claim]:
        return [c for c in self._stored if c.namespace == pod.namespace and c.name in pod.claims]

    def give_back(self, pod: PodRequest) -> None:
        """The devices of an ended pod's claims are free once no other pod uses them."""
        self._given_back.update(self.claims_of(pod))

    def _pod_uid(self, claim: Claim) -> str:
        if claim not in self._stored:
            raise ValueError(f"{claim!r} is not from this kubelet's claim()")
        return str(self._stored[claim]["status"]["reservedFor"][0]["uid"])

    def _class_for(
        self, driver: str, offered: Sequence[Device], names: Sequence[str] | None, name: str | None
    ) -> DeviceClass | None:
        classes = input_classes(self._sandbox)
        if name is not None:
            if named := [each for each in classes if each.name == name]:
                return named[0]
            have = quote_all(each.name for each in classes)
            raise ValueError(f"the applied manifests have the DeviceClasses {have}, not {name!r}")
        wanted = [each for each in offered if names is None or each.name in names]
        fits = fits_of(classes, wanted)
        if names is not None:  # a test may try a device that no class is for
            return next((f.device_class for f in fits if len(f.devices) == len(wanted)), None)
        own = (f for f in fits if f.doubt or f.device_class.mentions(driver))
        return next((f.device_class for f in (*(f for f in fits if f.devices), *own)), None)

    def _choose(
        self,
        driver: str,
        offered: Sequence[Device],
        count: int,
        names: Sequence[str] | None,
        device_class: DeviceClass | None,
    ) -> list[Device]:
        is_held = self._sandbox.kubelet.claims.is_held
        current = (c for c in self._stored if c not in self._given_back or is_held(c.uid))
        taken = [device for claim in current for device in self._devices[claim]]
        selects = (device_class or DeviceClass("")).selects
        chosen: list[Device] = []
        try:
            if names is None:
                chosen += choose(offered, count, taken, selects) or ()
            for name in names or ():
                named = [each for each in offered if each.name == name]
                chosen += choose(named, 1, [*taken, *chosen], selects) or ()
            if len(chosen) == count:
                return chosen
            free = [each.name for each in offered if has_room(each, taken) and selects(each)]
        except SelectorFailed as error:
            raise AllocationError(printable(str(error))) from None
        except Undecided as error:
            way_out = "Name the devices with devices=, and no class"
            raise AllocationError(printable(f"not judged: {error}. {way_out}")) from None
        wanted = plural(count, "device") if names is None else quote_all(names)
        of_class = f" in the DeviceClass {quote(device_class.name)}" if device_class else ""
        is_crowded = len(free) >= count and set(names or ()) <= set(free)
        but = ", which do not fit together" if is_crowded else ""
        raise AllocationError(
            f"the claim wants {wanted}, but {driver} has {quote_all(free)} free{of_class}{but}"
        )
