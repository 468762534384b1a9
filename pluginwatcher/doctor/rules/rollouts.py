"""Where only the new pods of a rollout fail, says what has changed in their template."""

import json
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from pluginwatcher.doctor.rules.pods import PluginRevision, PodSummary
from pluginwatcher.doctor.rules.problems import NodeProblem, NodeProblems
from pluginwatcher.model.redaction import MASK
from pluginwatcher.model.text import plural, printable, some_of

_ADDED_BY_CONTROLLERS = ("tolerations", "priority", "preemptionPolicy", "serviceAccount")
_KEYS = ("mountPath", "name")
"""The fields by which the items of a list are known, the surest first."""


def with_rollouts(problems: Iterable[NodeProblem], pods: Sequence[PodSummary]) -> NodeProblems:
    groups, workloads = defaultdict(list), defaultdict(list)
    for each in problems:
        groups[each.finding, each.cause].append(each)
    for pod in pods:
        workloads[pod.revision.seen.workload].append(pod)
    for (found, _), group in groups.items():
        failing = {each.pod for each in group if each.pod}
        own = workloads[next(iter(failing)).revision.seen.workload] if failing else []
        change = _change(failing, own) if own and found.severity != "info" else ""
        if change:
            fix = f"{found.fix} Or go back to the old template (kubectl rollout undo)."
            found = replace(found, fix=fix)
        for each in group:
            detail = ". ".join(filter(None, (each.detail, change)))
            yield replace(each, finding=found, detail=detail) if change else each


def _change(failing: set[PodSummary], pods: Sequence[PodSummary]) -> str:
    at_fault = {each.revision for each in failing}
    new = max({each.revision for each in pods}, key=lambda each: (_recency(each), each in at_fault))
    settled = {each for each in pods if each.revision is new and each.state != "changing"} | failing
    old = [each for each in pods if each.revision is not new and each.state == "running"]
    # Where most of the new pods work, their template is not what tells the failing ones apart.
    if not old or at_fault != {new}:
        return ""
    before = max(dict.fromkeys(each.revision for each in old), key=_recency)
    changes = list(_differences("", before.seen.spec, new.seen.spec))
    if 2 * len(failing) < len(settled) or not changes:
        return ""
    counts = f"{plural(len(failing), 'new pod')} of {len(settled):,}"
    return (
        f"A rollout is half done, and this concerns {counts}, but none of the {len(old):,} old. "
        f"Changes in the template: {some_of(changes, 6)}"
    )


def _recency(revision: PluginRevision) -> tuple[int, float]:
    starts = [pod.started.timestamp() for pod in revision.seen.pods if pod.started]
    return revision.seen.generation, max(starts, default=0)


def _differences(path: str, old: Any, new: Any) -> Iterator[str]:
    if old == new or path in _ADDED_BY_CONTROLLERS:
        return
    if isinstance(old or new, list) and (key := _key_of([*(old or ()), *(new or ())])):
        old, new = ({each[key]: each for each in side or ()} for side in (old, new))
        for name in old | new:
            yield from _differences(f"{path}[{name}]", old.get(name), new.get(name))
    elif isinstance(old, dict) and isinstance(new, dict):
        for key in old | new:
            yield from _differences(f"{path}.{key}".lstrip("."), old.get(key), new.get(key))
    elif isinstance(old, list) and isinstance(new, list):
        yield from (f"{path} lost {_spelt(each)}" for each in old if each not in new)
        yield from (f"{path} gained {_spelt(each)}" for each in new if each not in old)
    elif old is None or new is None:
        yield f"{path} was removed" if new is None else f"{path} was added as {_spelt(new)}"
    elif str(new).startswith(MASK):
        yield f"{path} was changed"
    else:
        yield f"{path} went from {_spelt(old)} to {_spelt(new)}"


def _key_of(items: list[Any]) -> str:
    fitting = (k for k in _KEYS if all(isinstance(each, dict) and k in each for each in items))
    return next(fitting, "")


def _spelt(value: Any) -> str:
    return printable(json.dumps(value, ensure_ascii=False), 120)
