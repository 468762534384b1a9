# Manifests that give the node no pod.
- name: bidirectional-unprivileged
  base: csi
  containers: {driver: {securityContext: null}}
  fails: apply
  says: [Bidirectional mount propagation is available only to privileged containers]
  rule: pod-invalid
- name: privileged-without-escalation
  base: csi
  containers: {driver: {securityContext: {allowPrivilegeEscalation: false}}}
  fails: apply
  says: [cannot set `allowPrivilegeEscalation` to false and `privileged` to true]
  rule: pod-invalid
- name: field-misspelt
  base: csi
  containers:
    driver: {volumeMounts: [{name: pods, mountPropagation: null, mountPropogation: Bidirectional}]}
  fails: apply
  says: [unknown field .*mountPropogation]
  rule: pod-invalid
- name: privileged-on-the-pod
  base: csi
  pod: {securityContext: {privileged: true}}
  fails: apply
  says: [unknown field .*securityContext.privileged]
  rule: pod-invalid
- name: labels-miss-the-selector
  base: csi
  workload: {spec: {template: {metadata: {labels: {app: other}}}}}
  fails: apply
  says: ["`selector` does not match template `labels`"]
  rule: pod-invalid
- name: host-path-type-misspelt
  base: csi
  pod: {volumes: [{name: socket, hostPath: {type: DirectoryorCreate}}]}
  fails: apply
  says: ['Unsupported value: "DirectoryorCreate"']
  rule: pod-invalid
- name: port-name-too-long
  base: csi
  containers: {liveness: {ports: [{name: liveness-metrics, containerPort: <port2>}]}}
  fails: apply
  says: [must be no more than 15 characters]
  rule: pod-invalid
- name: request-over-limit
  base: csi
  containers: {driver: {resources: {requests: {memory: 200Mi}, limits: {memory: 100Mi}}}}
  fails: apply
  says: [must be less than or equal to memory limit]
  rule: pod-invalid
- name: number-as-value
  base: csi
  containers: {driver: {env: [{name: LEVEL, value: 5}]}}
  fails: apply
  says: [cannot unmarshal number]
  rule: pod-invalid
- name: baseline-enforced
  base: csi
  namespace_labels: {pod-security.kubernetes.io/enforce: baseline}
  fails: apply
  says: ["FailedCreate: .*violates PodSecurity"]
  rule: pod-not-admitted
- name: account-misspelt
  base: csi
  objects: [{apiVersion: v1, kind: ServiceAccount, metadata: {name: plugin-account}}]
  pod: {serviceAccountName: plugin-acount}
  fails: apply
  says: ['FailedCreate: .*serviceaccount "plugin-acount" not found']
  not_judged: apply
  rule: service-account-missing
  covers: serviceAccountName
- name: priority-class-misspelt
  base: csi
  pod: {priorityClassName: system-node-critcal}
  fails: apply
  says: ["FailedCreate: .*no PriorityClass with name system-node-critcal"]
  covers: priorityClassName
- name: selector-in-capitals
  base: csi
  pod: {nodeSelector: {kubernetes.io/os: Linux}}
  fails: apply
  says: ["pods desired: 0"]
  rule: no-node-matches
- name: affinity-in-capitals
  pod:
    affinity:
      nodeAffinity:
        requiredDuringSchedulingIgnoredDuringExecution:
          nodeSelectorTerms:
            - matchExpressions: [{key: kubernetes.io/os, operator: In, values: [Linux]}]
  fails: apply
  says: ["pods desired: 0"]
  rule: no-node-matches
  covers: affinity nodeAffinity
