"""`doctor --all-nodes` on a large cluster in a real API server.

One node is made through the API, with its CSINode, its pods and its slice. The others are copies,
which go straight into etcd, since the API server would take many minutes to accept them.
"""

import base64
import hashlib
import json
import subprocess
import sys
import time
from contextlib import closing
from statistics import median

import httpx2 as httpx
import yaml

from tests.clusters import NAMESPACE, PODS, Planter, ago
from tests.e2e.rig import CSINODES, NODES, SLICES, Cluster
from tests.manifests import CSI, DEVICE, DRA, edited
from tests.support import until

NODE_COUNT = 5000
_FIRST = "node-00000"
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
}


def print_table(count: int = NODE_COUNT, repeats: int = 3) -> None:
    with closing(Cluster(audit=False)) as cluster:
        _plant_first(Planter(cluster))
        _copy_first(cluster, count)
        runs = [_run(cluster, count) for _ in range(repeats)]
    seconds, cpu, mib = map(median, zip(*runs, strict=True))
    print("| Measure | Time | Our CPU | Peak memory |\n|---|---|---|---|")
    title = f"`doctor --all-nodes` on {count:,} nodes"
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
        plant.pod(
            plant.daemonset(yaml.safe_dump(source)), _FIRST, status={"conditions": conditions}
        )


def _copy_first(cluster: Cluster, count: int) -> None:
    def copy(encoded: str, n: int) -> str:
        """Names of one length keep the stored protobuf valid."""
        data = base64.b64decode(encoded).replace(_FIRST.encode(), f"node-{n:05}".encode())
        return base64.b64encode(data).decode()

    keys = [
        f"/registry/{prefix}/{item['metadata']['name']}"
        for collection, prefix in _ETCD_KEYS.items()
        for item in cluster.get(collection)["items"]
    ]
    with httpx.Client(base_url="http://127.0.0.1:2379", trust_env=False, timeout=120) as etcd:
        ranges = ({"key": base64.b64encode(key.encode()).decode()} for key in keys)
        originals = [etcd.post("/v3/kv/range", json=each).json()["kvs"][0] for each in ranges]
        for start in range(1, count, 10):
            puts = [
                {"requestPut": {"key": copy(each["key"], n), "value": copy(each["value"], n)}}
                for n in range(start, min(start + 10, count))
                for each in originals
            ]
            etcd.post("/v3/kv/txn", json={"success": puts}).raise_for_status()

    def is_cached(collection: str) -> bool:
        selector = {"resourceVersion": "0", "fieldSelector": f"metadata.name={last[collection]}"}
        return bool(cluster.http.get(collection, params=selector).json()["items"])

    last = {
        collection: key.rpartition("/")[2].replace(_FIRST, f"node-{count - 1:05}")
        for collection, prefix in _ETCD_KEYS.items()
        for key in keys
        if key.startswith(f"/registry/{prefix}/")
    }
    until(lambda: all(map(is_cached, _ETCD_KEYS)), timeout=600)


def _run(cluster: Cluster, count: int) -> tuple[float, float, float]:
    words = ["doctor", "--all-nodes", "--format=json", f"--kubeconfig={cluster.kubeconfig()}"]
    started = time.perf_counter()
    done = subprocess.run([sys.executable, "-c", _MEASURED, *words], capture_output=True, text=True)
    seconds = time.perf_counter() - started
    assert done.returncode == 0, done.stderr + done.stdout[:3000]
    report = json.loads(done.stdout)
    assert (report["findings"], len(report["nodes"])) == ([], count), report["findings"]
    cpu, kib = done.stderr.split()
    return seconds, float(cpu), int(kib) / 1024
