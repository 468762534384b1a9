"""API objects for a cluster that has no kubelets, and a way to put them in a real API server."""

import copy
import uuid
from datetime import UTC, datetime, timedelta

import yaml

from pluginwatcher.kube.objects import MIGRATED
from pluginwatcher.kube.settings import ATTACH
from pluginwatcher.model.objects import merged
from tests.e2e.rig import CSIDRIVERS, CSINODES, NODES, SLICES

NAMESPACE = "plugins"
PODS = f"/api/v1/namespaces/{NAMESPACE}/pods"
EVENTS = f"/api/v1/namespaces/{NAMESPACE}/events"
CLAIMS = f"/api/v1/namespaces/{NAMESPACE}/persistentvolumeclaims"
VOLUMES = "/api/v1/persistentvolumes"
DAEMONSETS = f"/apis/apps/v1/namespaces/{NAMESPACE}/daemonsets"


def ago(seconds):
    return f"{datetime.now(UTC) - timedelta(seconds=seconds):%Y-%m-%dT%H:%M:%SZ}"


def taint(key, value=None, effect="NoSchedule"):
    return {"key": key, "value": value, "effect": effect}


def running(seconds=3600):
    return {"ready": True, "state": {"running": {"startedAt": ago(seconds)}}}


def waiting(reason, message=""):
    return {"state": {"waiting": {"reason": reason, "message": message}}}


def crashing(reason="Error", is_between_runs=False):
    ended = {"exitCode": 1, "reason": reason, "startedAt": ago(9), "finishedAt": ago(8)}
    state = {"state": {"terminated": ended}} if is_between_runs else waiting("CrashLoopBackOff")
    return {"restartCount": 5, "lastState": {"terminated": ended}} | state


def clear(cluster):
    """Delete, in every namespace, what doctor would see of the tests that came before."""
    for path in (PODS, DAEMONSETS, EVENTS, CLAIMS, VOLUMES, SLICES, CSINODES, CSIDRIVERS, NODES):
        for each in cluster.get(path.replace(f"/namespaces/{NAMESPACE}", ""))["items"]:
            name, namespace = each["metadata"]["name"], each["metadata"].get("namespace", "")
            collection = path.replace(NAMESPACE, namespace)
            if each["metadata"].get("finalizers"):
                cluster.patch(collection, name, {"metadata": {"finalizers": None}})
            cluster.delete(collection, f"{name}?gracePeriodSeconds=0")


class Planter:
    """Writes what kubelets and controllers would."""

    def __init__(self, cluster, kubelet_port=0):
        self.cluster, self._kubelet_port = cluster, kubelet_port
        if not cluster.get("/api/v1/namespaces", NAMESPACE):
            cluster.create("/api/v1/namespaces", NAMESPACE)
            cluster.create(f"/api/v1/namespaces/{NAMESPACE}/serviceaccounts", "default")

    def node(self, name, *drivers, labels=(), taints=(), ready="True", devices=(), **more):
        """`more` has `csinode` and `patch`, which change the objects. No CSINode if it is None."""
        condition = {"type": "Ready", "status": ready, "lastTransitionTime": ago(3600)}
        body = {
            "metadata": {
                "labels": {"kubernetes.io/os": "linux", "kubernetes.io/hostname": name}
                | dict(labels),
                "annotations": {ATTACH: "true"},
            },
            "spec": {"taints": list(taints)},
            "status": {
                "conditions": [condition | {"message": "no network" * (ready == "False")}],
                "capacity": {key: str(counts[0]) for key, counts in dict(devices).items()},
                "allocatable": {"pods": "110"}
                | {key: str(counts[1]) for key, counts in dict(devices).items()},
                "nodeInfo": {"kubeletVersion": "v1.34.3"},
                "addresses": [{"type": "InternalIP", "address": "127.0.0.1"}],
                "daemonEndpoints": {"kubeletEndpoint": {"Port": self._kubelet_port}},
            },
        }
        node = self.cluster.create(NODES, name, **merged(body, more.get("patch", {})))
        owner = {"apiVersion": "v1", "kind": "Node", "name": name, "uid": node["metadata"]["uid"]}
        entries = [each if isinstance(each, tuple) else (each, name) for each in drivers]
        csinode = {
            "metadata": {
                "ownerReferences": [owner],
                "annotations": {MIGRATED: "kubernetes.io/aws-ebs"},
            },
            "spec": {"drivers": [{"name": driver, "nodeID": id_} for driver, id_ in entries]},
        }
        if (change := more.get("csinode", {})) is not None:
            self.cluster.create(CSINODES, name, **merged(csinode, change))

    def csidriver(self, name, attaches=True):
        self.cluster.create(CSIDRIVERS, name, spec={"attachRequired": attaches})

    def daemonset(self, manifest, on="", status=(), **spec):
        """With a running pod on each of these nodes. `spec` changes the pod's."""
        source = next(yaml.safe_load_all(manifest))
        source["spec"]["template"]["spec"] |= spec
        name, nodes = source["metadata"]["name"], on.split() if isinstance(on, str) else on
        made = self.cluster.create(DAEMONSETS, name, spec=source["spec"])
        counts = ("desiredNumberScheduled", "currentNumberScheduled", "updatedNumberScheduled")
        observed = {"observedGeneration": 1, **dict.fromkeys(counts, len(nodes)), **dict(status)}
        self.cluster.patch(DAEMONSETS, f"{name}/status", {"status": observed})
        for node in nodes:
            self.pod(made, node)
        return made

    def pod(self, daemonset, node, *, status=(), is_bound=True, is_owned=True, **containers):
        """Each container runs, unless its state is given by its name."""
        template = copy.deepcopy(daemonset["spec"]["template"])
        name = f"{daemonset['metadata']['name']}-{node}-{uuid.uuid4().hex[:5]}"
        owner = {"apiVersion": "apps/v1", "kind": "DaemonSet", "controller": True}
        owner |= {key: daemonset["metadata"][key] for key in ("name", "uid")}
        metadata = template["metadata"] | {"ownerReferences": [owner]} if is_owned else {}
        term = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]}
        required = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}}
        spec = template["spec"] | {"affinity": {"nodeAffinity": required}}
        spec |= {"nodeName": node} if is_bound else {}
        self.cluster.create(PODS, name, metadata=metadata, spec=spec)
        statuses = [
            {"name": each["name"], "image": each["image"], "imageID": ""}
            | containers.get(each["name"], running())
            for each in spec["containers"]
        ]
        usual = {"phase": "Running", "startTime": ago(3600), "containerStatuses": statuses}
        status = (usual if is_bound else {}) | dict(status)
        self.cluster.patch(PODS, f"{name}/status", {"status": status})
        return name

    def slice(self, driver, node, devices=({"name": "one"},)):
        where = {"nodeName": node} if node else {"allNodes": True}
        pool = {"name": node or "network", "resourceSliceCount": 1}
        spec = {"driver": driver, "pool": pool, "devices": list(devices), **where}
        self.cluster.create(SLICES, f"{node or 'network'}-{driver}", spec=spec)

    def warning(self, kind, name, message):
        subject = {"kind": kind, "name": name, "namespace": NAMESPACE}
        self.cluster.create(EVENTS, name, involvedObject=subject, type="Warning", message=message)
