# Plugins that work, and are then killed, stopped or upgraded.
- name: device-killed
  then: sigkill
  says: ["device/1: ListAndWatch"]
- name: surge-on-host-network
  base: csi
  workload: &surge
    spec: {updateStrategy: {type: RollingUpdate, rollingUpdate: {maxSurge: 1, maxUnavailable: 0}}}
  then: upgrade
  says: ["FailedScheduling: .*didn't have free ports"]
  rule: port-conflict
  covers: ports containerPort
- name: surge-on-host-port
  workload: *surge
  containers:
    device: {ports: [{containerPort: 80, hostPort: <port>, hostIP: 127.0.0.1, protocol: UDP}]}
  then: upgrade
  says: ["FailedScheduling: .*didn't have free ports"]
  rule: port-conflict
  covers: hostPort hostIP protocol
- name: surge-on-pod-network
  base: csi
  workload: *surge
  pod: {hostNetwork: null, containers: [{name: liveness, drop: true}]}
  containers:
    driver: {livenessProbe: null, ports: null}
    # So that the old pod stops only once the new one has registered, however busy the machine is.
    registrar:
      env: [{name: MARKER, value: /tmp/registered}]
      startupProbe:
        exec: {command: [test, -e, /tmp/registered]}
        periodSeconds: 1
        timeoutSeconds: 30
        failureThreshold: 120
  then: upgrade
  says: ["registrar/0: stopping on SIGTERM"]
  is_lost: true
  rule: upgrade-loses-socket
  covers: updateStrategy type rollingUpdate maxSurge
- name: image-stop-signal
  images: {device: {config: {StopSignal: SIGUSR1}}}
  containers: {device: {args: [--stop-signal=SIGUSR1]}}
  then: sigterm
  logs: [stopping on SIGUSR1]
- name: pre-stop-exec
  containers: {device: {lifecycle: {preStop: {exec: {command: [sh, -c, echo hook ran >/proc/1/fd/1]}}}}}
  then: sigterm
  logs: [hook ran, stopping on SIGTERM]
  covers: preStop
# On the node's network, a kubelet finds no address for a hook that names no host.
- name: pre-stop-http
  pod: {hostNetwork: true}
  containers:
    device:
      args: ["--http-endpoint=:<port>"]
      lifecycle: {preStop: {httpGet: {host: 127.0.0.1, path: /healthz/stop, port: <port>}}}
      startupProbe: {tcpSocket: {port: <port>}, periodSeconds: 1, failureThreshold: 120}
  then: sigterm
  logs: ['answered /healthz/stop with 200[\s\S]*stopping on SIGTERM']
  covers: httpGet tcpSocket port
- name: signal-ignored
  pod: {terminationGracePeriodSeconds: 2}
  containers: {device: {args: [--stop-signal=SIGUSR1]}}
  then: sigterm
  says: ['device/0: ListAndWatch[\s\S]*device/0: ListAndWatch']
  rule: sigterm-ignored
  covers: terminationGracePeriodSeconds
