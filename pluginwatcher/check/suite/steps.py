"""The steps that the lifecycle scenarios share."""

from pluginwatcher.check.readiness import Readiness
from pluginwatcher.check.scenario import DoesNotStartAgain, Skipped
from pluginwatcher.check.session import Session
from pluginwatcher.check.suite import causes, losses
from pluginwatcher.host.clock import now
from pluginwatcher.model import timings
from pluginwatcher.model.rules import Finding


async def start_new_pod(session: Session) -> Readiness:
    """Start a new pod, and wait until each of the plugin's names is registered."""
    await session.until_restart_may_come()
    since = now()
    await session.start_pod()
    return await session.until_ready(since, hold=0)


async def start_first_pod(session: Session) -> Readiness:
    """Start the scenario's first pod, unless that has been done. It must work, as it did before."""
    state = await session.once(_start_until_healthy)
    require_start(session, state)
    return state


async def _start_until_healthy(session: Session) -> Readiness:
    if (state := await start_new_pod(session)).is_ready:
        await session.until(lambda: session.pod.is_ready, session.plan.patience)
        # A program may set up its signal handlers and file watches only after it has registered.
        await session.until_ready(0, limit=0)
        await _until_published(session)
    return state


async def _until_published(session: Session) -> None:
    """A DRA driver registers in the middle of its start, and publishes its slices at the end."""
    api = session.sandbox.api

    def has_published() -> bool:
        return {each["spec"]["driver"] for each in api.slices} >= set(session.dra_drivers)

    if api.is_given:
        seconds = timings.NOTICE + timings.STARTUP_MARGIN * session.observe().startup
        await session.until(has_published, seconds)


def require_start(session: Session, state: Readiness) -> None:
    if findings := lost(session, state, "lost-after-restart", "when it was started a second time"):
        raise DoesNotStartAgain(findings)


async def restart_kubelet(session: Session, hold: float = timings.HOLD) -> Readiness:
    await session.stop_kubelet()
    if session.baseline and session.baseline.uses_kubelet_socket:  # it will make a new socket
        await session.until_restart_may_come()
    since = now()
    await session.start_kubelet()
    return await session.until_ready(since, hold=hold)


async def until_deregistered(session: Session) -> None:
    """Wait for the kubelet to notice that the pod has ended."""
    await session.stand_in.stop()
    await session.until(lambda: not session.readiness().working, timings.DEPARTURE)


def lost(session: Session, state: Readiness, rule: str, when: str) -> list[Finding]:
    seen = session.observe()
    return [
        causes.with_last_output(each, seen, session.last_output())
        if each.severity == "error"
        else each
        for each in losses.lost(seen.name, state, rule, when)
    ]


def grace_of(session: Session) -> float:
    """The pod's own grace period, if that is shorter than we care to wait."""
    longest = session.plan.timeout or timings.LONGEST_GRACE
    longest = longest if session.subject.manifest else timings.SIGTERM_GRACE
    return max(min(session.pod.spec.grace_period, longest), timings.SHORTEST_GRACE)


def time_to_notice(session: Session) -> float:
    """Plugins on kubelet.sock are known to look at their socket only every few seconds."""
    is_slow = session.baseline and session.baseline.uses_kubelet_socket
    return min(timings.SLOW_NOTICE if is_slow else timings.NOTICE, session.plan.patience)


def require_own_registrar(session: Session) -> None:
    if session.baseline and session.baseline.needs_stand_in:
        raise Skipped(
            "it tests the registrar, which pluginwatcher's stand-in is playing; give yours with "
            "--sidecar, or use --no-registrar if the driver registers by itself"
        )
