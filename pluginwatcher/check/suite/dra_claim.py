"""What the DRA checks of --allocate share: a driver's devices, and one claim on one of them."""

import asyncio
import itertools
import uuid
from collections.abc import Awaitable, Callable, Iterator
from contextlib import suppress

from pluginwatcher.check.scenario import Check, Skipped, check
from pluginwatcher.check.session import Session
from pluginwatcher.kube.kinds import NODES, RESOURCE_CLAIMS, SLICES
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

OfDriver = Callable[[Session, str], Awaitable[list[Finding]]]

NO_DEVICE = "it has published no device that a claim could have"
NOT_PREPARED = "its first claim could not be prepared"


def driver_check(
    id_: str, title: str, rules: str, *, is_slow: bool = False
) -> Callable[[OfDriver], Check[Session]]:
    """Make a check of --allocate from a function that judges one of the plugin's DRA drivers."""

    def decorate(function: OfDriver) -> Check[Session]:
        async def for_each_driver(session: Session) -> list[Finding]:
            findings, skips = [], []
            for driver in session.dra_drivers:
                try:
                    findings += await function(session, driver)
                except Skipped as skipped:
                    skips.append(skipped)
                except Shortage as shortage:
                    raise SetupError(f"cannot judge {driver}: {shortage}") from None
            if skips and not findings:
                raise skips[0]
            return findings

        make = check(id_, title, rules, "serve", type=DRA, option="--allocate", is_slow=is_slow)
        return make(for_each_driver)

    return decorate


async def published(session: Session, driver: str) -> Offer:
    """Wait until the driver offers a device, or until it is clear that it will not."""
    sandbox, api = session.sandbox, session.sandbox.api

    def is_decided() -> object:
        now = offer_of(sandbox, driver)
        is_duplicate = any(each.rule == "dra-device-duplicate" for each in now.faults)
        is_denied = any(
            each.access.resource == SLICES.plural
            and (each.is_of_informer or each.access.verb == "create")
            and each.by != "version"
            for each in api.denials.standing
        )
        return now.devices or is_duplicate or is_denied or refused_slices(sandbox)

    if session.plan.cluster:  # our watch of a real server begins with the first request
        await api.get(NODES, sandbox.kubelet.state.name)
    if session.notebook.obstacles.get(driver) != NO_DEVICE and (
        api.is_given or session.plan.kubeconfig
    ):
        await sandbox.until(is_decided, session.plan.patience)
    now = offer_of(sandbox, driver)
    if now.devices:
        return now
    session.notebook.obstacles[driver] = NO_DEVICE
    if not (
        api.was_asked or session.subject.manifest or "kubeconfig" in session.subject.placeholders
    ):
        how = (
            "pass it {kubeconfig}" if session.subject.make_pod else "name its own with --kubeconfig"
        )
        raise lacking(session, f"{driver} was given no API server: {how}", "dra-slices-missing")
    return now


def lacking(session: Session, what: str, *waivers: str) -> Exception:
    """If the set-up lacks something, the driver cannot be judged, unless --skip waives that."""
    if set(waivers) & set(session.plan.skip):
        return Skipped(what, "waived")
    return SetupError(f"--allocate cannot go on, since {what}. Or use --skip {waivers[0]}")


class TrialClaim:
    """A claim of one pod. Whatever a check does with it, it is unprepared when the session ends."""

    def __init__(self, session: Session, device: Device, stored: Object) -> None:
        self.device, self.driver = device, device.driver
        self.state = PreparedClaim.of(stored)
        self.first_failure: Refusal | None = None
        """The first failure of the latest prepare, even if a retry then succeeded."""
        self.ids_before = cdi.defined_ids(session.sandbox.cdi_dirs)
        self.resolved: list[str] = []
        """Those of its CDI ids that resolved after its first prepare."""
        self.is_held = False
        self._session, self._stored, self._claims = session, stored, session.sandbox.kubelet.claims
        self.reserved_for: list[Object] = stored["status"]["reservedFor"]
        self._pod_uid = self.reserved_for[0]["uid"]
        session.cleanups.push_async_callback(self._clean_up)

    async def prepare(self, *others: "TrialClaim") -> Refusal | None:
        """Prepare it with its pod's other claims, and retry a failure. Return the first one, if
        no retry succeeds.
        """
        self.first_failure, self.is_held = None, True
        batch = [each._stored for each in (self, *others)]
        for pause in (0, *timings.PREPARE_PAUSES):
            await asyncio.sleep(pause)
            try:
                self.state, *_ = await self._claims.prepare(self._pod_uid, batch, again=True)
            except Shortage:
                raise
            except Refusal as refusal:
                self.first_failure = self.first_failure or refusal
                if isinstance(refusal, CallError) and refusal.code == "DEADLINE_EXCEEDED":
                    break
            else:
                return None
        return self.first_failure

    async def share(self) -> None:
        """Start a second pod on a prepared claim, which takes no call, and follow that pod."""
        self._pod_uid, self.is_held = str(uuid.uuid4()), True
        status = self._stored["status"] | {"reservedFor": [{"uid": self._pod_uid}]}
        self._stored = self._stored | {"status": status}
        [self.state] = await self._claims.prepare(self._pod_uid, [self._stored])

    async def unprepare(self, when: str = "") -> list[Finding]:
        """Unprepare it as a kubelet does when the pod has ended, or else repeat that call."""
        was_held, self.is_held = self.is_held, False
        if was_held and self._claims.of_pod(self._pod_uid):
            return await unprepared(self._claims.unprepare(self._pod_uid), self.driver, when)
        call = self._claims.send_unprepare(self.driver, [self.state])
        return await unprepared(call, self.driver, when)

    async def delete(self) -> None:
        await self._session.sandbox.api.delete(RESOURCE_CLAIMS, self.state.name)

    async def unresolved(self, ids: list[str]) -> list[cdi.Problem]:
        """A runtime tries again to create a container, so a spec may be a moment late."""

        def problems() -> list[cdi.Problem]:
            found = resolve(self._session.sandbox, ids).problems
            return [each for each in found if each.rule == "cdi-unresolved"]

        await self._session.until(lambda: not problems(), timings.CDI_LEEWAY, polls=True)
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
        """A claim must not stay prepared, since preparing it may have changed real hardware."""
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


async def allocate(
    session: Session, device: Device, *, beside: TrialClaim | None = None
) -> TrialClaim:
    """A claim for a new pod, or for the pod of another claim."""
    number = next(await session.once(_claim_numbers))
    body = allocated_claim(f"pluginwatcher-{number}", RESOURCE_CLAIMS.namespace, [device])
    if beside:
        body["status"]["reservedFor"] = beside.reserved_for
    return TrialClaim(session, device, await session.sandbox.api.create(RESOURCE_CLAIMS, body))


async def _claim_numbers(_: Session) -> Iterator[int]:
    return itertools.count(1)


async def first_claim(session: Session, driver: str) -> TrialClaim:
    """The session's first claim for the driver, after its first prepare, whatever came of that."""
    return await session.once(_prepare_first_claim, driver)


async def _prepare_first_claim(session: Session, driver: str) -> TrialClaim:
    if not (devices := (await published(session, driver)).devices):
        raise Skipped(NO_DEVICE, "not reached")
    claim = await allocate(session, devices[0])
    if await claim.prepare():
        session.notebook.obstacles[driver] = NOT_PREPARED
    elif ids := list(claim.state.cdi_ids()):
        await claim.unresolved(ids)
        defined = cdi.defined_ids(session.sandbox.cdi_dirs)
        claim.resolved = [id_ for id_ in ids if id_ in defined]
    return claim


async def prepared_claim(session: Session, driver: str) -> TrialClaim:
    """The first claim, for a check that can begin only if it has been prepared."""
    claim = await first_claim(session, driver)
    if driver in session.notebook.obstacles:
        raise Skipped(
            f"{NOT_PREPARED}: {claim.first_failure}" if session.baseline else NOT_PREPARED,
            "not reached",
        )
    return claim


async def reuse(session: Session, old: TrialClaim, when: str) -> list[Finding]:
    """Give the device of an unprepared claim to a new one."""
    await old.delete()
    claim = await allocate(session, old.device)
    lead = f"{when}, a new claim got its device {old.device.name}, but"
    if refusal := await claim.prepare():
        return [finding("dra-device-not-reusable", old.driver, f"{lead} {refusal}")]
    problems = await claim.unresolved(list(claim.state.cdi_ids()) if old.resolved else [])
    lost = [finding("dra-device-not-reusable", old.driver, f"{lead} {p.message}") for p in problems]
    return lost[:1] + await claim.unprepare("for the device's second claim")
