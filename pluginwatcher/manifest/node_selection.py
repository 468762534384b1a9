"""Which nodes a pod asks for, by its nodeSelector, its nodeName and its required node affinity."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from pluginwatcher.manifest.fields import Field

OS_LABELS = ("kubernetes.io/os", "beta.kubernetes.io/os")
OTHER_SYSTEMS = ("windows", "darwin", "freebsd")
"""The values other than linux that a kubelet, or a virtual kubelet, gives to those labels."""


@dataclass(frozen=True)
class Requirement:
    """A condition on one label of a node. An affinity term with no condition has an empty key."""

    key: str
    operator: str
    values: frozenset[str]
    source: Field = field(compare=False)

    def __str__(self) -> str:
        if self.operator == "In" and len(self.values) == 1:
            return f"{self.key}={min(self.values)}"
        values = f" ({', '.join(sorted(self.values))})" if self.values else ""
        return f"{self.key} {self.operator}{values}"


Term = list[Requirement]


def node_terms(pod: Field) -> list[Term]:
    """The pod can run on a node that meets every requirement of at least one term."""
    selector = pod["nodeSelector"].entries()
    if pod["nodeName"].text():
        selector["metadata.name"] = pod["nodeName"]
    always = [Requirement(key, "In", frozenset([at.text()]), at) for key, at in selector.items()]
    required = pod["affinity"]["nodeAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"]
    return [always + _term(each) for each in required["nodeSelectorTerms"].items()] or [always]


def _term(source: Field) -> Term:
    """Kubernetes takes an empty term to match no node."""
    return [
        Requirement(
            each["key"].text(),
            each["operator"].text(),
            frozenset(each["values"].texts()),
            each["values"] or each,
        )
        for each in source["matchExpressions"].items() + source["matchFields"].items()
    ] or [Requirement("", "In", frozenset(), source)]


def is_for_other_system(term: Term) -> bool:
    """Whether it is meant for Windows or the like. A misspelt "linux" is still meant for Linux."""
    rules_out_linux = False
    for each in (each for each in term if each.key in OS_LABELS):
        values = {value.lower() for value in each.values}
        if each.operator == "In" and "linux" in values:
            return False
        rules_out_linux |= each.operator == "In" and not values.isdisjoint(OTHER_SYSTEMS)
        rules_out_linux |= each.operator == "NotIn" and "linux" in each.values
    return rules_out_linux


def contradiction_in(requirements: Sequence[Requirement]) -> list[Requirement]:
    """The requirements on one label that no node can meet together. Empty if there are none."""
    by_key: dict[str, list[Requirement]] = {}
    for each in requirements:
        by_key.setdefault(each.key, []).append(each)
    for same in by_key.values():
        operators = {each.operator for each in same}
        if "DoesNotExist" in operators and operators & {"In", "Exists", "Gt", "Lt"}:
            return same
        if allowed := [each.values for each in same if each.operator == "In"]:
            refused = (each.values for each in same if each.operator == "NotIn")
            if not frozenset.intersection(*allowed).difference(*refused):
                return same
    return []
