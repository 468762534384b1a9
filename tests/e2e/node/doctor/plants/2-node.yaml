# Faults of the whole node, beside the healthy plugins. Each is undone after its phase.
- name: half-cordoned
  phase: objects
  steps:
    - run: kubectl taint node $NODE node.kubernetes.io/unschedulable:NoSchedule
  undo:
    - run: kubectl taint node $NODE node.kubernetes.io/unschedulable-
  finds: [{rule: cordon-mismatch, severity: warning, subject: Node/real, says: [taint], fix: [kubectl cordon]}]
- name: attaches-itself
  phase: objects
  steps:
    - plugin: {base: fake, driver: {attachRequired: true}}
    - see: [in the CSINode, fake is ready]
    - run: kubectl annotate node $NODE volumes.kubernetes.io/controller-managed-attach-detach-
  undo:
    - run: |
        kubectl annotate node $NODE volumes.kubernetes.io/controller-managed-attach-detach=true
        kubectl delete daemonset csi
    - see: ["pods: 0", unlisted]
  finds: [{rule: kubelet-attach-detach, subject: Node/real, says: [<row>.example.com], fix: [enableControllerAttachDetach]}]

- name: socket-of-kubelet
  phase: no-socket
  steps:
    - run: rm /var/lib/kubelet/device-plugins/kubelet.sock
  undo: &restart
    - call: stop_kubelet
    - call: start_kubelet
    - see: &restored
        - "CSINode: (.*(sound-csi|came-late|lacks-configmap)){3}"
        - sound-device has 2 of 2
        - sound-dra.example.com has a slice
  finds: [{rule: kubelet-socket-dead, when: node, subject: kubelet.sock, says: [does not exist], fix: [Restart the kubelet]}]

- name: wrong-node-name
  phase: no-node
  flags: [--node-name=typo]
  steps: []
  undo: [see: node Ready=True]
  finds:
    - {rule: node-missing, when: node admin, subject: Node/typo, fix: [--node-name]}
    - {rule: unknown, severity: warning, when: kubelet, subject: ^Node/typo, says: [forbidden], is_unjudged: true}
    - {rule: unknown, severity: warning, when: kubelet, subject: CSINode/typo, says: [forbidden]}

- name: csinode-deleted
  phase: no-csinode
  steps:
    - run: kubectl delete csinode $NODE
  undo: *restart
  finds: [{rule: csinode-owner, subject: Node/real, says: [does not exist], fix: [Restart the kubelet]}]

- name: runtime-killed
  phase: no-runtime
  steps:
    - call: stop_runtime
    - see: node Ready=False.*container runtime is down
  undo:
    - call: start_runtime
    - see: node Ready=True
  finds:
    - {rule: runtime-down, when: node, subject: runtime, says: [containerd.sock], fix: &start-it [Start the container runtime]}
    - {rule: runtime-down, when: cluster, subject: Node/real, says: [container runtime is down], fix: *start-it}

- name: kubelet-killed
  phase: no-kubelet
  flags: [--node-name=real]  # no kubelet is there to tell that it is not the host name
  steps:
    - call: stop_kubelet
    - call: start_node_controller
    - see: [node Ready=Unknown, "taints: .*unreachable"]
    - call: stop_node_controller
  undo:
    - run: kubectl patch node $NODE -p '{"spec":{"taints":null}}'
    - call: start_kubelet
    - see: *restored
  finds:
    - {rule: kubelet-down, when: node, subject: kubelet, fix: [Start the kubelet]}
    - {rule: kubelet-down, severity: warning, when: cluster, subject: Node/real, fix: [Start the kubelet], is_unjudged: true}
