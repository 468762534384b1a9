# Nothing above info may be said of these, in this phase or in any later one.
- name: sound-csi
  steps:
    - plugin: {base: csi}
    - see: in the CSINode
    - user: {uses: pv}
    - user: {uses: inline, name: inline}
    - see: [pod user is Running, pod inline is Running]
- name: sound-device
  steps:
    - plugin:
        base: device
        containers:
          device:
            command: [/bin/devices, example.com/<row>=2, example.com/<row>.audio=0, example.com/<row>.video=0]
            args: null
    - see: [<row> has 2 of 2, audio has 0 of 0, video has 0 of 0]
    - user: {uses: device}
    - see: user is ready
  rows: 3
- name: sound-dra
  steps:
    - plugin: {base: dra}
    - see: [<row>.example.com has a slice of 2, '"plugin_registered": true']
    - user: {uses: claim}
    - see: [pod user is Running, NodePrepareResources]
# The pod has a volume of a healthy driver too.
- name: lacks-configmap
  steps:
    - plugin: {base: fake}
    - see: in the CSINode
    - user: {uses: inline, spec: {volumes: [{name: settings, configMap: {name: absent}}], containers: [{name: user, volumeMounts: [{name: settings, mountPath: /settings}]}]}}
    - see: 'FailedMount x([2-9]|\d\d).*configmap "absent" not found'
- name: came-late
  steps:
    - apply:
        - apiVersion: storage.k8s.io/v1
          kind: CSIDriver
          metadata: {name: <row>.example.com}
          spec: {attachRequired: false, volumeLifecycleModes: [Persistent, Ephemeral]}
    - user: {uses: pv}
    - see: FailedMount.*not found in the list of registered CSI drivers
    - plugin: {base: fake}
    - see: pod user is Running
# Its capacity falls to 0 when a kubelet restarts, before the crowd. Until then, a device plugin
# that crashes could be the resource's.
- name: was-uninstalled
  expect: example.com/was-uninstalled
  steps:
    - plugin: {base: device}
    - see: <row> has 2 of 2
    - run: kubectl delete daemonset plugin
    - see: [<row> has 0 of, "pods: 0"]
  rows: 0
  finds:
    - {rule: expected-missing, when: expect, never: [keeps exiting]}
# The view `debug-pod` runs in this pod.
- name: node-debugger
  steps:
    - debugger: {}
    - see: pid \d+
