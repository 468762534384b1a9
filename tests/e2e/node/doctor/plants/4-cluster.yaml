# Other nodes, which exist only as objects. Their taint keeps off each plugin that lacks the toleration.
- name: half-rolled-out
  steps:
    - apply:
        - apiVersion: v1
          kind: Node
          metadata: {name: other, labels: {kubernetes.io/os: linux}}
          spec: {taints: [{key: node-role.kubernetes.io/control-plane, effect: NoSchedule}]}
    - run: |
        kubectl patch node other --subresource=status -p '{"status": {
          "conditions": [{"type": "Ready", "status": "True"}], "capacity": {"pods": "9"}, "allocatable": {"pods": "9"},
          "nodeInfo": {"kubeletVersion": "v1.34.3", "operatingSystem": "linux", "kubeProxyVersion": "v1.34.3"}}}'
        kubectl annotate node other volumes.kubernetes.io/controller-managed-attach-detach=true
    - plugin: &tolerant
        base: fake
        workload: {spec: {updateStrategy: {type: OnDelete}}}
        pod: {tolerations: [{key: node-role.kubernetes.io/control-plane}]}
    - see: ["pods: 2", in the CSINode, pod on other]
    - run: |
        uid=$(kubectl get node other -o 'jsonpath={.metadata.uid}')
        kubectl create -f - <<END
        apiVersion: storage.k8s.io/v1
        kind: CSINode
        metadata: {name: other, ownerReferences: [{apiVersion: v1, kind: Node, name: other, uid: $uid}]}
        spec: {drivers: [{name: <row>.example.com, nodeID: other}, {name: cloned-id.example.com, nodeID: node-1}]}
        END
        kubectl patch $(kubectl get pods --field-selector=spec.nodeName=other -o name) --subresource=status -p '{"status": {
          "phase": "Running", "conditions": [{"type": "Ready", "status": "True"}],
          "containerStatuses": [{"name": "fake", "ready": true, "restartCount": 0, "image": "", "imageID": "",
            "state": {"running": {"startedAt": "2026-01-01T00:00:00Z"}}}]}}'
    - plugin:
        <<: *tolerant
        containers: {fake: {args: [--fault=crash], env: [{name: PASSWORD, value: canary-of-the-new-pod}]}}
    - run: kubectl delete pods --field-selector=spec.nodeName=$NODE --wait=false
    - see: "fake has restarted [2-9]"
  finds:
    - {rule: crash-looping, says: [crashing on purpose, rollout, --fault=crash, PASSWORD], fix: [rollout undo], never: [canary]}
    - {rule: kube-proxy-version, severity: info, subject: Node/other}
# The other node's CSINode, above, has this driver with the same ID.
- name: cloned-id
  steps:
    - plugin: {base: fake}
    - see: [in the CSINode, fake is ready]
  finds: [{rule: node-id-shared, severity: warning, says: ['"node-1" is the ID of other, real']}]
- name: no-network
  steps:
    - apply: [{apiVersion: v1, kind: Node, metadata: {name: third}, spec: {taints: [{key: node.kubernetes.io/not-ready, effect: NoSchedule}]}}]
    - run: |
        kubectl patch node third --subresource=status -p '{"status": {"conditions": [{"type": "Ready", "status": "False",
          "reason": "KubeletNotReady", "message": "cni plugin not initialized", "lastTransitionTime": "2026-01-01T00:00:00Z"}]}}'
  finds: [{rule: node-not-ready, severity: warning, subject: Node/third, says: [cni plugin not initialized]}]
