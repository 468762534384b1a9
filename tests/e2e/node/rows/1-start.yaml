# Containers that do not start, stay up or become ready, and plugins that do not register.
# The slow rows come first, so that they wait beside the others.
- name: registrar-user
  base: csi
  containers: {registrar: {securityContext: {runAsUser: 1000}}}
  fails: start register
  says: ["registrar/0: connect: Permission denied", "registrar/0: context deadline exceeded"]
  stand_ins: true
  one_id: fails
- name: registrar-image-user
  base: csi
  images: {registrar: {config: {User: "1000"}}}
  fails: start register
  says: ["registrar/0: connect: Permission denied", "registrar/0: context deadline exceeded"]
  one_id: fails
- name: registrar-without-dac-override
  base: csi
  pod:
    initContainers:
      - name: prepare
        command: [chown, "1000", /csi, /data]
        volumeMounts: [{name: socket, mountPath: /csi}, {name: data, mountPath: /data}]
  containers:
    driver: {securityContext: {runAsUser: 1000}}
    registrar: {securityContext: {privileged: null, capabilities: {drop: [ALL]}}}
  fails: start register
  says: ["registrar/0: connect: Permission denied", "registrar/0: context deadline exceeded"]
  one_id: agrees
- name: liveness-user
  base: csi
  containers:
    driver: {livenessProbe: &impatient {periodSeconds: 1, failureThreshold: 10}}
    liveness: {securityContext: {runAsUser: 1000}}
  fails: start
  registers: true
  says: ["liveness/0: connect: Permission denied", &killed driver failed liveness probe]
  stand_ins: true
  one_id: fails
- name: liveness-wrong-port
  base: csi
  containers: {driver: {livenessProbe: {<<: *impatient, httpGet: {port: <port2>}}}}
  fails: start
  registers: true
  says: [connection refused, *killed]
  rule: probe-failed
  covers: livenessProbe httpGet port periodSeconds failureThreshold
- name: liveness-wrong-path
  base: csi
  containers: {driver: {livenessProbe: {<<: *impatient, httpGet: {path: /health}}}}
  fails: start
  registers: true
  says: ["statuscode: 404", *killed]
  rule: probe-failed
  covers: path
- name: liveness-wrong-scheme
  pod: {hostNetwork: true}
  containers:
    device:
      args: ["--http-endpoint=:<port>"]
      livenessProbe: {<<: *impatient, httpGet: {path: /healthz, port: <port>, scheme: HTTPS}}
  fails: start
  says: [HTTP response to HTTPS client, device failed liveness probe]
  rule: probe-failed
  covers: scheme
- name: liveness-timeout
  containers:
    device:
      livenessProbe:
        {exec: {command: [sleep, "5"]}, timeoutSeconds: 1, periodSeconds: 1, failureThreshold: 2}
  fails: start
  says: [timed out, device failed liveness probe]
  rule: probe-failed
  covers: timeoutSeconds
- name: startup-probe-fails
  containers:
    device: {startupProbe: {exec: {command: ["false"]}, periodSeconds: 1, failureThreshold: 3}}
  fails: start
  says: [device failed startup probe]
  rule: probe-failed
- name: readiness-wrong-path
  base: csi
  containers: {driver: {readinessProbe: {httpGet: {path: /ready, port: health}, periodSeconds: 1}}}
  fails: start
  registers: true
  says: ["Readiness probe failed: .*statuscode: 404"]
  covers: readinessProbe
- name: sidecars-share-a-port
  base: csi
  containers: {registrar: {args: ["--http-endpoint=:<port>"]}}
  fails: start
  says: ["listen: Address already in use"]
  rule: port-conflict
  stand_ins: true
- name: container-path-advertised
  base: csi
  containers: {registrar: {args: [--kubelet-registration-path=/csi/csi.sock]}}
  fails: register
  says: ["registrar/0: refused: .*no such file or directory"]
  stand_ins: true
- name: device-folder-read-only
  containers: {device: {volumeMounts: [{name: sockets, readOnly: true}]}}
  fails: register
  says: ["bind: Read-only file system"]
- name: state-on-read-only-root
  base: csi
  containers: {driver: {args: [--state-dir=/state], securityContext: {readOnlyRootFilesystem: true}}}
  fails: start
  says: ["mkdir: Read-only file system"]
  covers: readOnlyRootFilesystem
- name: program-not-executable
  base: csi
  images: {driver: {files: {/bin/driver: {mode: 0644}}}}
  fails: start
  says: ['exec: \\?"/bin/driver\\?": permission denied']
- name: program-missing
  containers: {device: {command: [/bin/absent]}}
  fails: start
  says: ["/bin/absent: no such file or directory"]
- name: socket-folder-must-exist
  base: csi
  pod: {volumes: [{name: socket, hostPath: {type: Directory}}]}
  fails: start
  says: [&no-directory "hostPath type check failed: .* is not a directory"]
  rule: mount-failed
- name: data-folder-must-exist
  base: csi
  pod: {volumes: [{name: data, hostPath: {type: Directory}}]}
  fails: start
  says: [*no-directory]
  not_judged: start
- name: host-path-of-another-type
  pod: {volumes: [{name: sockets, hostPath: {type: File}}]}
  fails: start
  says: ["hostPath type check failed: .* is not a file"]
  rule: mount-failed
- name: init-container-fails
  pod: {initContainers: [{name: prepare, command: [sh, -c, echo giving up; exit 3]}]}
  fails: start
  says: ["prepare/1: giving up"]
- name: post-start-fails
  containers: {device: {lifecycle: {postStart: {exec: {command: ["false"]}}}}}
  fails: start
  says: [FailedPostStartHook]
  rule: poststart-failed
- name: tcp-hook
  containers: {device: {lifecycle: {postStart: {tcpSocket: {port: 80}}}}}
  fails: start
  says: [FailedPostStartHook]
  rule: poststart-failed
  covers: tcpSocket
- name: key-missing
  objects: [{apiVersion: v1, kind: ConfigMap, metadata: {name: settings}, data: {a: b}}]
  containers: {device: {env: [{name: A, valueFrom: {configMapKeyRef: {name: settings, key: c}}}]}}
  fails: start
  says: [couldn't find key c in ConfigMap]
  rule: container-not-created
- name: mount-without-privilege
  containers: {device: {command: [sh, -ec, 'mount -t tmpfs none /tmp; exec device "$@"', sh]}}
  fails: start
  says: ["mount: permission denied"]
