"""What keeps a pod off a node: its selector, its required affinity or a taint."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

from pluginwatcher.doctor.evidence.nodes import NodeSummary, NodeTaint
from pluginwatcher.model.objects import Object, at

_SAYS_NOTHING_OF_DEVICES = ("kubernetes.io/os", "kubernetes.io/arch", "metadata.name")
_CONTROL_PLANE = tuple(
    f"node-role.kubernetes.io/{role}"
    for role in ("control-plane", "controlplane", "master", "etcd")
)
_ALWAYS_TOLERATED = tuple(
    {"key": f"node.kubernetes.io/{key}", "operator": "Exists"}
    for key in (
        *("not-ready", "unreachable", "unschedulable", "network-unavailable"),
        *("disk-pressure", "memory-pressure", "pid-pressure"),
    )
)
"""Tolerations for the temporary taints that Kubernetes sets. Most are a DaemonSet's default."""


@dataclass(frozen=True)
class Obstacle:
    kind: Literal["taint", "control plane", "selector"]
    text: str

    def __str__(self) -> str:
        if self.kind == "selector":
            return f"its pod asks for a node with {self.text}"
        return f"its pod does not tolerate the taint {self.text}"


@dataclass(frozen=True)
class NodeConstraints:
    """The fields of a pod's spec that choose its nodes."""

    always: tuple[Object, ...]
    """Requirements, each with a key, an operator and values."""
    terms: tuple[tuple[Object, ...], ...]
    """If there are any, a node must also meet all the requirements of one of these."""
    tolerations: tuple[Object, ...]

    @classmethod
    def of(cls, spec: Object) -> "NodeConstraints":
        wanted = dict(at(spec, "nodeSelector"))
        wanted |= {"metadata.name": spec["nodeName"]} if spec.get("nodeName") else {}
        affinity = at(spec, "affinity", "nodeAffinity")
        return cls(
            requirements({"matchLabels": wanted}),
            _terms(at(affinity, "requiredDuringSchedulingIgnoredDuringExecution")),
            (*at(spec, "tolerations"), *_ALWAYS_TOLERATED),
        )

    @classmethod
    def of_volume(cls, required: Object) -> "NodeConstraints":
        """The constraints in a PersistentVolume's node affinity."""
        return cls((), _terms(required), ())

    @property
    def target(self) -> str:
        """The one node that it names, as each pod of a DaemonSet does."""
        every = (each for term in (self.always, *self.terms) for each in term)
        named = [
            each for each in every if (each["key"], each["operator"]) == ("metadata.name", "In")
        ]
        names = {name for each in named for name in each["values"]}
        return names.pop() if len(names) == 1 else ""

    @property
    def picks_nodes(self) -> bool:
        """Whether it asks for a label that only some nodes have, such as one for their hardware."""

        def picks(term: tuple[Object, ...]) -> bool:
            return any(
                each["operator"] not in ("NotIn", "DoesNotExist")
                and not each["key"].endswith(_SAYS_NOTHING_OF_DEVICES)
                and not each["key"].startswith("node-role.kubernetes.io/")
                for each in term
            )

        return picks(self.always) or (bool(self.terms) and all(map(picks, self.terms)))

    def selects(self, node: NodeSummary) -> bool:
        obstacle = self.obstacle(node)
        return not obstacle or obstacle.kind != "selector"

    def obstacle(self, node: NodeSummary) -> Obstacle | None:
        def unmet(term: tuple[Object, ...]) -> list[str]:
            return [
                _spell(each)
                for each in term
                if not is_met(each, {each["key"]: node.name} if _is_field(each) else node.labels)
            ]

        if missing := unmet(self.always):
            return Obstacle("selector", " and ".join(missing))
        # An empty term matches no node.
        each_term = [unmet(term) if term else ["an empty affinity term"] for term in self.terms]
        if each_term and all(each_term):
            return Obstacle("selector", ", or ".join(" and ".join(each) for each in each_term))
        taints = [
            taint
            for taint in node.taints
            if taint.effect != "PreferNoSchedule"
            and not any(_tolerates(each, taint) for each in self.tolerations)
        ]
        if not taints:
            return None
        text = " or ".join(sorted(map(str, taints)))
        return Obstacle("control plane" if is_control_plane(node) else "taint", text)


def is_control_plane(node: NodeSummary) -> bool:
    """Whether the node has a control-plane taint, which keeps ordinary pods away."""
    return any(each.key in _CONTROL_PLANE for each in node.taints)


def requirements(selector: Object) -> tuple[Object, ...]:
    """The requirements of a label selector."""
    labels = at(selector, "matchLabels").items()
    exact = ({"key": key, "operator": "In", "values": [value]} for key, value in labels)
    return (*exact, *at(selector, "matchExpressions"))


def is_met(requirement: Object, labels: Mapping[str, str]) -> bool:
    value, values = labels.get(requirement["key"]), requirement.get("values") or []
    match requirement["operator"]:
        case "In":
            return value in values
        case "NotIn":
            return value not in values
        case "Exists":
            return value is not None
        case "DoesNotExist":
            return value is None
    try:
        difference = int(value or "") - int(values[0])
    except (ValueError, IndexError):
        return False
    return difference > 0 if requirement["operator"] == "Gt" else difference < 0


def _terms(required: Object) -> tuple[tuple[Object, ...], ...]:
    terms = at(required, "nodeSelectorTerms")
    return tuple((*at(each, "matchExpressions"), *at(each, "matchFields")) for each in terms)


def _is_field(requirement: Object) -> bool:
    return bool(requirement["key"] == "metadata.name")


def _tolerates(toleration: Object, taint: NodeTaint) -> bool:
    operator = toleration.get("operator") or "Equal"
    wanted = {
        "key": "",
        "operator": "In" if operator == "Equal" else operator,
        "values": [toleration.get("value", "")],
    }
    return (
        toleration.get("effect") in (None, "", taint.effect)
        and toleration.get("key") in (None, "", taint.key)
        and is_met(wanted, {"": taint.value})
    )


def _spell(requirement: Object) -> str:
    key, values = requirement["key"], requirement.get("values") or []
    if requirement["operator"] == "In" and len(values) == 1:
        return f"{key}={values[0]}"
    return f"{key} {requirement['operator']}" + (f" ({', '.join(values)})" if values else "")
