"""Combines the tries of a scenario that was repeated. No try's failure is dropped. This is pure."""

from collections import Counter
from collections.abc import Collection, Hashable, Sequence
from dataclasses import replace

from pluginwatcher.check.outcome import DenialFinding, ExitFinding, Outcome, keyed
from pluginwatcher.model.rules import RULES, Finding
from pluginwatcher.model.text import printable

TRIES = 3
"""How often a scenario is run in all, once the plugin has failed it."""

_RACE_FIX = "Look for a race, or for something that one start leaves behind for the next."


def combined(tries: Sequence[Outcome], failed: Sequence[bool]) -> Outcome:
    """One check's tries. `failed` says of each try whether the plugin failed any check in it.

    If it failed them all, its errors stand. Otherwise each becomes a warning of a race.
    """
    if len(tries) == 1:
        return tries[0]
    # A try that was skipped without a failure says nothing either way.
    counted = [bad for each, bad in zip(tries, failed, strict=True) if bad or not each.skip]
    distinct: dict[Hashable, Finding] = {}
    counts: Counter[Hashable] = Counter()
    for each in tries:
        # A rule is broken in the same way for the same subject, whatever its message quotes.
        keys = [key for key, _ in keyed(replace(found, message="") for found in each.findings)]
        for key, found in zip(keys, each.findings, strict=True):
            distinct.setdefault(key, found)
        counts.update(keys)
    findings = (
        _with_count(found, f"in {counts[key]} of {len(counted)} tries", is_race=not all(counted))
        if len(counted) > 1
        else found
        for key, found in distinct.items()
    )
    return replace(
        next((each for each in tries if not each.skip), tries[0]),
        findings=tuple(findings),
        seconds=sum(each.seconds for each in tries),
        tries=tuple(tries),
        output=max(tries, key=lambda each: (bool(each.errors), bool(each.findings))).output,
    )


def with_early_try(outcome: Outcome, early: Outcome, denied: Collection[str] = ()) -> Outcome:
    """Add the failures of a try that does not count, since the plugin had not yet settled.

    `denied` has the keys of the denials that the first run has gone on to meet, and to judge.
    """
    judged = set(map(printable, denied))
    known = {each.rule for each in outcome.findings}
    failures = (
        _with_count(each, "in a try that began before the plugin had settled", is_race=True)
        for each in early.findings
        if each.rule not in known and RULES[each.rule].blames == "plugin"
        if each.severity == "error" or isinstance(each, ExitFinding)
        if not (isinstance(each, DenialFinding) and each.request in judged)
    )
    return replace(outcome, findings=(*outcome.findings, *failures))


def _with_count(found: Finding, count: str, *, is_race: bool) -> Finding:
    if found.severity != "error":
        return found
    if not (is_race and RULES[found.rule].blames == "plugin"):
        return replace(found, message=f"{count}, {found.message}")
    message = f"a race, lost {count}: {found.message}"
    return replace(found, severity="warning", message=message, fix=f"{_RACE_FIX} {found.fix}")
