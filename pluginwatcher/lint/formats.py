"""The findings of `lint` as JSON, SARIF and JUnit."""

import os
from collections.abc import Sequence
from dataclasses import replace
from typing import Any
from urllib.parse import quote

from pluginwatcher.lint import concerning
from pluginwatcher.manifest import helm
from pluginwatcher.manifest.files import STDIN
from pluginwatcher.manifest.reading import PassedOver
from pluginwatcher.manifest.workloads import Workload
from pluginwatcher.model.manifest_finding import ManifestFinding
from pluginwatcher.model.not_judged import NotJudged
from pluginwatcher.model.rules import RULES, pointer
from pluginwatcher.model.text import escaped
from pluginwatcher.report.findings import exit_code

_LEVELS = {"error": "error", "warning": "warning", "info": "note"}


def to_json(
    findings: Sequence[ManifestFinding],
    passed_over: Sequence[PassedOver],
    not_judged: Sequence[NotJudged],
) -> dict[str, Any]:
    return {
        "schema": 1,
        "findings": [vars(each) for each in findings],
        "not_judged": [each.to_json() for each in not_judged],
        "passed_over": [
            {"file": escaped(each.file), "reason": each.reason} for each in passed_over
        ],
    }


def to_sarif(findings: Sequence[ManifestFinding]) -> dict[str, Any]:
    ids = sorted({each.rule for each in findings})
    rules = [
        {
            "id": id_,
            "shortDescription": {"text": RULES[id_].expected},
            "help": {"text": f"{RULES[id_].fix} More: {pointer(id_)}"},
            "defaultConfiguration": {"level": _LEVELS[RULES[id_].severity]},
        }
        for id_ in ids
    ]
    results = [_result(each, ids.index(each.rule)) for each in findings]
    return {
        "$schema": "https://json.schemastore.org/sarif-2.1.0.json",
        "version": "2.1.0",
        "runs": [
            {"tool": {"driver": {"name": "pluginwatcher", "rules": rules}}, "results": results}
        ],
    }


def to_junit(
    findings: Sequence[ManifestFinding], plugins: Sequence[Workload], *, strict: bool
) -> bytes:
    """A JUnit report with one test case for each plugin workload."""
    from pluginwatcher.report.junit import Case, Suite, to_xml

    cases = []
    for workload in {each.key: each for each in plugins}.values():
        own, file = concerning(findings, workload), workload.source.file
        case = Case(str(workload), "passed", own, classname=file)
        if exit_code(own, strict=strict):
            case = replace(case, status="failed")
        elif unfollowed := [each.message for each in own if each.rule == "pod-not-followed"]:
            case = replace(case, status="skipped", reason=unfollowed[0])
        cases.append(case)
    if findings and not cases:
        cases.append(Case("the input", "failed", list(findings), classname=findings[0].file))
    return to_xml([Suite("pluginwatcher lint", cases)])


def _result(finding: ManifestFinding, rule_index: int) -> dict[str, Any]:
    text = f"{finding.subject}: {finding.message}. {finding.fix}"
    file, line = finding.file, finding.line
    # A rendering that was saved has the true line. One that was piped cannot be opened again.
    if finding.template and (file.startswith(("/dev/", "/proc/")) or not os.path.isfile(file)):
        text += f" (Line {line} of Helm's output, which this template rendered.)"
        file, line = helm.locate(finding.template), 1
    location = {"artifactLocation": {"uri": _uri(file)}, "region": {"startLine": line}}
    return {
        "ruleId": finding.rule,
        "ruleIndex": rule_index,
        "level": _LEVELS[finding.severity],
        "message": {"text": _plain(text)},
        "locations": [{"physicalLocation": location}],
    }


def _plain(text: str) -> str:
    """Escape the brackets, since SARIF reads [text](target) in a message as a link."""
    return text.replace("[", "\\[").replace("]", "\\]")


def _uri(file: str) -> str:
    """The file's URI. Code scanning needs it to be relative to the working directory."""
    if file == STDIN:
        return "stdin"
    relative = os.path.relpath(file)
    is_outside = relative.startswith(f"..{os.sep}")
    return f"file://{quote(os.path.abspath(file))}" if is_outside else quote(relative)
