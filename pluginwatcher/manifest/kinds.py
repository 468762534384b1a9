"""What a document is: a built-in object, perhaps misspelt, a custom resource, or no object at all.

Nothing here raises an error, since it is asked before the document's types have been checked.
"""

from collections import defaultdict
from collections.abc import Mapping
from difflib import get_close_matches
from functools import cache, lru_cache

from pluginwatcher.manifest.fields import Field
from pluginwatcher.manifest.schema import BuiltInKind, built_in_kinds
from pluginwatcher.model.release import RELEASES

CUSTOM_WORKLOADS = {("apps.kruise.io", kind) for kind in ("DaemonSet", "StatefulSet")}
"""The custom resources that make pods as the built-in kinds of the same names do."""

_REMOVED_GROUPS = ("extensions", "settings.k8s.io", "auditregistration.k8s.io")
_CONFIGURATION = (".config.k8s.io", "kubeadm.k8s.io", "kind.x-k8s.io", "audit.k8s.io", "k3d.io")
_KUBERNETES_DOMAINS = (".k8s.io", ".kubernetes.io")


def written(document: Field, *path: str) -> str:
    """The scalar at this path as it was written, or "" if there is anything else."""
    value = document.value
    for key in path:
        if not isinstance(value.content, dict) or key not in value.content:
            return ""
        value = value.content[key]
    return value.content if isinstance(value.content, str) and value.type != "null" else ""


def title_of(document: Field) -> str:
    """Such as DaemonSet/node."""
    name = written(document, "metadata", "name") or written(document, "metadata", "generateName")
    return "/".join(filter(None, (written(document, "kind"), name))) or "an object"


def group_of(document: Field) -> str:
    return written(document, "apiVersion").rpartition("/")[0]


def has_pods(document: Field) -> bool:
    """Whether it has the shape of a whole workload, whatever it calls itself."""
    spec = document["spec"].value.content
    is_whole = isinstance(spec, dict) and {"selector", "template"} <= spec.keys()
    return is_whole and bool(document["metadata"])


def is_object(document: Field) -> bool:
    """Whether this mapping is meant for an API server, even if it lacks a kind or an apiVersion.

    A chart's values may have a key "kind". The caller has left out what `is_for_a_tool`.
    """
    has_version, has_kind = bool(document["apiVersion"]), bool(document["kind"])
    has_name = any(written(document, "metadata", key) for key in ("name", "generateName"))
    if not (has_version and has_kind):
        return (has_name and (has_version or has_kind)) or has_pods(document)
    group, kind = group_of(document), written(document, "kind")
    if not document["metadata"]:
        return (written(document, "apiVersion"), kind) in built_in_kinds()
    return "." in group or group in _built_in_groups() or bool(_meant(group, kind))


def is_part_of_object(document: Field) -> bool:
    """Whether this mapping, in a file of objects, is one too. A stray --- makes such a document."""
    return bool(document["metadata"] or document["spec"])


def is_custom(document: Field) -> bool:
    """Whether a CustomResourceDefinition could make a server take it. Its group is a domain."""
    group, kind = group_of(document), written(document, "kind")
    is_own_group = "." in group and group not in _built_in_groups()
    return bool(kind) and is_own_group and not _meant(group, kind)


def meant_kind(document: Field) -> BuiltInKind | None:
    """The built-in kind that it is or, if no server has what it says, the one that was meant."""
    api_version, kind = written(document, "apiVersion"), written(document, "kind")
    if exact := built_in_kinds().get((api_version, kind)):
        return exact
    group = group_of(document)
    if (group, kind) in CUSTOM_WORKLOADS:
        return built_in_kinds()["apps/v1", kind]
    if meant := _meant(group, kind):
        return built_in_kinds().get((api_version, meant.kind), meant)
    if has_pods(document) and not is_custom(document):
        has_replicas = written(document, "spec", "replicas")
        return built_in_kinds()["apps/v1", "Deployment" if has_replicas else "DaemonSet"]
    return None


def versions_of(kind: BuiltInKind) -> list[BuiltInKind]:
    """The kind in each API version of its group, with the best to write today first."""
    return [each for each in _by_name()[kind.kind.lower()] if each.group == kind.group]


def is_for_a_tool(document: Field) -> bool:
    return (
        written(document, "metadata", "annotations", "config.kubernetes.io/local-config") == "true"
        or written(document, "apiVersion") == "builtin"  # one of Kustomize's own plugins
        or group_of(document).endswith(_CONFIGURATION)
    )


@lru_cache(maxsize=2**14)
def _meant(group: str, kind: str) -> BuiltInKind | None:
    name, is_built_in = kind.lower(), group in _built_in_groups()
    if (is_built_in or "." not in group) and name not in _by_name():
        name = _nearest_name(name, group)
    kinds = _by_name().get(name, [])
    fitting = [each for each in kinds if each.group == group]
    fitting += [each for each in kinds if is_built_in or _is_misspelling(group, each.group)]
    return fitting[0] if fitting else None


def _nearest_name(name: str, group: str) -> str:
    """Only a kind of the same group is likely enough, unless the name is very close."""
    if len(name) > max(map(len, _by_name())) + 2:
        return ""
    own = {each.kind.lower() for each in built_in_kinds().values() if each.group == group}
    close = get_close_matches(name, own, 1, 0.8) or get_close_matches(name, _by_name(), 1, 0.88)
    return close[0] if close else ""


def _is_misspelling(group: str, right: str) -> bool:
    """A custom resource may have a built-in kind's name, but in a domain that is clearly its own.

    Kubernetes' subprojects use x-k8s.io and sigs.k8s.io.
    """
    if "." not in group or right.startswith(group):
        return True
    if group.endswith((".x-k8s.io", ".sigs.k8s.io")):
        return False
    first, _, domain = group.partition(".")
    if f".{domain}" in _KUBERNETES_DOMAINS and first == (right.partition(".")[0] or "core"):
        return True
    return bool(get_close_matches(right, [group.lower()], 1, 0.9))


@cache
def _by_name() -> Mapping[str, list[BuiltInKind]]:
    """By the kind in lower case. Stable versions come first, then betas, and then alphas."""
    newest = [*RELEASES][-1]
    kinds = defaultdict(list)
    for each in sorted(built_in_kinds().values(), key=lambda k: k.api_version, reverse=True):
        kinds[each.kind.lower()].append(each)
    for same in kinds.values():
        same.sort(
            key=lambda k: (newest not in k.releases, "alpha" in k.version, "beta" in k.version)
        )
    return dict(kinds)


@cache
def _built_in_groups() -> frozenset[str]:
    return frozenset(each.group for each in built_in_kinds().values()).union(_REMOVED_GROUPS)
