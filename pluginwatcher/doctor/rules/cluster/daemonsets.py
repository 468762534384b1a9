"""A DaemonSet of the evidence, with the plugin in it and the nodes that it fits."""

from collections import Counter
from dataclasses import dataclass
from functools import cached_property

from pluginwatcher.doctor.rules.placement import NodeConstraints
from pluginwatcher.doctor.rules.plugins import WorkloadPlugin, is_plugin, plugin_of, roles_of
from pluginwatcher.model.objects import Object, at


@dataclass(frozen=True, eq=False)
class DaemonSet:
    name: str
    """DaemonSet/NAMESPACE/NAME."""
    source: Object

    @cached_property
    def plugin(self) -> WorkloadPlugin | None:
        roles = roles_of(self._pod, self.name)
        return plugin_of(roles, self._pod, self.name) if is_plugin(roles) else None

    @cached_property
    def placement(self) -> NodeConstraints:
        return NodeConstraints.of(self._pod)

    @property
    def is_observed(self) -> bool:
        """Whether its controller has ever acted on it."""
        return any(at(self.source, "status").values())

    @property
    def is_rolling(self) -> bool:
        status = Counter(at(self.source, "status"))
        updated = status["updatedNumberScheduled"]
        generation = self.source["metadata"]["generation"]
        is_behind = (
            status["observedGeneration"] < generation or updated < status["desiredNumberScheduled"]
        )
        return bool(
            (generation > 1 and is_behind) or 0 < updated < status["currentNumberScheduled"]
        )

    @property
    def _pod(self) -> Object:
        return dict(at(self.source, "spec", "template", "spec"))
