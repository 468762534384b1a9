"""What is wrong with a plugin's pod, before its logs and events have said why.

A cluster's collector asks these symptoms which logs and events are worth reading.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from pluginwatcher.doctor.evidence import Evidence
from pluginwatcher.doctor.evidence.cluster import ClusterObjects
from pluginwatcher.doctor.rules.cause import Cause
from pluginwatcher.doctor.rules.pod_causes import cause_of
from pluginwatcher.doctor.rules.pods import PodSummary
from pluginwatcher.doctor.rules.problems import NodeProblem, NodeProblems
from pluginwatcher.model.rules import Finding, finding
from pluginwatcher.model.text import excerpt

MAX_LOGS = 20
"""The most pods whose logs are read for one symptom."""

_TRIES = 3
"""A pod that is still starting is at fault once one warning has come this often."""


@dataclass(frozen=True, slots=True)
class Symptom:
    finding: Finding | None
    """None if there is nothing to report unless an event warns."""
    node: str = ""
    detail: str = ""
    pod: PodSummary | None = None
    """The pod whose status, logs and events may give the cause."""
    daemonset: str = ""
    """The DaemonSet whose events may give the cause."""
    if_warned: Finding | None = None
    """The finding to report instead, if the pod or the DaemonSet has a warning event."""
    plugins: tuple[str, ...] = ()
    """The drivers or resources that the pod provides, where that is known."""

    @property
    def events_of(self) -> str:
        return f"Pod/{self.pod}" if self.pod and self.pod.may_have_warnings else self.daemonset


Symptoms = Iterator[Symptom]


def pod_symptoms(pod: PodSummary, beside: Iterable[PodSummary]) -> Symptoms:
    """The fault of a pod that is on a node. `beside` has the pods of the same node."""
    if pod.state == "running":
        return
    workload, severity = pod.plugin.workload, pod.severity_beside(beside)
    if pod.state == "crash-looping":
        yield Symptom(
            finding("crash-looping", workload, "its pod keeps exiting"), pod.node, pod=pod
        )
    elif not pod.plugin.type and not pod.blocked:
        return
    elif pod.state in ("stuck", "unready"):
        found = finding("pod-not-running", workload, f"its pod {pod.reason}", severity)
        yield Symptom(found, pod.node, pod=pod)
    elif pod.may_have_warnings:
        found = finding(
            "pod-not-running", workload, "its pod has not started its containers", severity
        )
        yield Symptom(None, pod.node, pod=pod, if_warned=found)


def wanted_logs(symptoms: Iterable[Symptom]) -> list[tuple[PodSummary, str]]:
    """The containers whose logs may give a cause, in a sample of the pods with each symptom."""
    wanted = []
    for group in _grouped(symptoms):
        pods = [each.pod for each in group if each.pod and each.pod.telling_containers]
        sample = pods[:: math.ceil(len(pods) / MAX_LOGS) or 1]
        wanted += [(pod, name) for pod in sample for name in pod.telling_containers]
    return list(dict.fromkeys(wanted))


def wanted_events(symptoms: Iterable[Symptom], cluster: ClusterObjects) -> dict[str, str]:
    """The UID of each object whose events may give a cause, by KIND/NAMESPACE/NAME."""
    return {
        each.events_of: each.pod.seen.uid
        if each.pod
        else cluster.daemonsets[each.daemonset]["metadata"]["uid"]
        for each in symptoms
        if each.events_of
    }


def explained(symptoms: Iterable[Symptom], evidence: Evidence) -> NodeProblems:
    """Each symptom with its cause. Those that have one cause get one finding and one detail."""
    for group in _grouped(_with_warnings(each, evidence.cluster) for each in symptoms):
        if group[0].pod and group[0].finding and group[0].finding.rule != "unknown":
            yield from _by_cause(group, evidence)
        else:
            yield from (
                NodeProblem(e.finding, e.node, e.detail, e.plugins) for e in group if e.finding
            )


def _grouped(symptoms: Iterable[Symptom]) -> Iterable[list[Symptom]]:
    groups = defaultdict(list)
    for each in sorted(symptoms, key=lambda each: each.node):
        if each.finding:
            pod = each.pod and (
                each.pod.revision,
                *((e.container, e.run.reason) for e in each.pod.loops),
            )
            groups[each.finding, pod].append(each)
    return groups.values()


def _with_warnings(symptom: Symptom, cluster: ClusterObjects) -> Symptom:
    warnings = cluster.warnings.get(symptom.events_of, ())
    if symptom.pod:
        is_warned = symptom.if_warned and any(each.count >= _TRIES for each in warnings)
        return replace(symptom, finding=symptom.if_warned) if is_warned else symptom
    if not warnings:
        return symptom
    detail = f"An event of {symptom.daemonset} says: {excerpt(warnings[-1].message)}"
    return replace(symptom, finding=symptom.if_warned or symptom.finding, detail=detail)


def _by_cause(group: Sequence[Symptom], evidence: Evidence) -> NodeProblems:
    """Where all the logs that were read agree, the other pods are taken to have that cause too."""
    symptom = group[0].finding
    assert symptom
    pods = {each.pod: each for each in group if each.pod}
    read = [p for p in pods if any(f"{p}/{c}" in evidence.logs for c in p.telling_containers)]
    causes = {pod: cause_of(pod, symptom.rule, evidence) for pod in read}
    is_agreed = len({each.key for each in causes.values()}) == 1
    parts = defaultdict(list)
    for pod in dict.fromkeys([*read, *pods]):
        if pod not in causes:
            causes[pod] = causes[read[0]] if is_agreed else cause_of(pod, symptom.rule, evidence)
        parts[causes[pod].key].append(pod)
    for part in parts.values():
        cause, known = causes[part[0]], len({*part} & {*read})
        if (found := cause.applied_to(symptom)).severity == "info":
            found, cause, known = symptom, Cause(), 0
        # An info's detail is an excuse, which no longer holds once the log has shown a fault.
        own = pods[part[0]].detail if symptom.severity != "info" or found is symptom else ""
        sample = f"The logs of {known} of {len(part):,} pods were read" * (0 < known < len(part))
        detail = ". ".join(filter(None, (own, cause.evidence, sample)))
        for pod in part:
            yield NodeProblem(
                found, pod.node, detail, pods[pod].plugins, cause.key, cause.rule, pod
            )
