"""Whether the pods that use the plugins are being served."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from pluginwatcher.doctor.evidence import Evidence
from pluginwatcher.doctor.rules import serving_errors as errors
from pluginwatcher.doctor.rules.problems import NodeProblem, NodeProblems
from pluginwatcher.doctor.rules.troubles import (
    Trouble,
    troubles_of_pods,
)
from pluginwatcher.model.rules import Finding, finding
from pluginwatcher.model.text import excerpt, printable, some_of

MOST_KINDS = 3
"""Of one plugin's errors at one step, this many kinds get a finding each. The rest share one."""

_NAMED_PODS = 3


@dataclass(frozen=True)
class ConsumerDiagnosis:
    problems: list[NodeProblem]
    not_judged: list[str]
    """What must prevent exit 0: some pod waits, or may, and the evidence does not say why."""


def judge_consumers(evidence: Evidence) -> ConsumerDiagnosis:
    troubles = list(troubles_of_pods(evidence))
    return ConsumerDiagnosis(
        list(_problems(troubles, evidence)), list(_not_judged(troubles, evidence))
    )


def _problems(troubles: Sequence[Trouble], evidence: Evidence) -> NodeProblems:
    groups: dict[object, dict[str, list[Trouble]]] = defaultdict(lambda: defaultdict(list))
    for each in troubles:
        kind = f"{each.what} {errors.kind_of(each.error)}"
        groups[each.rule, each.plugins, each.severity][kind].append(each)
    for by_kind in groups.values():
        kinds = sorted(by_kind.values(), key=len, reverse=True)
        rest = [each for kind in kinds[MOST_KINDS:] for each in kind]
        for group in filter(None, (*kinds[:MOST_KINDS], rest)):
            is_mixed = group is rest and len(kinds) > MOST_KINDS + 1
            found = _finding(group, evidence, is_mixed=is_mixed)
            for node in sorted({each.pod.node for each in group}):
                yield NodeProblem(found, node, plugins=group[0].plugins)
    yield from map(NodeProblem, _gaps(evidence))


def _not_judged(troubles: Sequence[Trouble], evidence: Evidence) -> Iterator[str]:
    if "Pods" in evidence.consumers.unread and "Pods" in evidence.cluster.read:
        yield "whether pods are served (the list of pods failed: look again)"
    if pods := sorted({str(each.pod) for each in troubles if each.rule == "unknown"}):
        waiting = printable(some_of(pods, _NAMED_PODS))
        yield f"why pods wait: {waiting} (grant the right to list events)"


def has_own_cause(found: Finding) -> bool:
    """Whether no fault of its pod can explain this finding about a driver in the CSINode.

    Attaching needs no more help from the node, and a driver that has answered was running.
    """
    is_answered = found.rule == "mount-failing" and errors.is_answer(found.message)
    return is_answered or found.rule == "attach-failing"


def _finding(group: Sequence[Trouble], evidence: Evidence, *, is_mixed: bool) -> Finding:
    first = min(group, key=lambda each: str(each.pod))
    is_spread = len({each.pod.node for each in group}) > 1
    pods = sorted({f"{each.pod}{f' on {each.pod.node}' * is_spread}" for each in group})
    whom = f"the pod{'s' * (len(pods) > 1)} {some_of(pods, _NAMED_PODS)}"
    message = f"for {whom}, {first.what}"
    if len(first.plugins) > 1 and first.error:
        message += ". The error does not say which of these plugins it is from"
    if first.error:
        source = "The kubelet's log says" if first.pod.has_unread_events else "The error is"
        if len(pods) > 1:
            source = f"{'The errors differ. ' * is_mixed}For {first.pod}, {source.lower()}"
        message += f". {source}: {excerpt(first.error)}"
    elif first.rule == "unknown":
        message += f": {evidence.consumers.unread.get('Events', 'they cannot be read')}"
    found = finding(first.rule, ", ".join(first.plugins), message, first.severity)
    return replace(found, fix=first.fix) if first.fix and not is_mixed else found


def _gaps(evidence: Evidence) -> Iterator[Finding]:
    consumers = evidence.consumers
    for kind, why in consumers.unread.items():
        if kind != "Events" and kind not in evidence.cluster.unread:
            message = f"cannot read them, to see what pods wait for: {why}"
            yield finding("unknown", kind, message, "warning" if kind == "Pods" else "info")
    if consumers.left_out:
        message = f"too many wait or were rejected: at least {consumers.left_out:,} were not judged"
        yield finding("unknown", "Pods", message, "warning")
