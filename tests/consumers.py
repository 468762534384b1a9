"""Pods that use plugins, and the errors that a kubelet reports about them."""

import uuid

from pluginwatcher.model.objects import merged
from tests.clusters import CLAIMS, EVENTS, NAMESPACE, PODS, VOLUMES, ago

DISK, GPU, WIDGET = "disk.example.com", "gpu.example.com", "example.com/widget"
BROKEN = "rpc error: code = Internal desc = open /csi/records/v1.json: no such file or directory"
CLAIM = {"name": "data", "persistentVolumeClaim": {"claimName": "data"}}
INLINE = {"name": "scratch", "csi": {"driver": DISK}}
CONFIG = {"name": "config", "configMap": {"name": "config"}}
CREATING = {"waiting": {"reason": "ContainerCreating"}}


def set_up(volume="pv-1", error=BROKEN):
    return f'MountVolume.SetUp failed for volume "{volume}" : {error}'


def refused(error):
    return f"Pod was rejected: Allocate failed due to {error}, which is unexpected"


def consumer(name="app", node="b", *, volumes=(), limits=(), claims=(), age=3600, **more):
    """A pod that waits for its sandbox. `state` is its container's, and the rest is a patch."""
    container = {"name": "app", "image": "example.com/app:1"}
    status = container | {"imageID": "", "state": more.pop("state", CREATING)}
    container["volumeMounts"] = [{"name": v["name"], "mountPath": f"/{v['name']}"} for v in volumes]
    container["resources"] = {"limits": dict.fromkeys(limits, "1")}
    spec = {"nodeName": node, "containers": [container], "volumes": list(volumes)}
    spec["resourceClaims"] = [{"name": each, "resourceClaimName": each} for each in claims]
    pod = {
        "metadata": {"name": name, "namespace": NAMESPACE},
        "spec": spec,
        "status": {"phase": "Pending", "startTime": ago(age), "containerStatuses": [status]},
    }
    return merged(pod, more)


def rejected(error, age=30, limits=(WIDGET,), **more):
    status = {"phase": "Failed", "reason": "UnexpectedAdmissionError", "message": refused(error)}
    return consumer(limits=limits, age=age, status=status, **more)


def serving(name="app", **more):
    state = {"running": {"startedAt": ago(5)}}
    return consumer(name, state=state, status={"phase": "Running"}, **more)


def plant_pod(cluster, pod):
    name = pod["metadata"]["name"]
    made = cluster.create(PODS, name, metadata=pod["metadata"], spec=pod["spec"])
    cluster.patch(PODS, f"{name}/status", {"status": pod["status"]})
    return {"kind": "Pod", "namespace": NAMESPACE, "name": name, "uid": made["metadata"]["uid"]}


def plant_volume(cluster, claim="data", name="pv-1", **source):
    """A bound claim, and its PersistentVolume."""
    modes, size = {"accessModes": ["ReadWriteOnce"]}, {"storage": "1Gi"}
    source = source or {"csi": {"driver": DISK, "volumeHandle": name}}
    reference = {"claimRef": {"namespace": NAMESPACE, "name": claim}}
    cluster.create(VOLUMES, name, spec=modes | source | reference | {"capacity": size})
    cluster.create(
        CLAIMS, claim, spec=modes | {"resources": {"requests": size}, "volumeName": name}
    )


def plant_event(cluster, pod, message, reason="FailedMount", **fields):
    usual = {"type": "Warning", "count": 5, "lastTimestamp": ago(5)}
    body = usual | {"involvedObject": pod, "reason": reason, "message": message} | fields
    return cluster.create(EVENTS, f"{pod['name']}.{uuid.uuid4().hex[:16]}", **body)
