"""Folds the pods that are not served into the plugin's fault that explains them."""

from collections.abc import Sequence
from dataclasses import replace

from pluginwatcher.doctor.evidence.cluster import ClusterObjects
from pluginwatcher.doctor.rules.consumers import has_own_cause
from pluginwatcher.doctor.rules.groups import (
    ABSENT,
    NO_WORKING_POD,
    POD_UNSERVED,
)
from pluginwatcher.doctor.rules.problems import NodeProblem, NodeProblems

_CAUSES_IF_ERRORS = (*NO_WORKING_POD, *ABSENT)
_CAUSES_AT_ANY_SEVERITY = ("pod-unscheduled", "not-published")
"""A warning of these becomes an error once a pod waits for the plugin that is absent."""


def without_effects(problems: Sequence[NodeProblem], cluster: ClusterObjects) -> NodeProblems:
    causes: dict[tuple[str, str], NodeProblem] = {}
    for each in problems:
        found = each.finding
        # A pod that exists and is not scheduled is only a warning while the old one serves.
        is_pending = each.pod and each.pod.state == "unscheduled"
        is_absent = found.rule in _CAUSES_AT_ANY_SEVERITY and not is_pending
        if is_absent or (found.rule in _CAUSES_IF_ERRORS and found.severity == "error"):
            causes |= {(name, each.node): each for name in (found.subject, *each.plugins)}
    effects: dict[NodeProblem, NodeProblem] = {}
    kept = []
    for each in problems:
        rule, plugin = each.finding.rule, each.finding.subject
        is_unrelated = plugin in cluster.drivers_on(each.node) and has_own_cause(each.finding)
        if rule in POD_UNSERVED and not is_unrelated and (cause := causes.get((plugin, each.node))):
            effects.setdefault(cause, each)
        else:
            kept.append(each)
    # The nodes that share a finding share its detail, so each is told of the first effect.
    told = {(cause.finding, cause.cause): effect for cause, effect in reversed(effects.items())}
    for each in kept:
        effect = told.get((each.finding, each.cause))
        if effect and (each.finding.severity == "error" or each in effects):
            said = (
                f"As a result, on {effect.node}, {effect.alone().message} ({effect.finding.rule})"
            )
            detail = ". ".join(filter(None, (each.detail, said)))
            each = replace(each, finding=replace(each.finding, severity="error"), detail=detail)
        yield each
