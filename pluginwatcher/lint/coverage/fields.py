"""A row for every field of a pod, of its workload and of a CSIDriver.

`lint` validates each field, whatever its row. The rows are about what happens after that.
A test walks the schemas, and fails on a field that has no row.
"""

from pluginwatcher.lint.coverage.rows import (
    Rows,
    applied,
    cannot_matter,
    is_false,
    is_one_of,
    is_zero,
    unjudged,
)
from pluginwatcher.manifest.fields import Field
from pluginwatcher.manifest.image_names import is_image_placeholder
from pluginwatcher.manifest.node_selection import OS_LABELS
from pluginwatcher.model.podspec import LOCALHOST

_ON_EVERY_NODE = {*OS_LABELS, "kubernetes.io/arch", "beta.kubernetes.io/arch"}
_SMALL_REQUESTS = {"cpu": 1, "memory": 2**30, "ephemeral-storage": 2**30}
"""What a node is taken to have room for."""


def _needs_no_label(required: Field) -> bool:
    """Whether a node that has only the kubelet's own labels can meet a required node affinity."""
    return any(
        all(
            each["key"].text() in _ON_EVERY_NODE
            or each["operator"].text() in ("NotIn", "DoesNotExist")
            for each in term["matchExpressions"].items() + term["matchFields"].items()
        )
        for term in required["nodeSelectorTerms"].items()
    )


def _is_small(requests: Field) -> bool:
    entries = requests.entries().items()
    return all(each.quantity() <= _SMALL_REQUESTS.get(name, 0) for name, each in entries)


def _has_no_apparmor_profile(annotations: Field) -> bool:
    entries = annotations.text_entries().items()
    return all("apparmor.security" not in key or value == "unconfined" for key, value in entries)


def _is_unconfined(profile: Field) -> bool:
    return profile["type"].text() == "Unconfined"


_CONFINEMENT = "no SELinux, AppArmor or seccomp profile is applied"
_LABELS = "a node is taken to have the labels that the pod asks for"
_SCHEDULING = "no scheduler runs, and the node has no other pods"
_DNS = "there is no DNS"
_RESTARTS = "a container that exits is always started again"
_OWNERS = "the files of a volume belong to root here"
_PACE = "it only sets the pace and the history of a rollout"

_CONTROLLER = {
    **applied("template"),
    **cannot_matter("selector", "it only tells the controller which pods are its own"),
}
_REPLICATED = {
    **_CONTROLLER,
    **cannot_matter("minReadySeconds", _PACE),
    **unjudged("replicas", "one pod is run, whatever the count", unless=is_one_of("1")),
}
_SECURITY = {
    **applied("runAsGroup runAsNonRoot runAsUser"),
    **unjudged("appArmorProfile seccompProfile", _CONFINEMENT, unless=_is_unconfined),
    **unjudged("seLinuxOptions", _CONFINEMENT),
    **cannot_matter("windowsOptions", "only Linux pods are judged"),
}
_PROJECTED_FILES = {**applied("defaultMode"), **unjudged("defaultUser", _OWNERS, unless=is_zero)}
_FILE = {**applied("mode path"), **unjudged("user", _OWNERS, unless=is_zero)}
_PROBED_HOST = unjudged("host", "a probe always dials the pod", unless=is_one_of(*LOCALHOST))
_POD_AFFINITY = {
    **unjudged("requiredDuringSchedulingIgnoredDuringExecution", _SCHEDULING),
    **cannot_matter("preferredDuringSchedulingIgnoredDuringExecution", "it rules out no node"),
}

_WORKLOADS: dict[str, Rows] = {
    "DaemonSet Deployment Job Pod ReplicaSet ReplicationController StatefulSet": {
        **applied("apiVersion kind metadata spec"),
        **cannot_matter("status", "the API server ignores the status of a new object"),
    },
    "ObjectMeta": {
        **applied("name generateName namespace labels"),
        **unjudged("annotations", _CONFINEMENT, unless=_has_no_apparmor_profile),
        **cannot_matter("finalizers ownerReferences", "it only says when the object is deleted"),
        **cannot_matter(
            "creationTimestamp deletionGracePeriodSeconds deletionTimestamp generation "
            "managedFields resourceVersion selfLink uid",
            "the API server writes it",
        ),
    },
    "DaemonSetSpec": {
        **_CONTROLLER,
        **applied("updateStrategy"),
        **cannot_matter("minReadySeconds revisionHistoryLimit", _PACE),
    },
    "DeploymentSpec": {
        **_REPLICATED,
        **applied("strategy"),
        **cannot_matter("progressDeadlineSeconds revisionHistoryLimit", _PACE),
        **unjudged("paused", "the pod is run all the same", unless=is_false),
    },
    "StatefulSetSpec": {
        **_REPLICATED,
        **applied("updateStrategy"),
        **cannot_matter("podManagementPolicy revisionHistoryLimit", _PACE),
        **unjudged("serviceName", _DNS, "failure"),
        **unjudged("ordinals", "the pod has the ordinal 0"),
        **unjudged("volumeClaimTemplates", "the volume is an empty directory here"),
        **cannot_matter("persistentVolumeClaimRetentionPolicy", "it acts once the pod has gone"),
    },
    "ReplicaSetSpec ReplicationControllerSpec": _REPLICATED,
    "JobSpec": {
        **_CONTROLLER,
        **cannot_matter("manualSelector", "it only tells the controller which pods are its own"),
        **unjudged(
            "activeDeadlineSeconds backoffLimit backoffLimitPerIndex completionMode completions "
            "managedBy maxFailedIndexes parallelism podFailurePolicy podReplacementPolicy "
            "scheduling successPolicy suspend ttlSecondsAfterFinished",
            "a Job's pod is run as if it were a DaemonSet's",
        ),
    },
    "DaemonSetUpdateStrategy DeploymentStrategy StatefulSetUpdateStrategy": applied(
        "type rollingUpdate"
    ),
    "RollingUpdateDaemonSet RollingUpdateDeployment": {
        **applied("maxSurge"),
        **cannot_matter("maxUnavailable", _PACE),
    },
    "RollingUpdateStatefulSetStrategy": cannot_matter("maxUnavailable partition", _PACE),
    "PodTemplateSpec": applied("metadata spec"),
}

_POD: dict[str, Rows] = {
    "PodSpec": {
        **applied(
            "affinity automountServiceAccountToken containers hostNetwork hostPID hostname "
            "initContainers os priorityClassName resources securityContext serviceAccount "
            "serviceAccountName shareProcessNamespace terminationGracePeriodSeconds volumes"
        ),
        **cannot_matter("tolerations", "it rules out no node"),
        **cannot_matter("ephemeralContainers", "no pod can be created with any"),
        **unjudged(
            "enableServiceLinks", "no Service sets any variable", "failure", unless=is_false
        ),
        **unjudged("nodeSelector", _LABELS, unless=lambda f: f.entries().keys() <= _ON_EVERY_NODE),
        **unjudged("nodeName", "the pod runs on the sandbox's node"),
        **unjudged("schedulerName", _SCHEDULING, unless=is_one_of("default-scheduler")),
        **unjudged(
            "evictionResponders schedulingGates schedulingGroup topologySpreadConstraints "
            "workloadRef",
            _SCHEDULING,
        ),
        **unjudged(
            "overhead preemptionPolicy priority",
            "admission refuses a value that differs from that of the pod's class",
            "apply",
        ),
        **unjudged("activeDeadlineSeconds", "the pod is not ended after that time"),
        **unjudged("restartPolicy", _RESTARTS, unless=is_one_of("Always")),
        **unjudged("readinessGates", "no controller sets those conditions", "start"),
        **unjudged("dnsPolicy", _DNS, unless=is_one_of("ClusterFirst", "ClusterFirstWithHostNet")),
        **unjudged("dnsConfig hostAliases", _DNS),
        **unjudged("hostnameOverride subdomain", "the pod has its usual host name"),
        **unjudged("setHostnameAsFQDN", "the pod has its usual host name", unless=is_false),
        **unjudged("hostIPC", "no program of a node runs here", "failure", unless=is_false),
        **unjudged(
            "hostUsers", "the pod gets no user namespace of its own", "start", unless=Field.boolean
        ),
        **unjudged("imagePullSecrets", "no image is pulled"),
        **unjudged("runtimeClassName", "every pod has the same runtime here", "start"),
        **unjudged("resourceClaims", "the plugin's own pod gets no device"),
    },
    "PodOS": applied("name"),
    "Affinity": applied("nodeAffinity podAffinity podAntiAffinity"),
    "NodeAffinity": {
        **_POD_AFFINITY,
        **unjudged(
            "requiredDuringSchedulingIgnoredDuringExecution", _LABELS, unless=_needs_no_label
        ),
    },
    "PodAffinity PodAntiAffinity": _POD_AFFINITY,
    "PodSecurityContext": {
        **_SECURITY,
        **applied("fsGroup supplementalGroups"),
        **cannot_matter("fsGroupChangePolicy", "it only makes fsGroup quicker"),
        **unjudged(
            "supplementalGroupsPolicy",
            "the node's runtime is taken to support Strict, as containerd does from 2.0",
            unless=is_one_of("Merge"),
        ),
        **unjudged("seLinuxChangePolicy", _CONFINEMENT),
        **unjudged("sysctls", "no sysctl is set, and a kubelet refuses the unsafe ones", "start"),
    },
}

_CONTAINER: dict[str, Rows] = {
    "Container": {
        **applied(
            "args command env envFrom lifecycle livenessProbe name ports readinessProbe "
            "resources securityContext startupProbe volumeMounts workingDir"
        ),
        **unjudged(
            "image",
            "a placeholder is taken to be filled in",
            unless=lambda field: not is_image_placeholder(field.text()),
        ),
        **unjudged(
            "imagePullPolicy",
            "the node is taken to have the image",
            unless=is_one_of("Always", "IfNotPresent"),
        ),
        **unjudged("restartPolicy", _RESTARTS, unless=is_one_of("Always")),
        **unjudged("restartPolicyRules", _RESTARTS),
        **unjudged("stdin stdinOnce tty", "a container has no input here", unless=is_false),
        **unjudged("volumeDevices", "no block device is attached"),
        **cannot_matter("resizePolicy", "it acts only if somebody resizes the pod"),
        **cannot_matter(
            "terminationMessagePath terminationMessagePolicy",
            "it only says what the pod's status quotes",
        ),
    },
    "ResourceRequirements": {
        **unjudged(
            "limits",
            "only a memory limit is applied",
            unless=lambda f: f.entries().keys() == {"memory"},
        ),
        **unjudged("requests", "the node is taken to have this much free", unless=_is_small),
        **unjudged("claims", "the plugin's own pod gets no device"),
    },
    "SecurityContext": {
        **_SECURITY,
        **applied("allowPrivilegeEscalation capabilities privileged readOnlyRootFilesystem"),
        **unjudged("procMount", "/proc is the usual one", "failure", unless=is_one_of("Default")),
    },
    "Capabilities": applied("add drop"),
    "ContainerPort": applied("containerPort hostIP hostPort name protocol"),
    "EnvVar": applied("name value valueFrom"),
    "EnvVarSource": {
        **applied("configMapKeyRef fieldRef resourceFieldRef secretKeyRef"),
        **unjudged("fileKeyRef", "the variable stays unset"),
    },
    "ConfigMapKeySelector SecretKeySelector": applied("key name optional"),
    "ObjectFieldSelector": applied("apiVersion fieldPath"),
    "ResourceFieldSelector": applied("containerName divisor resource"),
    "EnvFromSource": applied("configMapRef prefix secretRef"),
    "ConfigMapEnvSource SecretEnvSource": applied("name optional"),
    "Lifecycle": {
        **applied("postStart preStop"),
        **unjudged("stopSignal", "only an image's STOPSIGNAL is applied"),
    },
    "LifecycleHandler": applied("exec httpGet sleep tcpSocket"),
    "Probe": {
        **applied(
            "exec failureThreshold grpc httpGet initialDelaySeconds periodSeconds "
            "successThreshold tcpSocket timeoutSeconds"
        ),
        **cannot_matter("terminationGracePeriodSeconds", "it acts once the probe has failed"),
    },
    "ExecAction": applied("command"),
    "SleepAction": applied("seconds"),
    "TCPSocketAction": {**applied("port"), **_PROBED_HOST},
    "HTTPGetAction": {
        **applied("httpHeaders path port scheme"),
        **_PROBED_HOST,
        **unjudged("protocol", "a probe always speaks HTTP/1.1"),
    },
    "HTTPHeader": applied("name value"),
    "GRPCAction": {
        **applied("port service"),
        **unjudged("mode", "a gRPC probe never uses TLS"),
    },
    "VolumeMount": {
        **applied("mountPath mountPropagation name readOnly subPath subPathExpr"),
        **unjudged("bindMountOptions", "a mount has no options but readOnly"),
        **unjudged(
            "recursiveReadOnly", "a mount has no options but readOnly", unless=is_one_of("Disabled")
        ),
    },
}

_VOLUMES: dict[str, Rows] = {
    "Volume": {
        **applied("name configMap downwardAPI emptyDir hostPath projected secret"),
        **unjudged(
            "awsElasticBlockStore azureDisk azureFile cephfs cinder csi ephemeral fc flexVolume "
            "flocker gcePersistentDisk gitRepo glusterfs image iscsi nfs persistentVolumeClaim "
            "photonPersistentDisk portworxVolume quobyte rbd scaleIO storageos vsphereVolume",
            "the volume is an empty directory here",
            "start",
        ),
    },
    "HostPathVolumeSource": applied("path type"),
    "EmptyDirVolumeSource": {
        **unjudged("medium", "the node has no huge pages", unless=is_one_of("Memory")),
        **unjudged("sizeLimit", "only a memory limit is applied"),
        **unjudged("mode", "anybody can write in an emptyDir here"),
    },
    "ConfigMapVolumeSource": {**applied("items name optional"), **_PROJECTED_FILES},
    "SecretVolumeSource": {**applied("items optional secretName"), **_PROJECTED_FILES},
    "DownwardAPIVolumeSource": {**applied("items"), **_PROJECTED_FILES},
    "ProjectedVolumeSource": {**applied("sources"), **_PROJECTED_FILES},
    "KeyToPath": {**applied("key"), **_FILE},
    "DownwardAPIVolumeFile": {**applied("fieldRef resourceFieldRef"), **_FILE},
    "VolumeProjection": {
        **applied("configMap downwardAPI secret serviceAccountToken"),
        **unjudged("clusterTrustBundle podCertificate", "no certificate is issued"),
    },
    "ConfigMapProjection SecretProjection": applied("items name optional"),
    "DownwardAPIProjection": applied("items"),
    "ServiceAccountTokenProjection": {
        **applied("path"),
        **unjudged("audience", "the token is good only for the API server here"),
        **cannot_matter("expirationSeconds", "a kubelet renews the token"),
        **unjudged("user", _OWNERS, unless=is_zero),
    },
}

_CSI_DRIVER: dict[str, Rows] = {
    "CSIDriver": applied("apiVersion kind metadata spec"),
    "CSIDriverSpec": {
        **applied(
            "attachRequired podInfoOnMount requiresRepublish serviceAccountTokenInSecrets "
            "volumeLifecycleModes"
        ),
        **unjudged("tokenRequests", "its tokens are sent, but no server would take them", "serve"),
        **unjudged("fsGroupPolicy", "no pod has an fsGroup", "serve", unless=is_one_of("None")),
        **unjudged("seLinuxMount", "no pod has an SELinux label", "serve", unless=is_false),
        **unjudged("preventPodSchedulingIfMissing storageCapacity", _SCHEDULING, unless=is_false),
        **unjudged("nodeAllocatableUpdatePeriodSeconds", "NodeGetInfo is not called again"),
    },
}

FIELDS = {
    structure: rows
    for structures, rows in (_WORKLOADS | _POD | _CONTAINER | _VOLUMES | _CSI_DRIVER).items()
    for structure in structures.split()
}
"""By a structure's name without its group and version, and then by the field's name."""
