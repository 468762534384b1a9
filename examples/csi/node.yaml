# A sound manifest for the fake CSI driver. The commands in docs/ check it, with
# `--exec driver=fakeplugin`, and some first put a mistake into it.
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: fake-node
spec:
  selector:
    matchLabels: {app: fake}
  template:
    metadata:
      labels: {app: fake}
    spec:
      tolerations: [{operator: Exists}]
      containers:
        - name: driver
          image: example.com/fakeplugin:1.0.0
          command: [fakeplugin]
          args: [csi, --root-dir=/var/lib/kubelet, --route=none, --endpoint=unix:///csi/csi.sock]
          securityContext: {privileged: true}
          volumeMounts:
            - {name: socket, mountPath: /csi}
            - {name: pods, mountPath: /var/lib/kubelet/pods, mountPropagation: Bidirectional}
            - name: staging
              mountPath: /var/lib/kubelet/plugins/kubernetes.io/csi
              mountPropagation: Bidirectional
        - name: registrar
          image: registry.k8s.io/sig-storage/csi-node-driver-registrar:v2.17.0
          args:
            - --csi-address=/csi/csi.sock
            - --kubelet-registration-path=/var/lib/kubelet/plugins/fake/csi.sock
            - --http-endpoint=:9809
          livenessProbe:
            httpGet: {path: /healthz, port: 9809}
          volumeMounts:
            - {name: socket, mountPath: /csi}
            - {name: registry, mountPath: /registration}
      volumes:
        - name: socket
          hostPath: {path: /var/lib/kubelet/plugins/fake, type: DirectoryOrCreate}
        - name: registry
          hostPath: {path: /var/lib/kubelet/plugins_registry, type: Directory}
        - name: pods
          hostPath: {path: /var/lib/kubelet/pods, type: Directory}
        - name: staging
          hostPath: {path: /var/lib/kubelet/plugins/kubernetes.io/csi, type: DirectoryOrCreate}
---
apiVersion: storage.k8s.io/v1
kind: CSIDriver
metadata:
  name: fake.csi.example.com
spec:
  attachRequired: false
