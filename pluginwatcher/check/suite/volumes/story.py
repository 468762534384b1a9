"""A volume's way to a pod and back. These checks are one scenario, and take its steps in order.

Any of them can be left out. Each volume that has reached a pod goes on until it meets an error.
"""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from functools import partial

from pluginwatcher.check.blame import at_our_limit
from pluginwatcher.check.scenario import Check, Function, Skipped, check
from pluginwatcher.check.session import Session
from pluginwatcher.check.suite import steps
from pluginwatcher.check.suite.volumes import choice
from pluginwatcher.check.suite.volumes.first_pod import start_first_pod
from pluginwatcher.check.suite.volumes.trial import CLEANUP_FAILED, Fault, VolumeTrial
from pluginwatcher.host.clock import now
from pluginwatcher.manager.volumes import VolumeFailure
from pluginwatcher.manifest.csi_volumes import VolumeSource
from pluginwatcher.model import timings
from pluginwatcher.model.errors import SetupError, Shortage
from pluginwatcher.model.not_judged import NotJudged
from pluginwatcher.model.plugin import CSI
from pluginwatcher.model.rules import Finding
from pluginwatcher.model.text import printable
from pluginwatcher.sandbox.storage import Storage
from pluginwatcher.sandbox.volume_looker import Looker

_RULES_OF_LATER_STEPS = (
    "volume-not-repeatable volume-data-lost volume-not-mounted volume-call-retried"
)
_LOST = "lost-after-restart"
_NOT_TRIED = "block volumes, expansion, statistics, fsGroup and SELinux are not tried"
_MADE_UP = "the only volume that was tried is one that check made up, with no attributes"
_ONLY_ONE = "only one inline volume, and one that persists, are tried"


@dataclass
class Story:
    """The volumes that are being tried, and what the present check has found of them."""

    storage: Storage
    looker: Looker
    trials: list[VolumeTrial] = field(default_factory=list)
    """Those that have met no error so far."""
    findings: list[Finding] = field(default_factory=list)
    """Those of the present check."""
    skips: list[Skipped] = field(default_factory=list)
    """Why a volume has stopped without an error, in the present check."""
    why_none: str = ""
    """Why no volume goes on, once none does."""

    async def take(
        self, trial: VolumeTrial, step: Callable[[VolumeTrial], Awaitable[None]]
    ) -> None:
        try:
            await step(trial)
        except (Fault, Skipped) as stop:
            self.trials.remove(trial)
            if isinstance(stop, Fault):
                trial.findings.append(stop.found)
                self.why_none = f"an earlier step has failed, with {stop.found.rule}"
            else:
                self.skips.append(stop)
                self.why_none = self.why_none or str(stop)
        except Shortage as shortage:
            raise SetupError(at_our_limit(trial.driver, shortage)) from None
        self.findings += trial.findings
        trial.findings = []

    async def take_all(self, step: Callable[[VolumeTrial], Awaitable[None]]) -> None:
        for trial in list(self.trials):
            await self.take(trial, step)

    def stop(self, findings: list[Finding]) -> None:
        """End every trial if there are findings, which say that the driver has not come back."""
        if findings:
            self.findings += findings
            self.trials, self.why_none = [], "the driver did not come back"

    def result(self) -> list[Finding]:
        """End the present check. Unless it has an error, a volume that has stopped may skip it."""
        findings, self.findings, skips, self.skips = self.findings, [], self.skips, []
        skips = [each for each in skips if each.skip == "impossible" or not findings]
        if skips and not any(each.severity == "error" for each in findings):
            raise Skipped(str(skips[0]), skips[0].skip, findings)
        return findings


def _step(id_: str, title: str, rules: str) -> Callable[[Function[Session]], Check[Session]]:
    return check(id_, title, rules, "serve", type=CSI, option="--mount")


@_step(
    "volume-publish",
    "A pod gets a volume, and can write to it",
    "volume-not-mounted node-capabilities-failed volume-call-unimplemented volume-call-crashed "
    "volume-call-denied pod-info-missing target-not-made volume-call-retried",
)
async def publish(session: Session) -> list[Finding]:
    return (await session.once(_begin)).result()


@_step(
    "volume-repeat",
    "Staging and publishing twice is harmless",
    f"{_RULES_OF_LATER_STEPS} mounts-pile-up",
)
async def repeat(session: Session) -> list[Finding]:
    story, when = await _with_a_pod(session), "when the calls were repeated"
    await story.take_all(lambda trial: trial.repeat(trial.pods[0], when))
    return story.result()


@_step(
    "volume-restart",
    "A volume survives the driver's restart",
    f"{_RULES_OF_LATER_STEPS} volume-not-shared {_LOST}",
)
async def restart(session: Session) -> list[Finding]:
    story, when = await _with_a_pod(session), "after the driver was restarted"
    await session.pod.terminate(steps.grace_of(session))
    await session.pod.close()
    await steps.until_deregistered(session)
    await story.take_all(VolumeTrial.inspect_without_driver)
    state = await steps.start_new_pod(session)
    story.stop(steps.lost(session, state, _LOST, f"with a volume mounted, {when}"))
    await story.looker.note_start()
    await story.take_all(lambda trial: trial.inspect(when))
    await story.take_all(lambda trial: trial.start_pod(f"for a second pod, {when}"))
    return story.result()


@_step(
    "volume-unpublish",
    "Its pods end, and a later pod finds their data",
    f"{_RULES_OF_LATER_STEPS} {CLEANUP_FAILED} target-left-behind unpublish-not-repeatable",
)
async def unpublish(session: Session) -> list[Finding]:
    story = await _with_a_pod(session)
    await story.take_all(_end_pods)
    await story.take_all(lambda trial: trial.start_pod("for a later pod"))
    return story.result()


@_step(
    "volume-reboot",
    "A volume survives a reboot",
    f"{_RULES_OF_LATER_STEPS} {CLEANUP_FAILED} {_LOST}",
)
async def reboot(session: Session) -> list[Finding]:
    story, node = await _with_a_pod(session), session.sandbox.node
    assert node
    await story.take_all(_have_two_pods)
    await session.stop_kubelet()
    await session.pod.kill()
    await story.storage.files.close()
    await node.reboot()
    since = now()
    await session.start_kubelet()
    await session.start_pod_again()
    state = await session.until_ready(since, hold=0)
    story.stop(steps.lost(session, state, _LOST, "with a volume mounted, after a reboot"))
    await story.looker.note_boot()
    await story.take_all(_after_reboot)
    return story.result()


async def _begin(session: Session) -> Story:
    """Start the driver, and take each volume to its first pod."""
    plan, sandbox = session.plan, session.sandbox
    assert session.baseline
    sources = {name: choice.sources_of(plan, name) for name in session.baseline.csi_drivers}
    story = Story(storage := Storage(sandbox, sandbox.node), Looker(sandbox, storage.files))
    has_own = any(not each.is_made_up for its in sources.values() for each in its)
    for gap, may_be_misspelt in choice.of_other_drivers(plan, list(sources)):
        if may_be_misspelt and not has_own:
            story.skips.append(Skipped(f"{gap.subject} was not tried: {gap.reason}"))
        else:
            session.notebook.gaps.append(gap)
    if plan.subject.manifest and not any(sources.values()):
        story.why_none = choice.NO_VOLUME.format(printable(" or ".join(sources)))
        story.skips.append(Skipped(story.why_none))
        return story
    await steps.start_first_pod(session)
    session.cleanups.push_async_callback(storage.close)
    longest = timings.VOLUME_CALL if plan.requires_serve else timings.UNASKED_CALL
    storage.manager.deadline = min(plan.timeout or longest, timings.VOLUME_CALL)
    await story.looker.note_boot()
    for driver, its in sources.items():
        await _begin_with(session, story, driver, its)
    return story


async def _begin_with(
    session: Session, story: Story, driver: str, sources: list[VolumeSource]
) -> None:
    """Try one driver's volumes. If a pod gets one, the others are only listed as not judged."""
    earlier, gaps = len(story.skips), session.notebook.gaps
    if not session.subject.manifest:
        try:
            sources = [await choice.made_up_source(story.storage, driver)]
        except VolumeFailure as failure:
            story.skips.append(Skipped(str(failure)))
            return
        except Shortage as shortage:
            raise SetupError(at_our_limit(driver, shortage)) from None
    tried: list[VolumeTrial] = []
    for source in choice.candidates(sources):
        if source.volume.is_inline or not any(each.volume.handle and each.pods for each in tried):
            tried.append(trial := VolumeTrial(session, story.storage, story.looker, source))
            story.trials.append(trial)
            await story.take(trial, start_first_pod)
        if any(each.severity == "error" for each in story.findings):
            return  # the same cause would fail the next volume too
    untried = [each for each in sources if all(each is not trial.source for trial in tried)]
    served = [each.source for each in tried if each.pods]
    # A volume that we made up does not stand in for one of the user's that the driver has failed.
    has_failed = any(each.volume.handle and not each.pods for each in tried)
    is_made_up = all(each.is_made_up for each in served)
    if served and not (has_failed and is_made_up):
        session.notebook.served.append(driver)
        skips, story.skips = story.skips[earlier:], story.skips[:earlier]
        gaps += [
            NotJudged(printable(driver), "", printable(session.as_given(str(s)))) for s in skips
        ]
        gaps += [NotJudged(each.title, "", each.obstacle or _ONLY_ONE) for each in untried]
        limits = [_MADE_UP, _NOT_TRIED] if is_made_up else [_NOT_TRIED]
        gaps += [NotJudged(printable(driver), "", each) for each in limits]
    elif not tried:
        reasons = (f"{each.title} cannot be tried: {each.obstacle}" for each in untried)
        story.why_none = next(reasons, choice.NO_VOLUME.format(printable(driver)))
        story.skips.append(Skipped(story.why_none))


async def _with_a_pod(session: Session) -> Story:
    """The story, for a check that needs a volume with a pod."""
    story = await session.once(_begin)
    story.findings, story.skips = [], []  # those of a first step that the user has left out
    if not story.trials:
        raise Skipped(story.why_none, "not reached")
    return story


async def _end_pods(trial: VolumeTrial) -> None:
    manager = trial.storage.manager
    for use in list(trial.pods):
        await trial.end_pod(use, "when a pod ended")
        await trial.inspect("after another pod had ended")
    if use.target_path in manager.leftovers:
        trial.note("target-left-behind", "NodeUnpublishVolume has not removed the target")
    try:
        if not trial.is_stuck:
            with trial.session.recorder.untimed():
                await manager.send_unpublish(use)
    except VolumeFailure as failure:
        trial.note("unpublish-not-repeatable", f"when the call was repeated, {failure}")


async def _have_two_pods(trial: VolumeTrial) -> None:
    if trial.is_shared and len(trial.pods) == 1:
        await trial.start_pod("for a second pod")


async def _after_reboot(trial: VolumeTrial) -> None:
    """One pod starts again. The other was deleted while the node was down."""
    (kept, *deleted), when = trial.pods, "after a reboot"
    trial.forget_memory()
    trial.forget_inline_data()
    for use in deleted:
        await trial.end_pod(use, f"{when}, for a pod that was deleted meanwhile")
    await trial.repeat(kept, when)
    await trial.end_pod(kept, f"{when}, when its last pod ended")
    if failure := await trial.attempt(partial(trial.storage.delete, trial.volume)):
        trial.note_failed_cleanup(
            failure, f"{failure}; so its PersistentVolume would stay Released"
        )
