"""The report of a check, and its JSON and JUnit forms."""

from dataclasses import asdict, dataclass
from typing import Any, Literal
from xml.etree import ElementTree

from pluginwatcher.contract import Plugin
from pluginwatcher.events import Call
from pluginwatcher.kube.objects import Object
from pluginwatcher.report import by_severity, exit_code
from pluginwatcher.rules import KUBELET_VERSION, Finding

Status = Literal["passed", "warned", "failed", "skipped"]


@dataclass(frozen=True)
class Outcome:
    id: str
    title: str
    status: Status
    findings: tuple[Finding, ...] = ()
    reason: str = ""
    """Why it was skipped."""
    seconds: float = 0


@dataclass(frozen=True)
class Report:
    checks: tuple[Outcome, ...]
    plugins: tuple[Plugin, ...]
    """Those that registered and worked."""
    calls: tuple[Call, ...]
    """The slowest call of each method."""
    node: Object
    csinode: Object
    output: tuple[str, ...]
    """The plugin's last output when a check first failed."""
    played_registrar: bool
    strict: bool

    @property
    def findings(self) -> tuple[Finding, ...]:
        return by_severity(each for check in self.checks for each in check.findings)

    @property
    def exit_code(self) -> int:
        return exit_code(self.findings, strict=self.strict)

    @property
    def ok(self) -> bool:
        return self.exit_code == 0

    def __bool__(self) -> bool:
        return self.ok

    def __repr__(self) -> str:
        """What pytest shows for a failed `assert report.ok`."""
        return (
            f"Report({'; '.join(f'{f.rule}: {f.message}' for f in self.findings) or 'no findings'})"
        )

    def to_json(self) -> dict[str, Any]:
        return {
            "schema": 1,
            "kubelet_version": KUBELET_VERSION,
            "ok": self.ok,
            "findings": [asdict(each) for each in self.findings],
            "checks": [
                asdict(check) | {"findings": [each.rule for each in check.findings]}
                for check in self.checks
            ],
            "plugins": [asdict(plugin) for plugin in self.plugins],
            "calls": [asdict(call) for call in self.calls],
            "played_registrar": self.played_registrar,
            "node": self.node,
            "csinode": self.csinode,
            "output": list(self.output),
        }

    def to_junit(self) -> bytes:
        statuses = [check.status for check in self.checks]
        counts = {
            "tests": str(len(statuses)),
            "failures": str(statuses.count("failed")),
            "errors": "0",
            "skipped": str(statuses.count("skipped")),
        }
        root = ElementTree.Element("testsuites", counts)
        name = f"pluginwatcher check (kubelet {KUBELET_VERSION})"
        suite = ElementTree.SubElement(root, "testsuite", counts, name=name)
        for check in self.checks:
            attributes = {"classname": "pluginwatcher", "time": f"{check.seconds:.3f}"}
            case = ElementTree.SubElement(suite, "testcase", attributes, name=check.id)
            details = "\n".join(f"{f.severity} {f.subject}: {f}" for f in check.findings)
            if check.status == "skipped":
                ElementTree.SubElement(case, "skipped", message=check.reason)
            elif check.status == "failed":
                worst = by_severity(check.findings)[0]
                failure = ElementTree.SubElement(
                    case, "failure", type=worst.rule, message=worst.message
                )
                failure.text = details
            elif details:
                ElementTree.SubElement(case, "system-out").text = details
        ElementTree.SubElement(suite, "system-err").text = "\n".join(self.output)
        ElementTree.indent(root)
        return bytes(ElementTree.tostring(root, encoding="utf-8", xml_declaration=True))
