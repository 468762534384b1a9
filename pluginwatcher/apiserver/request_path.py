"""What the path of a request names."""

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
        """Whether a cluster that was set up for the driver might have this, where we do not."""
        return self.plural not in _CREATED_AT_RUN_TIME
