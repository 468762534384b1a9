"""A CSI node pod in the usual shape, from which tests make their own."""

import json

from pluginwatcher.manifest import Manifests
from pluginwatcher.manifest.files import parse_documents
from pluginwatcher.manifest.pod import pod_spec
from pluginwatcher.model.podspec import Placement

ADVERTISED = "/var/lib/kubelet/plugins/example/csi.sock"
HOST_PATHS = {
    "socket": "/var/lib/kubelet/plugins/example",
    "registry": "/var/lib/kubelet/plugins_registry",
    "devices": "/var/lib/kubelet/device-plugins",
}


def mounts(**paths):
    return [{"name": name, "mountPath": path} for name, path in paths.items()]


def container(name, **fields):
    image = f"example.com/{name}:v1"
    return {"name": name, "image": image, "volumeMounts": mounts(socket="/csi")} | fields


REGISTRAR = container(
    "registrar",
    image="example.com/sig-storage/csi-node-driver-registrar:v2.17.0",
    args=["--csi-address=/csi/csi.sock", f"--kubelet-registration-path={ADVERTISED}"],
    volumeMounts=mounts(socket="/csi", registry="/registration"),
)
LIVENESS = container(
    "liveness", image="example.com/livenessprobe:v2.19.0", args=["--csi-address=/csi/csi.sock"]
)


def csi_pod(*containers, **fields):
    volumes = [{"name": name, "hostPath": {"path": path}} for name, path in HOST_PATHS.items()]
    spec = {"containers": containers, "volumes": [*volumes, {"name": "scratch", "emptyDir": {}}]}
    pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "pod"}, "spec": spec | fields}
    manifests = Manifests.of(parse_documents(json.dumps(pod), "pod.json"))
    return pod_spec(manifests.choose(), manifests, Placement())
