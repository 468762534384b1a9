"""Shapes what the checks saw into one release's verdict, by --only, --skip and --strict."""

from collections.abc import Mapping
from dataclasses import dataclass, fields, is_dataclass, replace
from typing import Any, TypeVar

from pluginwatcher.check import crashes as evidence
from pluginwatcher.check.checks import CHECKS
from pluginwatcher.check.perform import Result
from pluginwatcher.check.plan import Plan
from pluginwatcher.check.report import Outcome, Status, Verdict
from pluginwatcher.check.scenario import Check
from pluginwatcher.check.selection import Selection
from pluginwatcher.check.session import Known
from pluginwatcher.check.suite import registration as opening
from pluginwatcher.kube import offline
from pluginwatcher.model.events import Call
from pluginwatcher.model.node import Snapshot
from pluginwatcher.model.plugin import Plugin
from pluginwatcher.model.redaction import redacted
from pluginwatcher.model.release import Release
from pluginwatcher.report.findings import exit_code

T = TypeVar("T")


@dataclass(frozen=True)
class FirstRun:
    results: dict[Check, Result]
    seen: list[Plugin]
    working: tuple[Plugin, ...]
    known: Known | None
    """None if the plugin does not work."""
    snapshot: Snapshot
    labels: dict[str, str]
    calls: tuple[Call, ...]
    played_registrar: bool


def verdict_of(
    plan: Plan, release: Release, first: FirstRun, results: dict[Check, Result]
) -> Verdict:
    shaped = {c: _outcome(plan, c, results[c], first) for c in CHECKS if c in results}
    outcomes = {check: outcome for check, outcome in shaped.items() if outcome}
    outputs = [results[c].output for c, each in outcomes.items() if each.status == "failed"]
    crashed = (c for c, o in outcomes.items() if evidence.CRASHED in (f.rule for f in o.findings))
    outputs += [results[check].output for check in crashed]
    granted = [each for check in shaped for each in results[check].granted]
    base = plan.node | {"status": offline.blank_node("", release)["status"]}
    # A plugin may take its name, its node ID or what it gives a container from a Secret.
    added = dict(first.labels.items() - base["metadata"]["labels"].items())
    snapshot, labels = _redacted_data(first.snapshot), _redacted_data(added)
    node = offline.node_with(base, snapshot, labels, release)
    allocations = tuple({each.resource: each for each in reversed(granted)}.values())[::-1]
    return Verdict(
        release=release,
        checks=tuple(outcomes.values()),
        judged=frozenset(
            check.id
            for check, outcome in outcomes.items()
            if outcome.status != "skipped" or results[check].had_nothing_to_judge
        ),
        plugins=_redacted_data(first.working),
        has_started=bool(first.seen),
        calls=first.calls,
        node=node,
        csinode=offline.csinode_with(node, snapshot, release),
        output=next(filter(None, outputs), ()),
        played_registrar=first.played_registrar,
        allocations=_redacted_data(allocations),
    )


def _outcome(plan: Plan, check: Check, result: Result, first: FirstRun) -> Outcome | None:
    """None if the user did not ask for it. --only does not hide why nothing works at all."""
    selection = Selection.of(plan)
    may_block = not first.working and (check in opening.STEPS or not plan.subject.can_run)
    blockers = [each for each in result.findings if may_block and each.severity == "error"]
    unwaived = [each for each in blockers if not selection.waives(check, each.rule)]
    if not (unwaived or selection.wants(check)):
        return None
    if blockers and not unwaived:
        reason = f"it fails with {blockers[0].rule}, which --skip leaves out"
        return Outcome(check.id, check.title, "skipped", reason=reason)
    if result.skipped and not result.findings:
        return Outcome(check.id, check.title, "skipped", reason=result.skipped)
    kept = tuple(f for f in result.findings if selection.keeps(check, f.rule) or f in unwaived)
    status: Status = "warned" if exit_code(kept, strict=True) else "passed"
    if exit_code(kept, strict=plan.strict):
        status = "failed"
    elif result.skipped:
        status = "skipped"
    return Outcome(check.id, check.title, status, kept, result.skipped, result.seconds)


def _redacted_data(data: T) -> T:
    """Masks the secrets in each string in a dataclass, a mapping or a tuple, at any depth."""
    result: Any = data
    if isinstance(data, str):
        result = redacted(data)
    elif isinstance(data, tuple):
        result = tuple(map(_redacted_data, data))
    elif isinstance(data, Mapping):
        result = {_redacted_data(key): _redacted_data(value) for key, value in data.items()}
    elif is_dataclass(data) and not isinstance(data, type):
        values = {each.name: _redacted_data(getattr(data, each.name)) for each in fields(data)}
        result = replace(data, **values)
    shown: T = result
    return shown
