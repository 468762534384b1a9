"""A manifest for the fake CSI driver, and volumes of each sort for it."""

import shlex

from tests.support import FAKEPLUGIN

NAME = "fake.csi.example.com"
PODS_MOUNT = "{name: pods, mountPath: /var/lib/kubelet/pods, mountPropagation: Bidirectional}"
STAGING = "/var/lib/kubelet/plugins/kubernetes.io/csi"
STAGING_MOUNT = f"{{name: staging, mountPath: {STAGING}, mountPropagation: Bidirectional}}"

DRIVER = f"""\
apiVersion: apps/v1
kind: DaemonSet
metadata: {{name: fake}}
spec:
  selector: {{matchLabels: {{app: fake}}}}
  template:
    metadata: {{labels: {{app: fake}}}}
    spec:
      tolerations: [{{operator: Exists}}]
      containers:
        - name: driver
          image: example.com/fake:1
          args: [csi, --root-dir=/, --route=none, --endpoint=/csi/csi.sock]
          securityContext: {{privileged: true}}
          volumeMounts:
            - {{name: socket, mountPath: /csi}}
            - {PODS_MOUNT}
            - {STAGING_MOUNT}
        - name: registrar
          image: example.com/sig-storage/csi-node-driver-registrar:v2.17.0
          args:
            - --csi-address=/csi/csi.sock
            - --kubelet-registration-path=/var/lib/kubelet/plugins/fake/csi.sock
            - --http-endpoint=:9809
          livenessProbe: {{httpGet: {{path: /healthz, port: 9809}}}}
          volumeMounts:
            - {{name: socket, mountPath: /csi}}
            - {{name: registry, mountPath: /registration}}
      volumes:
        - {{name: socket, hostPath: {{path: /var/lib/kubelet/plugins/fake}}}}
        - {{name: registry, hostPath: {{path: /var/lib/kubelet/plugins_registry}}}}
        - {{name: pods, hostPath: {{path: /var/lib/kubelet/pods}}}}
        - {{name: staging, hostPath: {{path: {STAGING}}}}}
"""
EXEC = {"driver": shlex.join(FAKEPLUGIN)}


def of_kind(kind, name, version="v1", **fields):
    return {"apiVersion": version, "kind": kind, "metadata": {"name": name}, **fields}


def csi_driver(**spec):
    return of_kind("CSIDriver", NAME, "storage.k8s.io/v1", spec={"attachRequired": False} | spec)


def persistent_volume(name="disk", csi=(), **spec):
    source = {"driver": NAME, "volumeHandle": name, **dict(csi)}
    usual = {"accessModes": ["ReadWriteOnce"], "capacity": {"storage": "1Gi"}, "csi": source}
    return of_kind("PersistentVolume", name, spec=usual | spec)


def storage_class(name="fast", **fields):
    return of_kind("StorageClass", name, "storage.k8s.io/v1", provisioner=NAME, **fields)


def claim(name="data", **spec):
    usual = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "2Gi"}}}
    return of_kind("PersistentVolumeClaim", name, spec=usual | spec)


def secret(name="login", **values):
    return of_kind("Secret", name, stringData=values)


def pod_with(name="app", **volumes):
    mounts = [{"name": each, "mountPath": f"/{each}"} for each in volumes]
    spec = {
        "containers": [{"name": "main", "image": "example.com/app:1", "volumeMounts": mounts}],
        "volumes": [{"name": each, **source} for each, source in volumes.items()],
    }
    return of_kind("Pod", name, spec=spec)


def inline(**fields):
    return {"csi": {"driver": NAME, **fields}}


def by_claim(name="data", **fields):
    return {"persistentVolumeClaim": {"claimName": name, **fields}}


WITH_PV = [csi_driver(), persistent_volume()]
WITH_CLASS = [csi_driver(), storage_class()]
INLINE_ONLY = [csi_driver(volumeLifecycleModes=["Ephemeral"])]
