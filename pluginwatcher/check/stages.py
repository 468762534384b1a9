"""Says how far the plugin got, from the outcomes of one release's checks. This is pure.

A stage passes only if the checks that could have failed it were made.
"""

import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import Literal

from pluginwatcher.check.outcome import DenialFinding, ExitFinding, Outcome
from pluginwatcher.check.plan import Option, Plan
from pluginwatcher.model.not_judged import ATTACHING
from pluginwatcher.model.plugin import CSI
from pluginwatcher.model.rules import RULES, STAGES, Finding, Stage
from pluginwatcher.model.text import escaped, printable

StageStatus = Literal["passed", "failed", "not-judged", "skipped"]
_Judgement = tuple[StageStatus, str]

IF_ATTACHED = "if the cluster has an attacher for it"
_NEEDED_BY_THE_REST = ("apply", "start", "register")


@dataclass(frozen=True)
class StageResult:
    id: Stage
    status: StageStatus
    reason: str = ""

    @property
    def brief_reason(self) -> str:
        """A driver's error can be long. The report has all of it under "Not judged"."""
        return escaped(self.reason, 300)


def stages_of(
    plan: Plan, outcomes: Sequence[Outcome], types: Collection[str], error: str = ""
) -> tuple[StageResult, ...]:
    """`types` are those of the registered plugins, and `error` is why the run ended early."""
    results: list[StageResult] = []
    stopped_by = ""
    for stage in STAGES:
        errors = _rules_failing(stage, ((o, f) for o in outcomes for f in o.errors))
        waived = _rules_failing(stage, ((o, f) for o in outcomes for f in o.waived))
        judgement: _Judgement
        if errors:
            judgement = "failed", errors
        elif waived:
            judgement = "skipped", f"it fails with {waived}, which --only or --skip leaves out"
        elif reason := _why_not_tried(plan, stage, types) or stopped_by:
            judgement = "skipped", reason
        elif error and not _has_ended(stage, outcomes):
            judgement = "not-judged", _first_sentence(error)
        else:
            judgement = _without_errors(plan, stage, outcomes, types)
        results.append(StageResult(stage, *judgement))
        # An error that --skip waives stops the later stages only if the plugin does not work.
        if stage in _NEEDED_BY_THE_REST and (errors or (waived and not types)):
            stopped_by = stopped_by or f"it does not get past {stage}"
    return tuple(results)


def worst(results: Iterable[StageResult]) -> StageResult:
    """What holds for several releases together."""
    order = ("failed", "not-judged", "skipped", "passed")
    return min(results, key=lambda each: order.index(each.status))


def _rules_failing(stage: Stage, errors: Iterable[tuple[Outcome, Finding]]) -> str:
    own = (
        error.rule
        for outcome, error in errors
        if (_stage_of(error) or outcome.stage) == stage and RULES[error.rule].blames != "then"
    )
    return ", ".join(dict.fromkeys(own))


def _stage_of(error: Finding) -> Stage | None:
    if isinstance(error, ExitFinding) and error.exit.is_at_memory_limit:
        return "start"  # whichever call the kill has happened to cut short
    return error.stage if isinstance(error, DenialFinding) else RULES[error.rule].stage


def _why_not_tried(plan: Plan, stage: Stage, types: Collection[str]) -> str:
    subject = plan.subject
    if not plan.reaches(stage):
        return f"--until {plan.until} stops before it"
    if stage == "apply" and not subject.manifest:
        return "no manifest was given"
    if stage == "start" and (subject.socket or subject.csi_endpoint):
        return "the plugin was running already"
    if stage == "serve" and not plan.tries_serve:
        return _why_no_pod(plan, types)
    return ""


def _has_ended(stage: Stage, outcomes: Sequence[Outcome]) -> bool:
    """Whether a run that ended early had finished the stage. The last two run side by side."""
    reached = {each.stage for each in outcomes}
    return stage == "apply" or (stage in ("start", "register") and "register" in reached)


def _without_errors(
    plan: Plan, stage: Stage, outcomes: Sequence[Outcome], types: Collection[str]
) -> _Judgement:
    own = [each for each in outcomes if each.stage == stage]
    if stage == "apply":
        return _if_nothing_is_refused(plan)
    if stage == "start":
        return _if_the_pod_ran(plan, own, outcomes) if plan.subject.manifest else ("passed", "")
    if stage == "register":
        return ("passed", "") if types else ("not-judged", "nothing was registered")
    if stage == "serve" and (reason := _why_no_pod(plan, types)):
        return "not-judged", reason
    if stage == "serve" and not own:
        return "not-judged", "nothing was registered"
    decisive = [each for each in own if each.can_fail]
    if left_out := [each.id for each in decisive if not each.is_selected or each.skip == "waived"]:
        more = f" and {len(left_out) - 1} more" if left_out[1:] else ""
        return "skipped", f"--only or --skip leaves out {left_out[0]}{more}"
    is_any_made = any(not each.skip for each in decisive)
    if blocked := [each for each in decisive if each.skip == "impossible" or not is_any_made]:
        return "not-judged", f"{blocked[0].id}: {blocked[0].reason}"
    if stage == "serve" and any(gap.field == ATTACHING for o in own for gap in o.not_judged):
        return "passed", IF_ATTACHED
    unmade = [
        each.id for each in own if not each.is_selected or each.skip not in (None, "needless")
    ]
    return "passed", f"without {', '.join(unmade)}" if unmade else ""


def _if_nothing_is_refused(plan: Plan) -> _Judgement:
    assert plan.subject.manifest
    if any(each.rule == "service-account-missing" for each in plan.subject.manifest.findings):
        return "not-judged", "there is no pod unless the cluster has its account already"
    unapplied = plan.subject.manifest.not_judged
    if doubts := list(dict.fromkeys(e.subject for e in unapplied if e.relevance == "apply")):
        first, others, _ = ", ".join(doubts).partition(", ")  # a subject may be a list itself
        objects = f"{first} and others" if others else first
        return "not-judged", f"no mistake was found, but that does not cover {objects}"
    return "passed", ""


def _if_the_pod_ran(plan: Plan, own: Sequence[Outcome], outcomes: Sequence[Outcome]) -> _Judgement:
    assert plan.subject.manifest
    if any(not each.is_selected or each.skip == "waived" for each in own):
        return "skipped", "--only or --skip leaves out pod"
    if not own or any(each.skip for each in own):
        return "not-judged", "its probes are judged only once it has registered"
    gaps = (*plan.subject.manifest.not_judged, *(n for each in outcomes for n in each.not_judged))
    if doubts := list(dict.fromkeys(each.reason for each in gaps if each.relevance == "start")):
        return "not-judged", _first_sentence(doubts[0]) + (", and more" if doubts[1:] else "")
    names = printable(" and ".join(plan.subject.manifest.taken_for_root))
    return "passed", f"as root, without the image of {names}" if names else ""


def _first_sentence(text: str) -> str:
    """The rest, which is the evidence and the way out, stands once elsewhere in the report."""
    return re.split(r"\. (?=[A-Z])", text, maxsplit=1)[0]


def _why_no_pod(plan: Plan, types: Collection[str]) -> str:
    needed: list[Option] = ["--mount" if each == CSI else "--allocate" for each in sorted(types)]
    return next((f"{each} was not given" for each in needed if not plan.turns_on(each)), "")
