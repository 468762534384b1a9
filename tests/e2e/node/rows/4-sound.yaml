# Changes that do no harm.
- name: csi
  base: csi
  logs: [answered /healthz with 200]
  covers: apiVersion kind metadata spec template containers name args volumes hostNetwork
- name: device
  one_id: agrees
- name: deployment
  workload: {kind: Deployment}
  covers: apiVersion kind metadata spec template
- name: tolerations
  base: csi
  pod: {tolerations: [{operator: Exists}], priorityClassName: system-node-critical, os: {name: linux}}
  stand_ins: true
  covers: os name
- name: read-only-root
  base: csi
  containers:
    driver: &read-only {securityContext: {readOnlyRootFilesystem: true}}
    registrar: *read-only
    liveness: *read-only
  stand_ins: true
- name: sidecars-drop-capabilities
  base: csi
  containers:
    registrar: {securityContext: {privileged: null, capabilities: {drop: [ALL]}}}
    liveness: &no-capabilities {securityContext: {capabilities: {drop: [ALL]}}}
  stand_ins: true
  one_id: agrees
- name: device-drops-capabilities
  containers: {device: *no-capabilities}
  one_id: agrees
- name: baseline-warned
  base: csi
  namespace_labels: {pod-security.kubernetes.io/warn: baseline}
  says: [would violate PodSecurity]
- name: entrypoint-mounts
  base: csi
  containers: {driver: {command: [sh, -ec, 'mount -t tmpfs none /data; exec driver "$@"', sh]}}
  covers: command privileged
- name: device-of-the-node
  pod: {volumes: [{name: dev, hostPath: {path: /dev}}]}
  containers:
    device:
      command: [sh, -ec, 'test -c /dev/zero; exec device "$@"', sh]
      securityContext: {privileged: true}
      volumeMounts: [{name: dev, mountPath: /dev}]

# These register, but no volume would reach a pod. volumes.yaml has the stage `serve`.
- name: propagation-dropped
  base: csi
  containers: {driver: {volumeMounts: [{name: pods, mountPropagation: null}]}}
  rule: pods-mount
- name: sys-admin-for-privileged
  base: csi
  containers:
    driver:
      securityContext: {privileged: null, capabilities: {add: [SYS_ADMIN]}}
      volumeMounts: [{name: pods, mountPropagation: HostToContainer}, {name: staging, mountPropagation: HostToContainer}]
  rule: pods-mount
- name: pods-unmounted
  base: csi
  containers: {driver: {volumeMounts: [{name: pods, drop: true}]}}
  rule: pods-mount
- name: pods-elsewhere
  base: csi
  containers: {driver: {volumeMounts: [{name: pods, mountPath: /pods}]}}
  rule: pods-mount
  cannot_serve: true
- name: pods-read-only
  base: csi
  containers: {driver: {volumeMounts: [{name: pods, readOnly: true}]}}
  rule: pods-mount
- name: no-mount-program
  base: csi
  images: {driver: {without: [/bin/mount]}}
