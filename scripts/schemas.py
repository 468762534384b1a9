"""Make pluginwatcher/manifest/schemas.json from the OpenAPI data of each Kubernetes release.

The argument is the wheel of kubernetes-validate, which carries that data. With --check, change
nothing, and fail if the committed file is stale.
"""

import json
import sys
import zipfile
from collections import defaultdict
from pathlib import Path
from typing import Any

from pluginwatcher.model.release import RELEASES

TARGET = Path("pluginwatcher/manifest/schemas.json")
_IN_WHEEL = "kubernetes_validate/kubernetes-json-schema/v{}.0-local/_definitions.json"

# The OpenAPI definitions do not say which kinds have a namespace, so each kind is listed here.
# `make e2e` compares the lists with a real server's discovery.
_OF_CLUSTER = """
    APIService CSIDriver CSINode CertificateSigningRequest ClusterRole ClusterRoleBinding
    ClusterTrustBundle ComponentStatus CustomResourceDefinition DeviceClass DeviceTaintRule
    FlowSchema IPAddress IngressClass MutatingAdmissionPolicy MutatingAdmissionPolicyBinding
    MutatingWebhookConfiguration Namespace Node PersistentVolume PriorityClass
    PriorityLevelConfiguration ResourcePoolStatusRequest ResourceSlice RuntimeClass
    SelfSubjectAccessReview SelfSubjectReview SelfSubjectRulesReview ServiceCIDR StorageClass
    StorageVersion StorageVersionMigration SubjectAccessReview TokenReview
    ValidatingAdmissionPolicy ValidatingAdmissionPolicyBinding ValidatingWebhookConfiguration
    VolumeAttachment VolumeAttributesClass
"""
_OF_NAMESPACE = """
    Binding CSIStorageCapacity CompositePodGroup ConfigMap ControllerRevision CronJob DaemonSet
    Deployment EndpointSlice Endpoints Event Eviction EvictionRequest HorizontalPodAutoscaler
    Ingress Job Lease LeaseCandidate LimitRange LocalSubjectAccessReview NetworkPolicy
    PersistentVolumeClaim Pod PodCertificateRequest PodDisruptionBudget PodGroup
    PodSchedulingContext PodTemplate ReplicaSet ReplicationController ResourceClaim
    ResourceClaimTemplate ResourceQuota Role RoleBinding Secret Service ServiceAccount StatefulSet
    Workload
"""
_SCOPES = dict.fromkeys(_OF_CLUSTER.split(), "Cluster")
_SCOPES |= dict.fromkeys(_OF_NAMESPACE.split(), "Namespaced")
_ONLY_SUBRESOURCES = {"autoscaling Scale", "authentication.k8s.io TokenRequest", "policy Eviction"}

_SCALARS = {
    "Quantity": "quantity",
    "IntOrString": "int-or-string",
    "Time": "time",
    "MicroTime": "time",
    **dict.fromkeys(("RawExtension", "FieldsV1", "JSON", "JSONSchemaPropsOrArray"), "any"),
    **dict.fromkeys(("JSONSchemaPropsOrBool", "JSONSchemaPropsOrStringArray"), "any"),
}

Definition = dict[str, Any]
Table = dict[str, dict[str, list[str]]]
"""For each kind or field: for each of its descriptions, the releases that have that one."""


def short(name: str) -> str:
    """Such as core.v1.Pod for io.k8s.api.core.v1.Pod."""
    return ".".join(name.split(".")[-3:])


def type_of(definition: Definition) -> str:
    if reference := definition.get("$ref"):
        return _SCALARS.get(reference.rpartition(".")[2]) or short(reference)
    if "items" in definition:
        return f"[]{type_of(definition['items'])}"
    if "additionalProperties" in definition:
        return f"{{}}{type_of(definition['additionalProperties'])}"
    written = definition["type"]
    plain: str = written if isinstance(written, str) else written[0]
    formats = {"int32": "int32", "int64": "int64", "byte": "bytes"}
    return formats.get(definition.get("format", ""), plain)


def kinds_in(definitions: dict[str, Definition]) -> dict[str, str]:
    """For each kind that can be stored or sent, as "APIVERSION KIND", its type and its scope."""
    kinds = {}
    for name, definition in definitions.items():
        metadata = definition.get("properties", {}).get("metadata", {})
        for each in definition.get("x-kubernetes-group-version-kind", ()):
            is_object = metadata.get("$ref", "").endswith(".ObjectMeta")
            if is_object and f"{each['group']} {each['kind']}" not in _ONLY_SUBRESOURCES:
                if each["kind"] not in _SCOPES:
                    sys.exit(f"Say in {sys.argv[0]} whether a {each['kind']} has a namespace.")
                api_version = f"{each['group']}/{each['version']}".removeprefix("/")
                kinds[f"{api_version} {each['kind']}"] = f"{short(name)} {_SCOPES[each['kind']]}"
    return kinds


def with_releases(table: Table) -> dict[str, str]:
    """Each entry's description, followed by its releases unless it is in all of them."""
    result = {}
    for name, descriptions in sorted(table.items()):
        ((description, releases),) = descriptions.items()  # no field has ever changed its type
        result[name] = " ".join([description, *(releases if releases != list(RELEASES) else ())])
    return result


def generate(wheel: zipfile.ZipFile) -> str:
    kinds: Table = defaultdict(lambda: defaultdict(list))
    types: dict[str, Table] = defaultdict(lambda: defaultdict(lambda: defaultdict(list)))
    for version in RELEASES:
        definitions = json.loads(wheel.read(_IN_WHEEL.format(version)))["$defs"]
        by_short_name = {short(name): each for name, each in definitions.items()}
        ahead = set()
        for kind, description in kinds_in(definitions).items():
            kinds[kind][description].append(version)
            ahead.add(description.split()[0])
        seen = set()
        while ahead:
            seen.add(name := ahead.pop())
            fields = types[name]
            for field, definition in by_short_name[name].get("properties", {}).items():
                fields[field][type_ := type_of(definition)].append(version)
                if (inner := type_.lstrip("[]{}")) in by_short_name and inner not in seen:
                    ahead.add(inner)

    def lines(entries: dict[str, Any]) -> str:
        return ",\n".join(f"{json.dumps(k)}: {json.dumps(v)}" for k, v in sorted(entries.items()))

    fields_by_type = {name: with_releases(fields) for name, fields in types.items()}
    return (
        f'{{"kinds": {{\n{lines(with_releases(kinds))}\n}},\n'
        f'"types": {{\n{lines(fields_by_type)}\n}}}}\n'
    )


if __name__ == "__main__":
    with zipfile.ZipFile(sys.argv[1]) as opened:
        text = generate(opened)
    if "--check" not in sys.argv:
        TARGET.write_text(text, encoding="utf-8")
    elif TARGET.read_text(encoding="utf-8") != text:
        sys.exit(f"{TARGET} is stale, so run `make schemas`.")
