"""The checks of --allocate for a device plugin. They are the steps of one trial."""

from collections.abc import Callable

from pluginwatcher.check.scenario import Check, Function, NothingToJudge, Skipped, check
from pluginwatcher.check.session import Run
from pluginwatcher.check.suite.trial_pods import Outcome, try_pods
from pluginwatcher.model.plugin import DEVICE
from pluginwatcher.model.rules import Finding


def _step(id_: str, title: str, rules: str) -> Callable[[Function], Check]:
    return check(id_, title, rules, "working plugin", type=DEVICE, option="--allocate")


@_step(
    "allocate",
    "A container is given its devices",
    "devices-unavailable allocate-failed allocate-responses-extra",
)
async def allocate(run: Run) -> list[Finding]:
    return await _of_step(run, allocate, lambda outcome: outcome.has_allocated)


@_step("preference", "It prefers devices that it may", "preference-failed preference-invalid")
async def preference(run: Run) -> list[Finding]:
    if not any(each.get_preferred_allocation_available for each in run.working):
        raise NothingToJudge("its options do not offer GetPreferredAllocation")
    return await _of_step(run, preference, lambda outcome: outcome.has_allocated)


@_step("pre-start", "PreStartContainer lets the container start", "pre-start-failed")
async def pre_start(run: Run) -> list[Finding]:
    if not any(each.pre_start_required for each in run.working):
        raise NothingToJudge("its options do not require PreStartContainer")
    return await _of_step(run, pre_start, lambda outcome: outcome.has_allocated)


@_step("device-reuse", "An init container's device can be passed on", "device-reuse-failed")
async def device_reuse(run: Run) -> list[Finding]:
    return await _of_step(run, device_reuse, lambda outcome: outcome.has_reused)


@_step(
    "device-paths",
    "A runtime finds what Allocate names",
    "device-path-missing mount-source-missing cdi-unresolved cdi-device-missing cdi-mount-missing",
)
async def device_paths(run: Run) -> list[Finding]:
    return await _of_step(run, device_paths, lambda outcome: outcome.has_allocated)


async def _of_step(run: Run, step: Check, is_reached: Callable[[Outcome], bool]) -> list[Finding]:
    outcome = await run.once(try_pods)
    findings = [each for each in outcome.findings if each.rule in step.rules]
    if not (findings or is_reached(outcome)):
        raise Skipped(f"a pod failed before this step, with {outcome.findings[-1].rule}")
    return findings
