"""Where a pod may run: selectors, tolerations, affinity, topology spread and scheduling gates."""

from collections import Counter

from pluginwatcher.lint.validation.invalid import (
    Invalid,
    Invalids,
    before,
    forbidden,
    given,
    in_range,
    is_empty,
    one_of,
    only_in,
    only_in_pod,
    required,
    required_in_range,
    required_one_of,
    since,
    unique,
)
from pluginwatcher.lint.validation.metadata import is_stored, labels
from pluginwatcher.lint.validation.names import (
    DNS_LABEL,
    DNS_SUBDOMAIN,
    LABEL_VALUE,
    QUALIFIED_NAME,
)
from pluginwatcher.lint.validation.pod.context import Pod
from pluginwatcher.lint.validation.selectors import (
    label_selector,
    node_selector,
    node_selector_term,
)
from pluginwatcher.manifest.fields import Field
from pluginwatcher.manifest.schema import EVERY_RELEASE
from pluginwatcher.model.text import quote

_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
_PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"


def scheduling(pod: Pod) -> Invalids:
    spec = pod.spec
    yield from DNS_SUBDOMAIN.optional(spec["nodeName"])
    yield from DNS_SUBDOMAIN.optional(spec["priorityClassName"])
    yield from one_of(spec["preemptionPolicy"], "PreemptLowerPriority", "Never")
    yield from labels(spec["nodeSelector"])
    for each in spec["tolerations"].items():
        yield from toleration(each)
    if spec["affinity"]:
        yield from _affinity(spec["affinity"], pod)
    yield from _topology_spread(spec["topologySpreadConstraints"].items(), pod)
    names = [gate["name"] for gate in spec["schedulingGates"].items()]
    yield from unique(names)
    for name in names:
        yield from QUALIFIED_NAME.required(name)
    if names:
        yield from only_in_pod(forbidden(spec["nodeName"], "with schedulingGates"))


def toleration(source: Field) -> Invalids:
    operator, effect = source["operator"], source["effect"]
    yield from QUALIFIED_NAME.optional(source["key"])
    yield from one_of(operator, "", "Equal", "Exists")
    yield from one_of(effect, "", "NoSchedule", "PreferNoSchedule", "NoExecute")
    if operator.text() == "Exists":
        yield from forbidden(source["value"], "with the operator Exists", "write operator: Equal")
    elif operator.text("Equal") == "Equal":
        yield from LABEL_VALUE(source["value"])
        if is_empty(source["key"]):
            fix = "Write operator: Exists to tolerate every taint, or add a key."
            yield Invalid(operator, "must be Exists in a toleration with no key", fix)
    if effect.text() != "NoExecute":
        yield from forbidden(
            source["tolerationSeconds"], "for this effect", "write effect: NoExecute"
        )


def _affinity(affinity: Field, pod: Pod) -> Invalids:
    yield from node_selector(affinity["nodeAffinity"][_REQUIRED])
    for weighted in affinity["nodeAffinity"][_PREFERRED].items():
        yield from required_in_range(weighted["weight"], 1, 100)
        yield from node_selector_term(weighted["preference"])
    for key in ("podAffinity", "podAntiAffinity"):
        for term in affinity[key][_REQUIRED].items():
            yield from _pod_affinity_term(term, pod)
        for weighted in affinity[key][_PREFERRED].items():
            yield from required_in_range(weighted["weight"], 1, 100)
            yield from _pod_affinity_term(weighted["podAffinityTerm"], pod)


def _pod_affinity_term(term: Field, pod: Pod) -> Invalids:
    yield from QUALIFIED_NAME.required(term["topologyKey"])
    yield from label_selector(term["namespaceSelector"])
    yield from DNS_LABEL.items(term["namespaces"])
    yield from _selector_with_keys(term, "matchLabelKeys", "mismatchLabelKeys")
    yield from _merged_keys(term, pod)
    mismatched = set(term["mismatchLabelKeys"].texts())
    for key in term["matchLabelKeys"].items():
        if key.text() in mismatched:
            yield Invalid(key, "is in mismatchLabelKeys too", "Remove one of the two.")


def _topology_spread(constraints: list[Field], pod: Pod) -> Invalids:
    first: dict[tuple[str, str], Field] = {}
    for each in constraints:
        action = each["whenUnsatisfiable"]
        yield from required_in_range(each["maxSkew"], 1)
        yield from required(each["topologyKey"], "kubernetes.io/hostname")
        yield from required_one_of(action, "DoNotSchedule", "ScheduleAnyway")
        other = first.setdefault((each["topologyKey"].text(), action.text()), each)
        if other is not each:
            problem = f"has the same topologyKey and whenUnsatisfiable as {other.where}"
            yield Invalid(each, problem, "Remove one of the two.")
        yield from in_range(each["minDomains"], 1)
        if action.text() == "ScheduleAnyway":
            yield from forbidden(each["minDomains"], "with ScheduleAnyway", "write DoNotSchedule")
        yield from one_of(each["nodeAffinityPolicy"], "Honor", "Ignore")
        yield from one_of(each["nodeTaintsPolicy"], "Honor", "Ignore")
        yield from _selector_with_keys(each, "matchLabelKeys")
        yield from only_in(since("1.34"), _merged_keys(each, pod))
        selected = _selected_keys(each["labelSelector"])
        for key in each["matchLabelKeys"].items():
            if selected[key.text()] and not is_stored(pod.source):
                yield _also_selected(key, before("1.34"))


def _selector_with_keys(term: Field, *lists: str) -> Invalids:
    yield from label_selector(term["labelSelector"])
    for key in lists:
        yield from QUALIFIED_NAME.items(term[key])
        if not term["labelSelector"]:
            yield from forbidden(term[key], "without a labelSelector", "add labelSelector: {}")


def _merged_keys(term: Field, pod: Pod) -> Invalids:
    """A new Pod's own labels with these keys join the selector, where a key may be only once."""
    selected = _selected_keys(term["labelSelector"])
    for key in term["matchLabelKeys"].items():
        if selected[key.text()] > 1:
            yield _also_selected(key)
        elif selected[key.text()] and key.text() in pod.labels and not is_stored(pod.source):
            yield from only_in_pod([_also_selected(key)])
    merged = (key for key in term["matchLabelKeys"].items() if key.text() in pod.labels)
    yield from only_in_pod(unique(merged))


def _selected_keys(selector: Field) -> Counter[str]:
    expressions = (each["key"].text() for each in selector["matchExpressions"].items())
    return Counter([*given(selector["matchLabels"]), *expressions])


def _also_selected(key: Field, releases: frozenset[str] = EVERY_RELEASE) -> Invalid:
    problem = f"is {quote(key.text())}, which the labelSelector has too"
    return Invalid(key, problem, "Remove it from one of the two.", releases)
