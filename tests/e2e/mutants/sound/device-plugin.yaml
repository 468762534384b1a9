# The whole installation of a device plugin.
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata: {name: widget-critical}
value: 1000000
globalDefault: false
preemptionPolicy: PreemptLowerPriority
description: For the widgets' own pods.
---
apiVersion: node.k8s.io/v1
kind: RuntimeClass
metadata: {name: widget}
handler: widget
overhead:
  podFixed: {cpu: 50m, memory: 16Mi}
scheduling:
  nodeSelector: {example.com/widget: present}
  tolerations: [{key: example.com/widget, operator: Exists, effect: NoSchedule}]
---
apiVersion: v1
kind: ResourceQuota
metadata: {name: critical-pods, namespace: widgets}
spec:
  hard: {pods: 100}
  scopeSelector:
    matchExpressions: [{scopeName: PriorityClass, operator: In, values: [widget-critical]}]
---
apiVersion: v1
kind: Service
metadata: {name: widget-metrics, namespace: widgets}
spec:
  clusterIP: None
  selector: {app: widget-plugin}
  ports: [{port: 9400}]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: widget-metrics, namespace: widgets}
spec:
  podSelector:
    matchLabels: {app: widget-plugin}
  policyTypes: [Ingress, Egress]
  ingress:
    - from: [{namespaceSelector: {matchLabels: {team: monitoring}}}]
      ports: [{port: 9400, protocol: TCP}]
  egress:
    - to: [{ipBlock: {cidr: 10.0.0.0/8, except: [10.1.0.0/16]}}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: widget-viewer}
aggregationRule:
  clusterRoleSelectors: [{matchLabels: {example.com/aggregate-to-viewer: "true"}}]
---
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: widget-plugin, namespace: widgets}
spec:
  minReadySeconds: 10
  selector:
    matchLabels: {app: widget-plugin}
  updateStrategy: {type: OnDelete}
  template:
    metadata:
      labels: {app: widget-plugin}
      annotations: {prometheus.io/scrape: "true"}
    spec:
      priorityClassName: widget-critical
      runtimeClassName: widget
      automountServiceAccountToken: false
      shareProcessNamespace: true
      os: {name: linux}
      dnsConfig:
        nameservers: [192.0.2.53]
        searches: [example.com]
        options: [{name: ndots, value: "2"}]
      hostAliases: [{ip: 192.0.2.7, hostnames: [licence.example.com]}]
      securityContext:
        sysctls: [{name: net.ipv4.tcp_syncookies, value: "1"}]
        supplementalGroups: [44]
      initContainers:
        - name: config-manager
          image: registry.example.com/widget/config:0.9.1
          restartPolicy: Always
          startupProbe:
            exec: {command: [test, -e, /config/ready]}
          volumeMounts: [{name: config, mountPath: /config}]
      containers:
        - name: plugin
          image: registry.example.com/widget/plugin:0.9.1
          command: [widget-plugin]
          workingDir: /config
          ports: [{name: metrics, containerPort: 9400, hostPort: 9400, hostIP: 127.0.0.1}]
          lifecycle:
            postStart: {httpGet: {path: /warm, port: metrics}}
            preStop: {sleep: {seconds: 5}}
          resources:
            requests: {cpu: 100m, memory: 100Mi}
            limits: {memory: 100Mi, hugepages-2Mi: 4Mi}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            seLinuxOptions: {type: spc_t}
            appArmorProfile: {type: Unconfined}
          volumeMounts:
            - {name: device-plugins, mountPath: /var/lib/kubelet/device-plugins}
            - {name: sys, mountPath: /sys, readOnly: true, mountPropagation: HostToContainer}
            - {name: config, mountPath: /config}
            - {name: about, mountPath: /about}
      volumes:
        - {name: device-plugins, hostPath: {path: /var/lib/kubelet/device-plugins}}
        - {name: sys, hostPath: {path: /sys, type: Directory}}
        - {name: config, emptyDir: {}}
        - name: about
          downwardAPI:
            items: [{path: cpu, resourceFieldRef: {containerName: plugin, resource: requests.cpu, divisor: 1m}}]
---
apiVersion: batch/v1
kind: Job
metadata:
  name: widget-label-nodes
  namespace: widgets
  annotations: {helm.sh/hook: post-install}
spec:
  backoffLimit: 3
  ttlSecondsAfterFinished: 600
  template:
    spec:
      restartPolicy: Never
      containers:
        - {name: label, image: "registry.example.com/widget/label:0.9.1"}
---
apiVersion: v1
kind: Pod
metadata: {name: widget-test}
spec:
  restartPolicy: OnFailure
  activeDeadlineSeconds: 120
  containers:
    - name: test
      image: registry.example.com/widget/test:0.9.1
      resources:
        limits: {example.com/widget: 1}
      volumeMounts: [{name: inline, mountPath: /inline}, {name: scratch, mountPath: /scratch}]
      volumeDevices: [{name: raw, devicePath: /dev/raw}]
  volumes:
    - {name: inline, csi: {driver: disk.csi.example.com, volumeAttributes: {size: 1Gi}}}
    - {name: raw, persistentVolumeClaim: {claimName: raw}}
    - name: scratch
      ephemeral:
        volumeClaimTemplate:
          spec:
            accessModes: [ReadWriteOnce]
            resources: {requests: {storage: 1Gi}}
