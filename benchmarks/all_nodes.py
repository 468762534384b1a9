"""`doctor --all-nodes` on a large cluster in a real API server.

One node is made through the API, with its CSINode, its pods and its slice. The others are copies,
which go straight into etcd, since the API server would take many minutes to accept them.
So do the events, and the pods that wait for a volume, with their claims and PersistentVolumes.
"""

import base64
import hashlib
import json
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import closing
from itertools import islice
from statistics import median

import httpx2 as httpx
import yaml

from tests.clusters import CLAIMS, EVENTS, NAMESPACE, PODS, VOLUMES, Planter, ago
from tests.consumers import CLAIM, CONFIG, consumer, plant_event, plant_pod, plant_volume, set_up
from tests.e2e.rig import CSINODES, NODES, SLICES, Cluster
from tests.manifests import CSI, DEVICE, DRA, edited
from tests.support import until

NODE_COUNT = 5000
_FIRST = "node-00000"
_NODES_PER_WAITING_POD = 10
_EVENTS_PER_NODE = (
    *("Scheduled", "Pulling", "Pulled", "Created", "Started", "Killing") * 2,
    *("Unhealthy", "BackOff", "FailedScheduling"),
    *("FailedMount",) * 5,
)
"""Those of pods that have gone. 5,000 nodes have 100,000."""
_WARNINGS = ("Unhealthy", "BackOff", "FailedScheduling", "FailedMount")
_WAITING = f"{_FIRST}-waiting"
# A child's ru_maxrss starts at its parent's size, so the command reports its own peak.
_MEASURED = """
import os, time
from pluginwatcher.cli import main
try:
    main()
finally:
    peak = open("/proc/self/status").read().partition("VmHWM:")[2].split()[0]
    os.write(2, f"{time.process_time()} {peak}".encode())
"""
_ETCD_KEYS = {
    NODES: "minions",
    CSINODES: "csinodes",
    PODS: f"pods/{NAMESPACE}",
    SLICES: "resourceslices",
    CLAIMS: f"persistentvolumeclaims/{NAMESPACE}",
    VOLUMES: "persistentvolumes",
    EVENTS: f"events/{NAMESPACE}",
}


def print_table(count: int = NODE_COUNT, repeats: int = 3) -> None:
    with closing(Cluster(audit=False)) as cluster:
        _plant_first(Planter(cluster))
        _plant_consumers(cluster)
        _copy_first(cluster, count)
        runs = [_run(cluster, count) for _ in range(repeats)]
    seconds, cpu, mib = map(median, zip(*runs, strict=True))
    print("| Measure | Time | Our CPU | Peak memory |\n|---|---|---|---|")
    events = count * len(_EVENTS_PER_NODE)
    title = f"`doctor --all-nodes` on {count:,} nodes, with {events:,} events"
    print(f"| {title} | {seconds:.1f} s | {cpu:.1f} s | {mib:.0f} MiB |\n", flush=True)


def _plant_first(plant: Planter) -> None:
    """A node with 40 labels and 50 images, 3 plugins' pods, another pod, and 8 DRA devices."""
    labels = {f"feature.node.kubernetes.io/cpu-cpuid.FLAG{n}": "true" for n in range(38)}
    digests = (hashlib.sha256(bytes(n)).hexdigest() for n in range(50))
    names = (f"registry.example.com/team/service-{n}" for n in range(50))
    images = [
        {"names": [f"{name}@sha256:{digest}", f"{name}:v1.2.3"], "sizeBytes": 123_456_789}
        for name, digest in zip(names, digests, strict=True)
    ]
    devices = {"example.com/widget": (8, 8)}
    patch = {"status": {"images": images}}
    plant.node(_FIRST, "disk.example.com", labels=labels, devices=devices, patch=patch)
    attributes = {f"attribute{n}": {"string": f"value-of-attribute-{n}"} for n in range(10)}
    gpus = [{"name": f"gpu-{n}", "attributes": attributes} for n in range(8)]
    plant.slice("gpu.example.com", _FIRST, gpus)
    kinds = ("PodReadyToStartContainers", "Initialized", "Ready", "ContainersReady", "PodScheduled")
    conditions = [{"type": k, "status": "True", "lastTransitionTime": ago(3600)} for k in kinds]
    status = {"conditions": conditions, "podIP": "10.0.0.1"}
    agent = edited(
        DEVICE, "widgets", "logs", "-device-plugin", "", "lib/kubelet/device-plugins", "log"
    )
    for manifest in (CSI, DEVICE, DRA, agent):
        source = next(yaml.safe_load_all(manifest))
        template = source["spec"]["template"]
        template["metadata"]["labels"]["controller-revision-hash"] = "5d8f7c9b6"
        for container in template["spec"]["containers"]:
            container["resources"] = {"requests": {"cpu": "10m"}, "limits": {"memory": "256Mi"}}
            settings = [{"name": f"SETTING_{n}", "value": "its value"} for n in range(5)]
            container["env"] = container.get("env", []) + settings
        plant.pod(plant.daemonset(yaml.safe_dump(source)), _FIRST, status=status)


def _plant_consumers(cluster: Cluster) -> None:
    """A pod whose volume fails to mount, and the events of pods that have gone."""
    plant_volume(cluster, _WAITING, _WAITING)
    volumes = [CLAIM | {"persistentVolumeClaim": {"claimName": _WAITING}}, CONFIG]
    waiting = plant_pod(cluster, consumer(_WAITING, _FIRST, volumes=volumes))
    source = {"source": {"component": "kubelet", "host": _FIRST}, "firstTimestamp": ago(600)}
    source |= {"reportingComponent": "kubelet", "reportingInstance": _FIRST}
    plant_event(cluster, waiting, set_up(_WAITING), **source)
    for n, reason in enumerate(_EVENTS_PER_NODE):
        gone = waiting | {"name": f"{_FIRST}-gone-{n}"}
        type_ = "Warning" if reason in _WARNINGS else "Normal"
        plant_event(cluster, gone, set_up(), reason, type=type_, **source)


def _copy_first(cluster: Cluster, count: int) -> None:
    def numbers(name: str) -> range:
        return range(0, count, _NODES_PER_WAITING_POD if _WAITING in name else 1)

    def copy(encoded: str, n: int) -> str:
        """Names of one length keep the stored protobuf valid."""
        data = base64.b64decode(encoded).replace(_FIRST.encode(), f"node-{n:05}".encode())
        return base64.b64encode(data).decode()

    def puts(collection: str, name: str) -> Iterator[object]:
        key = base64.b64encode(f"/registry/{_ETCD_KEYS[collection]}/{name}".encode()).decode()
        value = etcd.post("/v3/kv/range", json={"key": key}).json()["kvs"][0]["value"]
        for n in numbers(name)[1:]:
            yield {"requestPut": {"key": copy(key, n), "value": copy(value, n)}}

    names = {
        collection: [item["metadata"]["name"] for item in cluster.get(collection)["items"]]
        for collection in _ETCD_KEYS
    }
    with httpx.Client(base_url="http://127.0.0.1:2379", trust_env=False, timeout=120) as etcd:
        every = (put for where in names for name in names[where] for put in puts(where, name))
        while batch := list(islice(every, 80)):
            etcd.post("/v3/kv/txn", json={"success": batch}).raise_for_status()

    def is_cached(collection: str) -> bool:
        name = names[collection][-1]
        last = name.replace(_FIRST, f"node-{numbers(name)[-1]:05}")
        selector = {"resourceVersion": "0", "fieldSelector": f"metadata.name={last}"}
        return bool(cluster.http.get(collection, params=selector).json()["items"])

    until(lambda: all(map(is_cached, names)), timeout=600)


def _run(cluster: Cluster, count: int) -> tuple[float, float, float]:
    words = ["doctor", "--all-nodes", "--format=json", f"--kubeconfig={cluster.kubeconfig()}"]
    started = time.perf_counter()
    done = subprocess.run([sys.executable, "-c", _MEASURED, *words], capture_output=True, text=True)
    seconds = time.perf_counter() - started
    assert done.returncode == 1, done.stderr + done.stdout[:3000]
    report = json.loads(done.stdout)
    found = [(each["rule"], len(each["nodes"])) for each in report["findings"]]
    expected = [("mount-failing", len(range(0, count, _NODES_PER_WAITING_POD)))]
    assert (found, len(report["nodes"])) == (expected, count), found
    cpu, kib = done.stderr.split()
    return seconds, float(cpu), int(kib) / 1024
