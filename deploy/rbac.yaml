apiVersion: v1
kind: Namespace
metadata:
  name: pluginwatcher
  labels:
    # Host paths and the host's PID namespace are allowed only at this level.
    pod-security.kubernetes.io/enforce: privileged
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: monitor
  namespace: pluginwatcher
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: pluginwatcher-monitor
rules:
  # Device counts, the attach annotation, cordons, and the UID that owns the CSINode.
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get, watch]
  # Which drivers the kubelet has registered.
  - apiGroups: [storage.k8s.io]
    resources: [csinodes]
    verbs: [get, watch]
  # Whether a name is a CSI driver, and whether it needs attaching.
  - apiGroups: [storage.k8s.io]
    resources: [csidrivers]
    verbs: [get]
  # The pod behind each socket, and plugins' pods that keep exiting. Without it, those are unknown.
  - apiGroups: [""]
    resources: [pods]
    verbs: [list]
  # Only while a pod waits: the drivers of its volumes and claims, and their errors.
  - apiGroups: [""]
    resources: [persistentvolumeclaims, persistentvolumes]
    verbs: [get]
  - apiGroups: [resource.k8s.io]
    resources: [resourceclaims]
    verbs: [get]
  - apiGroups: [""]
    resources: [events]
    verbs: [list]
  # Whether a name is a DRA driver, and whether it has published its devices.
  - apiGroups: [resource.k8s.io]
    resources: [resourceslices]
    verbs: [list]
  # --claims also needs list on persistentvolumeclaims and persistentvolumes.
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: pluginwatcher-monitor
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: pluginwatcher-monitor
subjects:
  - kind: ServiceAccount
    name: monitor
    namespace: pluginwatcher
