"""The checks of the pod itself: its containers stay up, and its CSIDriver object has its name."""

from collections.abc import Callable

from pluginwatcher.check.crashes import CRASHED, because_of, crashes, exit_finding
from pluginwatcher.check.node_limits import denied_sidecars
from pluginwatcher.check.observation import Observation, ObservedPod
from pluginwatcher.check.scenario import check
from pluginwatcher.check.session import Session
from pluginwatcher.check.suite import health
from pluginwatcher.host.clock import now
from pluginwatcher.model import timings
from pluginwatcher.model.plugin import CSI
from pluginwatcher.model.rules import Finding, finding
from pluginwatcher.model.signals import parse_stop_signal
from pluginwatcher.model.text import quote, quote_all
from pluginwatcher.sandbox.container import Exit


@check(
    "command",
    "The command stays up",
    "command-exited",
    "start",
    when=lambda plan, _: (
        plan.until == "start" and plan.subject.make_pod and not plan.subject.manifest
    ),
)
async def command(session: Session) -> list[Finding]:
    return await pod.function(session)


@check(
    "pod",
    "Every container stays up and passes its probes",
    "probe-failed never-ready poststart-failed command-exited registered-late "
    "memory-limit-too-low stop-signal-invalid sidecar-denied",
    "start",
    option="-f",
)
async def pod(session: Session) -> list[Finding]:
    running, plan, began = session.pod, session.plan, now()
    # A sidecar that waits for its driver by exiting has stopped doing so by this time.
    registered_at = min((each.registered_at or 0 for each in session.working), default=now())
    settled = registered_at + timings.FIRST_ATTEMPT

    def has_exited() -> bool:
        return any(each.time > settled for each in running.exits)

    def is_decided() -> bool:
        return has_exited() or health.is_decided(plan, session.observe(), began)

    await probe_ahead(session, is_decided, None)
    if running.exits or running.excused_exits:  # what has exited once may do so again
        restart = timings.RELIST + timings.STARTUP_MARGIN * session.observe().startup
        await session.until(has_exited, restart + timings.STARTUP_SLACK)
        await probe_ahead(session, is_decided, None)
    seen = session.observe()
    unhealthy = [] if has_exited() else health.faults(plan, seen, running.unready)
    return [
        *(unhealthy or pod_faults(seen, settled)),
        *_invalid_stop_signals(session),
        *denied_sidecars(session),
        *(_excused(seen, each) for each in running.excused_exits[:1]),
    ]


async def probe_ahead(
    session: Session, condition: Callable[[], object], seconds: float | None
) -> None:
    """Wait for a condition, and meanwhile send probes without regard to initialDelaySeconds.

    If a container exits after such a probe, that is not its fault, and it gets its whole delay.
    """
    pace = session.pod.pace
    pace.is_early = pace.harmed_at < session.pod.started_at
    try:
        await session.until(condition, seconds, polls=True)
    finally:
        pace.is_early = False
    if pace.harmed_at > session.pod.started_at and session.working:
        await session.until_ready(0)


def _excused(seen: Observation, ended: Exit) -> Finding:
    why = "the cause may be a probe that check sent before its initialDelaySeconds"
    message = f"{why}: {exit_finding(seen, ended).message}"
    return finding(CRASHED, ended.container, message, "info")


def _invalid_stop_signals(session: Session) -> list[Finding]:
    return [
        finding("stop-signal-invalid", c.name, f"its image has STOPSIGNAL {quote(c.stop_signal)}")
        for c in session.pod.spec.containers
        if not parse_stop_signal(c.stop_signal)
    ]


def pod_faults(seen: Observation, settled: float) -> list[Finding]:
    """An exit after `settled` is an error. One before it has only delayed the plugin."""
    assert seen.pod
    last = {each.container: each for each in seen.exits if each.time > settled}
    if last:
        return [exit_finding(seen, each) for each in last.values()]
    findings, told = _survived(seen.pod), set(crashes(seen, seen.pod))
    told |= {each for each in seen.exits if each.cause == "memory limit"}
    for ended in [each for each in seen.exits if each not in told][:1]:
        cause = exit_finding(seen, ended)
        message = f"it stays up only after a restart: {cause.message}"
        findings.append(because_of(finding("registered-late", ended.container, message), cause))
    return findings


def _survived(running: ObservedPod) -> list[Finding]:
    """Hooks and probes that went wrong, but for which no container was killed."""
    rules = {"FailedPostStartHook": "poststart-failed", "Unhealthy": "probe-failed"}
    remarks = {
        "FailedPostStartHook": "on a node this kills the container, but here it ran without its "
        "image, so try --image",
        "Unhealthy": "a kubelet ignores a probe that it cannot run",
    }
    killed = {each.container for each in running.exits if each.cause != "itself"}
    return [
        finding(rules[e.reason], e.container, f"{e.message}; {remarks[e.reason]}", "warning")
        for e in running.events
        if e.reason in rules and e.container not in killed
    ]


@check(
    "csidriver",
    "The CSIDriver object has the driver's name",
    "csidriver-name-mismatch",
    "register",
    type=CSI,
    option="-f",
    when=lambda plan, _: plan.subject.manifest and plan.subject.manifest.csi_drivers,
)
async def csidriver(session: Session) -> list[Finding]:
    assert session.subject.manifest
    objects = session.subject.manifest.csi_drivers
    return [
        finding(
            "csidriver-name-mismatch",
            name,
            f"the driver is {quote(name)}, but the CSIDriver objects are {quote_all(objects)}",
        )
        for name in (each.info.name for each in session.working if each.info.type == CSI)
        if name not in objects
    ]
