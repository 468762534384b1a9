"""JUnit XML that junit-10.xsd accepts."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal
from xml.etree import ElementTree

from pluginwatcher.model.rules import Finding, pointer
from pluginwatcher.model.text import escaped
from pluginwatcher.report.findings import by_severity


@dataclass(frozen=True)
class Case:
    name: str
    status: Literal["passed", "warned", "failed", "skipped", "error"]
    findings: Sequence[Finding] = ()
    reason: str = ""
    """Why it was skipped, or why it could not be judged, which JUnit calls an error."""
    seconds: float = 0
    classname: str = "pluginwatcher"


@dataclass(frozen=True)
class Suite:
    name: str
    cases: Sequence[Case]
    output: Sequence[str] = ()
    properties: Mapping[str, str] = field(default_factory=dict)


def to_xml(suites: Sequence[Suite]) -> bytes:
    root = ElementTree.Element("testsuites", _counts([c for each in suites for c in each.cases]))
    for suite in suites:
        skipped = str(sum(case.status == "skipped" for case in suite.cases))
        element = _add(root, "testsuite", **_counts(suite.cases), skipped=skipped, name=suite.name)
        if suite.properties:
            properties = _add(element, "properties")
            for name, value in suite.properties.items():
                _add(properties, "property", name=name, value=value)
        for case in suite.cases:
            _add_case(element, case)
        _add(element, "system-err", suite.output)
    ElementTree.indent(root)
    return bytes(ElementTree.tostring(root, encoding="utf-8", xml_declaration=True)) + b"\n"


def _counts(cases: Sequence[Case]) -> dict[str, str]:
    failures, errors = (sum(case.status == s for case in cases) for s in ("failed", "error"))
    return {"tests": str(len(cases)), "failures": str(failures), "errors": str(errors)}


def _add_case(suite: ElementTree.Element, case: Case) -> None:
    time = f"{case.seconds:.3f}"
    element = _add(suite, "testcase", classname=case.classname, time=time, name=case.name)
    details = [
        f"{each.severity} {each.subject}: {each} More: {pointer(each.rule)}"
        for each in case.findings
    ]
    if case.status in ("skipped", "error"):
        _add(element, case.status, message=case.reason)
    elif case.status == "failed":
        worst = by_severity(case.findings)[0]
        _add(element, "failure", details, type=worst.rule, message=worst.message)
    if details and case.status != "failed":
        _add(element, "system-out", details)


def _add(
    parent: ElementTree.Element, tag: str, lines: Sequence[str] = (), /, **attributes: str
) -> ElementTree.Element:
    """XML cannot hold most control codes at all, not even as references.

    The findings and the output are masked already, and the ids of checks must stay as they are.
    """
    element = ElementTree.SubElement(parent, tag, {k: escaped(v) for k, v in attributes.items()})
    element.text = "\n".join(escaped(line, 5000) for line in lines)
    return element
