"""A check's report for a person to read."""

from itertools import groupby

import yaml
from rich.console import Console
from rich.text import Text

from pluginwatcher.conformance.plan import Plan
from pluginwatcher.conformance.result import Report
from pluginwatcher.kube.objects import NODE_ID, Object, at, changes
from pluginwatcher.report import describe, exit_code, tally
from pluginwatcher.rules import KUBELET_VERSION
from pluginwatcher.terminal import STYLES, table
from pluginwatcher.text import printable


def show(report: Report, plan: Plan, out: Console) -> None:
    for plugin in report.plugins:
        route = "our stand-in registrar" if report.played_registrar else plugin.route
        out.print(f"{plugin.type} {plugin.name}, by {route}", style="bold")
    rows = []
    for reason, group in groupby(report.checks, lambda check: check.reason):
        if reason:
            rows.append(
                Text.assemble(_status("skipped"), f"{', '.join(c.id for c in group)}: {reason}")
            )
        else:
            rows += [Text.assemble(_status(c.status), f"{c.id:17}{c.title}") for c in group]
    out.print(*rows, sep="\n")
    for finding in report.findings:
        out.print("", describe(finding), sep="\n")
    if report.calls:
        times = [
            [c.method, f"{c.seconds * 1000:.1f} ms", f"{c.deadline:g} s", c.code]
            for c in report.calls
        ]
        out.print("", table(["CALL", "SLOWEST", "DEADLINE", "STATUS"], times), sep="\n")
    _section(out, "The Node would gain:", _as_yaml(_gains(plan.node, report.node)))
    if drivers := report.csinode["spec"]["drivers"]:
        _section(out, "The CSINode would hold:", _as_yaml({"drivers": drivers}))
    _section(out, "The plugin's last output:", list(report.output))
    out.print("", _conclusion(report, plan), sep="\n")


def _status(status: str) -> tuple[str, str]:
    return f"{status:9}", STYLES[status]


def _gains(before: Object, after: Object) -> Object:
    wanted = {
        "labels": at(after, "metadata", "labels"),
        "annotations": {NODE_ID: at(after, "metadata", "annotations").get(NODE_ID)},
        **{key: at(after, "status", key) for key in ("capacity", "allocatable")},
    }
    return changes(before["metadata"], wanted)


def _as_yaml(value: Object) -> list[str]:
    text = yaml.safe_dump(value, sort_keys=False, width=1000) if value else ""
    return [printable(line) for line in text.splitlines()]


def _section(out: Console, title: str, lines: list[str]) -> None:
    if lines:
        out.print(f"\n{title}", style="bold")
        out.print("\n".join(f"  {line}" for line in lines))


def _conclusion(report: Report, plan: Plan) -> Text:
    kubelet = f"kubelet {KUBELET_VERSION}"
    if exit_code(report.findings):
        sentence = f"It would not work on {kubelet}"
    elif not report.plugins:
        sentence = f"It would not work on {kubelet}, but --skip waives the reason"
    else:
        is_partial = plan.selection.only or plan.selection.skip
        sentence = (
            f"It passed these checks for {kubelet}" if is_partial else f"It would work on {kubelet}"
        )
        sentence += "" if report.ok else ", but --strict is set"
    statuses = [check.status for check in report.checks]
    ran, skipped = len(statuses) - statuses.count("skipped"), statuses.count("skipped")
    counts = f": {tally(report.findings)}; {ran} of {ran + skipped} checks ran."
    return Text.assemble((sentence, STYLES["passed" if report.ok else "failed"]), counts)
