# The sound workloads that rows change. A row's name takes the place of <row>, and two ports
# of its own those of <port> and <port2>. Each container gets the image of its name.
csi:
  apiVersion: apps/v1
  kind: DaemonSet
  metadata: {name: plugin, namespace: <row>}
  spec:
    selector: {matchLabels: {app: plugin}}
    template:
      metadata: {labels: {app: plugin}}
      spec:
        hostNetwork: true
        containers:
          - name: driver
            args:
              - --endpoint=unix:///csi/csi.sock
              - --drivername=<row>.example.com
              - --state-dir=/data/state
            securityContext: {privileged: true}
            ports: [{name: health, containerPort: <port>}]
            livenessProbe:
              httpGet: {path: /healthz, port: health}
              periodSeconds: 2
              timeoutSeconds: 30
              failureThreshold: 60
            volumeMounts:
              - {name: socket, mountPath: /csi}
              - {name: data, mountPath: /data}
              - {name: pods, mountPath: /var/lib/kubelet/pods, mountPropagation: Bidirectional}
              - &staging-mount
                name: staging
                mountPath: /var/lib/kubelet/plugins/kubernetes.io/csi
                mountPropagation: Bidirectional
          - name: registrar
            args:
              - --csi-address=/csi/csi.sock
              - --kubelet-registration-path=/var/lib/kubelet/plugins/<row>/csi.sock
            securityContext: {privileged: true}
            volumeMounts:
              - {name: socket, mountPath: /csi}
              - {name: registry, mountPath: /registration}
          - name: liveness
            args: [--csi-address=/csi/csi.sock, "--http-endpoint=:<port>"]
            volumeMounts: [{name: socket, mountPath: /csi}]
        volumes:
          - {name: socket, hostPath: {path: /var/lib/kubelet/plugins/<row>, type: DirectoryOrCreate}}
          - {name: data, hostPath: {path: /var/lib/<row>, type: DirectoryOrCreate}}
          - {name: registry, hostPath: {path: /var/lib/kubelet/plugins_registry, type: Directory}}
          - {name: pods, hostPath: {path: /var/lib/kubelet/pods, type: Directory}}
          - &staging
            name: staging
            hostPath: {path: /var/lib/kubelet/plugins/kubernetes.io/csi, type: DirectoryOrCreate}

# The driver of volumes.yaml. It registers by itself, since each container costs the node time.
fake:
  apiVersion: apps/v1
  kind: DaemonSet
  metadata: {name: csi, namespace: <row>}
  spec:
    selector: {matchLabels: {app: plugin}}
    template:
      metadata: {labels: {app: plugin}}
      spec:
        hostNetwork: true
        automountServiceAccountToken: false
        containers:
          - name: fake
            args: [csi, --root-dir=/var/lib/kubelet, --name=<row>.example.com]
            securityContext: {privileged: true}
            volumeMounts:
              - {name: socket, mountPath: /var/lib/kubelet/plugins/<row>.example.com}
              - {name: registry, mountPath: /var/lib/kubelet/plugins_registry}
              - {name: pods, mountPath: /var/lib/kubelet/pods, mountPropagation: Bidirectional}
              - *staging-mount
        volumes:
          - name: socket
            hostPath: {path: /var/lib/kubelet/plugins/<row>.example.com, type: DirectoryOrCreate}
          - {name: registry, hostPath: {path: /var/lib/kubelet/plugins_registry, type: Directory}}
          - {name: pods, hostPath: {path: /var/lib/kubelet/pods, type: Directory}}
          - *staging

# The DRA driver of doctor/. No Service leads to the API server, so the pod has its address.
dra:
  apiVersion: apps/v1
  kind: DaemonSet
  metadata: {name: plugin, namespace: <row>}
  spec:
    selector: {matchLabels: {app: plugin}}
    template:
      metadata: {labels: {app: plugin}}
      spec:
        hostNetwork: true
        containers:
          - name: dra
            args: [dra, --root-dir=/var/lib/kubelet, --name=<row>.example.com, --cdi-root=/var/run/cdi, --node-name=real]
            env: [{name: KUBERNETES_SERVICE_HOST, value: 127.0.0.1}, {name: KUBERNETES_SERVICE_PORT, value: "6443"}]
            volumeMounts:
              - {name: socket, mountPath: /var/lib/kubelet/plugins/<row>.example.com}
              - {name: registry, mountPath: /var/lib/kubelet/plugins_registry}
              - {name: cdi, mountPath: /var/run/cdi}
        volumes:
          - name: socket
            hostPath: {path: /var/lib/kubelet/plugins/<row>.example.com, type: DirectoryOrCreate}
          - {name: registry, hostPath: {path: /var/lib/kubelet/plugins_registry, type: Directory}}
          - {name: cdi, hostPath: {path: /run/cdi, type: DirectoryOrCreate}}

device:
  apiVersion: apps/v1
  kind: DaemonSet
  metadata: {name: plugin, namespace: <row>}
  spec:
    selector: {matchLabels: {app: plugin}}
    template:
      metadata: {labels: {app: plugin}}
      spec:
        containers:
          - name: device
            args: [--resource=example.com/<row>]
            volumeMounts: [{name: sockets, mountPath: /var/lib/kubelet/device-plugins}]
        volumes: [{name: sockets, hostPath: {path: /var/lib/kubelet/device-plugins}}]
