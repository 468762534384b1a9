"""A check's report for a person to read. Each check's line is printed as soon as it is known."""

import math
from collections.abc import Sequence
from itertools import groupby

import yaml
from rich.console import Console
from rich.text import Text

from pluginwatcher.check.conclusion import conclusion
from pluginwatcher.check.outcome import Outcome
from pluginwatcher.check.report import Report
from pluginwatcher.check.verdict import Verdict
from pluginwatcher.kube.objects import NODE_ID
from pluginwatcher.model.allocation import Allocation
from pluginwatcher.model.manifest_finding import ManifestFinding
from pluginwatcher.model.objects import Object, at, changes
from pluginwatcher.model.rules import RULES, Finding
from pluginwatcher.model.text import printable
from pluginwatcher.model.versions import in_short
from pluginwatcher.report.findings import describe, tally
from pluginwatcher.report.not_judged import in_brief
from pluginwatcher.report.terminal import STYLES, styled, table


class _OneLineDumper(yaml.SafeDumper):
    def represent_scalar(self, tag: str, value: str, style: str | None = None) -> yaml.ScalarNode:
        return super().represent_scalar(tag, value, style if value.isprintable() else '"')


class TextReport:
    def __init__(self, out: Console) -> None:
        self._out = out
        self._printed: set[str] = set()
        """The notes and plugins that have had their line."""
        self._statuses: dict[str, str] = {}
        """The status with which each check was printed. One that then changes is printed again."""

    def show_checks(self, report: Report) -> None:
        """Print the lines of the checks that are new, after any that must come before them."""
        if not (checks := [c for c in report.checks if self._statuses.get(c.id) != c.status]):
            return
        routes = {"registry": "plugins_registry", "kubelet.sock": "kubelet.sock"}
        if report.played_registrar:
            routes = dict.fromkeys(routes, "pluginwatcher's stand-in registrar")
        plugins = [f"{p.type} {p.name}, through {routes[p.route]}" for p in report.plugins]
        for line in (each for each in (*report.notes, *plugins) if each not in self._printed):
            self._out.print(line, style="bold" if line in plugins else "")
        for reason, group in groupby(checks, lambda c: c.status == "skipped" and c.reason):
            if reason:
                ids = ", ".join(each.id for each in group)
                self._out.print(Text.assemble(_status("skipped"), f"{ids}: {reason}"))
            else:
                self._out.print(*map(_line_of, group), sep="\n")
        self._printed |= {*report.notes, *plugins}
        self._statuses |= {each.id: each.status for each in checks}

    def finish(self, report: Report) -> None:
        out = self._out
        self.show_checks(report)
        for note in (each for each in report.notes if each not in self._printed):
            out.print(note)
        _show_findings(report, out)
        _show_results(report, out)
        if len(report.releases) > 1 and not report.error:
            out.print("", _releases(report), sep="\n")
        if modelled := [v.version for v in report.releases if v.release.evidence == "source alone"]:
            out.print(f"\nKubelet {in_short(modelled)} is modelled from source alone.")
        _section(out, "Not judged:", in_brief(report.not_judged))
        stages = [[each.id, each.status, each.brief_reason] for each in report.stages]
        out.print("", table(["STAGE", "RESULT", "WHY"], stages), "", _counts(report), sep="\n")
        out.print(conclusion(report), style=STYLES["passed" if report.ok else "failed"])


def _line_of(check: Outcome) -> Text:
    """A check's title says what holds if it finds nothing. Otherwise its rules take that place."""
    text = ", ".join(dict.fromkeys(each.rule for each in check.findings)) or check.title
    if check.findings and check.status == "passed":
        text = f"with the info {text}"
    if check.tries and check.findings:
        text += f" (tries: {', '.join(each.status for each in check.tries)})"
    return Text.assemble(_status(check.status), f"{check.id:17}{text}")


def _show_findings(report: Report, out: Console) -> None:
    has_several, previous = len(report.releases) > 1, ""
    for finding, confirmations in each_once(report.findings).items():
        text, versions = styled(describe(finding)), report.versions_with(finding)
        checks = report.checks_with(finding)
        facts = [("when run", f"{each.subject}: {each.message}") for each in confirmations]
        facts += [("checks", ", ".join(checks))] * (len(checks) > 1)
        facts += [("releases", in_short(versions))] * has_several
        if finding.severity != "info":
            for label, fact in facts:
                text.append(f"\n  {label:10}", "dim").append(fact)
        elif len(versions) < len(report.releases):
            text.append(f" (kubelet {in_short(versions)})")
        out.print(*[""] * (previous != "info"), text, sep="\n")
        previous = finding.severity


def _show_results(report: Report, out: Console) -> None:
    """What the plugin has done, whatever its findings."""
    if report.calls:
        times = [
            [c.method, f"{c.seconds * 1000:.1f} ms", f"{c.deadline:g} s", c.code]
            for c in report.calls
        ]
        out.print("", table(["CALL", "SLOWEST", "DEADLINE", "STATUS"], times), sep="\n")
    _section(out, "The Node would gain:", _as_yaml(_gains(report.node_before, report.node)))
    if drivers := report.csinode["spec"]["drivers"]:
        _section(out, "The CSINode would hold:", _as_yaml({"drivers": drivers}))
    for each in report.allocations:
        title = f"A container with {', '.join(each.device_ids)} of {each.resource} would get:"
        _section(out, printable(title), _grants(each) or ["nothing"])
    has_then = any(RULES[each.rule].blames == "then" for each in report.findings)
    title = "The output of the plugin and of --then:" if has_then else "The plugin's last output:"
    _section(out, title, list(report.output))


def each_once(findings: Sequence[Finding]) -> dict[Finding, list[Finding]]:
    """A finding that only confirms one of lint's goes under that, which has the line to edit."""
    static = [each for each in findings if isinstance(each, ManifestFinding)]
    grouped: dict[Finding, list[Finding]] = {}
    for each in findings:
        rules = (each.rule, *RULES[each.rule].foretold_by)
        causes = (c for c in static if c.rule in rules and c.severity == each.severity)
        if each not in static and (cause := next(causes, None)):
            grouped.setdefault(cause, []).append(each)
        else:
            grouped.setdefault(each, [])
    return grouped


def _status(status: str) -> tuple[str, str]:
    return f"{status:9}", STYLES[status]


def _gains(before: Object, after: Object) -> Object:
    wanted = {
        "labels": at(after, "metadata", "labels"),
        "annotations": {NODE_ID: at(after, "metadata", "annotations").get(NODE_ID)},
        **{key: at(after, "status", key) for key in ("capacity", "allocatable")},
    }
    return changes(before["metadata"], wanted)


def _grants(allocation: Allocation) -> list[str]:
    rows = [("variable", f"{name}={value}") for name, value in sorted(allocation.envs.items())]
    rows += [
        ("device", f"{each.container_path} from {each.host_path} ({each.permissions})")
        for each in allocation.devices
    ]
    rows += [
        ("mount", f"{each.container_path} from {each.host_path}{' (read-only)' * each.read_only}")
        for each in allocation.mounts
    ]
    rows += [("annotation", f"{k}={v}") for k, v in sorted(allocation.annotations.items())]
    rows += [("CDI id", id_) for id_ in allocation.cdi_devices]
    return [printable(f"{kind:12}{text}") for kind, text in rows]


def _as_yaml(value: Object) -> list[str]:
    """Each value stays on the line of its key, so that no text of a plugin starts a line."""
    text = yaml.dump(value, Dumper=_OneLineDumper, sort_keys=False, width=math.inf)
    return [printable(line) for line in text.splitlines()] if value else []


def _section(out: Console, title: str, lines: list[str]) -> None:
    if lines:
        out.print(f"\n{title}", style="bold")
        out.print("\n".join(f"  {line}" for line in lines))


def _releases(report: Report) -> Text:
    """Consecutive releases with the same result share a row."""

    def summary(verdict: Verdict) -> tuple[str, ...]:
        rules = dict.fromkeys(each.rule for each in verdict.findings if each.severity != "info")
        status = "warned" if verdict.ok and rules else "passed" if verdict.ok else "failed"
        return status, verdict.release.evidence, ", ".join(rules) or "-"

    rows = [
        [in_short(each.version for each in verdicts), *cells]
        for cells, verdicts in groupby(report.releases, summary)
    ]
    return table(["KUBELET", "RESULT", "MODELLED ON", "FINDINGS"], rows)


def _counts(report: Report) -> str:
    first, *others = report.releases
    versions = in_short(each.version for each in report.releases) if others else first.release.patch
    ran = sum(check.status != "skipped" for check in report.checks)
    findings = tally(each_once(report.findings))
    return f"Kubelet {versions}: {findings}; {ran} of {len(report.checks)} checks ran."
