"""Applies every rule to the evidence of a whole cluster."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from pluginwatcher.doctor.evidence import Evidence
from pluginwatcher.doctor.evidence.cluster import ClusterObjects
from pluginwatcher.doctor.rules import nodes
from pluginwatcher.doctor.rules.cluster.absences import absences
from pluginwatcher.doctor.rules.cluster.effects import without_effects
from pluginwatcher.doctor.rules.cluster.inventory import Inventory
from pluginwatcher.doctor.rules.cluster.lint import lint_findings
from pluginwatcher.doctor.rules.cluster.monitors import with_monitor_problems
from pluginwatcher.doctor.rules.cluster.node_ids import shared_node_ids
from pluginwatcher.doctor.rules.cluster.not_judged import not_judged
from pluginwatcher.doctor.rules.cluster.plugin_rules import PluginRules
from pluginwatcher.doctor.rules.cluster.table import NodeRow, rows_of
from pluginwatcher.doctor.rules.consumers import judge_consumers
from pluginwatcher.doctor.rules.pod_causes import mount_mistake
from pluginwatcher.doctor.rules.problems import NodeProblem, NodeProblems, join
from pluginwatcher.doctor.rules.rollouts import with_rollouts
from pluginwatcher.doctor.rules.storage import storage_problems
from pluginwatcher.doctor.rules.symptoms import explained
from pluginwatcher.model.rules import Finding, finding
from pluginwatcher.report.findings import by_severity

_OPTIONAL = ("pod logs", "Events")
"""These only give a fault's cause. The fault itself is found without them."""


@dataclass(frozen=True)
class ClusterDiagnosis:
    nodes: list[NodeRow]
    findings: tuple[Finding, ...]
    """Each is a NodesFinding."""
    not_judged: tuple[str, ...]
    """What was asked for and could not be judged, each with the way to supply it."""


def judge_cluster(evidence: Evidence) -> ClusterDiagnosis:
    cluster, inventory = evidence.cluster, Inventory(evidence)
    problems = [*_node_problems(cluster), *explained(PluginRules(inventory).symptoms(), evidence)]
    problems += list(absences(inventory, problems))
    consumers = judge_consumers(evidence)
    problems += [_with_plugin(each, inventory) for each in consumers.problems]
    problems = with_monitor_problems(evidence, list(without_effects(problems, cluster)))
    problems = list(with_rollouts(problems, inventory.pods))
    findings = [
        *_with_mistakes(problems, inventory),
        *join([*storage_problems(cluster), *_gaps(cluster)]),
    ]
    lacking = (*not_judged(inventory, findings, evidence.needs_claims), *consumers.not_judged)
    return ClusterDiagnosis(rows_of(evidence), by_severity(findings), lacking)


def _node_problems(cluster: ClusterObjects) -> NodeProblems:
    if not cluster.nodes and "Nodes" in cluster.read:
        yield NodeProblem(finding("unknown", "Nodes", "the cluster has none", "warning"))
    for node in cluster.nodes.values():
        if node.state in ("not ready", "unreachable"):
            yield from nodes.readiness_problems(node, cluster, is_alone=False)
        elif node.state == "ready":
            yield from nodes.csinode_problems(node, cluster)
            yield from nodes.setting_problems(node, cluster)
    yield from shared_node_ids(cluster)


def _with_plugin(unserved: NodeProblem, inventory: Inventory) -> NodeProblem:
    pod = inventory.pod_providing(unserved.finding.subject, unserved.node)
    cause = mount_mistake(unserved.finding, pod)
    found = cause.applied_to(unserved.finding)
    return replace(unserved, finding=found, detail=cause.evidence, cause_rule=cause.rule, pod=pod)


def _with_mistakes(problems: list[NodeProblem], inventory: Inventory) -> Iterator[Finding]:
    """A mistake in a DaemonSet is left out if an error has named it as its cause."""

    def cited(each: NodeProblem) -> tuple[str, str]:
        rule = each.cause_rule.replace("sidecar-denied", "non-root-denied")
        is_error = each.finding.severity == "error"
        return (rule, each.pod.plugin.workload) if each.pod and is_error else ("", "")

    causes, kept = set(map(cited, problems)), []
    rivals: dict[tuple[str, str], str] = {}
    for found, workloads in lint_findings(inventory):
        keys = causes.intersection((found.rule, each) for each in workloads)
        if not keys:
            kept.append(found)
        elif len(workloads) > 1:
            rivals |= dict.fromkeys(keys, f". {' and '.join(workloads)} are in conflict")
    yield from join(replace(e, detail=e.detail + rivals.get(cited(e), "")) for e in problems)
    yield from kept


def _gaps(cluster: ClusterObjects) -> NodeProblems:
    for kind, reason in sorted(cluster.unread.items()):
        if kind in _OPTIONAL:
            yield NodeProblem(finding("unknown", kind, f"cannot read them all: {reason}"))
        else:
            yield NodeProblem(finding("unknown", kind, f"cannot read them: {reason}", "warning"))
