# A sound installation of a DRA driver. It leaves out its namespace and its PriorityClass.
apiVersion: v1
kind: ServiceAccount
metadata: {name: gpu, namespace: gpus}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: gpu}
aggregationRule: {clusterRoleSelectors: [{matchLabels: {part-of: gpu}}]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: gpu-node, labels: {part-of: gpu}}
rules:
  - {apiGroups: [resource.k8s.io], resources: [resourceslices], verbs: ["*"]}
  - {apiGroups: [resource.k8s.io], resources: [resourceclaims], verbs: [get]}
  - {apiGroups: [""], resources: [nodes, pods, pods/log], verbs: [get]}
  - {apiGroups: ["", gpu.example.com], resources: [configmaps, namespaces, boards], verbs: ["*"]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: gpu}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: gpu}
subjects: [{kind: ServiceAccount, name: gpu, namespace: gpus}]
---
apiVersion: v1
kind: ConfigMap
metadata: {name: limits}
data: {most: "8"}
---
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: gpu-dra}
spec:
  selector: {matchLabels: {app: gpu}}
  template:
    metadata: {labels: {app: gpu}}
    spec:
      serviceAccountName: gpu
      priorityClassName: urgent
      tolerations: [{operator: Exists}]
      containers:
        - name: main
          image: example.com/gpu:1.0
          securityContext: {privileged: true}
          args: [--root-dir=/var/lib/kubelet, --cdi-root=/var/run/cdi, --node-name=$(NODE_NAME)]
          env:
            - {name: NODE_NAME, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
            - {name: POD_NAME, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
            - {name: POD_UID, valueFrom: {fieldRef: {fieldPath: metadata.uid}}}
          volumeMounts:
            - {name: registry, mountPath: /var/lib/kubelet/plugins_registry}
            - {name: plugins, mountPath: /var/lib/kubelet/plugins}
            - {name: cdi, mountPath: /var/run/cdi}
      volumes:
        - {name: registry, hostPath: {path: /var/lib/kubelet/plugins_registry}}
        - {name: plugins, hostPath: {path: /var/lib/kubelet/plugins}}
        - {name: cdi, hostPath: {path: /var/run/cdi}}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: own-node}
spec:
  paramKind: {apiVersion: v1, kind: ConfigMap}
  matchConstraints:
    resourceRules:
      - {apiGroups: [resource.k8s.io], apiVersions: ["*"], operations: [CREATE], resources: [resourceslices]}
  validations:
    - expression: request.userInfo.extra["authentication.kubernetes.io/node-name"][0] == object.spec.nodeName
    - expression: size(object.spec.devices) <= int(params.data.most)
      message: a node has too many devices
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: own-node}
spec:
  policyName: own-node
  paramRef: {name: limits, namespace: gpus, parameterNotFoundAction: Deny}
  validationActions: [Deny]
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: boards.gpu.example.com}
spec:
  group: gpu.example.com
  scope: Cluster
  names: {kind: Board, plural: boards}
  versions:
    - name: v1
      served: true
      storage: true
      schema:
        openAPIV3Schema:
          type: object
          properties: {spec: {type: object, properties: {slots: {type: integer, maximum: 4}}}}
