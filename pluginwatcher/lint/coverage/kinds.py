"""A row for every built-in kind. A test fails on a kind that has none."""

from pluginwatcher.lint.coverage.rows import Rows, applied, cannot_matter, unjudged

KINDS: Rows = {
    **applied(
        "ClusterRole ClusterRoleBinding ConfigMap CSIDriver CustomResourceDefinition DeviceClass "
        "Namespace PriorityClass Role RoleBinding Secret ServiceAccount"
    ),
    # The plugin's own workload goes by the table of fields instead.
    **unjudged(
        "CronJob DaemonSet Deployment Job Pod ReplicaSet ReplicationController StatefulSet",
        "only the plugin's pod is run",
    ),
    **unjudged(
        "MutatingAdmissionPolicy MutatingAdmissionPolicyBinding ValidatingAdmissionPolicy "
        "ValidatingAdmissionPolicyBinding",
        "only check --apiserver real evaluates an admission policy",
        "apply",
    ),
    **unjudged(
        "LimitRange ResourceQuota", "admission may refuse or change the pod for it", "apply"
    ),
    **unjudged(
        "APIService MutatingWebhookConfiguration ValidatingWebhookConfiguration",
        "the server that it names does not run here",
        "apply",
    ),
    **unjudged("NetworkPolicy", "no traffic is filtered"),
    **unjudged("RuntimeClass", "every pod has the same runtime here", "failure"),
    **unjudged("FlowSchema PriorityLevelConfiguration", "no request is throttled"),
    **unjudged("Endpoints EndpointSlice Service", "nothing answers at a Service", "failure"),
    **unjudged(
        "CertificateSigningRequest ClusterTrustBundle PodCertificateRequest",
        "no certificate is issued",
        "failure",
    ),
    **unjudged("CSINode Node", "the plugin meets the sandbox's node, or that of --node"),
    # The stage `serve` names those of the driver's volumes that it does not try.
    **applied("PersistentVolume PersistentVolumeClaim StorageClass"),
    **unjudged(
        "CSIStorageCapacity VolumeAttachment VolumeAttributesClass",
        "no scheduler and no controller runs for a volume",
        "serve",
    ),
    **unjudged(
        "DeviceTaintRule PodSchedulingContext ResourceClaim ResourceClaimTemplate ResourceSlice",
        "check makes claims of its own, for the devices that the plugin publishes",
        "serve",
    ),
    **unjudged("Binding CompositePodGroup PodGroup Workload", "no scheduler runs"),
    **cannot_matter(
        "Eviction EvictionRequest HorizontalPodAutoscaler PodDisruptionBudget",
        "it only says when pods come and go",
    ),
    **cannot_matter(
        "IPAddress Ingress IngressClass ServiceCIDR", "it is about the way to a Service"
    ),
    **cannot_matter(
        "ComponentStatus ControllerRevision Event Lease LeaseCandidate PodTemplate StorageVersion "
        "StorageVersionMigration",
        "it is a record that no kubelet acts on",
    ),
    **cannot_matter(
        "LocalSubjectAccessReview ResourcePoolStatusRequest SelfSubjectAccessReview "
        "SelfSubjectReview SelfSubjectRulesReview SubjectAccessReview TokenReview",
        "it is a question, and changes nothing",
    ),
}
"""By kind, in whichever group and version."""
