"""Builds the evidence of one node by hand. It starts with a healthy plugin of each type."""

import json
from dataclasses import replace
from datetime import timedelta

from pluginwatcher.doctor.evidence.consumers import AwaitedVolume, Consumer, Consumers
from pluginwatcher.doctor.evidence.events import WarningEvent
from pluginwatcher.doctor.evidence.machine import (
    Machine,
    PodTrace,
    SeenKubelet,
    SeenProcess,
    SeenSocket,
    SocketScan,
)
from pluginwatcher.doctor.evidence.runtime import SeenRuntime
from pluginwatcher.doctor.rules.node.diagnosis import judge_node
from tests.doctor.planted import LISTS, NOW, Planted

ROOT = "/var/lib/kubelet"
REGISTRY, PLUGINS, DEVICES = (
    f"{ROOT}/{e}" for e in ("plugins_registry", "plugins", "device-plugins")
)
KUBELET = SeenKubelet(
    process=SeenProcess(2, "kubelet"),
    is_in_view=True,
    socket=SeenSocket(f"{DEVICES}/kubelet.sock", pid=2),
    has_device_directory=True,
)
BESIDE = ("well.csi.io", "well.dra.io", "well.io/card")


def manifest(name, paths, *containers):
    mounts = [{"name": f"v{n}", "mountPath": at} for n, at in enumerate(paths)]
    spec = {
        "containers": [{"image": f"r.io/{name}", "volumeMounts": mounts} | e for e in containers],
        "volumes": [
            {"name": f"v{n}", "hostPath": {"path": p}} for n, p in enumerate(paths.values())
        ],
    }
    return json.dumps({"metadata": {"name": name}, "spec": {"template": {"spec": spec}}})


def csi_manifest(driver, *more, root=ROOT, **registrar):
    flags = ["--csi-address=/csi/csi.sock"]
    flags += [f"--kubelet-registration-path={root}/plugins/{driver}/csi.sock"]
    return manifest(
        driver.partition(".")[0] + "-csi",
        {"/csi": f"{root}/plugins/{driver}", "/registration": f"{root}/plugins_registry"},
        {"name": "driver", "args": ["--endpoint=unix:///csi/csi.sock"]},
        {"name": "registrar", "image": "r.io/csi-node-driver-registrar:v2.17.0", "args": flags}
        | registrar,
        *more,
    )


def device_manifest(word, **container):
    return manifest(f"{word}-device-plugin", {DEVICES: DEVICES}, {"name": "plugin"} | container)


def dra_manifest(driver):
    paths = {REGISTRY: REGISTRY, "/own": f"{PLUGINS}/{driver}"}
    return manifest(driver.partition(".")[0] + "-dra", paths, {"name": "plugin"})


class PlantedNode:
    def __init__(self, read=LISTS):
        self.slices, self.published, self.resources, self.node = {}, [], {}, {}
        self.objects = Planted(read, slices=self.slices)
        self.sockets, self.processes, self.waiting = [], {}, []
        self.scan, self.machine = {}, {"kubelet": KUBELET}
        self.machine["runtime"] = SeenRuntime("listening", "/run/containerd.sock")
        csi, dra, resource = BESIDE
        self.csi(csi, self.pod(csi_manifest(csi)))
        self.dra(dra, self.pod(dra_manifest(dra)))
        self.device("well-card.sock", self.pod(device_manifest("well")), {resource: (2, 2)})

    def pod(self, source, **fields):
        """Returns the pod's UID, which is its name too."""
        return self.objects.pod(source, "n", **fields)

    def process(self, pod=None, container="plugin", **fields):
        pid = 100 + len(self.processes)
        trace = pod and PodTrace(pod, f"plugins/{pod}", container)
        self.processes[pid] = SeenProcess(pid, container, pod=trace, **{"listeners": 1} | fields)
        return pid

    def socket(self, path, reach="listening", pid=0, **fields):
        """A `reach` of None leaves the socket out."""
        if reach == "listening":
            fields = {"pid": pid or self.process(connections=0), "connections": 0} | fields
        usual = {"modified": 1000.0, "owner": 0, "mode": 0o755}
        self.sockets += [SeenSocket(path, reach, **usual | fields)] if reach else []
        return path

    def csi(self, name, pod=None, *, socket="listening", endpoint="listening", published=True):
        self.published += [name] * published
        self.socket(f"{PLUGINS}/{name}/csi.sock", endpoint, self.process(pod, "driver"))
        return self.socket(f"{REGISTRY}/{name}-reg.sock", socket, self.process(pod, "registrar"))

    def dra(self, name, pod=None, *, devices=1, clients=1):
        pid = self.process(pod, connections=clients)
        self.slices |= {} if devices is None else {name: {"n": devices}}
        self.socket(f"{PLUGINS}/{name}/dra.sock", pid=pid, connections=clients)
        return self.socket(f"{REGISTRY}/{name}-reg.sock", pid=pid)

    def device(self, file, pod=None, resources=(), *, reach="listening", clients=1):
        self.resources |= dict(resources)
        clients = clients if reach == "listening" else None
        return self.socket(f"{DEVICES}/{file}", reach, self.process(pod), connections=clients)

    def stuck_on_mount(self, driver, reason="FailedMount"):
        step = "MountVolume.SetUp" if reason == "FailedMount" else "AttachVolume.Attach"
        error = f'{step} failed for volume "pv" : rpc error: code = Unavailable desc = no'
        pod = Consumer(
            "shop",
            "web",
            "n",
            NOW - timedelta(minutes=3),
            awaits_sandbox=True,
            volumes=(AwaitedVolume("data", "pv", driver),),
            events=(WarningEvent(reason, error, NOW, 7),),
        )
        self.waiting.append(pod)

    def evidence(self, *expect):
        self.objects.node("n", *self.published, resources=self.resources, **self.node)

        def under(directory):
            return tuple(each for each in self.sockets if each.path.startswith(f"{directory}/"))

        scan = SocketScan(under(REGISTRY), (), under(PLUGINS), under(DEVICES), **self.scan)
        machine = Machine(
            "n", sockets=scan, processes=tuple(self.processes.values()), **self.machine
        )
        consumers = Consumers(is_read=True, pods=tuple(self.waiting))
        found = self.objects.evidence(machine=machine, consumers=consumers, expect=expect)
        has_pods = "Pods" in found.cluster.read
        return found if has_pods else replace(found, cluster=replace(found.cluster, revisions=()))

    def judge(self, *expect):
        return judge_node(self.evidence(*expect))

    def faults(self, *expect):
        """The findings that are more than infos. The healthy plugins must have none."""
        found = [each for each in self.judge(*expect).findings if each.severity != "info"]
        assert not [each for each in found if "well" in each.subject]
        return found

    def rules(self, *expect):
        return sorted(each.rule for each in self.faults(*expect))

    def infos(self, *expect):
        return [each for each in self.judge(*expect).findings if each.severity == "info"]

    def rows(self, *expect):
        return [each for each in self.judge(*expect).plugins if each["name"] not in BESIDE]


def broken(row):
    return {each["link"]: each["rules"] for each in row["chain"] if each["state"] == "broken"}
