"""Combines the tries of a check whose scenario was repeated. No try's failure is dropped."""

from collections.abc import Hashable, Sequence
from dataclasses import replace

from pluginwatcher.check.outcome import Outcome, keyed
from pluginwatcher.model.rules import Finding

TRIES = 3
"""How often a lifecycle scenario is run in all, once it has failed."""

_RACE_FIX = "Look for a race, or for something that one start leaves behind for the next."


def combined(tries: Sequence[Outcome]) -> Outcome:
    """An error stays one if the check failed in every try. Otherwise it is a warning of a race."""
    if len(tries) == 1:
        return tries[0]
    # A try that was skipped says nothing either way.
    counted = [each for each in tries if each.errors or not each.skip] or tries
    failed = [each for each in counted if each.errors]
    distinct: dict[Hashable, Finding] = {}
    for key, found in (pair for each in tries for pair in keyed(each.findings)):
        distinct.setdefault(key, found)
    findings = (_with_count(each, len(failed), len(counted)) for each in distinct.values())
    made = next((each for each in counted if not each.skip), counted[0])
    return replace(
        made,
        findings=tuple(findings),
        seconds=sum(each.seconds for each in tries),
        tries=tuple(tries),
        output=(failed or [each for each in tries if each.findings] or tries)[0].output,
    )


def _with_count(found: Finding, failures: int, tries: int) -> Finding:
    if found.severity != "error":
        return found
    if failures == tries:
        return replace(found, message=f"in {failures} of {tries} tries, {found.message}")
    message = f"a race, lost in {failures} of {tries} tries: {found.message}"
    return replace(found, severity="warning", message=message, fix=f"{_RACE_FIX} {found.fix}")
