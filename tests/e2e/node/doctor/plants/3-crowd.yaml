# Faults of single plugins, all at once.

# The first container to fail is the cause.
- name: image-missing
  steps:
    - plugin: {base: csi, pod: &no-sidecar {containers: [{name: liveness, drop: true}]}, containers: {driver: {image: example.com/absent/driver:1.0, livenessProbe: null}}}
    - see: [driver is .*(ErrImagePull|ImagePullBackOff), &gave-up "registrar has restarted [1-9]"]
  breaks: pod
  finds:
    - rule: pod-not-running
      says: [container driver, example.com/absent/driver:1.0]
      fix: [image's name or tag]
      never: [registrar keeps exiting]
- name: driver-exits
  steps:
    - plugin:
        base: csi
        containers: {driver: {args: [--state-dir=/state], securityContext: {readOnlyRootFilesystem: true}}}
    - see: ["driver has restarted [2-9]", *gave-up]
  breaks: pod
  finds: [{rule: crash-looping, says: [driver keeps exiting, Read-only file system], never: [registrar keeps exiting]}]
- name: registrar-user
  steps:
    - plugin: {base: csi, pod: *no-sidecar, containers: {driver: &unprobed {livenessProbe: null}, registrar: {securityContext: {runAsUser: 1000}}}}
    - see: "registrar has restarted [2-9]"
  breaks: pod
  finds: [{rule: crash-looping, says: [registrar runs as user 1000, socket], fix: ["runAsUser: 0 for registrar"], never: [refusal]}]
- name: wrong-health-path
  steps:
    - plugin: {base: csi, containers: {driver: {livenessProbe: {periodSeconds: 1, failureThreshold: 10, httpGet: {path: /health}}}}}
    - see: ["statuscode: 404", "driver has restarted [2-9]", in the CSINode]
  breaks: pod
  finds:
    - {rule: crash-looping, when: admin, says: [container driver, livenessProbe, "statuscode: 404"], fix: [probe]}
    - {rule: crash-looping, when: kubelet, says: [container driver, livenessProbe], fix: [probe]}
- name: old-registrar
  steps:
    - plugin:
        base: csi
        pod: *no-sidecar
        images: {registrar: {tag: v2.11.0, config: {Env: [HEALTHY_FOR=1]}}}
        containers:
          driver: *unprobed
          registrar:
            args: ["--http-endpoint=:<port2>"]
            livenessProbe: {httpGet: {path: /healthz, port: <port2>}, periodSeconds: 1, failureThreshold: 10}
    - see: ["statuscode: 500", "registrar has restarted [2-9]"]
  breaks: pod
  finds: [{rule: crash-looping, says: [livenessProbe, v2.11.0, /healthz], fix: [v2.11.1]}]
- name: right-denied
  steps:
    - plugin:
        base: csi
        pod: *no-sidecar
        containers:
          driver:
            <<: *unprobed
            command: [/bin/cloud]
            env:
              - {name: KUBERNETES_SERVICE_HOST, value: 127.0.0.1}
              - {name: KUBERNETES_SERVICE_PORT, value: "6443"}
              - {name: NODE_NAME, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
    - see: ["refused: .*is forbidden", "registrar has restarted [2-9]"]
  breaks: pod
  finds: [{rule: crash-looping, says: [cannot get resource "nodes"], fix: [ServiceAccount <row>/default, get nodes]}]
- name: path-in-container
  steps:
    - plugin: {base: csi, pod: *no-sidecar, containers: {driver: *unprobed, registrar: {args: [--kubelet-registration-path=/csi/csi.sock]}}}
    - see: ["refused: .*no such file", "registrar has restarted [2-9]"]
  breaks: pod
  finds: [{rule: crash-looping, says: ["/csi/csi.sock: connect: no such file"], fix: [--kubelet-registration-path]}]
- name: device-exits
  steps:
    - plugin: {base: device, containers: {device: {command: [sh, -c, "echo cannot load libwidget.so; exit 3"]}}}
    - see: "device has restarted [2-9]"
  breaks: pod
  finds: [{rule: crash-looping, says: [status 3, cannot load libwidget.so]}]
- name: device-user
  steps:
    - plugin: {base: device, pod: {securityContext: {runAsUser: 1000}}}
    - see: ["bind: Permission denied", device is settled]
  breaks: socket
  finds: [{rule: no-devices, says: ["bind: Permission denied"], fix: ["runAsUser: 0"]}]
- name: not-admitted
  steps:
    - plugin: {base: csi, namespace_labels: {pod-security.kubernetes.io/enforce: baseline}}
    - see: FailedCreate.*violates PodSecurity
  rows: 0
  finds: [{rule: pod-unscheduled, when: cluster, says: [violates PodSecurity], never: [toleration]}]

# Sockets.
- name: lost-socket
  steps:
    - plugin: {base: csi, pod: *no-sidecar, containers: {driver: *unprobed}}
    - see: in the CSINode
    - run: rm /var/lib/kubelet/plugins_registry/<row>.example.com-reg.sock
    - see: [unlisted, registrar is settled]
  breaks: socket
  finds:
    - {rule: socket-unlinked, when: node, says: [registrar, deleted], fix: [Restart the plugin's pod]}
    - {rule: not-published, when: cluster, fix: [socket was deleted]}
- name: lost-endpoint
  steps:
    - plugin: {base: csi, pod: *no-sidecar, containers: {driver: {<<: *unprobed, args: [--fault=no-recreate]}}}
    - see: in the CSINode
    - run: rm /var/lib/kubelet/plugins/<row>/csi.sock
  breaks: endpoint
  finds: [{rule: endpoint-dead, when: node, says: [csi.sock, was deleted], fix: [Restart the plugin's pod]}]
- name: got-sigstop
  steps:
    - plugin: {base: csi, pod: *no-sidecar, containers: {driver: *unprobed}}
    - see: [in the CSINode, driver is ready]
    - signal: {driver: SIGSTOP}
  breaks: endpoint
  finds: [{rule: endpoint-dead, when: node, says: [driver, suspended], fix: [SIGCONT]}]
- name: k0s-paths
  steps:
    - plugin:
        base: csi
        pod:
          <<: *no-sidecar
          volumes:
            - {name: socket, hostPath: {path: /var/lib/k0s/kubelet/plugins/<row>}}
            - {name: registry, hostPath: {path: /var/lib/k0s/kubelet/plugins_registry, type: DirectoryOrCreate}}
            - {name: pods, hostPath: {path: /var/lib/k0s/kubelet/pods, type: DirectoryOrCreate}}
            - {name: staging, hostPath: {path: /var/lib/k0s/kubelet/plugins/kubernetes.io/csi}}
        containers:
          driver:
            <<: *unprobed
            volumeMounts:
              - {name: pods, mountPath: /var/lib/k0s/kubelet/pods}
              - {name: staging, mountPath: /var/lib/k0s/kubelet/plugins/kubernetes.io/csi}
          registrar: {args: [--kubelet-registration-path=/var/lib/k0s/kubelet/plugins/<row>/csi.sock]}
    - see: registrar is settled
  breaks: socket
  finds:
    - {rule: wrong-root, when: node, says: [/var/lib/k0s/kubelet, watches /var/lib/kubelet], fix: [hostPath]}
    - {rule: not-published, when: cluster, fix: [hostPath]}
- name: blank-id
  steps:
    - plugin: {base: fake, containers: {fake: {args: [--fault=empty-node-id]}}}
    - see: [driverNodeID must not be empty, fake is settled]
  breaks: api
  finds: [{rule: not-published, says: [driverNodeID must not be empty], fix: [Return an ID]}]
- name: dra-too-old
  steps:
    - plugin: {base: dra, containers: {dra: {args: [--fault=bad-version]}}}
    - see: ['"error": ".*version', dra is settled]
  breaks: api
  finds: [{rule: not-registered, when: node, says: [invalid supported gRPC versions], fix: [v1.DRAPlugin]}]
- name: sick-devices
  steps:
    - plugin:
        base: device
        containers: {device: {args: [--fault=unhealthy-devices]}}
    - see: [<row> has 0 of 1, device is settled]
  breaks: api
  finds: [{rule: nothing-allocatable, says: [allocatable], fix: [health]}]
- name: empty-slice
  steps:
    - plugin: {base: dra, containers: {dra: {args: ['--settings={"devices": []}']}}}
    - see: [<row>.example.com has a slice of 0, dra is settled]
  breaks: api
  finds: [{rule: no-slices, severity: warning, says: [no device]}]
- name: never-publishes
  steps:
    - plugin: {base: dra, containers: {dra: {args: [--fault=no-slices]}}}
    - see: ['"plugin_registered": true', dra is settled]
  breaks: api
  finds: [{rule: no-slices, severity: warning, says: [no ResourceSlice], fix: [write ResourceSlices]}]

# Plugins that are registered, and do not serve their pods.
- name: backend-gone
  steps:
    - plugin: {base: fake, containers: {fake: {args: [--fault=needs-backend]}}}
    - see: in the CSINode
    - user: {uses: pv}
    - see: 'FailedMount x([3-9]|\d\d).*no such host'
  breaks: pods
  finds: [{rule: mount-failing, says: [<row>/user, "storage.example.com: no such host"], fix: [driver's error]}]
- name: inline-refused
  steps:
    - plugin: {base: fake, containers: {fake: {args: [--fault=needs-mount-program]}}}
    - see: in the CSINode
    - user: {uses: inline}
    - see: 'FailedMount x([3-9]|\d\d).*executable file not found'
  breaks: pods
  finds: [{rule: mount-failing, says: [<row>/user, executable file not found], fix: [driver's error]}]
- name: lacks-secret
  steps:
    - plugin: {base: fake}
    - see: in the CSINode
    - user: {uses: pv, pv: {csi: {nodePublishSecretRef: {name: absent}}}}
    - see: 'FailedMount x([3-9]|\d\d).*secrets "absent"'
  finds: [{rule: pod-waiting, severity: warning, says: [<row>/user, '"absent"'], fix: [Secret]}]
# No attacher runs, so the step writes what one would.
- name: disk-busy
  steps:
    - plugin: {base: fake, driver: {attachRequired: true}}
    - see: in the CSINode
    - user: {uses: pv}
    - see: a VolumeAttachment
    - run: |
        name=csi-$(printf %s "handle<row>.example.com$NODE" | sha256sum | cut -c-64)
        error='{"message": "rpc error: code = Internal desc = the disk is in another zone"}'
        kubectl patch volumeattachment $name --subresource=status --type=merge -p "{\"status\": {\"attachError\": $error}}"
    - see: 'FailedAttachVolume x([3-9]|\d\d).*another zone'
  breaks: pods
  finds:
    - {rule: attach-failing, when: admin, says: [<row>/user, the disk is in another zone], fix: [controller]}
    - {rule: unknown, severity: info, when: kubelet, subject: Events, says: [forbidden]}
    - {rule: unknown, severity: warning, when: kubelet, says: [over 3 minutes, forbidden], is_late: true}
- name: cannot-give
  steps:
    - plugin: {base: device, containers: {device: {args: [--fault=failing-allocate]}}}
    - see: <row> has 2 of 2
    - user: {uses: device}
    - see: pod user is Failed UnexpectedAdmissionError
  breaks: pods
  finds: [{rule: allocation-failing, says: [<row>/user, Allocate fails on purpose], fix: [plugin's log]}]
- name: bad-claims
  steps:
    - plugin: {base: dra, containers: {dra: {args: [--fault=failing-claim]}}}
    - see: [<row>.example.com has a slice of 2, '"plugin_registered": true']
    - user: {uses: claim}
    - see: FailedPrepareDynamicResources.*fails on purpose
  breaks: pods
  finds: [{rule: prepare-failing, says: [<row>/user, the claim fails on purpose], fix: [driver's error]}]
- name: private-mounts
  steps:
    - plugin: {base: fake, containers: {fake: {volumeMounts: [{name: pods, mountPropagation: null}]}}}
    - see: in the CSINode
    - user: {uses: pv}
    - see: pod user is Running
  breaks: pods
  finds:
    - {rule: volume-not-mounted, when: node, says: [<row>/user, node's disk], fix: [pods directory, Bidirectional]}
    - {rule: pods-mount, severity: warning, when: cluster, fix: [Bidirectional]}
# The step leaves what a driver does that publishes after a reboot, and has not staged again.
- name: bare-staging
  steps:
    - plugin: {base: fake}
    - see: in the CSINode
    - user: {uses: pv}
    - see: pod user is Running
    - run: |
        cd /var/lib/kubelet
        staging=$(echo plugins/kubernetes.io/csi/<row>.example.com/*/globalmount)
        target=$(echo pods/*/volumes/kubernetes.io~csi/<row>/mount)
        umount $target $staging
        mount --bind $staging $target
    - signal: {user: SIGKILL}
    - see: [user has restarted 1 times, user is ready]
  breaks: pods
  finds: [{rule: volume-not-mounted, when: node, says: [<row>/user, staging directory, node's disk], fix: [stage the volume again]}]

# Names and sockets that do not match.
- name: two-installs
  steps:
    - plugin: {base: csi, pod: *no-sidecar, containers: {driver: {<<: *unprobed, args: [--fault=no-recreate]}}}
    - see: in the CSINode
    - plugin:
        base: csi
        workload: {metadata: {name: second}, spec: {selector: {matchLabels: {app: second}}, template: {metadata: {labels: {app: second}}}}}
        pod:
          <<: *no-sidecar
          # So that the second registrar cannot reach the first driver.
          initContainers: [{name: clean, command: [rm, /csi/csi.sock], volumeMounts: [{name: socket, mountPath: /csi}]}]
        containers: {driver: {<<: *unprobed, ports: null, args: [--drivername=<row>.second.example.com]}}
    - see: "CSINode: .*<row>.second"
  rows: 2
  breaks: endpoint
  finds:
    - {rule: endpoint-shared, when: node, says: [<row>.example.com, <row>.second.example.com], fix: [its own directory]}
    - {rule: socket-shared, when: cluster, says: [plugins/<row>/csi.sock], fix: [its own directory]}
# The old registrar is stopped, so that it is killed and leaves its socket.
- name: new-name
  steps:
    - plugin: &hasty
        base: csi
        pod:
          <<: *no-sidecar
          terminationGracePeriodSeconds: 1
          volumes: [{name: socket, hostPath: {path: /var/lib/kubelet/plugins/<row>.example.com}}]
        containers:
          driver: *unprobed
          registrar: &in-its-folder {args: [--kubelet-registration-path=/var/lib/kubelet/plugins/<row>.example.com/csi.sock]}
    - see: [in the CSINode, registrar is ready]
    - signal: {registrar: SIGSTOP}
    - plugin:
        <<: *hasty
        containers: {driver: {<<: *unprobed, args: [--drivername=<row>.v2.example.com]}, registrar: *in-its-folder}
    - see: ["CSINode: .*<row>.v2", registrar is settled]
  rows: 2
  finds:
    - {rule: driver-renamed, when: node, says: [<row>.v2.example.com], fix: [old name]}
    - {rule: csidriver-name-mismatch, severity: warning, when: cluster, says: [named <row>.example.com]}
- name: served-in-registry
  steps:
    - plugin: {base: fake, containers: {fake: {args: [--fault=service-in-registry]}}}
    - see: [in the CSINode, fake is settled]
  rows: 2
  finds: [{rule: not-a-registration-socket, severity: warning, when: node, subject: plugins_registry/fake/csi.sock, fix: [under plugins/]}]
- name: never-calls
  steps:
    - plugin: {base: device, containers: {device: {args: [--fault=alpha-register]}}}
    - see: device is settled
  breaks: api
  finds:
    - {rule: no-devices, when: node, says: [kubelet is not connected], fix: [Register], never: [Its pod.*Its pod]}
    - {rule: no-devices, severity: info, when: cluster, says: [no resource]}
- name: left-a-socket
  steps:
    - plugin: {base: fake, containers: {fake: {args: [--fault=leave-socket]}}}
    - see: in the CSINode
    - run: kubectl delete daemonset csi
    - see: "pods: 0"
  breaks: socket
  finds: [{rule: stale-socket, when: node, says: [ghost-driver, the CSINode lists the driver], fix: [delete its dead socket]}]
# The step leaves what a driver does that stops while the kubelet is down.
- name: only-listed
  steps:
    - run: |
        entry='{"name": "<row>.example.com", "nodeID": "a"}'
        kubectl patch csinode $NODE -p "{\"spec\": {\"drivers\": [$entry]}}"
    - see: in the CSINode
  rows: 1
  breaks: socket
  finds: [{rule: ghost-driver, when: node, says: [has no socket], fix: [Start the driver]}]

# Claims and volumes.
- name: two-provisioners
  steps:
    - apply:
        - {apiVersion: v1, kind: Namespace, metadata: {name: <row>}}
        - apiVersion: v1
          kind: PersistentVolumeClaim
          metadata:
            name: data
            namespace: <row>
            annotations: {volume.kubernetes.io/storage-provisioner: a, volume.beta.kubernetes.io/storage-provisioner: b}
          spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Mi}}}
  finds: [{rule: beta-provisioner-annotation, severity: warning, when: admin, says: ['"a"', '"b"']}]
- name: old-ebs
  steps:
    - apply:
        - apiVersion: v1
          kind: PersistentVolume
          metadata: {name: <row>}
          spec: {accessModes: [ReadWriteOnce], capacity: {storage: 1Mi}, awsElasticBlockStore: {volumeID: v}}
  finds: [{rule: migrated-driver-missing, severity: warning, when: admin, says: [ebs.csi.aws.com], fix: [Install]}]
