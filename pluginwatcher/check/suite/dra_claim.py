"""What the DRA checks of --allocate share: a driver's devices, and one claim on one of them."""

import asyncio
import uuid
from collections.abc import Awaitable, Callable
from contextlib import suppress

from pluginwatcher.check.scenario import Check, Needs, Skipped, check
from pluginwatcher.check.session import Run
from pluginwatcher.kube.kinds import NODES, RESOURCE_CLAIMS
from pluginwatcher.model import timings
from pluginwatcher.model.errors import Refusal, SetupError, Shortage
from pluginwatcher.model.objects import Object
from pluginwatcher.model.plugin import DRA
from pluginwatcher.model.pools import Device, Offer, allocated_claim
from pluginwatcher.model.prepared_claim import PreparedClaim
from pluginwatcher.model.rules import Finding, finding
from pluginwatcher.rpc.connection import CallError
from pluginwatcher.runtime import cdi
from pluginwatcher.sandbox.dra_devices import offer_of, refused_slices, resolve

OfDriver = Callable[[Run, str], Awaitable[list[Finding]]]

NO_DEVICE = "it has published no device that a claim could have"
NOT_PREPARED = "its first claim could not be prepared"


def driver_check(
    id_: str, title: str, rules: str, needs: Needs, *, mostly_waits: bool = False
) -> Callable[[OfDriver], Check]:
    """Make a check of --allocate from a function that judges one of the plugin's DRA drivers."""

    def decorate(function: OfDriver) -> Check:
        async def for_each_driver(run: Run) -> list[Finding]:
            findings, skips = [], []
            for driver in run.dra_drivers:
                try:
                    findings += await function(run, driver)
                except Skipped as skipped:
                    skips.append(skipped)
                except Shortage as shortage:
                    raise SetupError(f"cannot judge {driver}: {shortage}") from None
            if skips and not findings:
                raise skips[0]
            return findings

        define = check(
            id_,
            title,
            rules,
            needs,
            type=DRA,
            option="--allocate",
            mostly_waits=mostly_waits,
        )
        return define(for_each_driver)

    return decorate


async def published(run: Run, driver: str) -> Offer:
    """Wait until the driver offers a device, or until it is clear that it will not."""
    sandbox, api = run.sandbox, run.sandbox.api

    def is_decided() -> object:
        now = offer_of(sandbox, driver)
        is_duplicate = any(each.rule == "dra-device-duplicate" for each in now.faults)
        return now.devices or is_duplicate or refused_slices(sandbox)

    if run.plan.kubeconfig:  # our watch of a real server begins with the first request
        await api.get(NODES, sandbox.kubelet.state.name)
    if run.obstacles.get(driver) != NO_DEVICE and (api.is_given or run.plan.kubeconfig):
        await sandbox.until(is_decided, run.plan.patience)
    now = offer_of(sandbox, driver)
    if now.devices:
        return now
    run.obstacles[driver] = NO_DEVICE
    if not (api.was_asked or run.subject.manifest or "kubeconfig" in run.subject.placeholders):
        how = "pass it {kubeconfig}" if run.subject.make_pod else "name its own with --kubeconfig"
        raise lacking(run, f"{driver} was given no API server: {how}", "dra-slices-missing")
    return now


def lacking(run: Run, what: str, *waivers: str) -> Exception:
    """With something missing from the set-up there is no verdict, unless the user waives it."""
    if set(waivers) & set(run.plan.skip):
        return Skipped(what)
    return SetupError(f"--allocate cannot go on, since {what}. Or use --skip {waivers[0]}")


class Claim:
    """A claim of one pod. Whatever a check does with it, it is unprepared when the run ends."""

    def __init__(self, run: Run, device: Device, stored: Object) -> None:
        self.device, self.driver = device, device.driver
        self.state = PreparedClaim.of(stored)
        self.setback: Refusal | None = None
        """The first failure of the latest prepare, even if a retry then succeeded."""
        self.ids_before = cdi.defined_ids(run.sandbox.cdi_dirs)
        self.resolved: list[str] = []
        """Those of its CDI ids that resolved after its first prepare."""
        self.is_held = False
        self._run, self._stored, self._claims = run, stored, run.sandbox.kubelet.claims
        self.reserved_for: list[Object] = stored["status"]["reservedFor"]
        self._pod_uid = self.reserved_for[0]["uid"]
        run.cleanups.push_async_callback(self._clean_up)

    async def prepare(self, *others: "Claim") -> Refusal | None:
        """Why it and its pod's other claims cannot be prepared. A failure is not final at once."""
        self.setback, self.is_held = None, True
        batch = [each._stored for each in (self, *others)]
        for pause in (0, *timings.PREPARE_PAUSES):
            await asyncio.sleep(pause)
            try:
                self.state, *_ = await self._claims.prepare(self._pod_uid, batch, again=True)
            except Shortage:
                raise
            except Refusal as refusal:
                self.setback = self.setback or refusal
                if isinstance(refusal, CallError) and refusal.code == "DEADLINE_EXCEEDED":
                    break
            else:
                return None
        return self.setback

    async def share(self) -> None:
        """Start a second pod on a prepared claim, which takes no call, and follow that pod."""
        self._pod_uid, self.is_held = str(uuid.uuid4()), True
        status = self._stored["status"] | {"reservedFor": [{"uid": self._pod_uid}]}
        self._stored = self._stored | {"status": status}
        [self.state] = await self._claims.prepare(self._pod_uid, [self._stored])

    async def unprepare(self, when: str = "") -> list[Finding]:
        """The first time, as the kubelet does when the pod has ended. After that, as a repeat."""
        was_held, self.is_held = self.is_held, False
        if was_held and self._claims.of_pod(self._pod_uid):
            return await unprepared(self._claims.unprepare(self._pod_uid), self.driver, when)
        call = self._claims.send_unprepare(self.driver, [self.state])
        return await unprepared(call, self.driver, when)

    async def delete(self) -> None:
        await self._run.sandbox.api.delete(RESOURCE_CLAIMS, self.state.name)

    async def unresolved(self, ids: list[str]) -> list[cdi.Problem]:
        """A runtime tries again to create a container, so a spec may be a moment late."""

        def problems() -> list[cdi.Problem]:
            found = resolve(self._run.sandbox, ids).problems
            return [each for each in found if each.rule == "cdi-unresolved"]

        await self._run.sandbox.until(lambda: not problems(), timings.CDI_LEEWAY, polls=True)
        return problems()

    async def prepare_again(self, when: str, *, lost: str = "") -> list[Finding]:
        """`lost` is the rule for ids that do not resolve afterwards, if not the usual one."""
        rule, before = "dra-prepare-not-repeatable", self.state.cdi_ids()
        if refusal := await self.prepare():
            return [finding(rule, self.driver, f"{when}, {refusal}")]
        added = [id_ for id_ in self.state.cdi_ids() if id_ not in before and self.resolved]
        problems = await self.unresolved([*self.resolved, *added])
        lead = f"{when}, the claim was prepared again, but"
        return [finding(lost or rule, self.driver, f"{lead} {p.message}") for p in problems[:1]]

    async def _clean_up(self) -> None:
        """Prepare may have changed real hardware."""
        if self.is_held:
            with suppress(TimeoutError, Shortage):
                await asyncio.wait_for(self.unprepare(), timings.LEEWAY)


async def unprepared(call: Awaitable[None], driver: str, when: str) -> list[Finding]:
    try:
        await call
    except Shortage:
        raise
    except Refusal as refusal:
        return [finding("dra-unprepare-failed", driver, f"{when}, {refusal}".removeprefix(", "))]
    return []


async def allocate(run: Run, device: Device, *, beside: Claim | None = None) -> Claim:
    """A claim for a new pod, or for the pod of another claim."""
    number = next(run.claim_numbers)
    body = allocated_claim(f"pluginwatcher-{number}", RESOURCE_CLAIMS.namespace, [device])
    if beside:
        body["status"]["reservedFor"] = beside.reserved_for
    return Claim(run, device, await run.sandbox.api.create(RESOURCE_CLAIMS, body))


async def first_claim(run: Run, driver: str) -> Claim:
    """The run's first claim for the driver, after its first prepare, whatever came of that."""
    return await run.once(_prepare_first_claim, driver)


async def _prepare_first_claim(run: Run, driver: str) -> Claim:
    if not (devices := (await published(run, driver)).devices):
        raise Skipped(NO_DEVICE)
    claim = await allocate(run, devices[0])
    if await claim.prepare():
        run.obstacles[driver] = NOT_PREPARED
    elif ids := list(claim.state.cdi_ids()):
        await claim.unresolved(ids)
        defined = cdi.defined_ids(run.sandbox.cdi_dirs)
        claim.resolved = [id_ for id_ in ids if id_ in defined]
    return claim


async def prepared_claim(run: Run, driver: str) -> Claim:
    """The same, for a check that can begin only if that prepare has succeeded."""
    claim = await first_claim(run, driver)
    if driver in run.obstacles:
        raise Skipped(f"{NOT_PREPARED}: {claim.setback}" if run.known else NOT_PREPARED)
    return claim


async def reuse(run: Run, old: Claim, when: str) -> list[Finding]:
    """Give the device of an unprepared claim to a new one."""
    await old.delete()
    claim = await allocate(run, old.device)
    lead = f"{when}, a new claim got its device {old.device.name}, but"
    if refusal := await claim.prepare():
        return [finding("dra-device-not-reusable", old.driver, f"{lead} {refusal}")]
    problems = await claim.unresolved(list(claim.state.cdi_ids()) if old.resolved else [])
    lost = [finding("dra-device-not-reusable", old.driver, f"{lead} {p.message}") for p in problems]
    return lost[:1] + await claim.unprepare("for the device's second claim")
