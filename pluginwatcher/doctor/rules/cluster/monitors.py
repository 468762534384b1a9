"""Adds what the nodes' monitors have found to what the API objects show, once for each cause."""

import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace

from pluginwatcher.doctor.evidence import Evidence
from pluginwatcher.doctor.evidence.monitors import MonitorOutcome, MonitorReports, ReportedFinding
from pluginwatcher.doctor.rules.groups import (
    ABSENT,
    NO_ENDPOINT,
    NO_WORKING_POD,
    NODE_DOWN,
    POD_WAITING,
)
from pluginwatcher.doctor.rules.node.names import UID
from pluginwatcher.doctor.rules.problems import NodeProblem, NodeProblems
from pluginwatcher.model.rules import RULES, Finding, finding
from pluginwatcher.model.text import printable, quote

MAX_FINDINGS_OF_A_RULE = 10

_FROM_OBJECTS_ALONE = {
    *("pod-not-followed", "attach-failing"),
    *("node-missing", "node-not-ready", "csinode-owner", "cordon-mismatch"),
    *("kubelet-attach-detach", "kube-proxy-version"),
    *("beta-provisioner-annotation", "migrated-driver-missing"),
}
"""A monitor judges these by an older copy of the objects that we have just read."""
_AFTER_POD_FAULT = (*NO_ENDPOINT, "stale-socket", "ghost-driver", *ABSENT)
"""A plugin whose pod is down leaves dead sockets, and is absent."""
_UNSERVED_BY_NODE = set(POD_WAITING) - {"attach-failing"}
"""The controller attaches volumes with no help from the node."""
_OUT_OF_SERVICE = {
    *(*NO_ENDPOINT, "stale-socket", "ghost-driver", "socket-unlinked", "wrong-root"),
    *("driver-renamed", "socket-path-too-long", "socket-path-misread", "not-registered"),
}
"""While one of these holds, a plugin's failure to serve pods needs no other cause."""
_RANKS = {"info": 0, "warning": 1, "error": 2}

# A word with a digit, such as a PID, a time or a hash, or the random end of a pod's name.
_PARTICULARS = re.compile(r"\b(?=[a-z]*\d)\w+|(?<=-)[b-df-hj-np-tv-xz]{5}\b", re.IGNORECASE)
_UID = re.compile(rf"\b{UID.pattern}\b")

_SHORTFALLS: dict[MonitorOutcome, tuple[str, str]] = {
    "forbidden": ("may not be asked", "Grant get on pods/proxy in the monitors' namespace."),
    "silent": ("did not answer", "Let the API server reach the monitors' port."),
    "not asked": ("had not been heard when time ran out", "Use the monitors' alerts."),
    "not running": ("did not run", "See why the monitors' pods do not run."),
    "starting": ("had not looked yet", "Look again in a minute."),
    "stale": ("last looked too long ago", "Read those monitors' logs, and restart them."),
    "partial": ("could not look at everything", "Read those monitors' /status."),
    "undated": ("did not say how old the findings are", "Upgrade the monitors."),
    "malformed": ("sent a status that cannot be parsed", "Use one release for all."),
    "other node": ("spoke of another node", "Correct those monitors' --node-name."),
    "no host path": ("mounted no hostPath", "Take the monitors' label off the other pods."),
}


def with_monitor_problems(evidence: Evidence, others: Sequence[NodeProblem]) -> list[NodeProblem]:
    """`others` and the monitors' problems. Of two with one cause, the more exact one stays."""
    reports = [each for each in evidence.monitors.reports if each.findings]
    workloads = {
        str(pod): revision.workload
        for revision in (evidence.cluster.revisions if reports else ())
        for pod in revision.pods
    }
    by_node = defaultdict(list)
    for each in others:
        by_node[each.node].append(each)
    joiner = _Joiner()
    replaced: set[NodeProblem] = set()
    added = []
    for report in sorted(reports, key=lambda each: each.node):
        node = evidence.cluster.nodes.get(report.node)
        for found in map(_as_in_a_cluster, report.findings):
            if found.rule in _FROM_OBJECTS_ALONE:
                continue
            if node and node.state == "not ready" and found.rule not in NODE_DOWN:
                continue
            # The pod that a monitor names may have been replaced since, by one with the same fault.
            if found.rule in NO_WORKING_POD and any(
                each.finding.rule in NO_WORKING_POD for each in by_node[report.node]
            ):
                continue
            names = {found.subject, *found.plugins, *(workloads.get(e, e) for e in found.pods)}
            related = [each for each in by_node[report.node] if _concerns(each, found, names)]
            if any(_already_says(each.finding, found) for each in related):
                continue
            effects = [each for each in related if _explains(found, each.finding)]
            replaced.update(effects)
            sentences = [e.alone().message for e in effects if e.finding.rule != "node-not-ready"]
            details = [f"From the API server: {each}" for each in sentences[:2]]
            if report.left_out:
                details.append(f"That monitor has {report.left_out:,} more findings")
            joined = joiner.finding_for(found, report.node)
            added.append(NodeProblem(joined, report.node, ". ".join(details), found.plugins))
    kept = (each for each in others if each not in replaced)
    return [*kept, *added, *_shortfall(evidence.monitors)]


def broken_plugins(evidence: Evidence) -> Mapping[str, frozenset[str]]:
    """For each node, the drivers and resources that its monitor has an error about."""
    broken: dict[str, frozenset[str]] = {}
    for report in evidence.monitors.reports:
        errors = (each for each in report.findings if each.severity == "error")
        if names := {name for each in errors for name in each.plugins}:
            broken[report.node] = broken.get(report.node, frozenset()) | names
    return broken


def _as_in_a_cluster(found: ReportedFinding) -> ReportedFinding:
    """A stopped kubelet is a warning once its Node shows it, so it is no worse before that."""
    return replace(found, severity="warning") if found.rule == "kubelet-down" else found


def _concerns(other: NodeProblem, found: ReportedFinding, names: set[str]) -> bool:
    if found.rule in NODE_DOWN:
        return other.finding.rule in (found.rule, "node-not-ready")
    return not names.isdisjoint({*other.finding.subject.split(", "), *other.plugins} - {""})


def _already_says(other: Finding, found: ReportedFinding) -> bool:
    if _RANKS[other.severity] < _RANKS[found.severity]:
        return False
    if other.rule in NO_WORKING_POD:
        return found.rule in _AFTER_POD_FAULT
    return other.rule == found.rule or (other.rule in ABSENT and found.rule in ABSENT)


def _explains(found: ReportedFinding, other: Finding) -> bool:
    if _RANKS[found.severity] < _RANKS[other.severity]:
        return False
    if (
        other.rule in _UNSERVED_BY_NODE
        and found.rule in _OUT_OF_SERVICE
        and found.severity == "error"
    ):
        return True
    return other.rule in (found.rule, "node-not-ready") or (
        other.rule in ABSENT and found.rule not in _UNSERVED_BY_NODE
    )


class _Joiner:
    """Gives the monitors' findings that differ only in particulars the words of the first."""

    def __init__(self) -> None:
        self._findings: dict[tuple[str, ...], Finding] = {}
        self._counts: Counter[str] = Counter()

    def finding_for(self, found: ReportedFinding, node: str) -> Finding:
        def general(text: str) -> str:
            text = re.sub(rf"(?<![\w.-]){re.escape(node)}(?![\w-])", "#", _UID.sub("#", text))
            return _PARTICULARS.sub("#", text)

        rule = found.rule if found.rule in RULES else "unknown"
        subject = "" if rule in NODE_DOWN else ", ".join(found.plugins) or found.subject
        same_subject = subject if found.plugins else general(subject)
        key: tuple[str, ...] = (found.rule, found.severity, same_subject, general(found.message))
        says = f"the monitor on {node} says"
        if key not in self._findings and self._counts[rule] >= MAX_FINDINGS_OF_A_RULE:
            key, subject = (rule, found.severity), ""
            says = f"monitors have other findings of this rule. The one on {node} says"
        if key not in self._findings:
            self._counts[rule] += 1
            about = f", of {found.subject}" if found.subject not in (subject, "") else ""
            under = (
                "" if rule == found.rule else f", by a rule {found.rule} that this release lacks"
            )
            made = finding(rule, subject, f"{says}{about}{under}: {found.message}", found.severity)
            self._findings[key] = replace(
                made,
                fix=printable(found.fix) or made.fix,
                kubelet_error=printable(found.kubelet_error),
            )
        return self._findings[key]


def _shortfall(monitors: MonitorReports) -> NodeProblems:
    """One info for all the monitors whose findings we lack, or cannot wholly trust."""
    counts = Counter(each.outcome for each in monitors.reports)
    parts, fixes = [], []
    for outcome, (words, fix) in _SHORTFALLS.items():
        if count := counts[outcome]:
            reason = monitors.reasons.get(outcome)
            parts.append(f"{count:,} {words}" + (f" ({quote(reason)})" if reason else ""))
            fixes.append(fix)
    total = "1 monitor" if len(monitors.reports) == 1 else f"{len(monitors.reports):,} monitors"
    sentences = [f"of {total}, {', '.join(parts)}"] if parts else []
    if monitors.unlisted:
        sentences.append(f"the monitors' pods could not all be listed ({quote(monitors.unlisted)})")
    if not sentences:
        return
    message = f"{'; '.join(sentences)}. A fault that leaves the API unchanged may go unseen"
    found = finding("unknown", "monitors", message, "info")
    found = replace(found, fix=" ".join(fixes) or found.fix)
    nodes = {each.node for each in monitors.reports if each.outcome != "answered"}
    yield from (NodeProblem(found, node) for node in sorted(nodes) or [""])
