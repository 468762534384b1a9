# The whole installation of a CSI driver.
apiVersion: v1
kind: Namespace
metadata:
  name: disk-system
  labels:
    pod-security.kubernetes.io/enforce: privileged
    pod-security.kubernetes.io/enforce-version: latest
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: disk-node, namespace: disk-system}
automountServiceAccountToken: true
imagePullSecrets: [{name: registry}]
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: disk-controller
  namespace: disk-system
  annotations: {iam.example.com/role: "arn:example:iam::1234:role/disk"}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: disk:provisioner
  labels: {app.kubernetes.io/name: disk, app.kubernetes.io/version: 1.4.0}
rules:
  - {apiGroups: [""], resources: [persistentvolumes], verbs: [get, list, watch, create, delete]}
  - {apiGroups: [storage.k8s.io], resources: [storageclasses, csinodes], verbs: [get, list, watch]}
  - {apiGroups: [""], resources: [secrets], resourceNames: [disk-keys], verbs: [get]}
  - {nonResourceURLs: [/metrics], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: disk:provisioner}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: disk:provisioner}
subjects:
  - {kind: ServiceAccount, name: disk-controller, namespace: disk-system}
  - {kind: Group, apiGroup: rbac.authorization.k8s.io, name: storage admins}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: disk-leader, namespace: disk-system}
rules:
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get, create, update]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: disk-leader, namespace: disk-system}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: disk-leader}
subjects:
  - {kind: ServiceAccount, name: disk-controller}
  - {kind: User, name: jo@example.com}
---
apiVersion: storage.k8s.io/v1
kind: CSIDriver
metadata: {name: disk.csi.example.com}
spec:
  attachRequired: true
  podInfoOnMount: true
  fsGroupPolicy: File
  storageCapacity: false
  seLinuxMount: true
  requiresRepublish: false
  volumeLifecycleModes: [Persistent, Ephemeral]
  tokenRequests:
    - {audience: vault, expirationSeconds: 3600}
    - {audience: ""}
---
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata:
  name: disk-fast
  annotations: {storageclass.kubernetes.io/is-default-class: "false"}
provisioner: disk.csi.example.com
parameters: {type: ssd, csi.storage.k8s.io/fstype: ext4}
reclaimPolicy: Delete
volumeBindingMode: WaitForFirstConsumer
allowVolumeExpansion: true
mountOptions: [noatime]
allowedTopologies:
  - matchLabelExpressions:
      - {key: topology.kubernetes.io/zone, values: [north, south]}
---
apiVersion: v1
kind: Secret
metadata: {name: disk-keys, namespace: disk-system}
type: Opaque
data: {key.pem: bm90IGEgcmVhbCBrZXk=}
stringData: {password: not-a-real-password}
---
apiVersion: v1
kind: Secret
metadata: {name: registry, namespace: disk-system}
type: kubernetes.io/dockerconfigjson
data: {.dockerconfigjson: eyJhdXRocyI6e319}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: disk-config, namespace: disk-system}
data:
  region: north
  disk.conf: |
    [global]
    retries = 3
binaryData: {ca.der: AAECAw==}
---
apiVersion: v1
kind: Service
metadata: {name: disk-controller, namespace: disk-system}
spec:
  type: ClusterIP
  selector: {app: disk-controller}
  ports:
    - {name: metrics, port: 8080, targetPort: metrics, protocol: TCP}
    - {name: webhook, port: 443, targetPort: 9443, appProtocol: https}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: disk-controller, namespace: disk-system}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app: disk-controller}
---
apiVersion: v1
kind: PersistentVolume
metadata: {name: disk-static}
spec:
  capacity: {storage: 10Gi}
  accessModes: [ReadWriteOnce]
  persistentVolumeReclaimPolicy: Retain
  storageClassName: disk-fast
  volumeMode: Filesystem
  csi:
    driver: disk.csi.example.com
    volumeHandle: vol-0123
    fsType: ext4
    volumeAttributes: {type: ssd}
    nodeStageSecretRef: {name: disk-keys, namespace: disk-system}
  nodeAffinity:
    required:
      nodeSelectorTerms:
        - matchExpressions: [{key: topology.kubernetes.io/zone, operator: In, values: [north]}]
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: disk-static, namespace: disk-system}
spec:
  accessModes: [ReadWriteOnce]
  storageClassName: disk-fast
  volumeName: disk-static
  resources:
    requests: {storage: 10Gi}
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: disk-node
  namespace: disk-system
  labels: {app.kubernetes.io/name: disk, helm.sh/chart: disk-1.4.0}
spec:
  revisionHistoryLimit: 10
  selector:
    matchLabels: {app: disk-node}
  updateStrategy:
    type: RollingUpdate
    rollingUpdate: {maxUnavailable: 10%}
  template:
    metadata:
      labels: {app: disk-node, app.kubernetes.io/component: node}
      annotations: {kubectl.kubernetes.io/default-container: driver}
    spec:
      serviceAccountName: disk-node
      priorityClassName: system-node-critical
      hostNetwork: true
      dnsPolicy: ClusterFirstWithHostNet
      terminationGracePeriodSeconds: 30
      nodeSelector: {kubernetes.io/os: linux}
      imagePullSecrets: [{name: registry}]
      tolerations:
        - {operator: Exists}
        - {key: node.kubernetes.io/not-ready, operator: Exists, effect: NoExecute, tolerationSeconds: 300}
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
              - matchExpressions: [{key: example.com/compute-type, operator: NotIn, values: [serverless]}]
      securityContext:
        runAsUser: 0
        fsGroup: 0
        seccompProfile: {type: RuntimeDefault}
      initContainers:
        - name: modules
          image: registry.example.com/disk/tools:1.4.0
          command: [modprobe, nvme-tcp]
          securityContext:
            capabilities: {add: [SYS_MODULE], drop: [ALL]}
          volumeMounts: [{name: modules, mountPath: /lib/modules, readOnly: true}]
      containers:
        - name: driver
          image: registry.example.com/disk/driver:1.4.0
          imagePullPolicy: IfNotPresent
          args: [node, "--endpoint=$(CSI_ENDPOINT)"]
          env:
            - {name: CSI_ENDPOINT, value: "unix:///csi/csi.sock"}
            - name: NODE_NAME
              valueFrom: {fieldRef: {apiVersion: v1, fieldPath: spec.nodeName}}
            - name: PASSWORD
              valueFrom: {secretKeyRef: {name: disk-keys, key: password, optional: true}}
            - name: GOMEMLIMIT
              valueFrom: {resourceFieldRef: {resource: limits.memory, divisor: "1"}}
          ports: [{name: healthz, containerPort: 9808, protocol: TCP}]
          livenessProbe:
            httpGet: {path: /healthz, port: healthz}
            initialDelaySeconds: 10
            timeoutSeconds: 3
            periodSeconds: 10
            failureThreshold: 5
          lifecycle:
            preStop: {exec: {command: [/bin/driver, pre-stop]}}
          resources:
            requests: {cpu: 10m, memory: 40Mi}
            limits: {memory: 256Mi}
          securityContext: {privileged: true, readOnlyRootFilesystem: true}
          volumeMounts:
            - {name: kubelet, mountPath: /var/lib/kubelet, mountPropagation: Bidirectional}
            - {name: plugin, mountPath: /csi}
            - {name: devices, mountPath: /dev}
            - {name: config, mountPath: /etc/disk.conf, subPath: disk.conf}
        - name: node-driver-registrar
          image: registry.k8s.io/sig-storage/csi-node-driver-registrar:v2.14.0
          args:
            - --csi-address=/csi/csi.sock
            - --kubelet-registration-path=/var/lib/kubelet/plugins/disk.csi.example.com/csi.sock
          securityContext: {allowPrivilegeEscalation: false}
          volumeMounts:
            - {name: plugin, mountPath: /csi}
            - {name: registration, mountPath: /registration}
        - name: liveness-probe
          image: registry.k8s.io/sig-storage/livenessprobe:v2.16.0
          args: [--csi-address=/csi/csi.sock, --health-port=9808]
          volumeMounts: [{name: plugin, mountPath: /csi}]
      volumes:
        - {name: kubelet, hostPath: {path: /var/lib/kubelet, type: Directory}}
        - name: plugin
          hostPath: {path: /var/lib/kubelet/plugins/disk.csi.example.com, type: DirectoryOrCreate}
        - {name: registration, hostPath: {path: /var/lib/kubelet/plugins_registry, type: Directory}}
        - {name: devices, hostPath: {path: /dev}}
        - {name: modules, hostPath: {path: /lib/modules}}
        - name: config
          configMap:
            name: disk-config
            defaultMode: 420
            items: [{key: disk.conf, path: disk.conf}]
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: disk-controller, namespace: disk-system}
spec:
  replicas: 2
  minReadySeconds: 5
  strategy:
    type: RollingUpdate
    rollingUpdate: {maxSurge: 25%, maxUnavailable: 1}
  selector:
    matchLabels: {app: disk-controller}
    matchExpressions: [{key: tier, operator: In, values: [storage]}]
  template:
    metadata:
      labels: {app: disk-controller, tier: storage}
    spec:
      serviceAccountName: disk-controller
      priorityClassName: system-cluster-critical
      tolerations: [{key: CriticalAddonsOnly, operator: Equal, value: "true", effect: NoSchedule}]
      affinity:
        nodeAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 1
              preference:
                matchExpressions: [{key: node-role.kubernetes.io/control-plane, operator: Exists}]
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm:
                topologyKey: kubernetes.io/hostname
                labelSelector: {matchLabels: {app: disk-controller}}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: topology.kubernetes.io/zone
          whenUnsatisfiable: ScheduleAnyway
          labelSelector: {matchLabels: {app: disk-controller}}
      securityContext: {runAsNonRoot: true, runAsUser: 1000, runAsGroup: 1000, fsGroupChangePolicy: OnRootMismatch}
      containers:
        - name: driver
          image: registry.example.com/disk/driver:1.4.0
          args: [controller]
          envFrom:
            - {configMapRef: {name: disk-config}, prefix: DISK_}
            - {secretRef: {name: disk-keys}}
          env:
            - name: REGION
              valueFrom: {configMapKeyRef: {name: disk-config, key: region}}
          ports:
            - {name: metrics, containerPort: 8080}
            - {name: webhook, containerPort: 9443}
          readinessProbe:
            tcpSocket: {port: 9443}
            successThreshold: 2
          startupProbe:
            httpGet:
              path: /healthz
              port: 8080
              scheme: HTTP
              httpHeaders: [{name: Accept, value: text/plain}]
            failureThreshold: 30
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            - {name: socket, mountPath: /csi}
            - {name: keys, mountPath: /etc/keys, readOnly: true}
            - {name: identity, mountPath: /var/run/identity}
        - name: csi-provisioner
          image: registry.k8s.io/sig-storage/csi-provisioner:v5.3.0
          args: [--csi-address=/csi/csi.sock, --leader-election]
          resources:
            requests: {cpu: 0.1, memory: 64Mi, ephemeral-storage: 1G}
            limits: {cpu: 1, memory: 64Mi}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            seccompProfile: {type: Localhost, localhostProfile: profiles/provisioner.json}
          volumeMounts: [{name: socket, mountPath: /csi}]
      volumes:
        - {name: socket, emptyDir: {medium: Memory, sizeLimit: 1Mi}}
        - {name: keys, secret: {secretName: disk-keys, defaultMode: 256, optional: true}}
        - name: identity
          projected:
            sources:
              - serviceAccountToken: {audience: vault, expirationSeconds: 3600, path: token}
              - configMap: {name: disk-config, items: [{key: ca.der, path: ca.der}]}
              - downwardAPI:
                  items: [{path: labels, fieldRef: {fieldPath: metadata.labels}}]
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: disk-metadata, namespace: disk-system}
spec:
  serviceName: disk-metadata
  replicas: 3
  podManagementPolicy: Parallel
  updateStrategy: {type: RollingUpdate, rollingUpdate: {partition: 0}}
  selector:
    matchLabels: {app: disk-metadata}
  template:
    metadata:
      labels: {app: disk-metadata}
    spec:
      serviceAccountName: disk-controller
      containers:
        - name: store
          image: registry.example.com/disk/store:1.4.0
          volumeMounts: [{name: data, mountPath: /data}]
  volumeClaimTemplates:
    - metadata: {name: data}
      spec:
        accessModes: [ReadWriteOncePod]
        resources: {requests: {storage: 1Gi}}
