"""JUnit XML that junit-10.xsd accepts, and a report file that never outlives its run."""

import os
import re
import stat
import sys
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal
from xml.etree import ElementTree

from pluginwatcher.host.report import by_severity
from pluginwatcher.model.errors import SetupError
from pluginwatcher.model.rules import Finding, pointer
from pluginwatcher.model.text import printable


@dataclass(frozen=True)
class Case:
    name: str
    status: Literal["passed", "warned", "failed", "skipped"]
    findings: Sequence[Finding] = ()
    reason: str = ""
    """Why it was skipped."""
    seconds: float = 0
    classname: str = "pluginwatcher"


@dataclass(frozen=True)
class Suite:
    name: str
    cases: Sequence[Case]
    output: Sequence[str] = ()


def to_xml(suites: Sequence[Suite]) -> bytes:
    root = ElementTree.Element("testsuites", _counts([c for each in suites for c in each.cases]))
    for suite in suites:
        skipped = str(sum(case.status == "skipped" for case in suite.cases))
        element = _add(root, "testsuite", **_counts(suite.cases), skipped=skipped, name=suite.name)
        for case in suite.cases:
            _add_case(element, case)
        _add(element, "system-err", suite.output)
    ElementTree.indent(root)
    return bytes(ElementTree.tostring(root, encoding="utf-8", xml_declaration=True)) + b"\n"


def _counts(cases: Sequence[Case]) -> dict[str, str]:
    failures = sum(case.status == "failed" for case in cases)
    return {"tests": str(len(cases)), "failures": str(failures), "errors": "0"}


def _add_case(suite: ElementTree.Element, case: Case) -> None:
    time = f"{case.seconds:.3f}"
    element = _add(suite, "testcase", classname=case.classname, time=time, name=case.name)
    details = [
        f"{each.severity} {each.subject}: {each} More: {pointer(each.rule)}"
        for each in case.findings
    ]
    if case.status == "skipped":
        _add(element, "skipped", message=case.reason)
    elif case.status == "failed":
        worst = by_severity(case.findings)[0]
        _add(element, "failure", details, type=worst.rule, message=worst.message)
    elif details:
        _add(element, "system-out", details)


def _add(
    parent: ElementTree.Element, tag: str, lines: Sequence[str] = (), /, **attributes: str
) -> ElementTree.Element:
    """XML cannot hold most control codes at all, not even as references."""
    element = ElementTree.SubElement(parent, tag, {k: printable(v) for k, v in attributes.items()})
    element.text = "\n".join(printable(line, 5000) for line in lines)
    return element


def discard_report(path: Path) -> None:
    """Leave no earlier report at the path. A link stays, and a device or a pipe is not touched."""
    try:
        if _is_stream(path) or not path.exists():
            return
        _require_report(path)
        if not path.is_symlink() and path.stat().st_nlink == 1:
            with suppress(OSError):  # it may be a mount, or in a folder that is not ours
                path.unlink()
                return
        os.truncate(path, 0)
    except OSError as error:
        raise _unwritable(path, error) from None


def prepare_report(path: Path) -> None:
    """Discard an earlier report, and make sure before a long run that a new one can be written."""
    discard_report(path)
    try:
        if not _is_stream(path):
            path.parent.mkdir(parents=True, exist_ok=True)
            path.touch()
    except OSError as error:
        raise _unwritable(path, error) from None
    discard_report(path)


def write_report(path: Path, data: bytes) -> None:
    try:
        sys.stdout.flush()
        if (descriptor := _descriptor(path)) is not None:
            # Opening it again would write from the start of the file that the shell redirected to.
            with open(descriptor, "wb", closefd=False) as stream:
                stream.write(data)
        else:
            path.write_bytes(data)
    except OSError as error:
        discard_report(path)
        raise _unwritable(path, error) from None


def _require_report(path: Path) -> None:
    """`lint --junit a.yaml b.yaml`, with the report's name left out, must not cost a manifest."""
    if path.suffix.lower() in (".yaml", ".yml", ".json"):
        with path.open("rb") as file:
            if file.read(5) not in (b"", b"<?xml"):
                raise SetupError(f"--junit would overwrite {path}, which is not a report")


def _descriptor(path: Path) -> int | None:
    """Which of our open files it names, as /dev/stdout and /dev/fd/3 do."""
    if named := re.fullmatch(r"/(?:dev|proc/self)/fd/([0-9]{1,9})", str(path)):
        return int(named[1])
    for descriptor in (1, 2):
        try:
            if os.path.samestat(path.stat(), os.fstat(descriptor)):
                return descriptor
        except OSError:
            continue
    return None


def _is_stream(path: Path) -> bool:
    if _descriptor(path) is not None:
        return True
    return path.exists() and not (path.is_dir() or stat.S_ISREG(path.stat().st_mode))


def _unwritable(path: Path, error: OSError) -> SetupError:
    return SetupError(f"cannot write --junit {path}: {error.strerror}")
