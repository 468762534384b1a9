"""Calls one check's function in a run, and adds the evidence that any check can have."""

from dataclasses import dataclass, replace

from pluginwatcher.check import crashes as evidence
from pluginwatcher.check import unserved
from pluginwatcher.check.scenario import Check, NothingToJudge, Skipped
from pluginwatcher.check.selection import Selection
from pluginwatcher.check.session import Run
from pluginwatcher.check.suite import registration as opening
from pluginwatcher.model.allocation import Allocation
from pluginwatcher.model.rules import Finding
from pluginwatcher.model.text import printable


@dataclass(frozen=True)
class Result:
    """What one check saw, before --only, --skip and --strict shape it."""

    findings: tuple[Finding, ...] = ()
    skipped: str = ""
    seconds: float = 0
    output: tuple[str, ...] = ()
    granted: tuple[Allocation, ...] = ()
    had_nothing_to_judge: bool = False


async def perform(check: Check, run: Run, shown_root: str) -> Result:
    """Every run has another root, but the report shows only one."""
    selection, started = Selection.of(run.plan), run.now()
    findings, reason, had_nothing = [], "", False
    try:
        findings = await check.function(run)
    except Skipped as skipped:
        reason = printable(run.as_given(str(skipped)))
        had_nothing = isinstance(skipped, NothingToJudge)
    seconds = run.now() - started
    if check is not opening.lint:
        findings = await evidence.with_ends(run, findings)
    # For a manifest, the check "pod" judges the exits of the first run.
    is_first = check is opening.registration and not run.subject.manifest
    if is_first or check.needs != "first run":
        findings += evidence.new_crashes(run)
    findings = [run.shown(each) for each in findings]
    if not selection.waives(check, unserved.RULE):
        counted = (f for f in findings if not selection.waives(check, f.rule))
        unserved.refuse_to_blame(check, run, counted)
    if check is not opening.lint and not reason:
        findings += unserved.newly_unserved(run)
    root = str(run.layout.root)
    findings = [
        replace(
            each,
            subject=each.subject.replace(root, shown_root),
            message=each.message.replace(root, shown_root),
        )
        for each in dict.fromkeys(findings)
    ]
    output = [*(run.pod.last_output() if run.pod else ()), *run.output]
    return Result(tuple(findings), reason, seconds, tuple(output), tuple(run.granted), had_nothing)
