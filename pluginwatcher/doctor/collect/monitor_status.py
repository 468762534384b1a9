"""Takes what the rules need from a monitor's /status.

The reply is not trusted: it may come from an older or a newer release, or from another program.
"""

import json
import re
from typing import Any, TypeVar

from pluginwatcher.doctor.evidence.monitors import MonitorOutcome, MonitorReport, ReportedFinding
from pluginwatcher.model import timings
from pluginwatcher.model.objects import Object
from pluginwatcher.model.redaction import redacted

MAX_FINDINGS = 12
_MAX_PLUGINS = 8
_LONGEST_NAME = 320
_LONGEST_MESSAGE = 900
_LONGEST_FIX = 500
_RULE = re.compile(r"[a-z0-9-]{1,64}")

T = TypeVar("T")


class _MalformedError(Exception):
    pass


def report_in(content: bytes, node: str) -> tuple[MonitorReport, str]:
    """The report of the monitor on this node, and the reason if it is not a whole one."""
    try:
        status = json.loads(content)
    except (ValueError, RecursionError):
        return MonitorReport(node, "malformed"), "it is not JSON"
    try:
        return _report(_typed(status, dict, "the reply"), node)
    except _MalformedError as error:
        return MonitorReport(node, "malformed"), str(error)


def _report(status: Object, node: str) -> tuple[MonitorReport, str]:
    if status.get("schema") != 1:
        raise _MalformedError("its schema is not 1")
    findings, plugins = _objects(status, "findings"), _objects(status, "plugins")
    if "node_name" not in status and not (findings or plugins):
        return MonitorReport(node, "starting"), ""
    if (name := _text(status, "node_name", _LONGEST_NAME)) != node:
        return MonitorReport(node, "other node"), f"the one on {node} looks at {name or 'none'}"
    outcome: MonitorOutcome = "undated"
    if "last_look" in status:
        look = _typed(status["last_look"], dict, "last_look")
        age, interval = (_seconds(look, key) for key in ("seconds_ago", "interval"))
        if age > interval + timings.MONITOR_STALE:
            return MonitorReport(node, "stale"), f"the one on {node} did {age:,.0f} s ago"
        outcome = "answered"

    serious = [each for each in findings if _severity(each) != "info"]
    gaps = [each for each in serious if each.get("rule") == "unknown"]
    faults = sorted((each for each in serious if each.get("rule") != "unknown"), key=_severity)
    kept = tuple(_finding(each, plugins) for each in faults[:MAX_FINDINGS])
    report = MonitorReport(node, "partial" if gaps else outcome, kept, len(faults) - len(kept))
    return report, _text(gaps[0], "message", _LONGEST_NAME) if gaps else ""


def _finding(found: Object, plugins: list[Object]) -> ReportedFinding:
    if not _RULE.fullmatch(rule := _typed(found.get("rule"), str, "a rule")):
        raise _MalformedError("a rule is not an id")
    subject = _typed(found.get("subject"), str, "a subject")
    keys = ("name", "pod", "socket", "endpoint")
    # A finding stands for the findings that it explains, which may be about other plugins.
    effects = _objects(found, "effects")[:_MAX_PLUGINS] if "effects" in found else []
    subjects = list(filter(None, (subject, *(each.get("subject") for each in effects))))
    rows = [row for row in plugins if any(row.get(key) in subjects for key in keys)]

    def of_rows(key: str) -> tuple[str, ...]:
        return tuple(sorted({_text(row, key, _LONGEST_NAME) for row in rows[:_MAX_PLUGINS]} - {""}))

    return ReportedFinding(
        rule,
        "error" if _severity(found) == "error" else "warning",
        _text(found, "subject", _LONGEST_NAME),
        _text(found, "message", _LONGEST_MESSAGE),
        _text(found, "fix", _LONGEST_FIX),
        _text(found, "kubelet_error", _LONGEST_NAME),
        of_rows("name"),
        of_rows("pod"),
    )


def _severity(found: Object) -> str:
    if (severity := found.get("severity")) not in ("error", "warning", "info"):
        raise _MalformedError("a severity is not error, warning or info")
    return str(severity)


def _objects(status: Object, key: str) -> list[Object]:
    return [_typed(each, dict, f"an item of {key}") for each in _typed(status.get(key), list, key)]


def _text(source: Object, key: str, longest: int) -> str:
    text = _typed(source.get(key) or "", str, key)
    # JSON can spell half of a surrogate pair, which no file or terminal takes.
    return redacted(text, longest)[:longest].encode(errors="replace").decode()


def _seconds(source: Object, key: str) -> float:
    if not isinstance(value := source.get(key), int | float) or not 0 <= value < 1e12:
        raise _MalformedError(f"{key} is not a number of seconds")
    return value


def _typed(value: Any, type_: type[T], what: str) -> T:
    if not isinstance(value, type_):
        raise _MalformedError(f"{what} has the wrong type")
    return value
