"""The last line of the text report. It claims only what has passed. This is pure."""

from collections import defaultdict
from collections.abc import Iterable

from pluginwatcher.check.report import Report
from pluginwatcher.check.stages import IF_ATTACHED, StageResult
from pluginwatcher.check.verdict import Verdict
from pluginwatcher.model.not_judged import API_VERSION, RIGHTS
from pluginwatcher.model.rules import RULES, Stage
from pluginwatcher.model.versions import in_short

_FAILURES = {
    "apply": "It would not work on kubelet {}: the cluster would refuse it.",
    "start": "It did not start, or did not stay up, on kubelet {}.",
    "register": "It would not work on kubelet {}: it does not register.",
    "recover": "It would not work on kubelet {}: it registers, but does not recover.",
    "serve": "It would not work on kubelet {}: it registers, but cannot serve a pod.",
}
_ACTIVITIES = {
    "apply": "applying it",
    "start": "starting",
    "register": "registering",
    "recover": "recovering",
    "serve": "serving a pod",
}
_OF_REQUESTS = {RIGHTS: "rights", API_VERSION: "API versions"}


def conclusion(report: Report) -> str:
    failing: dict[Stage, list[Verdict]] = defaultdict(list)
    for verdict in report.releases:
        for stage in [each.id for each in verdict.stages if each.status == "failed"][:1]:
            failing[stage].append(verdict)
    if failing:
        sentences = [_failure(stage, on) for stage, on in failing.items()]
        if others := [v for v in report.releases if _has_registered(v.stages)]:
            sentences.append(f"It would register on {_versions(others)}.")
        return " ".join(sentences)
    sentence = _claim(report.stages)
    fields = {each.field for each in report.not_judged}
    if unjudged := [words for field, words in _OF_REQUESTS.items() if field in fields]:
        sentence += f" Its {' and '.join(unjudged)} were not judged."
    errors = (each for each in report.findings if each.severity == "error")
    if any(RULES[each.rule].blames == "then" for each in errors):
        return f"{sentence} But the command of --then failed."
    if report.exit_code == 1:
        return f"{sentence} But it has warnings, and --strict is set."
    return sentence


def _failure(stage: Stage, on: list[Verdict]) -> str:
    """`lint` can fail `serve` in a run that stops before the plugin has registered."""
    statuses = {each.status for verdict in on for each in verdict.stages if each.id == "register"}
    if stage == "serve" and statuses != {"passed"}:
        return f"It would not work on kubelet {_versions(on)}: it cannot serve a pod."
    return _FAILURES[stage].format(_versions(on))


def _claim(stages: Iterable[StageResult]) -> str:
    """What has passed on every release, and why nothing more can be said."""
    apply, start, register, recover, serve = stages
    if register.status == start.status == "skipped" and apply.status == "not-judged":
        return f"{apply.reason[0].upper()}{apply.reason[1:]}; {_gap(register)}."
    if register.status != "passed":
        lead = "The cluster would take it" if apply.status == "passed" else "No stage has passed"
        lead = "It started" if start.status == "passed" else lead
        gaps = [register]
    else:
        lead = "It would serve a pod" if serve.status == "passed" else "It would register"
        lead += f", {IF_ATTACHED}" * (serve.reason == IF_ATTACHED)
        gaps = [serve] if recover.reason == serve.reason else [serve, recover]
    gaps += [
        each
        for each in (start, apply)
        if each.status == "not-judged" and each.reason != register.reason
    ]
    return "; ".join([lead, *(_gap(each) for each in gaps if each.status != "passed")]) + "."


def _gap(stage: StageResult) -> str:
    return f"{_ACTIVITIES[stage.id]} was not judged: {stage.brief_reason.removesuffix('.')}"


def _has_registered(stages: Iterable[StageResult]) -> bool:
    """Whether it has passed `register`, and failed no stage."""
    statuses = {each.id: each.status for each in stages}
    return statuses["register"] == "passed" and "failed" not in statuses.values()


def _versions(verdicts: Iterable[Verdict]) -> str:
    return in_short(each.version for each in verdicts)
