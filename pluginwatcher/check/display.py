"""A check's report for a person to read."""

import math
from collections.abc import Sequence
from itertools import groupby

import yaml
from rich.console import Console
from rich.text import Text

from pluginwatcher.check.plan import Plan
from pluginwatcher.check.report import Report, Verdict
from pluginwatcher.kube.objects import NODE_ID
from pluginwatcher.model.allocation import Allocation
from pluginwatcher.model.manifest_finding import ManifestFinding
from pluginwatcher.model.objects import Object, at, changes
from pluginwatcher.model.rules import Finding
from pluginwatcher.model.text import printable
from pluginwatcher.model.versions import in_short
from pluginwatcher.report.findings import describe, exit_code, tally
from pluginwatcher.report.terminal import STYLES, styled, table

_FORETOLD_BY = {
    "prestop-failed": ("prestop-cannot-run",),
    "probe-failed": ("probe-port-unserved",),
    "socket-ignored": ("wrong-root",),
    "mount-failed": ("wrong-root", "socket-ignored"),
    "endpoint-missing": ("variable-undefined",),
    "nothing-appeared": ("csi-socket-mismatch", "device-plugins-mount", "variable-undefined"),
    "command-exited": ("sidecar-flags-invalid", "socket-read-only", "port-conflict"),
}
"""The mistakes that lint knows by another rule than a run does."""


class _OneLineDumper(yaml.SafeDumper):
    def represent_scalar(self, tag: str, value: str, style: str | None = None) -> yaml.ScalarNode:
        return super().represent_scalar(tag, value, style if value.isprintable() else '"')


def show(report: Report, plan: Plan, out: Console) -> None:
    has_several = len(report.releases) > 1
    for plugin in report.plugins:
        route = "our stand-in registrar" if report.played_registrar else plugin.route
        out.print(f"{plugin.type} {plugin.name}, by {route}", style="bold")
    for note in report.notes:
        out.print(note)
    rows = []
    for reason, group in groupby(report.checks, lambda check: check.reason):
        if reason:
            rows.append(
                Text.assemble(_status("skipped"), f"{', '.join(c.id for c in group)}: {reason}")
            )
        else:
            rows += [Text.assemble(_status(c.status), f"{c.id:17}{c.title}") for c in group]
    out.print(*rows, sep="\n")
    for finding, repeats in _each_once(report.findings).items():
        text = styled(describe(finding))
        for seen in repeats:
            text.append(f"\n  {'when run':10}", "dim").append(f"{seen.subject}: {seen.message}")
        if has_several:
            text.append(f"\n  {'releases':10}", "dim").append(
                in_short(report.versions_with(finding))
            )
        out.print("", text, sep="\n")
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
    _section(out, "The plugin's last output:", list(report.output))
    if has_several:
        out.print("", _releases(report), sep="\n")
    if modelled := [v.version for v in report.releases if v.release.evidence == "source alone"]:
        out.print(f"\nKubelet {in_short(modelled)} is modelled from source alone.")
    out.print("", _conclusion(report, plan), sep="\n")


def _each_once(findings: Sequence[Finding]) -> dict[Finding, list[Finding]]:
    """What running the pod only confirms goes under lint's finding, which has the line to edit."""
    static = [each for each in findings if isinstance(each, ManifestFinding)]
    grouped: dict[Finding, list[Finding]] = {}
    for each in findings:
        rules = (each.rule, *_FORETOLD_BY.get(each.rule, ()))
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
    """A row for each run of releases that came to the same."""

    def summary(verdict: Verdict) -> tuple[str, ...]:
        rules = dict.fromkeys(each.rule for each in verdict.findings if each.severity != "info")
        status = "warned" if verdict.ok and rules else "passed" if verdict.ok else "failed"
        return status, verdict.release.evidence, ", ".join(rules) or "-"

    rows = [
        [in_short(each.version for each in verdicts), *cells]
        for cells, verdicts in groupby(report.releases, summary)
    ]
    return table(["KUBELET", "RESULT", "MODELLED ON", "FINDINGS"], rows)


def _conclusion(report: Report, plan: Plan) -> Text:
    def named(verdicts: Sequence[Verdict]) -> str:
        if len(report.releases) == 1:
            return f"kubelet {verdicts[0].release.patch}"
        return f"kubelet {in_short(each.version for each in verdicts)}"

    failing = [each for each in report.releases if exit_code(each.findings)]
    errors = {each.rule for each in report.findings if each.severity == "error"}
    kubelet = named(report.releases)
    if errors == {"command-exited"} and not any(each.has_started for each in report.releases):
        sentence = "It did not start, so no kubelet has judged it"
    elif errors == {"then-failed"}:
        sentence = f"It registers on {kubelet}, but the --then command failed"
    elif failing:
        working = [each for each in report.releases if each not in failing]
        sentence = f"It would not work on {named(failing)}"
        sentence += (
            f", but would on {in_short(each.version for each in working)}" if working else ""
        )
    elif not all(each.plugins for each in report.releases):
        sentence = f"It would not work on {kubelet}, but --skip waives the reason"
    else:
        sentence = (
            f"It passed these checks for {kubelet}"
            if plan.only or plan.skip
            else f"It would work on {kubelet}"
        )
        sentence += "" if report.ok else ", but --strict is set"
    statuses = [check.status for check in report.checks]
    ran, skipped = len(statuses) - statuses.count("skipped"), statuses.count("skipped")
    counts = f": {tally(list(_each_once(report.findings)))}; {ran} of {ran + skipped} checks ran."
    return Text.assemble((sentence, STYLES["passed" if report.ok else "failed"]), counts)
