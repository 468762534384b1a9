"""The API server's own validation of an object, which follows its decoding. All of it is pure."""

from pluginwatcher.lint.validation import (
    configuration,
    dra,
    namespaces,
    network_policies,
    persistent_volumes,
    pod_policies,
    rbac,
    services,
    storage,
    webhooks,
    workloads,
)
from pluginwatcher.lint.validation.invalid import Invalids, Validator, before, in_range, only_in
from pluginwatcher.lint.validation.metadata import object_meta, standard_finalizers
from pluginwatcher.lint.validation.names import DNS_LABEL, DNS_SUBDOMAIN, PATH_SEGMENT, Form
from pluginwatcher.manifest.fields import Field
from pluginwatcher.manifest.schema import DRA, EVERY_RELEASE, BuiltInKind
from pluginwatcher.model.rbac import GROUP as _RBAC

_ADMISSION = "admissionregistration.k8s.io"
_STORAGE = "storage.k8s.io"

VALIDATORS: dict[tuple[str, str], Validator] = {
    **workloads.VALIDATORS,
    ("", "ConfigMap"): configuration.config_map,
    ("", "Namespace"): namespaces.namespace,
    ("", "PersistentVolume"): persistent_volumes.persistent_volume,
    ("", "PersistentVolumeClaim"): persistent_volumes.persistent_volume_claim,
    ("", "ResourceQuota"): namespaces.resource_quota,
    ("", "Secret"): configuration.secret,
    ("", "Service"): services.service,
    ("", "ServiceAccount"): lambda _: iter(()),  # the server checks only its metadata
    (_ADMISSION, "MutatingWebhookConfiguration"): webhooks.webhook_configuration,
    (_ADMISSION, "ValidatingWebhookConfiguration"): webhooks.webhook_configuration,
    ("networking.k8s.io", "NetworkPolicy"): network_policies.network_policy,
    ("node.k8s.io", "RuntimeClass"): pod_policies.runtime_class,
    ("policy", "PodDisruptionBudget"): pod_policies.pod_disruption_budget,
    (_RBAC, "ClusterRole"): rbac.cluster_role,
    (_RBAC, "ClusterRoleBinding"): rbac.cluster_role_binding,
    (_RBAC, "Role"): rbac.role,
    (_RBAC, "RoleBinding"): rbac.role_binding,
    (DRA, "DeviceClass"): dra.device_class,
    (DRA, "ResourceClaim"): dra.resource_claim,
    (DRA, "ResourceClaimTemplate"): dra.resource_claim_template,
    ("scheduling.k8s.io", "PriorityClass"): pod_policies.priority_class,
    (_STORAGE, "CSIDriver"): storage.csi_driver,
    (_STORAGE, "StorageClass"): storage.storage_class,
    (_STORAGE, "VolumeAttributesClass"): storage.volume_attributes_class,
}
"""The kinds that are validated in full, but for their CEL expressions, by API group and kind."""

_NAMES: dict[str, Form] = {
    **dict.fromkeys(("Namespace", "Service", "StatefulSet"), DNS_LABEL),
    **dict.fromkeys(
        (
            *("Role", "RoleBinding", "ClusterRole", "ClusterRoleBinding", "PodDisruptionBudget"),
            *("APIService", "Binding", "CertificateSigningRequest", "ClusterTrustBundle"),
            *("ComponentStatus", "Event", "IPAddress", "LeaseCandidate", "StorageVersion"),
        ),
        PATH_SEGMENT,
    ),
}
"""The kinds whose name need not be, or cannot be just any, DNS subdomain."""

_GROUPS_WITH_STANDARD_FINALIZERS = (
    *("", "apps", "autoscaling", "batch", "discovery.k8s.io", "networking.k8s.io"),
    *("scheduling.k8s.io", _RBAC, DRA, _STORAGE),
)

_KEEPING_GENERATION = {
    **dict.fromkeys(
        (
            *("ConfigMap", "Namespace", "ResourceQuota", "Secret", "Service", "ServiceAccount"),
            *("Role", "RoleBinding", "ClusterRole", "ClusterRoleBinding", "RuntimeClass"),
            *("CSIDriver", "PersistentVolume", "PersistentVolumeClaim", "StorageClass"),
            *("VolumeAttributesClass", "ResourceClaim", "ResourceClaimTemplate"),
        ),
        EVERY_RELEASE,
    ),
    "Pod": before("1.33"),
}
"""The releases that refuse a negative generation. For the other VALIDATORS' kinds, they set it."""


def validate(source: Field, kind: BuiltInKind) -> Invalids:
    """Each value in `source` must have the type that the schema gives it."""
    if kind.kind.endswith("Review"):  # a question to the server, which stores no object
        return
    metadata, name = source["metadata"], _NAMES.get(kind.kind, DNS_SUBDOMAIN)
    yield from object_meta(metadata, name, is_namespaced=kind.is_namespaced)
    if releases := _KEEPING_GENERATION.get(kind.kind):
        yield from only_in(releases, in_range(metadata["generation"], 0))
    if kind.group in _GROUPS_WITH_STANDARD_FINALIZERS:
        yield from standard_finalizers(metadata)
    if validator := VALIDATORS.get((kind.group, kind.kind)):
        yield from validator(source)
