"""Healthy manifests of each kind of plugin, for tests to spoil."""

import json

from pluginwatcher.manifest import Manifests
from pluginwatcher.manifest.files import parse_documents
from pluginwatcher.model.versions import DEFAULT_RELEASES, parse_releases

RELEASES = parse_releases(DEFAULT_RELEASES)

CSI = """\
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: disk-node
spec:
  selector: {matchLabels: {app: disk}}
  updateStrategy: {rollingUpdate: {maxSurge: 0}}
  template:
    metadata: {labels: {app: disk}}
    spec:
      hostNetwork: false
      nodeSelector: {kubernetes.io/os: linux}
      tolerations: [{operator: Exists}]
      containers:
        - name: driver
          image: example.com/disk:1.0
          args:
            - --endpoint=$(CSI_ENDPOINT)
            - --drivername=disk.example.com
          securityContext: {privileged: true}
          env: [{name: CSI_ENDPOINT, value: "unix:///csi/csi.sock"}]
          ports: [{name: health, containerPort: 9808}]
          livenessProbe: {httpGet: {path: /healthz, port: health}}
          volumeMounts:
            - {mountPath: /csi, name: socket}
            - {mountPath: /var/lib/kubelet/pods, name: pods, mountPropagation: Bidirectional}
            - mountPath: /var/lib/kubelet/plugins/kubernetes.io/csi
              name: staging
              mountPropagation: Bidirectional
        - name: registrar
          image: registry.k8s.io/sig-storage/csi-node-driver-registrar:v2.17.0
          args:
            - --csi-address=/plugin/csi.sock
            - --kubelet-registration-path=/var/lib/kubelet/plugins/disk.example.com/csi.sock
            - --http-endpoint=:9809
          livenessProbe: {httpGet: {path: /healthz, port: 9809}}
          volumeMounts:
            - {mountPath: /plugin, name: socket}
            - {mountPath: /registration, name: registry}
        - name: liveness
          image: registry.k8s.io/sig-storage/livenessprobe:v2.19.0
          volumeMounts:
            - {mountPath: /probe, name: socket}
          args:
            - --csi-address=/probe/csi.sock
      volumes:
        - {name: socket, hostPath: {path: /var/lib/kubelet/plugins/disk.example.com}}
        - {name: registry, hostPath: {path: /var/lib/kubelet/plugins_registry}}
        - {name: pods, hostPath: {path: /var/lib/kubelet/pods}}
        - name: staging
          hostPath: {path: /var/lib/kubelet/plugins/kubernetes.io/csi, type: DirectoryOrCreate}
---
apiVersion: storage.k8s.io/v1
kind: CSIDriver
metadata: {name: disk.example.com}
spec: {attachRequired: false}
"""

DEVICE = """\
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: widgets
spec:
  selector: {matchLabels: {app: widgets}}
  template:
    metadata: {labels: {app: widgets}}
    spec:
      tolerations: [{operator: Exists}]
      containers:
        - name: main
          image: example.com/widget-device-plugin:1.0
          volumeMounts:
            - {name: sockets, mountPath: /var/lib/kubelet/device-plugins}
      volumes:
        - {name: sockets, hostPath: {path: /var/lib/kubelet/device-plugins}}
"""

DRA = """\
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: gpu-dra
spec:
  selector: {matchLabels: {app: gpu}}
  updateStrategy: {rollingUpdate: {maxSurge: 1, maxUnavailable: 0}}
  template:
    metadata: {labels: {app: gpu}}
    spec:
      tolerations: [{operator: Exists}]
      containers:
        - name: main
          image: example.com/gpu:1.0
          args: []
          volumeMounts:
            - {name: registry, mountPath: /var/lib/kubelet/plugins_registry}
            - {name: plugins, mountPath: /var/lib/kubelet/plugins}
      volumes:
        - {name: registry, hostPath: {path: /var/lib/kubelet/plugins_registry}}
        - {name: plugins, hostPath: {path: /var/lib/kubelet/plugins}}
"""


def edited(text, *changes):
    """Each pair of changes is a text that must be there, and what to put everywhere instead."""
    for old, new in zip(changes[::2], changes[1::2], strict=True):
        assert old in text, old
        text = text.replace(old, new)
    return text


def parsed(text, file="m.yaml"):
    return Manifests.of(parse_documents(text, file))


def serving_dra(*arguments):
    """DRA, for a fake that publishes devices and writes CDI specs."""
    words = ["dra", "--root-dir=/var/lib/kubelet", "--cdi-root=/cdi", "--node-name=node-1"]
    return edited(
        DRA,
        "args: []",
        f"args: {json.dumps([*words, '--pod-uid=$(UID)', *arguments])}\n"
        "          env: [{name: UID, valueFrom: {fieldRef: {fieldPath: metadata.uid}}}]",
        "volumeMounts:\n",
        "volumeMounts:\n            - {name: cdi, mountPath: /cdi}\n",
        "volumes:\n",
        "volumes:\n        - {name: cdi, hostPath: {path: /var/run/cdi}}\n",
    )


def device_class(name, selector, config_for=None):
    spec = {"selectors": [{"cel": {"expression": selector}}]}
    if config_for:
        spec["config"] = [{"opaque": {"driver": config_for, "parameters": {"of": name}}}]
    head = {"apiVersion": "resource.k8s.io/v1", "kind": "DeviceClass", "metadata": {"name": name}}
    return f"---\n{json.dumps(head | {'spec': spec})}\n"
