"""The way from a registered DRA driver to a pod and back. These checks share the first sandbox.

Most follow one claim, in the order in which they stand here, and any of them can be left out.
"""

import itertools
import uuid

from pluginwatcher.check.blame import at_our_limit
from pluginwatcher.check.crashes import because_of, exit_finding
from pluginwatcher.check.scenario import Skipped
from pluginwatcher.check.session import Session
from pluginwatcher.check.suite.dra_claim import (
    TrialClaim,
    allocate,
    first_claim,
    prepared_claim,
    release_first_claim,
    reuse,
    unprepared,
    why_not_prepared,
)
from pluginwatcher.check.suite.dra_offer import driver_check, lacking, published, usable_devices
from pluginwatcher.check.suite.hardware import Proved, Unanswered, brief_call, marked, missing_path
from pluginwatcher.kube.kinds import RESOURCE_CLAIMS, SLICES
from pluginwatcher.manager.dra import HEALTH_SERVICES
from pluginwatcher.manager.dra_prepare import WrongClaims
from pluginwatcher.model import timings
from pluginwatcher.model.cdi import is_id
from pluginwatcher.model.errors import Refusal, SetupError, Shortage
from pluginwatcher.model.not_judged import NotJudged
from pluginwatcher.model.pools import has_room, is_misaddressed
from pluginwatcher.model.prepared_claim import PreparedClaim
from pluginwatcher.model.rules import Finding, Severity, finding
from pluginwatcher.model.scheduler import REQUEST
from pluginwatcher.model.text import printable, quote_all
from pluginwatcher.rpc.connection import CallError
from pluginwatcher.runtime.cdi import defined_ids
from pluginwatcher.sandbox.dra_devices import granted, offer_of, refused_slices, resolve


@driver_check(
    "dra-slices",
    "It publishes valid ResourceSlices",
    "dra-slices-missing dra-slice-refused dra-device-duplicate dra-pool-incomplete",
)
async def slices(session: Session, driver: str) -> list[Finding]:
    sandbox = session.sandbox
    if (await published(session, driver)).devices:  # the rest of a pool may be on its way
        leeway = min(timings.LEEWAY, session.plan.patience)
        await sandbox.until(lambda: not offer_of(sandbox, driver).faults, leeway)
    others = set(session.dra_drivers) - {driver}
    listed = [s for s in await sandbox.api.list(SLICES) if s["spec"]["driver"] not in others]
    offer = offer_of(sandbox, driver, listed)
    # A driver that lets the server name its slices is refused under a new name each time.
    refusals = [
        finding("dra-slice-refused", driver, f"the API server refused a slice: {each.message}")
        for each in refused_slices(sandbox)[:1]
    ]
    if offer.why_none and not refusals:
        missing = finding("dra-slices-missing", driver, offer.why_none)
        node = sandbox.kubelet.state.name
        is_proved = sandbox.api.slice_writes and is_misaddressed(listed, driver, node)
        return [marked(Proved, missing) if is_proved else missing]
    return [*refusals, *offer.faults]


@driver_check(
    "dra-prepare",
    "It prepares a claim on one of its devices",
    "dra-prepare-failed dra-class-config-refused dra-reply-mismatch",
)
async def prepare(session: Session, driver: str) -> list[Finding]:
    claim = await first_claim(session, driver)
    if driver in session.notebook.obstacles:
        return [await why_not_prepared(session, claim)]
    if not session.plan.requires_serve:
        reason = "it takes up to a minute, so it needs --allocate"
        session.notebook.gaps.append(NotJudged(printable(driver), "dra-republish", reason))
    findings = [finding("dra-reply-mismatch", driver, each) for each in _mismatches(claim)]
    if claim.first_failure:
        message = f"it succeeded only when the call was repeated: at first, {claim.first_failure}"
        findings.append(finding("dra-prepare-failed", driver, message, "warning"))
    return findings


@driver_check(
    "dra-cdi",
    "The claim's CDI ids resolve",
    "cdi-unresolved cdi-device-missing cdi-mount-missing cdi-version-too-new dra-no-cdi-ids",
)
async def cdi(session: Session, driver: str) -> list[Finding]:
    claim = await prepared_claim(session, driver)
    ids = claim.state.cdi_ids()
    if ids and all(map(is_id, ids)) and not _knows_cdi_directory(session):
        what = f"{driver} was given no CDI directory: pass it {{cdi}}, or use --isolate"
        raise lacking(session, what, "dra-cdi", "cdi-unresolved")
    resolution = resolve(session.sandbox, ids)
    session.notebook.allocations.append(granted(claim.state, [claim.device.name], resolution))
    if not ids:
        return [finding("dra-no-cdi-ids", driver, "the reply has no CDI ids for the container")]
    return [missing_path(session, p.rule, driver, p.message, p.path) for p in resolution.problems]


@driver_check("dra-repeat", "Preparing twice is harmless", "dra-prepare-not-repeatable")
async def repeat(session: Session, driver: str) -> list[Finding]:
    return await (await prepared_claim(session, driver)).prepare_again("when the call was repeated")


@driver_check(
    "dra-unprepare",
    "It unprepares, twice, and the device is free again",
    "dra-unprepare-failed cdi-spec-left-behind dra-device-not-reusable",
)
async def unprepare(session: Session, driver: str) -> list[Finding]:
    claim = await prepared_claim(session, driver)
    if failed := await claim.unprepare():
        return failed  # the pod holds on to its device
    findings = []
    if left := (defined_ids(session.sandbox.cdi_dirs) - claim.ids_before) & set(claim.resolved):
        message = f"a spec still defines {quote_all(sorted(left))} after unprepare"
        findings.append(finding("cdi-spec-left-behind", driver, message))
    await claim.delete()
    findings += await claim.unprepare("when the call was repeated")
    return findings + await reuse(session, claim, "after a claim was unprepared")


@driver_check(
    "dra-two-claims",
    "It keeps two claims apart",
    "dra-prepare-failed cdi-unresolved dra-unprepare-failed",
)
async def two_claims(session: Session, driver: str) -> list[Finding]:
    """One pod has both, so they come in one call. A second pod keeps one of them for longer."""
    first = await prepared_claim(session, driver)
    device_class, usable = await usable_devices(session, offer_of(session.sandbox, driver).devices)
    # The last devices are those that the other checks have not tried.
    pairs = itertools.combinations_with_replacement(usable[::-1], 2)
    if not (pair := next((each for each in pairs if has_room(each[1], each[:1])), None)):
        raise Skipped("no two claims could have its devices at once", "needless")
    await _require_working(session, driver)
    await release_first_claim(session, first)
    brief = await allocate(session, pair[1], device_class)
    lasting = await allocate(session, pair[0], device_class, beside=brief)

    async def unresolved(when: str, *claims: TrialClaim) -> list[Finding]:
        ids = [id_ for each in claims for id_ in each.state.cdi_ids() if first.resolved]
        problems = await first.unresolved(ids)
        return [finding(each.rule, driver, f"{when}, {each.message}") for each in problems[:1]]

    if refusal := await brief.prepare(lasting):
        # A driver may limit its claims on purpose.
        severity: Severity = "error" if isinstance(refusal, WrongClaims) else "warning"
        message = f"it serves a pod with 1 claim, but not one with 2: {refusal}"
        return [finding("dra-prepare-failed", driver, message, severity)]
    await lasting.share()
    return (
        await unresolved("with two claims prepared", brief, lasting)
        or await brief.unprepare("for one of two claims")
        or await unresolved("after another claim was unprepared", lasting)
        or await lasting.unprepare("for the second of two claims")
    )


@driver_check("dra-health", "It reports its devices' health", "dra-health-failed")
async def health(session: Session, driver: str) -> list[Finding]:
    sandbox, drivers = session.sandbox, session.sandbox.kubelet.claims.drivers
    try:
        instance = drivers.newest(driver, rule="dra-health-failed")
    except Refusal as refusal:
        raise Skipped(str(refusal)) from None
    if not (listed := [each for each in HEALTH_SERVICES if each in instance.info.versions]):
        raise Skipped("it advertises no health service, which is optional", "needless")
    if not (await published(session, driver)).devices:
        raise Skipped(session.notebook.obstacles[driver], "not reached")
    stream = drivers.health(instance, listed[0])
    seconds = min(timings.HEALTH_TIMEOUT, session.plan.timeout or timings.HEALTH_TIMEOUT)
    seconds = seconds if session.plan.requires_serve else timings.UNASKED_HEALTH
    await sandbox.until(lambda: stream.devices or stream.end, seconds, polls=True)
    await sandbox.until(lambda: stream.end, timings.HOLD, polls=True)
    # Kubernetes' Go library lists v1 for every driver, and answers so for one that has no health.
    is_unserved = isinstance(stream.end, CallError) and stream.end.code == "UNIMPLEMENTED"
    if is_unserved and HEALTH_SERVICES[0] in listed:
        raise Skipped("it declines to report health, which is optional", "needless")
    specs = (each["spec"] for each in sandbox.api.slices if each["spec"]["driver"] == driver)
    known = {(s["pool"]["name"], d["name"]) for s in specs for d in s.get("devices") or ()}
    if isinstance(stream.end, Shortage):
        raise SetupError(at_our_limit(driver, stream.end))
    if stream.end:
        problem = str(stream.end)
    elif unknown := sorted(map("/".join, stream.devices - known)):
        problem = f"it reports on {quote_all(unknown)}, which are in none of its slices"
    elif not (stream.devices or session.plan.requires_serve):
        raise Unanswered("it has reported on no device", seconds)
    elif not stream.devices:
        problem = f"it reported on no device within {seconds:g} s"
    else:
        return []
    return [finding("dra-health-failed", driver, f"it advertises {listed[0]}, but {problem}")]


@driver_check(
    "dra-unknown",
    "It copes with a claim that does not exist",
    "dra-unknown-claim-accepted dra-unknown-claim-crash dra-unprepare-failed",
)
async def unknown_claim(session: Session, driver: str) -> list[Finding]:
    await prepared_claim(session, driver)
    await _require_working(session, driver)
    claims, exits = session.sandbox.kubelet.claims, len(session.observe().exits)
    absent = PreparedClaim(RESOURCE_CLAIMS.namespace, "absent", str(uuid.uuid4()), (driver,))
    findings = []
    try:
        with session.recorder.untimed():  # this call is meant to fail
            async with brief_call(session, "NodePrepareResources"):
                await claims.send_prepare(driver, [absent])
    except Shortage:
        raise
    except Refusal as refusal:
        if isinstance(refusal, CallError) and refusal.code == "UNAVAILABLE":
            await session.until(lambda: session.observe().exits[exits:], timings.DEPARTURE)
    else:
        message = "it prepared a claim that the API server does not have"
        findings.append(finding("dra-unknown-claim-accepted", driver, message))
    for ended in (seen := session.observe()).exits[exits:]:
        cause = exit_finding(seen, ended)
        message = f"for a claim that the API server does not have, {cause.message}"
        await session.until_ready(ended.time, names=[driver])  # so that it runs for what follows
        return [because_of(finding("dra-unknown-claim-crash", driver, message), cause)]
    # A kubelet unprepares a claim even if its prepare has failed.
    when = "for a claim that the API server does not have"
    call = claims.send_unprepare(driver, [absent])
    return findings + await unprepared(session, call, driver, when)


async def _require_working(session: Session, driver: str) -> None:
    state = await session.until_ready(0, names=[driver], hold=0, limit=timings.LEEWAY)
    if not state.is_ready:
        raise Skipped(f"it has stopped working{state.why}")


def _mismatches(claim: TrialClaim) -> list[str]:
    devices, wanted = claim.state.devices, f"{claim.device.pool}/{claim.device.name}"
    found = []
    # A reply with no device at all is a network driver's, which dra-no-cdi-ids covers.
    if (named := sorted({f"{each.pool}/{each.name}" for each in devices})) not in ([], [wanted]):
        found.append(f"the reply has the devices {quote_all(named)}, but the claim has {wanted}")
    if requests := sorted({name for each in devices for name in each.requests} - {REQUEST}):
        found.append(
            f"the reply has the requests {quote_all(requests)}, but the claim has {REQUEST}"
        )
    return found


def _knows_cdi_directory(session: Session) -> bool:
    if session.subject.isolation == "containers" or "cdi" in session.subject.placeholders:
        return True
    return any(any(directory.glob("*")) for directory in session.sandbox.cdi_dirs)
