"""Whether a node is of the same kind as the nodes that have some device, going by its labels."""

from collections.abc import Mapping

from pluginwatcher.doctor.evidence.nodes import NodeSummary

_INSTANCE_TYPE = "node.kubernetes.io/instance-type"
_SAYS_NOTHING_OF_HARDWARE = ("topology", "node-role", "hostname")


class Hardware:
    def __init__(self, nodes: Mapping[str, NodeSummary]) -> None:
        self._nodes = nodes
        self._traits: dict[frozenset[str], tuple[set[str | None], set[tuple[str, str]]]] = {}

    def is_like(self, node: NodeSummary, having: frozenset[str]) -> bool:
        """Whether the node has the instance type of one of the nodes in `having`.

        A node with no instance type is like them if it has every label that they all share.
        """
        if having not in self._traits:
            labels = [self._nodes[name].labels for name in having if name in self._nodes] or [{}]
            shared = {
                (key, value)
                for key, value in labels[0].items()
                if not any(word in key for word in _SAYS_NOTHING_OF_HARDWARE)
                and all(each.get(key) == value for each in labels)
            }
            self._traits[having] = {each.get(_INSTANCE_TYPE) for each in labels}, shared
        types, shared = self._traits[having]
        own = node.labels.get(_INSTANCE_TYPE)
        # k3s and RKE2 give every node their own name as its type.
        if own and own not in ("k3s", "rke2"):
            return own in types
        return shared <= node.labels.items()
