# `VolumeRow`, in volume_table.py, explains the keys.

# The calls. Each row has a PersistentVolume and an inline volume.
- {name: calls-plain, compares_calls: true}
- name: calls-everything
  compares_calls: true
  driver: &pod-info
    podInfoOnMount: true
    tokenRequests: [{audience: vault}, {audience: "", expirationSeconds: 600}]
  pv:
    mountOptions: [noatime, "vers=4.1"]
    csi:
      fsType: xfs
      volumeAttributes: {share: /exports/a, empty: ""}
      nodeStageSecretRef: {name: stage, namespace: <row>}
      nodePublishSecretRef: {name: publish, namespace: <row>}
  inline: {fsType: ext4, volumeAttributes: {size: 1Mi}, nodePublishSecretRef: {name: publish}}
- name: calls-read-only
  compares_calls: true
  pv: {accessModes: [ReadOnlyMany, ReadWriteOnce]}
  claim: {readOnly: true}
  inline: {readOnly: true}
- name: calls-unstaged
  compares_calls: true
  settings: {stages: false}
  driver: *pod-info
  pv: {accessModes: [ReadWriteMany], csi: {readOnly: true, nodeStageSecretRef: {name: stage, namespace: <row>}}}
- {name: calls-one-pod, compares_calls: true, pv: &one-pod {accessModes: [ReadWriteOncePod]}}
- {name: calls-multi-one-pod, compares_calls: true, settings: {multi_writer: true}, pv: *one-pod}
- name: calls-multi-attached
  compares_calls: true
  settings: {multi_writer: true}
  driver: {attachRequired: true}
  has_attacher: true

# Healthy drivers.
- {name: staged}
- {name: unstaged, settings: {stages: false}}
- {name: inline, inline: {}}

# The faults.
- {name: failing-capabilities, fails: start, says: NodeGetCapabilities fails on purpose, rule: node-capabilities-failed}
- {name: unserved-publish, fails: start, says: code = Unimplemented, rule: volume-call-unimplemented}
- {name: crash-on-publish, fails: start, says: SetUp failed.*code = Unavailable, rule: volume-call-crashed}
- {name: needs-pod-info, fails: start, says: pod is unknown, rule: pod-info-missing}
- {name: needs-target, fails: start, says: "mount: No such file", rule: target-not-made}
- {name: needs-backend, fails: start, says: no such host, serve: not-judged}
- {name: needs-read-only, inline: {readOnly: true}}
- name: not-read-only
  faults: [needs-read-only]
  inline: {readOnly: false}
  fails: start
  says: must be read-only
  serve: not-judged
- {name: needs-mount-program, fails: start, says: executable file not found, rule: volume-call-denied}
- {name: flaky-publish, rule: volume-call-retried, check: volume-publish}
- {name: no-target, fails: write, rule: volume-not-mounted}
- {name: empty-target, fails: write, rule: volume-not-mounted}
- {name: strict-stage, fails: kubelet-restart, says: MountDevice failed.*already mounted, rule: volume-not-repeatable}
- {name: strict-publish, fails: kubelet-restart, says: SetUp failed.*already mounted, rule: volume-not-repeatable}
- {name: stack-mounts, fails: one-mount, rule: mounts-pile-up}
- {name: forgetful-stage, fails: second-pod, says: has not been staged, rule: volume-not-repeatable}
# CSI lets a driver refuse a second pod in this access mode.
- {name: single-writer, fails: second-pod, says: another pod has, rule: volume-not-shared, serve: passed}
# The data goes when containerd deletes the old container's files, which it does in its own time.
- {name: data-in-container, fails: second-pod later-pod, rule: volume-data-lost}
- {name: failing-unpublish, fails: end, says: NodeUnpublishVolume fails on purpose, rule: volume-cleanup-failed}
- {name: leave-mount, fails: end, says: still mounted by other references, rule: volume-cleanup-failed}
- {name: failing-unstage, fails: unstage, says: NodeUnstageVolume fails on purpose, rule: volume-cleanup-failed}
- {name: leave-target, rule: target-left-behind, check: volume-unpublish}
- {name: unpublish-once, rule: unpublish-not-repeatable, check: volume-unpublish}
- {name: wipe-on-unpublish, fails: later-pod, rule: volume-data-lost}
- {name: trust-state, fails: reboot, rule: volume-data-lost volume-not-mounted}
- {name: strict-unpublish, fails: end-in-reboot, says: not mounted, rule: volume-cleanup-failed}
# Another pod of the cluster might be the attacher, so `check` only warns.
- name: no-controller
  driver: {attachRequired: true}
  fails: start
  check: csi-node
  rule: attacher-missing
  serve: passed

# Mistakes in the manifest.
- name: propagation-dropped
  container: {volumeMounts: [{name: pods, mountPropagation: null}]}
  fails: write
  rule: volume-not-mounted
  also: pods-mount
- name: host-to-container
  container:
    securityContext: {privileged: null, capabilities: {add: [SYS_ADMIN]}}
    volumeMounts: [{name: pods, mountPropagation: HostToContainer}, {name: staging, mountPropagation: HostToContainer}]
  inline: {}
  fails: write
  rule: volume-not-mounted
  also: pods-mount staging-mount
- name: pods-unmounted
  container: {volumeMounts: [{name: pods, drop: true}]}
  fails: start
  says: &no-parent SetUp failed.*No such file
  rule: volume-call-denied
  also: pods-mount
- name: pods-elsewhere
  container: {volumeMounts: [{name: pods, mountPath: /pods}]}
  fails: start
  says: *no-parent
  rule: volume-call-denied
  also: pods-mount
- name: pods-read-only
  container: {volumeMounts: [{name: pods, readOnly: true}]}
  fails: start
  says: Read-only file system
  rule: volume-call-denied
  also: pods-mount
- name: staging-unmounted
  container: {volumeMounts: [{name: staging, drop: true}]}
  fails: start
  says: MountDevice failed.*No such file
  rule: volume-call-denied
  also: staging-mount
- name: staging-not-shared
  container: {volumeMounts: [{name: staging, mountPropagation: null}]}
  fails: second-pod
  says: nothing is staged
  rule: volume-not-repeatable
  also: staging-mount
- name: not-ephemeral
  driver: {volumeLifecycleModes: [Persistent]}
  inline: {}
  fails: start
  says: volume mode .+Ephemeral.+ not supported by driver
  rule: volume-mode-unsupported
  check: lint
- name: not-persistent
  driver: {volumeLifecycleModes: [Ephemeral]}
  fails: start
  says: volume mode .+Persistent.+ not supported by driver
  rule: volume-mode-unsupported
  check: lint
