"""The last line of the text report. It claims only what has passed. This is pure."""

from collections.abc import Iterable

from pluginwatcher.check.report import Report
from pluginwatcher.check.stages import StageResult
from pluginwatcher.check.verdict import Verdict
from pluginwatcher.model.rules import RULES
from pluginwatcher.model.versions import in_short

_FAILURES = {
    "apply": "the cluster would not create its pod",
    "start": "it does not start and stay up",
    "register": "it does not register",
    "recover": "it registers, but does not recover",
    "serve": "it registers, but cannot serve a pod",
}
_ACTIVITIES = {
    "apply": "applying it",
    "start": "starting it",
    "register": "registering",
    "recover": "recovering",
    "serve": "serving a pod",
}


def conclusion(report: Report) -> str:
    failing = [v for v in report.releases if any(each.status == "failed" for each in v.stages)]
    if failing:
        if report.stages[1].status == "failed" and not report.plugins:
            return f"It did not start, or did not stay up, on kubelet {_versions(failing)}."
        first = next(each for each in report.stages if each.status == "failed")
        sentence = f"It would not work on kubelet {_versions(failing)}: {_FAILURES[first.id]}."
        others = [v for v in report.releases if v not in failing and _has_passed(v.stages)]
        return sentence + (f" It would register on {_versions(others)}." if others else "")
    sentence = _claim(report.stages)
    errors = (each for each in report.findings if each.severity == "error")
    if any(RULES[each.rule].blames == "then" for each in errors):
        return f"{sentence} But the command of --then failed."
    if report.exit_code == 1:
        return f"{sentence} But it has warnings, and --strict is set."
    return sentence


def _claim(stages: Iterable[StageResult]) -> str:
    """What has passed on every release, and why nothing more can be said."""
    _, start, register, recover, serve = stages
    if register.status != "passed":
        lead = "It started" if start.status == "passed" else "No fault was found"
        return f"{lead}; {_gap(register)}."
    if serve.status == "passed":
        return "It would serve a pod" + (
            "." if recover.status == "passed" else f"; {_gap(recover)}."
        )
    return f"It would register; {_gap(serve)}."


def _gap(stage: StageResult) -> str:
    return f"{_ACTIVITIES[stage.id]} was not judged: {stage.reason.removesuffix('.')}"


def _has_passed(stages: Iterable[StageResult]) -> bool:
    return any(each.id == "register" and each.status == "passed" for each in stages)


def _versions(verdicts: Iterable[Verdict]) -> str:
    return in_short(each.version for each in verdicts)
