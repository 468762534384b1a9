"""The checks of --allocate for a device plugin. They are the steps of one trial."""

from collections.abc import Callable

from pluginwatcher.check.scenario import Check, Function, Skipped, check
from pluginwatcher.check.session import Session
from pluginwatcher.check.suite.trial_pods import DeviceTrial, try_pods
from pluginwatcher.model.plugin import DEVICE
from pluginwatcher.model.rules import Finding


def _step(id_: str, title: str, rules: str) -> Callable[[Function[Session]], Check[Session]]:
    return check(id_, title, rules, "serve", type=DEVICE, option="--allocate")


@_step(
    "allocate",
    "A container is given its devices",
    "devices-unavailable allocate-failed allocate-responses-extra",
)
async def allocate(session: Session) -> list[Finding]:
    return await _of_step(session, allocate, lambda trial: trial.has_allocated)


@_step("preference", "It prefers devices that it may", "preference-failed preference-invalid")
async def preference(session: Session) -> list[Finding]:
    if not any(each.get_preferred_allocation_available for each in session.working):
        raise Skipped("its options do not offer GetPreferredAllocation", "needless")
    return await _of_step(session, preference, lambda trial: trial.has_allocated)


@_step("pre-start", "PreStartContainer lets the container start", "pre-start-failed")
async def pre_start(session: Session) -> list[Finding]:
    if not any(each.pre_start_required for each in session.working):
        raise Skipped("its options do not require PreStartContainer", "needless")
    return await _of_step(session, pre_start, lambda trial: trial.has_allocated)


@_step("device-reuse", "An init container's device can be passed on", "device-reuse-failed")
async def device_reuse(session: Session) -> list[Finding]:
    return await _of_step(session, device_reuse, lambda trial: trial.has_reused)


@_step(
    "device-paths",
    "A runtime finds what Allocate names",
    "device-path-missing mount-source-missing cdi-unresolved cdi-device-missing cdi-mount-missing "
    "cdi-version-too-new",
)
async def device_paths(session: Session) -> list[Finding]:
    return await _of_step(session, device_paths, lambda trial: trial.has_allocated)


async def _of_step(
    session: Session, step: Check[Session], is_reached: Callable[[DeviceTrial], bool]
) -> list[Finding]:
    trial = await session.once(try_pods)
    findings = [each for each in trial.findings if each.rule in step.rules]
    if trial.unanswered and not findings:
        raise trial.unanswered
    if not (findings or is_reached(trial)):
        raise Skipped(
            f"a pod failed before this step, with {trial.findings[-1].rule}", "not reached"
        )
    return findings
