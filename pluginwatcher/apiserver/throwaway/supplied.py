"""What the user's cluster and its controllers would add to the input. This is pure."""

from collections.abc import Iterator, Sequence

from pluginwatcher.apiserver.throwaway.objects import InputObject, find, find_list, find_text
from pluginwatcher.apiserver.tls import identity
from pluginwatcher.manifest.fields import Field, Value
from pluginwatcher.manifest.rights import any_selects
from pluginwatcher.model import rbac
from pluginwatcher.model.objects import Object, at, merged

CONTROLLERS = {
    ("apps", "DaemonSet"): "daemon-set-controller",
    ("apps", "StatefulSet"): "statefulset-controller",
    ("apps", "ReplicaSet"): "replicaset-controller",
    ("batch", "Job"): "job-controller",
    ("", "ReplicationController"): "replication-controller",
}
"""The kinds that own their pods directly, each with the account in kube-system that makes them."""

_DAEMON_TOLERATIONS = {
    "NoExecute": ("not-ready", "unreachable"),
    "NoSchedule": ("disk-pressure", "memory-pressure", "pid-pressure", "unschedulable"),
}
_REVISION = "pluginwatcher"


def named(api_version: str, kind: str, name: str, namespace: str = "", **fields: object) -> Object:
    metadata = {"name": name} | ({"namespace": namespace} if namespace else {})
    return {"apiVersion": api_version, "kind": kind, "metadata": metadata, **fields}


def in_namespace(namespace: str) -> Iterator[Object]:
    """What kube-controller-manager puts in every namespace."""
    yield named("v1", "ServiceAccount", "default", namespace)
    ca = {"ca.crt": identity()[0].decode()}
    yield named("v1", "ConfigMap", "kube-root-ca.crt", namespace, data=ca)


def for_pod(pod: Object, namespace: str) -> Iterator[Object]:
    """What admission looks up for a pod. A class whose name starts with system- cannot be made."""
    spec = find(pod, "spec")
    yield named("v1", "ServiceAccount", account_of(pod), namespace)
    if (name := find_text(spec, "priorityClassName")) and not name.startswith("system-"):
        fields = {
            "value": find(spec, "priority") or 0,
            "preemptionPolicy": spec.get("preemptionPolicy"),
        }
        yield named("scheduling.k8s.io/v1", "PriorityClass", name, **fields)
    if name := find_text(spec, "runtimeClassName"):
        overhead = spec.get("overhead") and {"podFixed": spec["overhead"]}
        yield named("node.k8s.io/v1", "RuntimeClass", name, handler="runc", overhead=overhead)


def account_of(pod: Object) -> str:
    names = (find_text(pod, "spec", key) for key in ("serviceAccountName", "serviceAccount"))
    return next(filter(None, names), "default")


def unjudged_rights(rights: rbac.Rights) -> Iterator[Object]:
    """Bindings that grant everything wherever the account's rights are not judged."""
    whole = binding("ClusterRole", "cluster-admin", rights.account, "pluginwatcher:unjudged")
    for namespace in sorted(rights.unjudged_scopes):
        narrowing = {"kind": "RoleBinding", "metadata": {"namespace": namespace}}
        yield merged(whole, narrowing) if namespace else whole


def binding(role_kind: str, role: str, account: rbac.Account, name: str) -> Object:
    """A ClusterRoleBinding, or for a Role a RoleBinding in the account's namespace."""
    return named(
        f"{rbac.GROUP}/v1",
        f"{role_kind}Binding",
        name,
        account.namespace if role_kind == "Role" else "",
        roleRef={"apiGroup": rbac.GROUP, "kind": role_kind, "name": role},
        subjects=[{"kind": "ServiceAccount", "namespace": account.namespace, "name": account.name}],
    )


def controller_of(workload: InputObject) -> str:
    """The account that creates its pods. A bare Pod has none."""
    kind = {"Deployment": "ReplicaSet"}.get(workload.type[1], workload.type[1])
    return next((account for (_, each), account in CONTROLLERS.items() if each == kind), "")


def pod_of(workload: InputObject, owner: Object | None, node_name: str) -> Object:
    """The pod as the workload's controller makes it, but already bound to the Node.

    `owner` is the workload as the server has stored it.
    """
    kind, name = workload.type[1], workload.name or str(workload).partition("/")[2].rstrip("-")
    template = workload.body if kind == "Pod" else find(workload.body, "spec", "template")
    metadata, spec = (_mapping(find(template, part)) for part in ("metadata", "spec"))
    spec = merged(spec, {"nodeName": node_name, "schedulingGates": None})
    if kind != "Pod":
        metadata = {key: metadata.get(key) for key in ("labels", "annotations", "finalizers")}
        metadata |= {"name": f"{name}-0"} if kind == "StatefulSet" else {"generateName": f"{name}-"}
    if owner and workload.type in CONTROLLERS:
        reference = {"apiVersion": workload.api_version, "kind": kind, "controller": True}
        reference |= {key: owner["metadata"][key] for key in ("name", "uid")}
        metadata["ownerReferences"] = [reference]
    if kind == "DaemonSet":
        labels = {"controller-revision-hash": _REVISION, "pod-template-generation": "1"}
        metadata["labels"] = _mapping(metadata["labels"]) | labels
        spec["tolerations"] = [*find_list(spec, "tolerations"), *_daemon_tolerations()]
    if kind == "StatefulSet":
        spec["volumes"] = _with_claims(find_list(spec, "volumes"), workload)
    metadata |= {"namespace": workload.namespace}
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}


def _daemon_tolerations() -> Iterator[Object]:
    for effect, names in _DAEMON_TOLERATIONS.items():
        for name in names:
            yield {"key": f"node.kubernetes.io/{name}", "operator": "Exists", "effect": effect}


def _with_claims(volumes: list[Object], workload: InputObject) -> list[Object]:
    templates = find_list(workload.body, "spec", "volumeClaimTemplates")
    names = [find_text(each, "metadata", "name") for each in templates]
    claims = (
        {"name": name, "persistentVolumeClaim": {"claimName": f"{name}-{workload.name}-0"}}
        for name in names
    )
    return [*claims, *(each for each in volumes if find(each, "name") not in names)]


def _mapping(value: object) -> Object:
    return dict(value) if isinstance(value, dict) else {}


def aggregated(roles: Sequence[Object]) -> Iterator[Object]:
    """Each stored ClusterRole that has an aggregation rule, with the rules that it gathers."""
    for role in (each for each in roles if each.get("aggregationRule")):
        parts = [role]
        for part in parts:
            parts += [each for each in roles if _selects(part, each) and each not in parts]
        written = (each for each in parts if not each.get("aggregationRule"))
        yield role | {"rules": [rule for each in written for rule in at(each, "rules")]}


def _selects(role: Object, other: Object) -> bool:
    selectors = Field(Value.of(at(role, "aggregationRule")), "")["clusterRoleSelectors"].items()
    return any_selects(selectors, at(other, "metadata", "labels"))
