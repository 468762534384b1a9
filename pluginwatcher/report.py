"""Findings as text and as an exit status, for `check` and `doctor` alike."""

from collections.abc import Iterable

from rich.text import Text

from pluginwatcher.rules import Finding
from pluginwatcher.terminal import STYLES
from pluginwatcher.text import plural

_ORDER = ("error", "warning", "info")


def by_severity(findings: Iterable[Finding]) -> tuple[Finding, ...]:
    return tuple(sorted(dict.fromkeys(findings), key=lambda each: _ORDER.index(each.severity)))


def exit_code(findings: Iterable[Finding], *, strict: bool = False) -> int:
    failing = ("error", "warning") if strict else ("error",)
    return int(any(each.severity in failing for each in findings))


def tally(findings: Iterable[Finding]) -> str:
    severities = [each.severity for each in findings]
    return ", ".join(plural(severities.count(name), name) for name in ("error", "warning"))


def describe(finding: Finding) -> Text:
    facts = {
        "observed": finding.message,
        "expected": finding.expected,
        "fix": finding.fix,
        "kubelet": finding.kubelet_error and f'"{finding.kubelet_error}"',
    }
    text = Text.assemble(
        (finding.severity, STYLES[finding.severity]),
        " ",
        (finding.rule, "bold"),
        f"  {finding.subject}",
    )
    for label, fact in facts.items():
        if fact:
            text.append(f"\n  {label:10}", "dim").append(fact)
    return text
