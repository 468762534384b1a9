"""Findings as text and as an exit status, for `check`, `lint` and `doctor` alike."""

import sys
from collections.abc import Iterable, Sequence

from pluginwatcher.model.manifest_finding import ManifestFinding
from pluginwatcher.model.rules import Finding, pointer
from pluginwatcher.model.text import at_line_start, plural
from pluginwatcher.report.terminal import STYLES, Span, print_error, print_spans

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


def print_findings(findings: Sequence[Finding]) -> None:
    """A blank line comes before each finding, except between two infos."""
    for previous, finding in zip([None, *findings], findings, strict=False):
        is_joined = previous and previous.severity == finding.severity == "info"
        print_spans([("" if is_joined else "\n", ""), *describe(finding)])


def print_diagnosis(findings: Sequence[Finding]) -> None:
    """How a report of `doctor` ends: each finding, and their number."""
    print_findings(findings)
    unknowns = sum(finding.rule == "unknown" for finding in findings)
    print_spans([(f"\n{tally(findings)}, {unknowns} unknown.", "bold")])


def conclude(findings: Sequence[Finding], not_judged: Sequence[str], *, strict: bool) -> int:
    """Say what `doctor` could not judge, and return its exit status. A proven error is still 1."""
    if not not_judged:
        return exit_code(findings, strict=strict)
    sys.stdout.flush()
    print_error(f"Not judged: {'; '.join(not_judged)}")
    return exit_code(findings) or 2
