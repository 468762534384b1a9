"""The kubelet's node flags: their syntax, and what they do to a new and to an existing Node."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from pluginwatcher.model.errors import SetupError
from pluginwatcher.model.goflags import BOOLEANS
from pluginwatcher.model.node import ARCHITECTURE, default_labels
from pluginwatcher.model.objects import Object, at, changes, merged
from pluginwatcher.model.release import RECOVERING, Release
from pluginwatcher.model.text import quote
from pluginwatcher.model.validation import (
    is_label_key,
    is_label_value,
    is_restricted_label,
    is_subdomain,
)

ATTACH = "volumes.kubernetes.io/controller-managed-attach-detach"
CORDON_TAINT = {"key": "node.kubernetes.io/unschedulable", "effect": "NoSchedule"}

_EFFECTS = ("NoSchedule", "PreferNoSchedule", "NoExecute")


@dataclass(frozen=True)
class NodeSettings:
    name: str
    register: bool = False
    labels: Mapping[str, str] = field(default_factory=dict)
    taints: tuple[Object, ...] = ()
    schedulable: bool = True
    attach_detach: bool | None = None
    """None if the flag is absent. That means true with `register`, and otherwise no change."""
    release: Release = RECOVERING

    @property
    def keeps_attach_annotation(self) -> bool:
        """A kubelet looks at that annotation only while it registers the Node."""
        return self.register or (self.attach_detach is not None and self.release.reconciles_objects)

    def new_node(self) -> Object:
        taints = list(self.taints)
        if not self.schedulable and not any(map(is_cordon_taint, taints)):
            taints.append(CORDON_TAINT)
        info = {"operatingSystem": "linux", "architecture": ARCHITECTURE}
        node = {
            "apiVersion": "v1",
            "kind": "Node",
            "metadata": {
                "name": self.name,
                "labels": default_labels(self.name) | dict(self.labels),
            },
            "spec": changes(
                {}, {"taints": taints or None, "unschedulable": not self.schedulable or None}
            ),
            "status": {"nodeInfo": info | {"kubeletVersion": f"v{self.release.patch}"}},
        }
        return merged(node, self.start_patch(node, {}))

    def start_patch(self, live: Object, labels: Mapping[str, str]) -> Object:
        """What a starting kubelet changes on an existing Node, plus these labels.

        Never the spec.
        """
        metadata: Object = {"labels": dict(labels)}
        if self.register:
            # As in the kubelet, --node-labels can change only the default labels of an old Node.
            defaults = default_labels(self.name).items()
            metadata["labels"] |= {key: self.labels.get(key, value) for key, value in defaults}
        if self.keeps_attach_annotation:
            metadata["annotations"] = {ATTACH: None if self.attach_detach is False else "true"}
        return changes(live, {"metadata": metadata, "status": {"nodeInfo": self.versions(live)}})

    def versions(self, live: Object) -> Object:
        """The version fields of status.nodeInfo.

        An existing kubeletVersion is replaced only when we behave as a given release.
        """
        version = f"v{self.release.patch}"
        if self.release.reconciles_objects:
            if not self.release.sets_kube_proxy_version:
                return {"kubeProxyVersion": ""}
            version = at(live, "status", "nodeInfo", "kubeletVersion") or version
        proxy_version = version if self.release.sets_kube_proxy_version else ""
        return {"kubeProxyVersion": proxy_version, "kubeletVersion": version}


def is_cordon_taint(taint: Object) -> bool:
    return CORDON_TAINT.items() <= taint.items()


def parse_node_name(text: str) -> str:
    name = text.strip().lower()  # as the kubelet does with a host name
    if not is_subdomain(name):
        raise SetupError(f"the node name {quote(text)} is not a DNS subdomain")
    return name


def parse_boolean(text: str, flag: str) -> bool:
    if text not in BOOLEANS:
        raise SetupError(f"{flag} takes true or false, not {quote(text)}")
    return BOOLEANS[text]


def _items(values: Iterable[str]) -> list[str]:
    return [item.strip() for value in values for item in value.split(",") if item.strip()]


def parse_labels(values: Iterable[str]) -> dict[str, str]:
    labels = {}
    for item in _items(values):
        key, equals, value = (part.strip() for part in item.partition("="))
        if not (equals and is_label_key(key) and is_label_value(value)):
            raise SetupError(f"--node-labels: {quote(item)} is not a valid label, as key=value")
        if is_restricted_label(key):
            raise SetupError(f"--node-labels: {key} is reserved; a node may not set it on itself")
        labels[key] = value
    return labels


def parse_taints(values: Iterable[str]) -> tuple[Object, ...]:
    taints: dict[tuple[str, str], Object] = {}
    for item in _items(values):
        pair, _, effect = item.rpartition(":")
        key, _, value = pair.partition("=")
        if not (is_label_key(key) and is_label_value(value) and effect in _EFFECTS):
            raise SetupError(
                f"--register-with-taints: {quote(item)} is not key[=value]:effect, "
                f"where the effect is one of {', '.join(_EFFECTS)}"
            )
        if (key, effect) in taints:
            raise SetupError(f"--register-with-taints: {key}:{effect} is given twice")
        taints[key, effect] = changes({}, {"key": key, "value": value or None, "effect": effect})
    return tuple(taints.values())


def parse_feature_gates(values: Iterable[str]) -> dict[str, bool]:
    gates = {}
    for item in _items(values):
        gate, _, value = (part.strip() for part in item.partition("="))
        gates[gate] = parse_boolean(value, f"--feature-gates: {quote(gate)}")
    return gates
