"""Splits the path of an API request into its group, version, namespace, resource and name."""

from collections.abc import Sequence
from dataclasses import dataclass

from pluginwatcher.kube.kinds import Kind

_CREATED_AT_RUN_TIME = ("nodes", "csinodes", "leases", "events", "resourceslices", "resourceclaims")


@dataclass(frozen=True)
class RequestPath(Kind):
    name: str = ""
    subresource: str = ""

    @classmethod
    def of(cls, path: Sequence[str]) -> "RequestPath":
        """Parts that the path lacks are empty."""
        rest = {"api": ["", *path[1:]], "apis": [*path[1:]]}.get("".join(path[:1]), [])
        is_scoped = rest[2:3] == ["namespaces"] and rest[4:] not in ([], ["status"])
        parts = [*rest[:2], *(rest[3:] if is_scoped else ["", *rest[2:]]), *[""] * 6]
        group, version, namespace, plural, name = parts[:5]
        return cls(group, plural, namespace, version, name, "/".join(filter(None, parts[5:])))

    @property
    def may_exist_in_a_real_cluster(self) -> bool:
        """Whether installing the driver in a cluster might have created this object.

        That is not so for the kinds that only kubelets, controllers and running drivers create.
        """
        return self.plural not in _CREATED_AT_RUN_TIME
