"""Diagnoses a cluster once: reads it, and applies every rule."""

from collections.abc import Sequence
from dataclasses import dataclass

from pluginwatcher.doctor.all_nodes.inventory import read_inventory
from pluginwatcher.doctor.all_nodes.lint import lint_findings
from pluginwatcher.doctor.all_nodes.node_rules import node_problems
from pluginwatcher.doctor.all_nodes.not_judged import not_judged
from pluginwatcher.doctor.all_nodes.plugin_rules import PluginRules
from pluginwatcher.doctor.all_nodes.problems import join, on_nodes
from pluginwatcher.doctor.all_nodes.storage import storage_findings
from pluginwatcher.doctor.all_nodes.table import NodeRow, rows_of
from pluginwatcher.kube.client import Reader
from pluginwatcher.model.rules import Finding
from pluginwatcher.report.findings import by_severity


@dataclass(frozen=True)
class ClusterDiagnosis:
    nodes: list[NodeRow]
    findings: tuple[Finding, ...]
    """Each is a NodesFinding."""
    not_judged: tuple[str, ...]
    """What was asked for and could not be judged, each with the way to supply it."""


async def diagnose_cluster(
    api: Reader, expect: Sequence[str] = (), *, claims: bool = False
) -> ClusterDiagnosis:
    """Claims and volumes are always read. With `claims`, failing to read them gives exit 2."""
    inventory = await read_inventory(api)
    rules = PluginRules(inventory, tuple(dict.fromkeys(expect)))
    findings = await join(api, [*node_problems(inventory), *rules.problems()])
    findings += lint_findings(inventory)
    findings += await storage_findings(api, inventory)
    findings += [on_nodes(gap, ()) for gap in sorted(inventory.gaps, key=str)]
    lacking = tuple(not_judged(inventory, findings, expect, claims=claims))
    return ClusterDiagnosis(rows_of(inventory), by_severity(findings), lacking)
