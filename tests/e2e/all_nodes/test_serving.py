"""Pods that wait for plugins, planted in a real API server."""

import asyncio
from datetime import UTC, datetime

import pytest

from pluginwatcher.doctor.collect import consumers as collector
from pluginwatcher.doctor.collect import events
from pluginwatcher.doctor.collect.node.objects import read_node_objects
from pluginwatcher.doctor.evidence import Evidence
from pluginwatcher.doctor.rules.consumers import judge_consumers
from pluginwatcher.kube.client import Reader, connect
from tests.clusters import NAMESPACE, ago
from tests.consumers import (
    BROKEN,
    CLAIM,
    CONFIG,
    DISK,
    GPU,
    INLINE,
    WIDGET,
    consumer,
    plant_event,
    plant_pod,
    plant_volume,
    rejected,
    serving,
    set_up,
)
from tests.e2e.all_nodes.rights import ROLE, kubeconfig_of
from tests.support import cli, until

RESOURCE_CLAIMS = f"/apis/resource.k8s.io/v1/namespaces/{NAMESPACE}/resourceclaims"
RPC = "rpc error: code = Unknown desc = no firmware"


@pytest.fixture(autouse=True)
def nodes(plant):
    for name in "ab":
        plant.node(name, DISK, devices={WIDGET: (2, 2)})


@pytest.fixture(params=["small", "large"])
def size(request, monkeypatch):
    """A large cluster is read with other requests."""
    if request.param == "large":
        monkeypatch.setattr(collector, "MOST_PODS_IN_FULL", 0)
        monkeypatch.setattr(collector, "MOST_LOOKUPS", 1)
        monkeypatch.setattr(events, "MOST_NAMESPACES", 0)


def doctor(kubeconfig):
    return cli("doctor", "--all-nodes", "--kubeconfig", kubeconfig)


def test_a_failing_mount_gives_exit_1(cluster, operator):
    plant_volume(cluster)
    plant_event(cluster, plant_pod(cluster, consumer(volumes=[CLAIM])), set_up())
    done = doctor(operator)
    assert done.returncode == 1, done.stderr
    for words in (DISK, "on b", "plugins/app", BROKEN):
        assert words in " ".join(done.stdout.split())


@pytest.mark.usefixtures("size")
def test_each_kind_of_volume_leads_to_its_driver(cluster, look):
    template = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
    generic = {"name": "tmp", "ephemeral": {"volumeClaimTemplate": {"spec": template}}}
    plant_volume(cluster, "generic-tmp", "pv-2")
    plant_event(cluster, plant_pod(cluster, consumer("generic", volumes=[generic])), set_up("pv-2"))
    inline = plant_pod(cluster, consumer("inline", "a", volumes=[INLINE]))
    plant_event(cluster, inline, f"(combined from similar events): {set_up('scratch')}")
    plant_volume(cluster, gcePersistentDisk={"pdName": "old"})
    in_tree = plant_pod(cluster, consumer("in-tree", volumes=[CLAIM]))
    stamp = "{:%Y-%m-%dT%H:%M:%S.%fZ}".format
    series = {"count": 9, "lastObservedTime": stamp(datetime.now(UTC))}
    new_style = {"eventTime": stamp(datetime(2020, 1, 1, tzinfo=UTC)), "series": series}
    new_style |= {"action": "Attach", "reportingComponent": "a.io/b", "reportingInstance": "b"}
    message = f'AttachVolume.Attach failed for volume "pv-1" : {RPC}'
    plant_event(cluster, in_tree, message, "FailedAttachVolume", lastTimestamp=None, **new_style)
    text = look("error mount-failing a b", "error attach-failing b")
    assert "plugins/generic on b, plugins/inline on a" in text
    assert "pd.csi.storage.gke.io: attach-failing" in text


@pytest.mark.usefixtures("size")
def test_events_about_something_else_are_no_fault(cluster, look):
    plant_volume(cluster)
    plant_volume(cluster, "shared", "pv-nfs", nfs={"server": "nfs.example.com", "path": "/"})
    nfs = CLAIM | {"persistentVolumeClaim": {"claimName": "shared"}}
    plant_event(cluster, plant_pod(cluster, consumer("nfs", volumes=[nfs])), set_up("pv-nfs"))
    plant_event(cluster, plant_pod(cluster, serving("runs", volumes=[CLAIM])), set_up())
    both = plant_pod(cluster, consumer("both", volumes=[CLAIM, CONFIG]))
    plant_event(cluster, both, set_up("config", 'configmap "config" not found'))
    again = plant_pod(cluster, consumer("again", volumes=[CLAIM], age=9))
    plant_event(cluster, again | {"uid": "earlier"}, set_up())
    pulls = plant_pod(cluster, consumer("pulls", volumes=[CLAIM]))
    moment = ago(60)
    plant_event(cluster, pulls, "Pulling image", "Pulling", type="Normal", lastTimestamp=moment)
    plant_event(cluster, pulls, set_up(), lastTimestamp=moment)
    large = plant_pod(cluster, consumer("large", volumes=[CLAIM]))
    plant_event(cluster, large, "processed 912345 files", "VolumePermissionChangeInProgress")
    assert look() == ""


@pytest.mark.usefixtures("size")
def test_a_pod_that_lost_its_volume_in_a_reboot(cluster, look):
    lost = {"type": "PodReadyToStartContainers", "status": "False"}
    status = {"phase": "Running", "conditions": [lost]}
    state = {"terminated": {"exitCode": 255, "reason": "Unknown"}}
    pod = plant_pod(cluster, consumer(volumes=[INLINE], state=state, status=status))
    plant_event(cluster, pod, set_up("scratch"))
    assert BROKEN in look("error mount-failing b")


@pytest.mark.usefixtures("size")
def test_a_rejected_pod_counts_until_its_node_serves_another(cluster, look):
    owner = {"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "app", "uid": "1"}
    metadata = {"labels": {"app": "app"}, "ownerReferences": [owner]}
    plant_pod(cluster, serving("sibling", node="a", limits=[WIDGET], metadata=metadata))
    plant_pod(cluster, rejected(RPC, metadata=metadata))
    assert f"{WIDGET}: allocation-failing" in look("error allocation-failing b")
    plant_pod(cluster, serving("elsewhere", node="a", limits=[WIDGET], age=9, metadata=metadata))
    look("error allocation-failing b")
    plant_pod(cluster, serving("next", limits=[WIDGET], age=9, metadata=metadata))
    look()


def test_a_mount_that_has_died_under_a_container(cluster, look):
    plant_volume(cluster)
    path = "/var/lib/kubelet/pods/1/volumes/kubernetes.io~csi/pv-1/mount"
    message = f"failed to generate spec: stat {path}: transport endpoint is not connected"
    state = {"waiting": {"reason": "CreateContainerError", "message": message}}
    plant_pod(cluster, consumer(volumes=[CLAIM], state=state))
    assert look("error mount-failing b").startswith(DISK)


def test_an_old_pod_counts_only_if_it_was_rejected_lately(cluster, look):
    pod = plant_pod(cluster, rejected(RPC, age=7200))
    look()
    plant_event(cluster, pod, RPC, "UnexpectedAdmissionError")
    assert "no firmware" in look("error allocation-failing b")


def test_a_failing_prepare_names_the_claims_driver(cluster, look, stack):
    request = {"name": "gpu", "exactly": {"deviceClassName": GPU}}
    cluster.create(RESOURCE_CLAIMS, "gpu", spec={"devices": {"requests": [request]}})
    stack.callback(cluster.delete, RESOURCE_CLAIMS, "gpu")
    results = [{"request": "gpu", "driver": GPU, "pool": "b", "device": "gpu-0"}]
    status = {"allocation": {"devices": {"results": results}}}
    cluster.patch(RESOURCE_CLAIMS, "gpu/status", {"status": status})
    pod = plant_pod(cluster, consumer(claims=["gpu"]))
    plant_event(cluster, pod, f"NodePrepareResources: {RPC}", "FailedPrepareDynamicResources")
    assert f"{GPU}: prepare-failing" in look("error prepare-failing b")


def test_pods_beyond_the_bound_are_counted(cluster, look, monkeypatch):
    monkeypatch.setattr(collector, "MOST_PODS", 1)
    for name in "xyz":
        plant_event(
            cluster, plant_pod(cluster, consumer(name, volumes=[INLINE])), set_up("scratch")
        )
    assert "at least 2 were not judged" in look("error mount-failing b", "warning unknown")


def test_the_right_to_list_events_matters_only_while_a_pod_waits(cluster):
    rules = [
        each | {"resources": [name for name in each["resources"] if name != "events"]}
        for each in ROLE["rules"]
    ]
    kubeconfig = kubeconfig_of(cluster, rules)
    plant_pod(cluster, serving("runs", volumes=[INLINE]))
    done = doctor(kubeconfig)
    assert (done.returncode, "0 unknown" in done.stdout) == (0, True), done.stdout + done.stderr
    plant_pod(cluster, consumer(volumes=[INLINE]))
    done = doctor(kubeconfig)
    assert done.returncode == 2
    assert "plugins/app (grant the right to list events)" in done.stderr


def test_a_kubelets_credentials_find_the_driver_and_the_log_its_error(cluster):
    credentials = {"token": cluster.token("admin"), "as": "system:node:b"}
    kubeconfig = cluster.kubeconfig(credentials=credentials | {"as-groups": ["system:nodes"]})

    def judge(log):
        async def read():
            async with connect(kubeconfig) as connection:
                api = Reader(connection)
                objects = await read_node_objects(api, "b", set(), claims=False, recent=None)
                found = await collector.read_consumers(api, "b", log)
                return Evidence(objects, consumers=found)

        judged = judge_consumers(asyncio.run(read()))
        findings = [each.alone() for each in judged.problems]
        return [(each.rule, each.subject) for each in findings], judged.not_judged

    plant_volume(cluster)
    plant_pod(cluster, serving("runs", volumes=[CLAIM]))
    assert judge(lambda: pytest.fail("a healthy node needs no log")) == ([], [])
    uid = plant_pod(cluster, consumer(volumes=[CLAIM]))["uid"]
    line = set_up().replace(" :", f' (UniqueName: "x") pod "app" (UID: "{uid}") :')
    until(lambda: judge(lambda: [line]), expected=([("mount-failing", DISK)], []))
    findings, lacking = judge(list)
    assert (findings, len(lacking)) == ([("unknown", DISK)], 1)
