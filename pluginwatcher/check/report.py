"""The report of a check, which joins the verdicts of the releases, and its JSON and JUnit forms."""

from collections import defaultdict
from collections.abc import Hashable
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import Any

from pluginwatcher.check.outcome import DenialFinding, ExitFinding, Outcome, keyed
from pluginwatcher.check.stages import StageResult, worst
from pluginwatcher.check.verdict import Verdict
from pluginwatcher.model.allocation import Allocation
from pluginwatcher.model.events import Call
from pluginwatcher.model.not_judged import NotJudged
from pluginwatcher.model.objects import Object
from pluginwatcher.model.plugin import Plugin
from pluginwatcher.model.rules import Finding
from pluginwatcher.report import junit
from pluginwatcher.report.findings import by_severity, exit_code
from pluginwatcher.report.not_judged import in_brief

_WORST_FIRST = ("failed", "warned", "passed", "skipped")


@dataclass(frozen=True)
class Report:
    """Facts such as `plugins` and `node` come from the newest release on which the plugin works."""

    releases: tuple[Verdict, ...]
    check_ids: tuple[str, ...]
    """The id of every check that there is, in order."""
    strict: bool
    node_before: Object
    """The Node without what the plugin has added."""
    notes: tuple[str, ...] = ()
    error: str = ""
    """Why the plugin, or something that the user asked for, could not be judged."""
    unapplied: tuple[NotJudged, ...] = ()
    """The fields and objects of the input that the run did not apply."""

    @property
    def _newest_working(self) -> Verdict:
        return max(reversed(self.releases), key=lambda each: bool(each.plugins))

    @property
    def plugins(self) -> tuple[Plugin, ...]:
        return self._newest_working.plugins

    @property
    def calls(self) -> tuple[Call, ...]:
        return self._newest_working.calls

    @property
    def node(self) -> Object:
        return self._newest_working.node

    @property
    def csinode(self) -> Object:
        return self._newest_working.csinode

    @property
    def played_registrar(self) -> bool:
        return self._newest_working.played_registrar

    @property
    def allocations(self) -> tuple[Allocation, ...]:
        return next((each.allocations for each in reversed(self.releases) if each.allocations), ())

    @property
    def output(self) -> tuple[str, ...]:
        return next((each.output for each in reversed(self.releases) if each.output), ())

    @cached_property
    def _reported_as(self) -> dict[Finding, Finding]:
        """For each finding of any release, the one that the report has for it.

        That is the first release's wording of it. Of the findings that one exit has caused, it is
        the first of the most severe.
        """
        first: dict[Hashable, Finding] = {}
        keys: dict[Finding, list[Hashable]] = defaultdict(list)
        for check in (each for verdict in self.releases for each in verdict.checks):
            for key, found in keyed(check.findings):
                # In one check, an exit is the same one even if its last words have a random name.
                keys[found] += (
                    [(check.id, key), found.exit] if isinstance(found, ExitFinding) else [key]
                )
                keys[found] += [found.cause] if isinstance(found, DenialFinding) else []
        reported_as = {}
        for found in by_severity(keys):
            reported_as[found] = next((first[key] for key in keys[found] if key in first), found)
            first = dict.fromkeys(keys[found], reported_as[found]) | first
        return reported_as

    @property
    def findings(self) -> tuple[Finding, ...]:
        return by_severity(self._reported_as.values())

    def versions_with(self, finding: Finding) -> list[str]:
        """The releases on which the finding holds, with its severity."""
        return [
            verdict.version
            for verdict in self.releases
            if any(
                self._reported_as[each] == finding and each.severity == finding.severity
                for each in verdict.findings
            )
        ]

    @cached_property
    def checks(self) -> tuple[Outcome, ...]:
        """Each check's worst outcome, with its findings on every release."""
        merged = []
        for id_ in self.check_ids:
            if outcomes := [c for verdict in self.releases for c in verdict.checks if c.id == id_]:
                chosen = min(outcomes, key=lambda each: _WORST_FIRST.index(each.status))
                found: dict[Hashable, Finding] = {}
                for key, each in (pair for outcome in outcomes for pair in keyed(outcome.findings)):
                    found.setdefault(key, each)
                merged.append(replace(chosen, findings=tuple(found.values())))
        return tuple(merged)

    def checks_with(self, finding: Finding) -> list[str]:
        """The ids of the checks that found it, or that the same exit made fail."""
        return [c.id for c in self.checks if finding in map(self._reported_as.get, c.findings)]

    @property
    def stages(self) -> tuple[StageResult, ...]:
        """Each stage's worst result over the releases."""
        return tuple(map(worst, zip(*(each.stages for each in self.releases), strict=True)))

    @property
    def not_judged(self) -> tuple[NotJudged, ...]:
        """What the verdict does not cover: parts of the input, and checks that we cannot make."""
        statuses = {each.id: each.status for each in self.stages}
        is_relevant = {
            "failure": "failed" in statuses.values() and statuses["apply"] != "failed",
            "serve": statuses["serve"] == "passed",
        }
        of_input = (each for each in self.unapplied if is_relevant.get(each.relevance, True))
        every = (each for verdict in self.releases for each in verdict.checks)
        name = ", ".join(dict.fromkeys(each.name for each in self.plugins))
        unmade = {each.id: each.reason for each in every if each.skip == "impossible"}
        of_checks = (n for v in self.releases for c in v.checks for n in c.not_judged)
        of_runs = dict.fromkeys(n for n in of_checks if is_relevant.get(n.relevance, True))
        return (
            *of_input,
            *of_runs,
            *(NotJudged(name, id_, reason) for id_, reason in unmade.items()),
        )

    @property
    def exit_code(self) -> int:
        return 2 if self.error else exit_code(self.findings, strict=self.strict)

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
            "kubelet_version": self._newest_working.release.patch,
            "ok": self.ok,
            "error": self.error,
            "stages": list(map(asdict, self.stages)),
            "not_judged": [each.to_json() for each in self.not_judged],
            "releases": [
                {
                    "version": each.version,
                    "ok": each.ok and not self.error,
                    "stages": list(map(asdict, each.stages)),
                }
                for each in self.releases
            ],
            "findings": list(map(self._finding_as_json, self.findings)),
            "checks": [
                {"id": each.id, "title": each.title, "stage": each.stage}
                | _outcome_as_json(each)
                | {"tries": list(map(_outcome_as_json, each.tries))}
                for each in self.checks
            ],
            "plugins": list(map(asdict, self.plugins)),
            "calls": list(map(asdict, self.calls)),
            "played_registrar": self.played_registrar,
            "node": self.node,
            "csinode": self.csinode,
            "allocations": list(map(asdict, self.allocations)),
            "output": list(self.output),
            "notes": list(self.notes),
        }

    def _finding_as_json(self, finding: Finding) -> dict[str, Any]:
        internal = ("exit", "request", "cause", "stage")
        fields = {key: value for key, value in asdict(finding).items() if key not in internal}
        return fields | {
            "releases": self.versions_with(finding),
            "checks": self.checks_with(finding),
        }

    def to_junit(self) -> bytes:
        return junit.to_xml([self._suite(verdict) for verdict in self.releases])

    def _suite(self, verdict: Verdict) -> junit.Suite:
        # CI systems tell test cases apart by class and name, whatever their suite.
        suffix = f".kubelet-{verdict.version.replace('.', '-')}" if len(self.releases) > 1 else ""
        classname = f"pluginwatcher{suffix}"
        cases = [
            junit.Case(each.id, each.status, each.findings, each.reason, each.seconds, classname)
            for each in verdict.checks
        ]
        if self.error:
            cases.append(junit.Case("not-judged", "error", reason=self.error, classname=classname))
        properties: dict[str, str] = {f"stage.{each.id}": each.status for each in verdict.stages}
        properties |= {f"stage.{s.id}.reason": s.reason for s in verdict.stages if s.reason}
        properties |= {f"not_judged.{n}": line for n, line in enumerate(in_brief(self.not_judged))}
        name = f"pluginwatcher check (kubelet {verdict.release.patch})"
        return junit.Suite(name, cases, verdict.output, properties)


def _outcome_as_json(outcome: Outcome) -> dict[str, Any]:
    return {
        "status": outcome.status,
        "findings": [each.rule for each in outcome.findings],
        "reason": outcome.reason,
        "seconds": outcome.seconds,
    }
