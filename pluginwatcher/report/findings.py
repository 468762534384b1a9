"""Findings as text and as an exit status, for `check`, `lint` and `doctor` alike."""

from collections.abc import Iterable

from pluginwatcher.model.manifest_finding import ManifestFinding
from pluginwatcher.model.rules import Finding, pointer
from pluginwatcher.model.text import at_line_start, plural
from pluginwatcher.report.terminal import STYLES, Span

_ORDER = ("error", "warning", "info")


def by_severity(findings: Iterable[Finding]) -> tuple[Finding, ...]:
    return tuple(sorted(dict.fromkeys(findings), key=lambda each: _ORDER.index(each.severity)))


def exit_code(findings: Iterable[Finding], *, strict: bool = False) -> int:
    failing = ("error", "warning") if strict else ("error",)
    return int(any(each.severity in failing for each in findings))


def tally(findings: Iterable[Finding]) -> str:
    severities = [each.severity for each in findings]
    return ", ".join(plural(severities.count(name), name) for name in ("error", "warning"))


def describe(finding: Finding) -> list[Span]:
    """An error or a warning takes a few lines, and an info takes one."""
    located = finding if isinstance(finding, ManifestFinding) else None
    facts = {
        "observed": finding.message,
        "chain": f"\n{'':12}".join(located.chain if located else ()),
        "expected": finding.expected,
        "fix": finding.fix,
        "kubelet": finding.kubelet_error and f'"{finding.kubelet_error}"',
        "more": pointer(finding.rule),
    }
    spans = [
        (f"{at_line_start(located.file)}:{located.line}: " if located else "", ""),
        (finding.severity, STYLES[finding.severity]),
        (f" {finding.rule}", "bold"),
        (f"  {finding.subject}", ""),
    ]
    if finding.severity == "info":
        return [*spans, (f": {finding.message}", "")]
    for label, fact in facts.items():
        if fact:
            spans += [(f"\n  {label:10}", "dim"), (fact, "")]
    return spans
