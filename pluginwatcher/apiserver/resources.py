"""The kinds of object that are served, and the discovery documents that describe them."""

from collections.abc import Iterable
from dataclasses import dataclass

from pluginwatcher.model.objects import Object, at
from pluginwatcher.model.release import Release

DRA = "resource.k8s.io"
_VERBS = ["create", "delete", "deletecollection", "get", "list", "patch", "update", "watch"]


@dataclass(frozen=True)
class ApiResource:
    group: str
    kind: str
    plural: str
    is_namespaced: bool
    has_status: bool = False
    versions: tuple[str, ...] = ("v1",)
    fields: tuple[str, ...] | None = None
    """The fields that a selector may use besides the name and namespace. None allows any."""

    def __str__(self) -> str:
        return f"{self.plural}.{self.group}".removesuffix(".")

    def served_versions(self, release: Release) -> tuple[str, ...]:
        return release.resource_versions if self.group == DRA else self.versions

    def api_version(self, version: str) -> str:
        return f"{self.group}/{version}".removeprefix("/")


def plural_of(kind: str) -> str:
    name = kind.lower()
    if name.endswith("y") and not name.endswith(("ay", "ey")):
        return f"{name[:-1]}ies"
    return name if name == "endpoints" else f"{name}es" if name.endswith("s") else f"{name}s"


def _group(group: str, of_cluster: str, of_namespace: str = "") -> list[ApiResource]:
    """The resources of one API group, from the names of its cluster-scoped and namespaced kinds.

    A star after a name means that the kind has the subresource `status`.
    """
    resources = []
    for word in f"{of_cluster} {of_namespace}".split():
        kind, is_namespaced = word.removesuffix("*"), word in of_namespace.split()
        resources.append(ApiResource(group, kind, plural_of(kind), is_namespaced, word != kind))
    return resources


NODE = ApiResource("", "Node", "nodes", False, True, fields=("spec.unschedulable",))
SLICE = ApiResource(
    DRA,
    "ResourceSlice",
    "resourceslices",
    False,
    fields=("spec.nodeName", "spec.driver", "spec.pool.name"),
)
CLAIM = ApiResource(DRA, "ResourceClaim", "resourceclaims", True, True, fields=())
POD = ApiResource("", "Pod", "pods", True, True)
BUILT_IN = (
    *(NODE, SLICE, CLAIM, POD),
    *_group("", "Namespace* PersistentVolume*", "ConfigMap Endpoints Event PersistentVolumeClaim*"),
    *_group("", "", "Secret Service* ServiceAccount"),
    *_group("apps", "", "DaemonSet* Deployment*"),
    *_group("coordination.k8s.io", "", "Lease"),
    *_group("events.k8s.io", "", "Event"),
    *_group("storage.k8s.io", "CSIDriver CSINode StorageClass VolumeAttachment*"),
    *_group(DRA, "DeviceClass", "ResourceClaimTemplate"),
)


def defined_by(definition: Object) -> ApiResource:
    """The kind that a CustomResourceDefinition adds."""
    spec = definition["spec"]
    versions = [each for each in spec["versions"] if each.get("served")]
    return ApiResource(
        spec["group"],
        spec["names"]["kind"],
        spec["names"]["plural"],
        spec.get("scope") != "Cluster",
        any("status" in at(each, "subresources") for each in versions),
        tuple(each["name"] for each in versions),
    )


def implied_by(example: Object) -> ApiResource:
    """Guess the resource of an object whose CustomResourceDefinition is not in the input."""
    group, _, version = example["apiVersion"].rpartition("/")
    kind, is_namespaced = example["kind"], "namespace" in example["metadata"]
    return ApiResource(group, kind, plural_of(kind), is_namespaced, True, (version,))


def discovery(path: list[str], resources: Iterable[ApiResource], release: Release) -> Object | None:
    """The discovery document at /api, /apis, a group or a group version. None if there is none."""
    resources = list(resources)

    def group(name: str) -> Object:
        served = (
            v for each in resources if each.group == name for v in each.served_versions(release)
        )
        versions = [{"groupVersion": f"{name}/{v}", "version": v} for v in dict.fromkeys(served)]
        return {"name": name, "versions": versions, "preferredVersion": next(iter(versions), None)}

    groups = list(dict.fromkeys(each.group for each in resources if each.group))
    match path:
        case ["api"]:
            return {"kind": "APIVersions", "versions": ["v1"], "serverAddressByClientCIDRs": []}
        case ["apis"]:
            return {"apiVersion": "v1", "kind": "APIGroupList", "groups": list(map(group, groups))}
        case ["apis", name] if name in groups:
            return {"apiVersion": "v1", "kind": "APIGroup", **group(name)}
        case ["api", version]:
            return _listing([r for r in resources if not r.group], version, release)
        case ["apis", name, version]:
            return _listing([r for r in resources if r.group == name], version, release)
    return None


def _listing(of_group: list[ApiResource], version: str, release: Release) -> Object | None:
    entries = []
    for each in (r for r in of_group if version in r.served_versions(release)):
        entry = {"kind": each.kind, "namespaced": each.is_namespaced, "singularName": ""}
        names = {"name": each.plural, "singularName": each.kind.lower()}
        entries.append(entry | names | {"verbs": _VERBS})
        if each.has_status:
            entries.append(
                entry | {"name": f"{each.plural}/status", "verbs": ["get", "patch", "update"]}
            )
    if not entries:
        return None
    head = {"apiVersion": "v1", "kind": "APIResourceList"}
    return {**head, "groupVersion": of_group[0].api_version(version), "resources": entries}
