# This manifest has two mistakes. docs/walkthrough.md finds and mends them.
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: disk-node
spec:
  selector:
    matchLabels: {app: disk}
  template:
    metadata:
      labels: {app: disk}
    spec:
      tolerations: [{operator: Exists}]
      containers:
        - name: driver
          image: example.com/disk:1.0.0
          command: [/disk-driver]
          args: [--endpoint=unix:///csi/csi.sock]
          env: [{name: NODENAME, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}]
          securityContext: {privileged: true}
          volumeMounts:
            - {name: socket, mountPath: /csi}
            - {name: pods, mountPath: /var/lib/kubelet/pods, mountPropagation: Bidirectional}
        - name: registrar
          image: registry.k8s.io/sig-storage/csi-node-driver-registrar:v2.17.0
          args:
            - --csi-address=/csi/csi.sock
            - --kubelet-registration-path=/csi/csi.sock
            - --http-endpoint=:9809
          livenessProbe:
            httpGet: {path: /healthz, port: 9809}
          volumeMounts:
            - {name: socket, mountPath: /csi}
            - {name: registry, mountPath: /registration}
      volumes:
        - name: socket
          hostPath: {path: /var/lib/kubelet/plugins/disk, type: DirectoryOrCreate}
        - name: registry
          hostPath: {path: /var/lib/kubelet/plugins_registry, type: Directory}
        - name: pods
          hostPath: {path: /var/lib/kubelet/pods, type: Directory}
---
apiVersion: storage.k8s.io/v1
kind: CSIDriver
metadata:
  name: disk.example.com
spec:
  attachRequired: false
  volumeLifecycleModes: [Ephemeral]
