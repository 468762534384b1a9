"""Reads a container's securityContext, with what it takes from its pod's."""

from pluginwatcher.manifest.fields import Field
from pluginwatcher.model.security import SecurityContext


def setting(name: str, container: Field, pod: Field) -> Field:
    """The field that decides: the container's own, or else the pod's."""
    return container["securityContext"][name] or pod["securityContext"][name]


def security_context(container: Field, pod: Field) -> SecurityContext:
    own, shared = container["securityContext"], pod["securityContext"]
    groups = (*shared["supplementalGroups"].items(), shared["fsGroup"])
    added, dropped = (
        frozenset(name.upper() for name in own["capabilities"][key].texts())
        for key in ("add", "drop")
    )
    escalation = own["allowPrivilegeEscalation"]
    return SecurityContext(
        run_as_user=optional_id(setting("runAsUser", container, pod)),
        run_as_group=optional_id(setting("runAsGroup", container, pod)),
        run_as_non_root=setting("runAsNonRoot", container, pod).boolean(),
        supplemental_groups=tuple(each.integer() for each in groups if each),
        has_strict_groups=shared["supplementalGroupsPolicy"].text() == "Strict",
        privileged=own["privileged"].boolean(),
        added=added,
        dropped=dropped,
        read_only_root=own["readOnlyRootFilesystem"].boolean(),
        allows_escalation=not escalation or escalation.boolean(),
    )


def optional_id(field: Field) -> int | None:
    return field.integer() if field else None
