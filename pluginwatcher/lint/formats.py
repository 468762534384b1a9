"""The findings of `lint` as JSON, SARIF and JUnit."""

import os
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any
from urllib.parse import quote

from pluginwatcher.lint import concerning
from pluginwatcher.manifest.files import STDIN
from pluginwatcher.manifest.workloads import Workload
from pluginwatcher.model.manifest_finding import ManifestFinding
from pluginwatcher.model.rules import RULES, pointer
from pluginwatcher.report.findings import exit_code

_LEVELS = {"error": "error", "warning": "warning", "info": "note"}


def to_json(findings: Sequence[ManifestFinding]) -> dict[str, Any]:
    return {"schema": 1, "findings": [asdict(each) for each in findings]}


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
    results = [
        {
            "ruleId": each.rule,
            "ruleIndex": ids.index(each.rule),
            "level": _LEVELS[each.severity],
            "message": {"text": _plain(f"{each.subject}: {each.message}. {each.fix}")},
            "locations": [
                {
                    "physicalLocation": {
                        "artifactLocation": {"uri": _uri(each.file)},
                        "region": {"startLine": each.line},
                    }
                }
            ],
        }
        for each in findings
    ]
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
    """One case for each plugin workload."""
    from pluginwatcher.report.junit import Case, Suite, to_xml

    cases = []
    for workload in {each.key: each for each in plugins}.values():
        own, file = concerning(findings, workload), workload.source.file
        failed = exit_code(own, strict=strict)
        cases.append(Case(str(workload), "failed" if failed else "passed", own, classname=file))
    return to_xml([Suite("pluginwatcher lint", cases)])


def _plain(text: str) -> str:
    """SARIF reads [text](target) in a message as a link."""
    return text.replace("[", "\\[").replace("]", "\\]")


def _uri(file: str) -> str:
    """Relative to the working directory if it is below it, as code scanning needs."""
    if file == STDIN:
        return "stdin"
    relative = os.path.relpath(file)
    is_outside = relative.startswith(f"..{os.sep}")
    return f"file://{quote(os.path.abspath(file))}" if is_outside else quote(relative)
