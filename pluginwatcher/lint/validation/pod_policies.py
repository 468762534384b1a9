"""The kinds that say how pods are placed, run and evicted."""

from pluginwatcher.lint.validation.invalid import Invalid, Invalids, at_most_one, one_of
from pluginwatcher.lint.validation.metadata import labels
from pluginwatcher.lint.validation.names import DNS_LABEL
from pluginwatcher.lint.validation.pod.resources import requirements
from pluginwatcher.lint.validation.pod.scheduling import toleration
from pluginwatcher.lint.validation.selectors import label_selector
from pluginwatcher.lint.validation.workloads import count_or_percent
from pluginwatcher.manifest.fields import Field
from pluginwatcher.model.text import quote

MAX_PRIORITY = 1_000_000_000
SYSTEM_PRIORITIES = {
    "system-cluster-critical": 2_000_000_000,
    "system-node-critical": 2_000_001_000,
}


def priority_class(source: Field) -> Invalids:
    name, value = source["metadata"]["name"], source["value"]
    yield from one_of(source["preemptionPolicy"], "PreemptLowerPriority", "Never")
    if fixed := SYSTEM_PRIORITIES.get(name.text()):
        if value.integer() != fixed:
            yield Invalid(value, f"is not that of the built-in {name.text()}", f"Write {fixed}.")
        if source["globalDefault"].boolean():
            yield Invalid(source["globalDefault"], "is true in a built-in class", "Write false.")
    elif name.text().startswith("system-"):
        problem = f"is {quote(name.text())}, but the prefix system- is reserved"
        yield Invalid(name, problem, f"Write {quote(name.text().removeprefix('system-'))}.")
    elif value.integer() > MAX_PRIORITY:
        problem = f"is {value.integer()}, which is more than a class of one's own may have"
        yield Invalid(value, problem, f"Write {MAX_PRIORITY} or less.")


def runtime_class(source: Field) -> Invalids:
    yield from DNS_LABEL.required(source["handler"])
    yield from requirements(source["overhead"]["podFixed"])
    yield from labels(source["scheduling"]["nodeSelector"])
    earlier = set()
    for each in source["scheduling"]["tolerations"].items():
        yield from toleration(each)
        meaning = tuple(each[key].text() for key in ("key", "operator", "value", "effect"))
        if meaning in earlier:
            yield Invalid(each, "is the same as an earlier toleration", "Remove it.")
        earlier.add(meaning)


def pod_disruption_budget(source: Field) -> Invalids:
    spec = source["spec"]
    yield from at_most_one(spec, "minAvailable", "maxUnavailable")
    yield from count_or_percent(spec["minAvailable"], 100)
    yield from count_or_percent(spec["maxUnavailable"], 100)
    yield from label_selector(spec["selector"])
    yield from one_of(spec["unhealthyPodEvictionPolicy"], "IfHealthyBudget", "AlwaysAllow")
