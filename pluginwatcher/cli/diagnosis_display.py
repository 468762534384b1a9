"""Prints `doctor`'s diagnosis of a node or of a cluster, as text or as JSON."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

from pluginwatcher.doctor.evidence.cluster import ClusterObjects
from pluginwatcher.model.plugin import DEVICE, DRA
from pluginwatcher.model.rules import Finding
from pluginwatcher.model.text import at_line_start, plural, printable
from pluginwatcher.report.findings import describe, tally
from pluginwatcher.report.terminal import console, print_json, print_spans, table

if TYPE_CHECKING:
    from pluginwatcher.doctor.rules.cluster.diagnosis import ClusterDiagnosis
    from pluginwatcher.doctor.rules.node.diagnosis import Diagnosis

_ANSWERS = {True: "yes", False: "no", None: "?"}
_LINKS_OF_NODE = ("runtime", "node", "kubelet")

Row = dict[str, Any]
"""A plugin, or a link of its chain, as the JSON report has it."""


def show_cluster(cluster: ClusterObjects, diagnosis: "ClusterDiagnosis", *, as_json: bool) -> None:
    from pluginwatcher.doctor.rules.cluster.table import table_of

    server, context = cluster.server, cluster.context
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
    _show_findings(diagnosis.findings)


def show_node(diagnosis: "Diagnosis", *, as_json: bool) -> None:
    if as_json:
        print_json(diagnosis.to_json())
        return
    out, plugins = console(), diagnosis.plugins
    out.print(f"Node {diagnosis.node_name}, kubelet root {diagnosis.root_dir}", style="bold")
    if plugins:
        columns = ["NAME", "TYPE", "CONNECT", "IN CSINODE", "BREAKS AT", "SOCKET"]
        out.print(table(columns, [_cells(each, diagnosis.root_dir) for each in plugins]))
        _show_chains(plugins)
    else:
        out.print("No plugin was seen.")
    _show_findings(diagnosis.findings)


def _cells(plugin: Row, root_dir: str) -> list[str]:
    return [
        plugin["name"] or plugin["pod"] or "?",
        plugin["type"] or "?",
        plugin["reach"],
        "-" if plugin["type"] in (DEVICE, DRA) else _ANSWERS[plugin["in_csinode"]],
        plugin["broken_at"] or "-",
        plugin["socket"].removeprefix(f"{root_dir}/") or "-",
    ]


def _show_chains(plugins: Sequence[Row]) -> None:
    """Show the node's links once, and a plugin's own links only if one of them is not ok."""
    shared = [
        link
        for link in plugins[0]["chain"]
        if link["link"] in _LINKS_OF_NODE and all(link in each["chain"] for each in plugins)
    ]
    _show_links("Every plugin", shared)
    for plugin in plugins:
        own = [link for link in plugin["chain"] if link not in shared]
        if any(link["state"] != "ok" for link in own):
            title = plugin["name"] or plugin["socket"] or plugin["pod"]
            _show_links(at_line_start(str(title)), own)


def _show_links(title: str, links: Sequence[Row]) -> None:
    print_spans([(f"\n{title}", "bold")])
    for link in links:
        rules = f" ({', '.join(link['rules'])})" if link["rules"] else ""
        line = f"  {link['link']:10}{link['state']:9}{link['detail']}{rules}"
        print_spans([(line, "red" if link["state"] == "broken" else "")])


def _show_findings(findings: Sequence[Finding]) -> None:
    """A blank line comes before each finding, except between two infos. Their number comes last."""
    for previous, finding in zip([None, *findings], findings, strict=False):
        is_joined = previous and previous.severity == finding.severity == "info"
        print_spans([("" if is_joined else "\n", ""), *describe(finding)])
    unknowns = sum(finding.rule == "unknown" for finding in findings)
    print_spans([(f"\n{tally(findings)}, {unknowns} unknown.", "bold")])
