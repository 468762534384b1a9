"""The report of a check, and its JSON and JUnit forms."""

import re
from collections import Counter
from collections.abc import Hashable
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import Any, Literal

from pluginwatcher.model.allocation import Allocation
from pluginwatcher.model.events import Call
from pluginwatcher.model.objects import Object
from pluginwatcher.model.plugin import Plugin
from pluginwatcher.model.release import Release
from pluginwatcher.model.rules import Finding
from pluginwatcher.report import junit
from pluginwatcher.report.findings import by_severity, exit_code

Status = Literal["passed", "warned", "failed", "skipped"]

_WORST_FIRST = ("failed", "warned", "passed", "skipped")
_OF_ONE_RUN = re.compile(r"[0-9a-f]{8}-[-0-9a-f]{27}|\d+")
"""UIDs, process IDs and times, in which two runs differ although they found the same."""


@dataclass(frozen=True)
class Outcome:
    id: str
    title: str
    status: Status
    findings: tuple[Finding, ...] = ()
    reason: str = ""
    """Why it was skipped."""
    seconds: float = 0


@dataclass(frozen=True, kw_only=True)
class Verdict:
    """What one release made of the plugin."""

    release: Release
    checks: tuple[Outcome, ...]
    judged: frozenset[str]
    """The ids of the checks that were made, or that found nothing of their kind to judge."""
    plugins: tuple[Plugin, ...]
    """Those that registered and worked."""
    has_started: bool
    """Whether any plugin came as far as to say what it is."""
    calls: tuple[Call, ...]
    """The slowest call of each method."""
    node: Object
    csinode: Object
    output: tuple[str, ...]
    """The plugin's last output when a check first failed."""
    played_registrar: bool
    allocations: tuple[Allocation, ...]
    """What the first container would get of each resource and DRA driver."""

    @property
    def version(self) -> str:
        return self.release.version

    @property
    def findings(self) -> tuple[Finding, ...]:
        return by_severity(each for check in self.checks for each in check.findings)

    @property
    def ok(self) -> bool:
        return all(check.status != "failed" for check in self.checks)


@dataclass(frozen=True)
class Report:
    """What is not given for each release is that of the newest one on which the plugin works."""

    releases: tuple[Verdict, ...]
    check_ids: tuple[str, ...]
    """Every check's, in order."""
    strict: bool
    node_before: Object
    """The Node without what the plugin has added."""
    notes: tuple[str, ...] = ()

    @property
    def _sample(self) -> Verdict:
        return max(reversed(self.releases), key=lambda each: bool(each.plugins))

    @property
    def plugins(self) -> tuple[Plugin, ...]:
        return self._sample.plugins

    @property
    def calls(self) -> tuple[Call, ...]:
        return self._sample.calls

    @property
    def node(self) -> Object:
        return self._sample.node

    @property
    def csinode(self) -> Object:
        return self._sample.csinode

    @property
    def played_registrar(self) -> bool:
        return self._sample.played_registrar

    @property
    def allocations(self) -> tuple[Allocation, ...]:
        return next((each.allocations for each in reversed(self.releases) if each.allocations), ())

    @property
    def output(self) -> tuple[str, ...]:
        return next((each.output for each in reversed(self.releases) if each.output), ())

    @cached_property
    def _same_as(self) -> dict[Finding, Finding]:
        """For each finding, the first release's wording of it."""
        first: dict[Hashable, Finding] = {}
        same_as: dict[Finding, Finding] = {}
        for verdict in self.releases:
            repeats: Counter[Hashable] = Counter()
            for each in verdict.findings:
                key = (each.rule, each.severity, _OF_ONE_RUN.sub("", each.subject + each.message))
                repeats[key] += 1
                same_as.setdefault(each, first.setdefault((key, repeats[key]), each))
        return same_as

    @property
    def findings(self) -> tuple[Finding, ...]:
        return by_severity(self._same_as.values())

    def versions_with(self, finding: Finding) -> list[str]:
        having = (v for v in self.releases if finding in map(self._same_as.get, v.findings))
        return [verdict.version for verdict in having]

    @property
    def checks(self) -> tuple[Outcome, ...]:
        """Each check's worst outcome, with the findings of every release."""
        merged = []
        for id_ in self.check_ids:
            if outcomes := [c for verdict in self.releases for c in verdict.checks if c.id == id_]:
                worst = min(outcomes, key=lambda each: _WORST_FIRST.index(each.status))
                findings = dict.fromkeys(self._same_as[f] for c in outcomes for f in c.findings)
                merged.append(replace(worst, findings=tuple(findings)))
        return tuple(merged)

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
            "kubelet_version": self._sample.release.patch,
            "ok": self.ok,
            "releases": [{"version": each.version, "ok": each.ok} for each in self.releases],
            "findings": [asdict(f) | {"releases": self.versions_with(f)} for f in self.findings],
            "checks": [
                asdict(check) | {"findings": [each.rule for each in check.findings]}
                for check in self.checks
            ],
            "plugins": [asdict(plugin) for plugin in self.plugins],
            "calls": [asdict(call) for call in self.calls],
            "played_registrar": self.played_registrar,
            "node": self.node,
            "csinode": self.csinode,
            "allocations": [asdict(each) for each in self.allocations],
            "output": list(self.output),
            "notes": list(self.notes),
        }

    def to_junit(self) -> bytes:
        return junit.to_xml([self._suite(verdict) for verdict in self.releases])

    def _suite(self, verdict: Verdict) -> junit.Suite:
        # CI systems tell test cases apart by class and name, whatever their suite.
        suffix = f".kubelet-{verdict.version.replace('.', '-')}" if len(self.releases) > 1 else ""
        cases = [
            junit.Case(c.id, c.status, c.findings, c.reason, c.seconds, f"pluginwatcher{suffix}")
            for c in verdict.checks
        ]
        name = f"pluginwatcher check (kubelet {verdict.release.patch})"
        return junit.Suite(name, cases, verdict.output)
