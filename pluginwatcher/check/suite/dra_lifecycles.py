"""What happens to a DRA driver's claims and slices over time. Each check has its own sandbox."""

import shutil

from pluginwatcher.check.readiness import Standing, settle, standing
from pluginwatcher.check.scenario import Skipped
from pluginwatcher.check.session import Run
from pluginwatcher.check.suite.dra_claim import (
    NO_DEVICE,
    Claim,
    driver_check,
    prepared_claim,
    published,
    reuse,
)
from pluginwatcher.check.suite.lifecycles import (
    grace_of,
    start,
    start_working,
    terminate,
    unless_ok,
)
from pluginwatcher.kube.kinds import SLICES
from pluginwatcher.model import timings
from pluginwatcher.model.rules import Finding, finding
from pluginwatcher.sandbox.dra_devices import offer_of

_SURVIVAL = "dra-prepare-not-repeatable dra-unprepare-failed"
_LOST, _LOST_TO_KUBELET = "lost-after-restart", "lost-after-kubelet-restart"


@driver_check(
    "dra-restart", "A claim survives the driver's restart", f"{_SURVIVAL} {_LOST}", "own sandbox"
)
async def restart(run: Run, driver: str) -> list[Finding]:
    claim, when = await _running_pod(run, driver), "after the driver was restarted"
    if lost := _unless_back(run, await _replace_pod(run, driver), _LOST, when):
        return lost
    # The kubelet makes no call now, so a container that restarts depends on the old spec.
    for problem in await claim.unresolved(claim.resolved):
        return [finding("dra-prepare-not-repeatable", driver, f"{when}, {problem.message}")]
    return await claim.prepare_again(when) + await claim.unprepare(when)


@driver_check(
    "dra-kubelet",
    "A claim survives a kubelet restart",
    f"{_SURVIVAL} {_LOST_TO_KUBELET}",
    "own sandbox",
)
async def kubelet_restart(run: Run, driver: str) -> list[Finding]:
    claim, when = await _running_pod(run, driver), "after a kubelet restart"
    if lost := _unless_back(run, await _restart_kubelet(run), _LOST_TO_KUBELET, when):
        return lost
    return await claim.prepare_again(when) + await claim.unprepare(when)


@driver_check(
    "dra-reboot",
    "A claim survives a reboot",
    f"{_SURVIVAL} {_LOST} cdi-lost-after-reboot",
    "own sandbox",
)
async def reboot(run: Run, driver: str) -> list[Finding]:
    claim, when = await _running_pod(run, driver), "after a reboot had emptied the CDI directory"
    sandbox, pod = run.sandbox, run.newest_pod
    await sandbox.stop_kubelet()
    await pod.kill()
    shutil.rmtree(sandbox.cdi_dir, ignore_errors=True)
    sandbox.cdi_dir.mkdir(parents=True, exist_ok=True)
    since = run.now()
    await sandbox.start_kubelet()
    await pod.start()
    if lost := _unless_back(run, await settle(run, since, run.names, hold=0), _LOST, when):
        return lost
    await _until_started(run, driver)
    findings = await claim.prepare_again(when, lost="cdi-lost-after-reboot")
    return findings + await claim.unprepare(when)


@driver_check(
    "dra-upgrade",
    "A successor unprepares its predecessor's claim",
    "dra-unprepare-failed dra-device-not-reusable",
    "own sandbox",
)
async def upgrade(run: Run, driver: str) -> list[Finding]:
    claim, old = await _running_pod(run, driver), run.newest_pod
    when = "when a new instance had taken over"
    overlaps = _can_overlap(run)
    _require_return(await (start(run) if overlaps else _replace_pod(run, driver)), when)
    findings = await claim.unprepare(when) or await reuse(run, claim, when)
    if overlaps:
        await old.terminate(grace_of(old))
    return findings


@driver_check(
    "dra-republish",
    "Its slices return after a kubelet has wiped them",
    "dra-slices-not-restored",
    "own sandbox",
    mostly_waits=True,
)
async def republish(run: Run, driver: str) -> list[Finding]:
    sandbox, started = run.sandbox, run.now()
    if run.obstacles.get(driver) == NO_DEVICE:
        raise Skipped(NO_DEVICE)
    if not run.pod:
        await start_working(run)
    if not (await published(run, driver)).devices:
        raise Skipped(NO_DEVICE)
    if not sandbox.api.can_wipe(driver):
        raise Skipped("its slices are not ours to wipe: pass it {kubeconfig}, and not its own")
    seconds = timings.SLICE_REPAIR
    if sandbox.api.is_watched(SLICES.plural):
        # Kubernetes' Go library overlooks the loss of a slice that it has only just created, in
        # early versions for good. An instance that found its slices there is like one on a node.
        seconds, to_publish = timings.YOUNG_SLICE_REPAIR, run.now() - started
        await terminate(run, run.newest_pod)
        _require_return(await start(run), "after the driver was restarted")
        await sandbox.until(lambda: False, to_publish + timings.STARTUP_SLACK)
    _require_return(await _restart_kubelet(run), "after a kubelet restart")
    if await sandbox.until(lambda: offer_of(sandbox, driver).devices, seconds):
        return []
    _require_return(standing(run, 0, run.names), "after a kubelet restart")
    message = f"a starting kubelet wiped its slices, and they were not back {seconds:g} s later"
    return [finding("dra-slices-not-restored", driver, message)]


async def _running_pod(run: Run, driver: str) -> Claim:
    """Start the driver, and have it prepare the claim of a pod."""
    if driver in run.obstacles:
        raise Skipped(run.obstacles[driver])
    if not run.pod:
        await start_working(run)
    return await prepared_claim(run, driver)


async def _replace_pod(run: Run, driver: str) -> Standing:
    """The slices are wiped in between, as they are when a driver stays away for long."""
    await terminate(run, run.newest_pod)
    run.sandbox.kubelet.state.store.wipe_slices(driver, wanted=True)
    await run.sandbox.until(lambda: not offer_of(run.sandbox, driver).devices, timings.DEPARTURE)
    if (now := await start(run)).is_ok:
        await _until_started(run, driver)
    return now


async def _until_started(run: Run, driver: str) -> None:
    """A driver may register before it is set up. Until it publishes, a verdict would be luck."""
    await run.sandbox.until(lambda: offer_of(run.sandbox, driver).devices, run.plan.patience)


async def _restart_kubelet(run: Run) -> Standing:
    await run.sandbox.stop_kubelet()
    since = run.now()
    await run.sandbox.start_kubelet()
    return await settle(run, since, run.names, hold=0)


def _unless_back(run: Run, now: Standing, rule: str, when: str) -> list[Finding]:
    """No other check sees a driver that cannot start from the checkpoint of a claim."""
    return unless_ok(run, now, rule, f"with a claim prepared, {when}")


def _require_return(now: Standing, when: str) -> None:
    """That it does not register again is the finding of another check."""
    if not now.is_ok:
        raise Skipped(f"{when}, it was not registered{now.why}")


def _can_overlap(run: Run) -> bool:
    """Whether it is made for a rolling update, in which the older instance goes on running."""
    assert run.known
    manifest = run.subject.manifest
    return (
        all(run.newest_pod.spec.uid in each.socket for each in run.working)
        and (manifest is None or manifest.has_surge)
        and not run.known.tcp_ports
        and run.release.second_dra_socket == "coexists"
    )
