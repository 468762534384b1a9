"""The plugin's first start, and the four checks that say what came of each step of it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

from pluginwatcher.check.observation import Observation
from pluginwatcher.check.performing import with_evidence
from pluginwatcher.check.plan import Plan
from pluginwatcher.check.readiness import Readiness
from pluginwatcher.check.scenario import NOT_REACHED, Check, Skipped, check
from pluginwatcher.check.session import Session
from pluginwatcher.check.suite import causes, deadlines, obsolete, probes
from pluginwatcher.check.waiting import EXITS_OF_A_CRASH_LOOP
from pluginwatcher.host.clock import now
from pluginwatcher.model import timings
from pluginwatcher.model.instance import Failure
from pluginwatcher.model.plugin import DEVICE, DRA, Plugin
from pluginwatcher.model.rules import Finding, finding


@dataclass(frozen=True)
class _FirstStart:
    works: bool
    failures: tuple[Failure, ...] = ()


async def start(session: Session) -> bool:
    return (await session.once(_start)).works


def _uses_registry(_: Plan, plugins: Sequence[Plugin]) -> bool:
    return not plugins or any(plugin.route == "registry" for plugin in plugins)


@check(
    "socket",
    "A kubelet finds the socket and can dial it",
    "nothing-appeared command-exited socket-ignored link-before-socket socket-path-too-long "
    "path-too-long-elsewhere socket-path-misread stale-socket socket-denied socket-unresponsive "
    "not-grpc getplugininfo-failed mount-failed container-not-created api-request-unserved "
    "probe-failed poststart-failed memory-limit-too-low csi-socket-mismatch device-plugins-mount",
    "register",
)
async def socket(session: Session) -> list[Finding]:
    return await _of_step(session, socket, is_reached=True)


@check(
    "get-info",
    "The plugin says what it is",
    "getinfo-timeout getinfo-failed not-a-registration-socket authority-rejected "
    "reply-garbled reply-too-large",
    "register",
    when=_uses_registry,
)
async def get_info(session: Session) -> list[Finding]:
    findings = await _of_step(session, get_info, is_reached=bool(session.observe().plugins))
    if session.stand_in.is_playing and not findings:
        raise Skipped("pluginwatcher's stand-in played the registrar", "needless")
    return findings


@check(
    "registration",
    "It is accepted, with the kubelet started first",
    "unknown-plugin-type endpoint-missing endpoint-not-a-path endpoint-dead "
    "csi-version-unsupported csi-name-taken csi-name-invalid nodegetinfo-failed node-id-empty "
    "node-id-too-long topology-key-invalid topology-value-invalid topology-collision "
    "node-annotation-invalid csi-entry-immutable device-version-unsupported resource-name-invalid "
    "options-disagree api-unsupported plugin-crashed "
    "endpoint-outside-directory device-options-failed device-endpoint-taken "
    "dra-service-unsupported dra-version-unsupported dra-endpoint-taken dra-name-taken "
    "dra-gate-off dropped-by-name notify-failed never-retried registered-late keeps-registering "
    "slow-call",
    "register",
)
async def registration(session: Session) -> list[Finding]:
    seen = session.observe()
    findings = deadlines.stalled_options(seen.name, session.timed_calls())
    drivers = [each.name for each in seen.plugins if each.type == DRA]
    if drivers and session.release.needed_dra_gate:
        message = (
            "it is judged with the gate DynamicResourceAllocation on, which is not the default"
        )
        findings.append(finding("dra-gate-off", drivers[0], message, "info"))
    return await _of_step(session, registration, is_reached=bool(seen.registrations)) + findings


@check(
    "devices",
    "It streams usable devices",
    "device-stream-failed device-id-duplicate device-health-unknown no-healthy-device "
    "device-list-late plugin-floods",
    "register",
    type=DEVICE,
)
async def devices(session: Session) -> list[Finding]:
    return await _of_step(session, devices, is_reached=await start(session))


STEPS = (socket, get_info, registration, devices)


async def _of_step(session: Session, step: Check[Session], *, is_reached: bool) -> list[Finding]:
    seen, failures = session.observe(), (await session.once(_start)).failures
    findings = [each.finding for each in failures if _step_of(session.plan, seen, each) is step]
    if not (findings or is_reached):
        raise Skipped(NOT_REACHED, "not reached")
    return findings


def _step_of(plan: Plan, seen: Observation, failure: Failure) -> Check[Session]:
    """A bad reply belongs to the step whose call it answered."""
    rule = failure.finding.rule
    if rule in ("reply-garbled", "reply-too-large") and failure.step != "get_info":
        ends = (each.stream_end for each in seen.instances)
        is_of_stream = failure.step is None and any(end and end.rule == rule for end in ends)
        return devices if is_of_stream else registration
    step = next((each for each in STEPS if rule in each.rules), registration)
    return step if step.applies_to(plan, seen.plugins) else registration


async def _start(session: Session) -> _FirstStart:
    started = now()
    if cause := probes.ignored_as_given(session):
        state = Readiness(faults=(Failure(cause, None, started),))
    else:
        await session.start_pod()
        if not session.plan.reaches("register") and await _stays_up(session):
            return _FirstStart(works=True)
        state = await _wait_for_registration(session, started)
    await _let_floods_show(session, state)
    if [each.finding.rule for each in state.faults] == ["command-exited"]:
        found = causes.abandoned_register(session.observe(), await probes.socket_files(session))
        state = replace(
            state, faults=tuple(Failure(f, None, started) for f in found) or state.faults
        )
    faults = [probes.with_hint(session, each.finding) for each in state.faults]
    findings = [*faults, *await _other_findings(session, state)]
    findings = await with_evidence(session, findings, Observation())
    # The faults come first, and only they have a step of the handshake.
    steps = [each.step for each in state.faults] + [None] * len(findings)
    failures = (Failure(found, step, 0) for found, step in zip(findings, steps, strict=False))
    return _FirstStart(state.is_ready, tuple(failures))


async def _stays_up(session: Session) -> bool:
    """For --until start. If it does not stay up, its registration may show the cause."""
    if not session.subject.make_pod:
        return True
    pod, seconds = session.pod, session.plan.settle

    def has_news(exits: int) -> object:
        return len(pod.exits) > exits or pod.events

    while len(pod.exits) < EXITS_OF_A_CRASH_LOOP and not pod.events:
        if not await session.until(partial(has_news, len(pod.exits)), seconds):
            return True
        seconds = session.plan.settle + timings.RELIST
    return False


async def _wait_for_registration(session: Session, started: float) -> Readiness:
    plan = session.plan

    def has_begun() -> object:
        seen = session.observe()
        return seen.instances or seen.exits or (seen.pod and seen.pod.events)

    # Look early for a misplaced socket, rather than wait out the whole timeout for nothing.
    await session.until(lambda: has_begun() or session.sockets(), plan.patience, polls=True)
    await session.until(has_begun, min(timings.MISPLACED_SOCKET, plan.patience))
    state = Readiness()
    if session.observe().instances or not await probes.ignored_sockets(session):
        state = await session.until_ready(started, hold=plan.settle)
        if state.is_ready and not session.stand_in.is_playing:
            return state
    ignored = [Failure(each, None, started) for each in await probes.ignored_sockets(session)]
    return Readiness(faults=(*state.faults, *ignored)) if ignored else state


async def _let_floods_show(session: Session, state: Readiness) -> None:
    """A flood is counted over a longer time than a registration takes to settle."""
    working = {each.key for each in state.working}

    def is_decided() -> bool:
        return not any(
            each.may_flood and each.key in working for each in session.observe().instances
        )

    await session.until(is_decided, timings.FLOOD_WINDOW, polls=True)


async def _other_findings(session: Session, state: Readiness) -> list[Finding]:
    """All that there is to say besides the faults that the manager has reported."""
    seen, rules = session.observe(), {each.finding.rule for each in state.faults}
    findings = [each for each in session.sandbox.problems if each.rule != "link-before-socket"]
    findings += causes.remarks(session.plan, seen, state) + await probes.missed_retries(session)
    paths = [each.socket for each in seen.instances] + [i.info.endpoint for i in state.working]
    for path in dict.fromkeys(paths):
        findings += [each for each in probes.path_faults(session, path) if each.rule not in rules]
    if state.is_ready:
        return findings
    findings = [causes.as_cause(seen, each) for each in findings]
    if not state.faults or any(each.finding.has("may-be-old-api") for each in state.faults):
        findings += await obsolete.unsupported_services(session)
    if not (
        state.faults or any(f.severity == "error" and f.has("not-understood") for f in findings)
    ):
        silence = causes.silence(session.plan, seen, state, await probes.socket_files(session))
        findings.append(probes.with_hint(session, silence))
    return findings
