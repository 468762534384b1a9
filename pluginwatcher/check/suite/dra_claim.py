"""A claim on one of a DRA driver's devices, which the checks of `serve` follow."""

import asyncio
import itertools
import re
import uuid
from collections.abc import Awaitable, Iterator
from contextlib import suppress

from pluginwatcher.check.scenario import Skipped
from pluginwatcher.check.session import Session
from pluginwatcher.check.suite.dra_offer import NO_DEVICE, published, usable_devices
from pluginwatcher.check.suite.hardware import Unanswered, brief_call
from pluginwatcher.kube.kinds import RESOURCE_CLAIMS
from pluginwatcher.model import timings
from pluginwatcher.model.device_classes import DeviceClass
from pluginwatcher.model.errors import Refusal, Shortage
from pluginwatcher.model.objects import Object
from pluginwatcher.model.pools import Device
from pluginwatcher.model.prepared_claim import PreparedClaim
from pluginwatcher.model.rules import Finding, finding
from pluginwatcher.model.scheduler import allocated_claim
from pluginwatcher.model.text import quote
from pluginwatcher.rpc.connection import CallError
from pluginwatcher.runtime import cdi
from pluginwatcher.sandbox.dra_devices import resolve

NOT_PREPARED = "its first claim could not be prepared"
_ASKS_FOR_CONFIG = re.compile(r"(?i)config|parameter")


class TrialClaim:
    """A claim of one pod. Whatever a check does with it, it is unprepared when the session ends."""

    def __init__(
        self, session: Session, device: Device, device_class: DeviceClass | None, stored: Object
    ) -> None:
        self.device, self.driver, self.device_class = device, device.driver, device_class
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
        """Prepare it with its pod's other claims. If each try fails, return the first failure."""
        self.first_failure, self.is_held = None, True
        batch = [each._stored for each in (self, *others)]
        for pause in (0, *timings.PREPARE_PAUSES):
            await asyncio.sleep(pause)
            try:
                async with brief_call(self._session, "NodePrepareResources"):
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
            call = self._claims.unprepare(self._pod_uid)
        else:
            call = self._claims.send_unprepare(self.driver, [self.state])
        return await unprepared(self._session, call, self.driver, when)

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
            with suppress(TimeoutError, Shortage, Unanswered):
                async with asyncio.timeout(timings.LEEWAY):
                    await self.unprepare()


async def unprepared(
    session: Session, call: Awaitable[None], driver: str, when: str
) -> list[Finding]:
    try:
        async with brief_call(session, "NodeUnprepareResources"):
            await call
    except Shortage:
        raise
    except Refusal as refusal:
        return [finding("dra-unprepare-failed", driver, f"{when}, {refusal}".removeprefix(", "))]
    return []


async def allocate(
    session: Session,
    device: Device,
    device_class: DeviceClass | None,
    *,
    beside: TrialClaim | None = None,
) -> TrialClaim:
    """A claim for a new pod, or for the pod of another claim."""
    number = next(await session.once(_claim_numbers))
    name, namespace = f"pluginwatcher-{number}", RESOURCE_CLAIMS.namespace
    body = allocated_claim(name, namespace, [device], device_class)
    if beside:
        body["status"]["reservedFor"] = beside.reserved_for
    stored = await session.sandbox.api.create(RESOURCE_CLAIMS, body)
    return TrialClaim(session, device, device_class, stored)


async def _claim_numbers(_: Session) -> Iterator[int]:
    return itertools.count(1)


async def first_claim(session: Session, driver: str) -> TrialClaim:
    """The session's first claim for the driver, after its first prepare, whatever came of that."""
    return await session.once(_prepare_first_claim, driver)


async def _prepare_first_claim(session: Session, driver: str) -> TrialClaim:
    if not (devices := (await published(session, driver)).devices):
        raise Skipped(NO_DEVICE, "not reached")
    if obstacle := session.notebook.obstacles.get(driver):
        raise Skipped(obstacle, "not reached")
    device_class, usable = await usable_devices(session, devices)
    claim = await allocate(session, usable[0], device_class)
    try:
        refusal = await claim.prepare()
    except Unanswered as unanswered:
        session.notebook.obstacles[driver] = str(unanswered)
        raise
    if refusal:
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


async def release_first_claim(session: Session, first: TrialClaim) -> None:
    """Free its device, for a check that makes claims of its own."""
    if first.is_held:
        await first.unprepare()
    if session.sandbox.kubelet.claims.is_held(first.state.uid):
        raise Skipped("its first claim could not be unprepared", "not reached")
    await first.delete()


async def why_not_prepared(session: Session, failed: TrialClaim) -> Finding:
    """A class's config is to blame if the driver prepares the same device without it."""
    driver, refusal, device_class = failed.driver, failed.first_failure, failed.device_class
    if not (device_class and device_class.configures(driver)):
        if not session.plan.requires_serve and _ASKS_FOR_CONFIG.search(str(refusal)):
            raise Skipped(
                f"it may need a claim with a config, and check's claim has none: {refusal}"
            )
        return finding("dra-prepare-failed", driver, str(refusal))
    await failed.unprepare()
    await failed.delete()
    plain = await allocate(session, failed.device, DeviceClass(device_class.name))
    lead = f"with the config of the DeviceClass {quote(device_class.name)}, {refusal}"
    is_refused_too = await plain.prepare()
    await plain.unprepare()
    await plain.delete()
    if is_refused_too:
        return finding("dra-prepare-failed", driver, lead)
    return finding("dra-class-config-refused", driver, f"{lead}. Without it, that succeeds")


async def reuse(session: Session, old: TrialClaim, when: str) -> list[Finding]:
    """Give the device of an unprepared claim to a new one."""
    await old.delete()
    claim = await allocate(session, old.device, old.device_class)
    lead = f"{when}, a new claim got its device {old.device.name}, but"
    if refusal := await claim.prepare():
        return [finding("dra-device-not-reusable", old.driver, f"{lead} {refusal}")]
    problems = await claim.unresolved(list(claim.state.cdi_ids()) if old.resolved else [])
    lost = [finding("dra-device-not-reusable", old.driver, f"{lead} {p.message}") for p in problems]
    return lost[:1] + await claim.unprepare("for the device's second claim")
