"""The API objects of the plants: a plugin with what it needs, and a pod that uses it.

<row> stands for the plant's name. Each has canaries, which no saved evidence may hold.
"""

import sys

from tests.e2e.node.images import Image
from tests.e2e.node.table import Row, merged
from tests.support import CHECKOUT

POD_IMAGE = Image("shell")
CANARY = "canary"
"""Every canary has this word."""
_DRIVER = "<row>.example.com"
_PASSWORD = {"name": "PASSWORD", "value": f"{CANARY}-of-the-plugin"}
_MAIN_CONTAINERS = {"csi": "driver", "fake": "fake", "device": "device", "dra": "dra"}
_VERSIONS = {
    "CSIDriver": "storage.k8s.io/v1",
    "ClusterRoleBinding": "rbac.authorization.k8s.io/v1",
    **dict.fromkeys(("DeviceClass", "ResourceClaim"), "resource.k8s.io/v1"),
}
_CLUSTER_WIDE = {"CSIDriver", "ClusterRoleBinding", "DeviceClass", "PersistentVolume", "Namespace"}


def plugin(name, number, base, driver=None, workload=None, **fields):
    """`driver` patches the CSIDriver's spec. The other arguments are those of `Row`."""
    objects = [_object("ServiceAccount", "default")]
    if base in ("csi", "fake"):
        spec = {"attachRequired": False, "volumeLifecycleModes": ["Persistent", "Ephemeral"]}
        objects += [_object("CSIDriver", _DRIVER, spec=spec | (driver or {}))]
    if base == "dra":
        account = {"kind": "ServiceAccount", "name": "default", "namespace": "<row>"}
        role = {"kind": "ClusterRole", "name": "cluster-admin"}
        objects += [_object("ClusterRoleBinding", "<row>", subjects=[account], roleRef=role)]
    pod = {"containers": [{"name": _MAIN_CONTAINERS[base], "env": [_PASSWORD]}]}
    workload = merged({"spec": {"template": {"spec": pod}}}, workload or {})
    return Row(name, number, base, objects=objects, workload=workload, **fields)


def user(uses=None, name="user", spec=None, pv=None):
    """A pod that uses a `pv`, an `inline` volume, a `device` or a `claim`, and what it needs.

    `spec` and `pv` are patches.
    """
    container = {
        "name": "user",
        "image": POD_IMAGE.reference,
        "command": ["sh", "-c", "trap exit TERM; echo pid $$$$; sleep 86400 & wait"],
        "env": [{"name": "GREETING", "value": f"{CANARY}-of-another-pod"}],
    }
    pod = {"containers": [container], "hostNetwork": True, "automountServiceAccountToken": False}
    objects = [
        _object("Namespace", "<row>"),
        _object("ServiceAccount", "default"),
        _object("Secret", "key", stringData={"key": f"{CANARY}-of-a-secret"}),
    ]
    if uses in ("pv", "inline"):
        inline = {"csi": {"driver": _DRIVER, "nodePublishSecretRef": {"name": "key"}}}
        source = {"persistentVolumeClaim": {"claimName": "data"}} if uses == "pv" else inline
        pod["volumes"] = [{"name": "data", **source}]
        container["volumeMounts"] = [{"name": "data", "mountPath": "/data"}]
        objects += _volume_and_claim(pv or {}) if uses == "pv" else []
    if uses == "device":
        container["resources"] = {"limits": {"example.com/<row>": 1}}
    if uses == "claim":
        pod["resourceClaims"] = [{"name": "device", "resourceClaimName": "device"}]
        container["resources"] = {"claims": [{"name": "device"}]}
        objects += _class_and_claim()
    return [*objects, _object("Pod", name, spec=merged(pod, spec or {}))]


def debugger():
    """A pod like that of `kubectl debug node --profile=sysadmin`.

    In place of an image of pluginwatcher, it has this machine's Python and the checkout.
    """
    paths = dict.fromkeys(("/usr", sys.base_prefix, sys.prefix, str(CHECKOUT)))
    mounts = {"/host": "/"} | {path: path for path in paths}
    container = {
        "name": "user",
        "securityContext": {"privileged": True},
        "volumeMounts": [{"name": f"v{n}", "mountPath": path} for n, path in enumerate(mounts)],
    }
    volumes = [{"name": f"v{n}", "hostPath": {"path": p}} for n, p in enumerate(mounts.values())]
    spec = {"hostPID": True, "hostIPC": True, "containers": [container], "volumes": volumes}
    return user(spec=spec)


def _volume_and_claim(patch):
    size, modes = {"storage": "1Mi"}, {"accessModes": ["ReadWriteOnce"]}
    secret = {"name": "key", "namespace": "<row>"}
    source = {"driver": _DRIVER, "volumeHandle": "handle", "nodePublishSecretRef": secret}
    bound = {"claimRef": {"name": "data", "namespace": "<row>"}}
    volume = merged({"capacity": size, "csi": source, **modes, **bound}, patch)
    claim = {"resources": {"requests": size}, "volumeName": "<row>", **modes}
    return [
        _object("PersistentVolume", "<row>", spec=volume),
        _object("PersistentVolumeClaim", "data", spec=claim),
    ]


def _class_and_claim():
    selector = {"cel": {"expression": f"device.driver == '{_DRIVER}'"}}
    request = {"name": "device", "exactly": {"deviceClassName": _DRIVER}}
    return [
        _object("DeviceClass", _DRIVER, spec={"selectors": [selector]}),
        _object("ResourceClaim", "device", spec={"devices": {"requests": [request]}}),
    ]


def _object(kind, name, **fields):
    metadata = {"name": name} | ({} if kind in _CLUSTER_WIDE else {"namespace": "<row>"})
    return {"apiVersion": _VERSIONS.get(kind, "v1"), "kind": kind, "metadata": metadata, **fields}
