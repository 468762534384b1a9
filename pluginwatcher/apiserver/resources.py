"""The kinds of object that are served, and the discovery documents that describe them."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field

from pluginwatcher.apiserver.request_path import RequestPath
from pluginwatcher.manifest.schema import DRA as DRA
from pluginwatcher.manifest.schema import BuiltInKind, built_in_kinds, properties
from pluginwatcher.model.objects import Object, at
from pluginwatcher.model.release import Release, consult

_VERBS = ["create", "delete", "deletecollection", "get", "list", "patch", "update", "watch"]
_SELECTABLE_FIELDS = {
    "Node": ("spec.unschedulable",),
    "ResourceClaim": (),
    "ResourceSlice": ("spec.nodeName", "spec.driver", "spec.pool.name"),
}
_FILLED_BY_A_CLUSTER = (
    *("APIService", "ComponentStatus", "FlowSchema", "PriorityLevelConfiguration", "PriorityClass"),
    *("ClusterRole", "ClusterRoleBinding", "Role", "RoleBinding", "ServiceAccount"),
    *("ControllerRevision", "ReplicaSet"),
    *("Endpoints", "EndpointSlice", "IPAddress", "Service", "ServiceCIDR"),
)


@dataclass(frozen=True)
class ApiResource:
    group: str
    kind: str
    plural: str
    is_namespaced: bool
    has_status: bool = False
    versions: tuple[str, ...] = ()
    """The versions of a custom resource."""
    built_in: tuple[BuiltInKind, ...] = field(default=(), compare=False)
    """A built-in kind in each version that some release has."""
    is_guessed: bool = False
    """The input has such an object but not its definition, so it may have the other scope."""

    def __str__(self) -> str:
        return f"{self.plural}.{self.group}".removesuffix(".")

    @property
    def fields(self) -> tuple[str, ...] | None:
        """The fields that a selector may use besides the name and namespace. None allows any."""
        return _SELECTABLE_FIELDS.get(self.kind) if self.built_in else None

    @property
    def is_review(self) -> bool:
        """Whether it is a question to the server, which can only be created and is not stored."""
        return bool(self.built_in) and self.kind.endswith("Review")

    @property
    def is_filled_by_a_cluster(self) -> bool:
        """Whether a cluster or its controllers make objects of this kind, which we do not."""
        return bool(self.built_in) and self.kind in _FILLED_BY_A_CLUSTER

    def served_versions(self, release: Release) -> tuple[str, ...]:
        """The preferred one comes first."""
        served = [each.version for each in self.built_in if each.is_served_by(release)]
        return self.versions or tuple(sorted(served, key=lambda v: (v[1:].isdigit(), v))[::-1])

    def is_served(self, version: str, release: Release) -> bool:
        return consult(release, (self, version), lambda each: version in self.served_versions(each))

    def api_version(self, version: str) -> str:
        return f"{self.group}/{version}".removeprefix("/")


def plural_of(kind: str) -> str:
    name = kind.lower()
    if name.endswith("y") and not name.endswith(("ay", "ey")):
        return f"{name[:-1]}ies"
    return name if name == "endpoints" else f"{name}es" if name.endswith("s") else f"{name}s"


def _built_in() -> dict[tuple[str, str], ApiResource]:
    versions = defaultdict(list)
    for each in built_in_kinds().values():
        versions[each.group, each.kind].append(each)
    resources = {}
    for (group, kind), forms in versions.items():
        has_status = not kind.endswith("Review") and any(
            "status" in (known := properties(each.type))
            and known["status"].releases >= each.releases
            for each in forms
        )
        resources[group, plural_of(kind)] = ApiResource(
            group, kind, plural_of(kind), forms[0].is_namespaced, has_status, built_in=tuple(forms)
        )
    return resources


BUILT_IN = _built_in()
"""Every resource that some release has, by its group and plural."""
NAMESPACE, NODE, POD = (BUILT_IN["", plural] for plural in ("namespaces", "nodes", "pods"))
SLICE, CLAIM = BUILT_IN[DRA, "resourceslices"], BUILT_IN[DRA, "resourceclaims"]


def lacks_version(address: RequestPath, release: Release) -> bool:
    """Whether it is for a built-in resource or group, in a version that is absent or off."""
    if not (address.version and (resources := _built_in_at(address))):
        return False
    return consult(
        release,
        ("lacks", address.api_version, address.plural),
        lambda asked: all(address.version not in each.served_versions(asked) for each in resources),
    )


def alternatives(address: RequestPath, release: Release) -> tuple[tuple[str, ...], bool]:
    """The versions that are on for this address, and whether its own version can be turned on."""
    resources = _built_in_at(address)
    forms = [
        form for each in resources for form in each.built_in if form.version == address.version
    ]

    def question(asked: Release) -> tuple[tuple[str, ...], bool]:
        offered = dict.fromkeys(v for each in resources for v in each.served_versions(asked))
        return tuple(offered), any(asked.version in each.releases for each in forms)

    return consult(release, ("alternatives", address.api_version, address.plural), question)


def _built_in_at(address: RequestPath) -> list[ApiResource]:
    """The resource that the address names or, if it names none, all those of its group."""
    if found := BUILT_IN.get((address.group, address.plural)):
        return [found]
    return [] if address.plural else [r for r in BUILT_IN.values() if r.group == address.group]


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
    return ApiResource(
        group, kind, plural_of(kind), is_namespaced, True, (version,), is_guessed=True
    )


def discovery(path: list[str], resources: Iterable[ApiResource], release: Release) -> Object | None:
    """The discovery document at /api, /apis, a group or a group version. None if there is none."""
    every = tuple(resources)
    return consult(release, (*path, every), lambda each: _discovery(path, every, each))


def _discovery(path: list[str], every: Iterable[ApiResource], release: Release) -> Object | None:
    resources = [each for each in every if each.served_versions(release)]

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
        entries.append(entry | names | {"verbs": ["create"] if each.is_review else _VERBS})
        if each.has_status:
            entries.append(
                entry | {"name": f"{each.plural}/status", "verbs": ["get", "patch", "update"]}
            )
    if not entries:
        return None
    head = {"apiVersion": "v1", "kind": "APIResourceList"}
    return {**head, "groupVersion": of_group[0].api_version(version), "resources": entries}
