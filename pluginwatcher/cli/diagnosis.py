"""Saves or loads `doctor`'s evidence, judges it and prints the report."""

from collections.abc import Callable, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING

from pluginwatcher.doctor import saving
from pluginwatcher.doctor.evidence import Evidence
from pluginwatcher.model.errors import SetupError
from pluginwatcher.model.plugin import DEVICE, DRA
from pluginwatcher.model.text import at_line_start, plural, printable
from pluginwatcher.report.findings import conclude, print_diagnosis
from pluginwatcher.report.terminal import console, print_error, print_json, table

if TYPE_CHECKING:
    from pluginwatcher.doctor.rules.cluster.diagnosis import ClusterDiagnosis
    from pluginwatcher.doctor.rules.node.diagnosis import Diagnosis

_ANSWERS = {True: "yes", False: "no", None: "?"}


def report_live(
    collect: Callable[[], Evidence], save: Path | None, output_format: str, *, strict: bool
) -> int:
    """Return the exit status. Evidence that goes to standard output takes the report's place."""
    if save:
        saving.require_replaceable(save)
    evidence = collect()
    if save:
        saving.save(evidence, save)
    if save and save != saving.STANDARD_STREAM:
        print_error(f"Saved the evidence in {save}")
    return _report(evidence, None if save == saving.STANDARD_STREAM else output_format, strict)


def report_saved(path: Path, expect: Sequence[str], output_format: str, *, strict: bool) -> int:
    evidence = saving.load(path)
    evidence = replace(evidence, expect=tuple(dict.fromkeys([*evidence.expect, *expect])))
    print_error(f"Judging the evidence of {evidence.cluster.now:%Y-%m-%d %H:%M:%S %Z}")
    try:
        return _report(evidence, output_format, strict)
    except (LookupError, TypeError, ValueError, AttributeError, OverflowError) as error:
        # Each value has its type, but an edit can still leave them at odds with each other.
        reason = printable(f"{type(error).__name__}: {error}", 200)
        name = saving.input_name(path)
        raise SetupError(f"{name} cannot be judged, as if it had been edited ({reason})") from None


def _report(evidence: Evidence, output_format: str | None, strict: bool) -> int:
    diagnosis: Diagnosis | ClusterDiagnosis
    if evidence.machine:
        from pluginwatcher.doctor.rules.node.diagnosis import judge_node

        diagnosis = judge_node(evidence)
        if output_format == "json":
            print_json(diagnosis.to_json())
        elif output_format:
            _show_node(diagnosis)
    else:
        from pluginwatcher.doctor.rules.cluster.diagnosis import judge_cluster

        diagnosis = judge_cluster(evidence)
        if output_format:
            _show_cluster(evidence, diagnosis, as_json=output_format == "json")
    return conclude(diagnosis.findings, diagnosis.not_judged, strict=strict)


def _show_cluster(evidence: Evidence, diagnosis: "ClusterDiagnosis", *, as_json: bool) -> None:
    from pluginwatcher.doctor.rules.cluster.table import table_of

    server, context = evidence.cluster.server, evidence.cluster.context
    if as_json:
        print_json(
            {
                "schema": 1,
                "server": server,
                "context": context or None,
                "findings": [asdict(each) for each in diagnosis.findings],
                "nodes": [vars(each) for each in diagnosis.nodes],
            }
        )
        return
    out, title = console(), f"Cluster {server}" + (f", context {context}" if context else "")
    out.print(printable(f"{title}: {plural(len(diagnosis.nodes), 'node')}"), style="bold")
    if diagnosis.nodes:
        out.print(table(*table_of(diagnosis.nodes)))
    print_diagnosis(diagnosis.findings)


def _show_node(diagnosis: "Diagnosis") -> None:
    out = console()
    out.print(f"Node {diagnosis.node_name}, kubelet root {diagnosis.root_dir}", style="bold")
    plugins = diagnosis.plugins
    rows = [
        [
            plugin["name"] or plugin["pod"] or "?",
            plugin["type"] or "?",
            plugin["reach"],
            "-" if plugin["type"] in (DEVICE, DRA) else _ANSWERS[plugin["in_csinode"]],
            plugin["broken_at"] or "-",
            plugin["socket"].removeprefix(f"{diagnosis.root_dir}/") or "-",
        ]
        for plugin in plugins
    ]
    columns = ["NAME", "TYPE", "CONNECT", "IN CSINODE", "BREAKS AT", "SOCKET"]
    out.print(table(columns, rows) if rows else "No plugin was seen.")
    for plugin in plugins:
        title = plugin["name"] or plugin["socket"] or plugin["pod"]
        out.print(f"\n{at_line_start(str(title))}", style="bold")
        for link in plugin["chain"]:
            rules = f" ({', '.join(link['rules'])})" if link["rules"] else ""
            line = f"  {link['link']:10}{link['state']:9}{link['detail']}{rules}"
            out.print(line, style="red" if link["state"] == "broken" else None)
    print_diagnosis(diagnosis.findings)
