"""What happens to a DRA driver's claims and slices over time. Each check has its own sandbox."""

import shutil

from pluginwatcher.check.readiness import Readiness
from pluginwatcher.check.scenario import Skipped
from pluginwatcher.check.session import Session
from pluginwatcher.check.suite import steps
from pluginwatcher.check.suite.dra_claim import TrialClaim, prepared_claim, reuse
from pluginwatcher.check.suite.dra_offer import NO_DEVICE, driver_check, published
from pluginwatcher.check.suite.hardware import patience
from pluginwatcher.host.clock import now
from pluginwatcher.kube.kinds import SLICES
from pluginwatcher.model import timings
from pluginwatcher.model.rules import Finding, finding
from pluginwatcher.sandbox.dra_devices import offer_of

_CLAIM_RULES = "dra-prepare-not-repeatable dra-unprepare-failed"
_LOST, _LOST_TO_KUBELET = "lost-after-restart", "lost-after-kubelet-restart"


@driver_check("dra-restart", "A claim survives the driver's restart", f"{_CLAIM_RULES} {_LOST}")
async def restart(session: Session, driver: str) -> list[Finding]:
    claim, when = await _start_with_claim(session, driver), "after the driver was restarted"
    if lost := _lost_with_claim(session, await _replace_pod(session, driver), _LOST, when):
        return lost
    # The kubelet makes no call now, so a container that restarts depends on the old spec.
    for problem in await claim.unresolved(claim.resolved):
        return [finding("dra-prepare-not-repeatable", driver, f"{when}, {problem.message}")]
    return await claim.prepare_again(when) + await claim.unprepare(when)


@driver_check(
    "dra-kubelet", "A claim survives a kubelet restart", f"{_CLAIM_RULES} {_LOST_TO_KUBELET}"
)
async def kubelet_restart(session: Session, driver: str) -> list[Finding]:
    claim, when = await _start_with_claim(session, driver), "after a kubelet restart"
    state = await steps.restart_kubelet(session, hold=0)
    if lost := _lost_with_claim(session, state, _LOST_TO_KUBELET, when):
        return lost
    return await claim.prepare_again(when) + await claim.unprepare(when)


@driver_check(
    "dra-reboot", "A claim survives a reboot", f"{_CLAIM_RULES} {_LOST} cdi-lost-after-reboot"
)
async def reboot(session: Session, driver: str) -> list[Finding]:
    claim = await _start_with_claim(session, driver)
    when = "after a reboot had emptied the CDI directory"
    sandbox, pod = session.sandbox, session.pod
    await session.stop_kubelet()
    await pod.kill()
    shutil.rmtree(sandbox.cdi_dir, ignore_errors=True)
    sandbox.cdi_dir.mkdir(parents=True, exist_ok=True)
    since = now()
    await session.start_kubelet()
    await session.start_pod_again()
    if lost := _lost_with_claim(session, await session.until_ready(since, hold=0), _LOST, when):
        return lost
    await _until_started(session, driver)
    findings = await claim.prepare_again(when, lost="cdi-lost-after-reboot")
    return findings + await claim.unprepare(when)


@driver_check(
    "dra-upgrade",
    "A successor unprepares its predecessor's claim",
    "dra-unprepare-failed dra-device-not-reusable",
)
async def upgrade(session: Session, driver: str) -> list[Finding]:
    claim, old = await _start_with_claim(session, driver), session.pod
    when = "when a new instance had taken over"
    overlaps = _can_overlap(session)
    _require_return(
        await (steps.start_new_pod(session) if overlaps else _replace_pod(session, driver)), when
    )
    findings = await claim.unprepare(when) or await reuse(session, claim, when)
    if overlaps:
        await session.delete_older_pod(old, steps.grace_of(session))
    return findings


@driver_check(
    "dra-republish",
    "Its slices return after a kubelet has wiped them",
    "dra-slices-not-restored",
    is_slow=True,
)
async def republish(session: Session, driver: str) -> list[Finding]:
    sandbox, started = session.sandbox, now()
    if session.notebook.obstacles.get(driver) == NO_DEVICE:
        raise Skipped(NO_DEVICE, "not reached")
    await steps.start_first_pod(session)
    if not (await published(session, driver)).devices:
        raise Skipped(NO_DEVICE, "not reached")
    if not sandbox.api.can_wipe(driver):
        raise Skipped(
            "check wipes only the slices that were written through {kubeconfig}: "
            "pass the driver that, and not a kubeconfig of its own"
        )
    seconds = timings.SLICE_REPAIR
    if sandbox.api.is_watched(SLICES.plural):
        seconds = timings.YOUNG_SLICE_REPAIR
        await _let_slices_settle(session, driver, to_publish=now() - started)
    _require_return(await steps.restart_kubelet(session, hold=0), "after a kubelet restart")
    if await sandbox.until(lambda: offer_of(sandbox, driver).devices, seconds):
        return []
    _require_return(session.readiness(), "after a kubelet restart")
    message = f"a starting kubelet wiped its slices, and they were not back {seconds:g} s later"
    return [finding("dra-slices-not-restored", driver, message)]


async def _let_slices_settle(session: Session, driver: str, *, to_publish: float) -> None:
    """Bring the driver to the state that it has on a node, where its slices are long since written.

    Kubernetes' Go library overlooks, often for good, the loss of a slice that it has written since
    it last compared them. A successor that finds its slices there need not write, which is quicker
    than to wait for that comparison.
    """
    await _terminate(session)
    writes = session.sandbox.api.slice_writes
    _require_return(await steps.start_new_pod(session), "after the driver was restarted")
    await session.pause(to_publish + timings.STARTUP_SLACK)
    if session.sandbox.api.slice_writes > writes:
        await session.pause(timings.SLICE_REPAIR)


async def _start_with_claim(session: Session, driver: str) -> TrialClaim:
    """Start the driver, and have it prepare the claim of a pod."""
    if driver in session.notebook.obstacles:
        raise Skipped(session.notebook.obstacles[driver], "not reached")
    await steps.start_first_pod(session)
    return await prepared_claim(session, driver)


async def _replace_pod(session: Session, driver: str) -> Readiness:
    """The slices are wiped in between, as they are when a driver stays away for long."""
    await _terminate(session)
    session.sandbox.kubelet.state.store.wipe_slices(driver, wanted=True)
    await session.until(lambda: not offer_of(session.sandbox, driver).devices, timings.DEPARTURE)
    if (state := await steps.start_new_pod(session)).is_ready:
        await _until_started(session, driver)
    return state


async def _until_started(session: Session, driver: str) -> None:
    """A driver may register before it is set up. Until it publishes, a verdict would be luck."""
    await session.until(lambda: offer_of(session.sandbox, driver).devices, patience(session))


async def _terminate(session: Session) -> None:
    await session.pod.terminate(steps.grace_of(session))
    await steps.until_deregistered(session)


def _lost_with_claim(session: Session, state: Readiness, rule: str, when: str) -> list[Finding]:
    """A driver may fail to start only when its checkpoint has a claim, as it has here."""
    return steps.lost(session, state, rule, f"with a claim prepared, {when}")


def _require_return(state: Readiness, when: str) -> None:
    """Another check reports a driver that does not register again, so this one is skipped."""
    if not state.is_ready:
        raise Skipped(f"{when}, it was not registered{state.why}")


def _can_overlap(session: Session) -> bool:
    """Whether it is made for a rolling update, in which the older instance goes on running."""
    assert session.baseline
    manifest = session.subject.manifest
    return (
        all(session.pod.spec.uid in each.socket for each in session.working)
        and (manifest is None or manifest.has_surge)
        and not session.baseline.tcp_ports
        and session.release.second_dra_socket == "coexists"
    )
