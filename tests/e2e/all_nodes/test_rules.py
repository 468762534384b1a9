"""`doctor --all-nodes` on faults that are planted in a real API server."""

import re

import pytest

from pluginwatcher.kube.settings import ATTACH
from tests.clusters import (
    CLAIMS,
    PODS,
    VOLUMES,
    ago,
    crashing,
    running,
    taint,
    waiting,
)
from tests.e2e.all_nodes.rights import ROLE, kubeconfig_of
from tests.kube.servers import Reply
from tests.manifests import CSI, DEVICE, DRA, edited
from tests.support import cli

DISK, GPU, WIDGET = "disk.example.com", "gpu.example.com", "example.com/widget"
WINDOWS = {"kubernetes.io/os": "windows"}
CONTROL_PLANE = [taint("node-role.kubernetes.io/control-plane")]
SOME_TOLERATION = [{"key": "other", "operator": "Exists"}]
COLLISION = (
    "Registration process failed with error: RegisterPlugin error -- plugin registration failed "
    'with err: detected topology value collision: driver reported "zone":"b" but existing label '
    'is "zone":"a", restarting registration container.'
)


def csi(name, driver, directory=None):
    """Another CSI driver's manifest. With a directory, nothing in it gives the driver's name."""
    text = CSI if directory is None else edited(CSI, f"- --drivername={DISK}", "")
    return edited(text, DISK, directory or driver, "disk", name)


def test_a_healthy_cluster_of_every_kind_of_node_is_silent(plant, look, operator):
    drivers = (DISK, "secrets-store.csi.k8s.io", "on-the-host.example.com")
    for name in "ab":
        plant.node(name, *drivers, labels={"gpu": "yes"}, devices={WIDGET: (2, 2)})
        plant.slice(GPU, name)
    plant.node("no-gpu", *drivers, taints=[taint("soft", effect="PreferNoSchedule")])
    plant.node("master", taints=CONTROL_PLANE)
    plant.node("windows", labels=WINDOWS)
    plant.node("virtual", labels={"type": "virtual-kubelet"}, csinode=None)
    plant.node("fargate", labels={"eks.amazonaws.com/compute-type": "fargate"}, csinode=None)
    plant.node("leaving", (DISK, "a"), taints=[taint("ToBeDeletedByClusterAutoscaler")])
    plant.daemonset(CSI, "a b no-gpu", tolerations=SOME_TOLERATION)
    secrets = csi("vault", None, "csi-secrets-store")
    plant.daemonset(secrets, "a b no-gpu", tolerations=SOME_TOLERATION)
    plant.daemonset(DEVICE, "a b", nodeSelector={"gpu": "yes"})
    plant.daemonset(DRA, "a b", nodeSelector={"gpu": "yes"})
    # A pod that has no socket is not our business, whatever becomes of it.
    agent = edited(
        DEVICE, "widget-device-plugin", "agent", "widgets", "agent", "/device-plugins", ""
    )
    plant.pod(plant.daemonset(agent), "a", main=crashing())
    look()
    done = cli("doctor", "--all-nodes", "--strict", "--kubeconfig", operator)
    assert done.returncode == 0
    assert re.search(r"^a +ready +v1.34.3 +(registered +){3}1 device +2/2$", done.stdout, re.M)
    assert re.search(r"^windows +ready \(Windows\) +v1.34.3( +-){5}$", done.stdout, re.M)


def test_a_pod_that_runs_where_its_driver_is_missing(plant, look, kubelets):
    for name, drivers in {"a": [DISK], "b": [], "c": []}.items():
        plant.node(name, *drivers)
    plant.daemonset(CSI, "a b c")
    kubelets.answer = lambda _: Reply(body=b"Registration Server started\n")
    text = look("error not-published b c")
    assert text.startswith(DISK) and 'ends: "Registration Server started"' in text
    look("error expected-missing b c", expect=[DISK])


def test_a_driver_that_registers_nowhere(plant, look):
    plant.node("a")
    plant.daemonset(CSI, "a")
    plant.daemonset(csi("vault", None, "socket-dir"), "a")
    text = look("error not-published a", "error not-published a")
    assert f"{DISK}: " in text and "DaemonSet/plugins/vault-node: " in text


def test_drivers_whose_pods_do_not_name_them(plant, look):
    lvm, other, dell = "local.csi.openebs.io", "x.vendor.io", "csi-powerstore.dellemc.com"
    plant.node("a", lvm, other, dell)
    plant.node("b", other, dell)
    plant.daemonset(csi("openebs", None, "lvm-localpv"), "a b")
    plant.daemonset(csi("plain", None, "sockets"), "a b")
    plant.daemonset(csi("dell", None, "powerstore.emc.dell.com"), "a b")
    assert look("error not-published b").startswith(lvm)


def test_pods_that_no_daemonset_owns(plant, look, cluster):
    for name in "ab":
        plant.node(name)
    daemonset = plant.daemonset(CSI)
    cluster.delete("/apis/apps/v1/namespaces/plugins/daemonsets", "disk-node")
    for name in "ab":
        plant.pod(daemonset, name, is_owned=False)
    look("error not-published a b")


def test_taints_and_selectors(plant, look):
    storage = {"storage": "yes"}
    plant.node("a", DISK, labels=storage)
    plant.node("tainted", labels=storage, taints=[taint("dedicated", "db")])
    plant.node("master", labels=storage, taints=CONTROL_PLANE)
    plant.node("plain")
    plant.node("windows", labels=WINDOWS)
    plant.daemonset(CSI, "a", tolerations=SOME_TOLERATION, nodeSelector=storage)
    assert "the taint dedicated=db:NoSchedule" in look("warning pod-unscheduled tainted")
    text = look(
        "error expected-missing tainted",
        "error expected-missing plain",
        "warning expected-missing master",
        expect=[DISK],
    )
    assert re.search("on plain: .*a node with storage=yes", text)
    assert re.search("on tainted: .*dedicated=db:NoSchedule", text)
    look(
        "warning pod-unscheduled tainted",
        "error expected-missing a plain tainted",
        "warning expected-missing master",
        expect=["absent.example.com"],
    )


def test_a_selector_that_fits_no_node(plant, look):
    plant.node("a")
    plant.daemonset(CSI, nodeSelector={"storgae": "yes"})
    plant.daemonset(DEVICE, nodeSelector={"gpu": "yes"})
    assert "storgae=yes" in look("warning pod-unscheduled a", "info pod-unscheduled a")


def test_pods_that_are_not_scheduled_or_not_made(plant, look):
    plant.node("a", DISK)
    plant.node("full")
    plant.node("tainted", taints=[taint("dedicated")])
    plant.node("podless")
    daemonset = plant.daemonset(CSI, "a", tolerations=SOME_TOLERATION)
    refused = {"type": "PodScheduled", "status": "False", "message": "1 Too many pods"}
    for node in ("full", "tainted"):
        plant.pod(daemonset, node, is_bound=False, status={"conditions": [refused]})
    plant.warning("DaemonSet", "disk-node", "violates PodSecurity")
    text = look(*(f"error pod-unscheduled {node}" for node in ("full", "tainted", "podless")))
    assert re.search("on full: .*Too many pods", text)
    assert re.search("on tainted: .*the taint dedicated:NoSchedule", text)
    assert re.search("on podless: .*violates PodSecurity", text)


def test_pods_that_cannot_start(plant, look):
    for name in "abc":
        plant.node(name)
    plant.node("d", DISK)
    daemonset, pending = plant.daemonset(CSI), {"phase": "Pending"}
    plant.pod(daemonset, "a", status=pending, driver=waiting("ImagePullBackOff", "no such tag"))
    plant.pod(daemonset, "b", status=pending, driver=waiting("ErrImagePull"))
    stuck = plant.pod(daemonset, "c", status=pending, driver=waiting("ContainerCreating"))
    plant.warning("Pod", stuck, "plugins_registry is not a directory")
    plant.pod(daemonset, "d", status={"conditions": [{"type": "Ready", "status": "False"}]})
    text = look("error pod-not-running a b", "error pod-not-running c", "warning pod-not-running d")
    assert "no such tag" in text and "is not a directory" in text


def test_a_rolling_update_is_no_fault_unless_it_cannot_make_pods(plant, look, cluster):
    for name in ("creating", "started", "stopping", "between"):
        plant.node(name)
    plant.node("old", DISK)
    counts = {"currentNumberScheduled": 4, "updatedNumberScheduled": 2}
    daemonset = plant.daemonset(CSI, "old", counts)
    new = {"phase": "Pending", "startTime": ago(5)}
    plant.pod(daemonset, "creating", status=new, driver=waiting("ContainerCreating"))
    plant.pod(daemonset, "started", registrar=running(1))
    cluster.delete(PODS, plant.pod(daemonset, "stopping"))
    look("info unknown creating started stopping", "info unknown between", expect=[DISK])
    plant.warning("DaemonSet", "disk-node", "exceeded quota")
    look("info unknown creating started stopping", "error pod-unscheduled between")


def test_crash_loops_are_parted_by_the_refusals_in_their_logs(plant, look, kubelets):
    daemonset = plant.daemonset(CSI)
    for name in "abcd":
        plant.node(name)
    plant.pod(daemonset, "a", registrar=crashing())
    plant.pod(daemonset, "b", registrar=crashing(is_between_runs=True))
    plant.pod(daemonset, "c", registrar=crashing())
    plant.pod(daemonset, "d", driver=crashing("OOMKilled"))

    def log(seen):
        is_previous = seen.query.get("previous") == "true"
        is_refused = ("-a-" if is_previous else "-b-") in seen.path
        return Reply(body=f"{COLLISION}\n".encode() if is_refused else b"panic: boom\x07\x1b[2J\n")

    kubelets.answer = log
    text = look(*(f"error crash-looping {nodes}" for nodes in ("a b", "c", "d")), expect=[DISK])
    assert re.search(r'on a, b: .*existing label is "zone":"a".*kubectl label node', text)
    assert re.search(r'on c: .*ends: "panic: boom\\x07"', text)
    assert re.search("on d: .*OOMKilled", text)


def test_nodes_that_are_not_ready_get_one_finding_each(plant, look):
    plant.node("a", DISK)
    plant.node("sick", ready="False", csinode=None, devices={WIDGET: (2, 0)})
    plant.node("gone", ready="Unknown")
    plant.daemonset(CSI, "a gone")
    text = look("warning node-not-ready sick", "warning kubelet-down gone", expect=[DISK])
    assert "no network" in text


def test_csinodes_that_are_missing_or_stale(plant, look):
    stale = {"apiVersion": "v1", "kind": "Node", "name": "x", "uid": "earlier"}
    newer = {"status": {"nodeInfo": {"kubeletVersion": "v1.35.2-eks-1"}}}
    plant.node("missing", csinode=None)
    plant.node("orphan", DISK, csinode={"metadata": {"ownerReferences": None}})
    plant.node("stale", DISK, csinode={"metadata": {"ownerReferences": [stale]}})
    plant.node("newer", DISK, csinode={"metadata": {"ownerReferences": [stale]}}, patch=newer)
    plant.daemonset(CSI, "missing orphan stale newer")
    errors = (f"error csinode-owner {node}" for node in ("missing", "stale", "newer"))
    text = look(*errors, "warning csinode-owner orphan")
    assert re.search("on stale: .*Delete the CSINode", text)
    assert re.search("on newer: .*Restart the kubelet, which replaces", text)


def test_one_node_id_on_two_nodes(plant, look):
    plant.csidriver("nfs.example.com", attaches=False)
    plant.node("a", (DISK, "server-17"))
    plant.node("b", (DISK, "server-17"), ("nfs.example.com", "same"))
    plant.node("c", (DISK, "server-18"), ("nfs.example.com", "same"), ("x.io", "server-17"))
    assert "server-17" in look("error node-id-shared a b", "warning node-id-shared b c")


def test_devices_at_zero(plant, look):
    plant.node("a", devices={WIDGET: (2, 2)})
    plant.node("unhealthy", devices={WIDGET: (2, 0)})
    plant.node("forgotten", devices={WIDGET: (0, 0)})
    plant.node("never")
    plant.node("renamed", devices={WIDGET: (0, 0), "example.com/half-widget": (4, 4)})
    plant.daemonset(DEVICE, "a unhealthy forgotten never renamed")
    look(
        "error nothing-allocatable unhealthy",
        "error nothing-allocatable forgotten",
        "warning no-devices never",
        "info nothing-allocatable renamed",
    )


def test_devices_at_zero_with_no_pod(plant, look):
    plant.node("a", devices={WIDGET: (1000, 0)})
    plant.node("b", devices={WIDGET: (0, 0)})
    look("info nothing-allocatable a", "info nothing-allocatable b")
    look("error expected-missing a b", expect=[WIDGET])
    plant.node("c", devices={WIDGET: (2, 2)})  # so its plugin runs on the hosts
    look("error nothing-allocatable a", "info nothing-allocatable b")


def test_a_dra_driver_with_no_slices(plant, look):
    kind = "node.kubernetes.io/instance-type"
    old = {"status": {"nodeInfo": {"kubeletVersion": "v1.33.1"}}}
    plant.node("a", labels={kind: "gpu"})
    plant.node("wiped", labels={kind: "gpu"})
    plant.node("old", labels={kind: "gpu"}, patch=old)
    plant.node("cpu", labels={kind: "cpu"})
    plant.daemonset(DRA, "a wiped old cpu")
    look("warning no-slices a cpu wiped", "warning no-slices old")
    plant.slice(GPU, "a")
    text = look("warning no-slices wiped", "warning no-slices old", "info no-slices cpu")
    assert text.startswith(GPU) and re.search("on old: .*1.33 has DRA off", text)
    look("error no-slices cpu wiped", "error no-slices old", expect=[GPU])


def test_a_dra_driver_whose_devices_are_on_the_network(plant, look):
    plant.node("a")
    plant.daemonset(DRA, "a")
    plant.slice(GPU, None)
    look(expect=[GPU])


def test_lint_on_the_live_daemonsets(plant, look):
    twin = edited(CSI, "disk-node", "twin", "app: disk", "app: twin")
    for name in "ab":
        plant.node(name, DISK, labels={"pool": name})
    plant.daemonset(
        edited(CSI, "maxSurge: 0", "maxSurge: 1, maxUnavailable: 0"),
        "a",
        nodeSelector={"pool": "a"},
    )
    plant.daemonset(twin, "b", nodeSelector={"kubernetes.io/hostname": "b"})
    assert "DaemonSet/plugins/disk-node: " in look("warning upgrade-loses-socket a")
    plant.daemonset(edited(twin, "twin", "third"), "b", nodeSelector={"pool": "b"})
    text = look("warning upgrade-loses-socket a", *["warning socket-shared b"] * 2)
    assert "line " not in text and "hostPath.path" in text


def test_node_flags_and_claims(plant, look, cluster):
    plant.csidriver("nfs.example.com", attaches=False)
    unmanaged = {"metadata": {"annotations": {ATTACH: None}}}
    plant.node("a", DISK, patch=unmanaged, labels={"zone": "x"})
    plant.node("b", DISK, patch=unmanaged)
    plant.node("c", "nfs.example.com", patch=unmanaged | {"spec": {"unschedulable": True}})
    plant.node("d", patch={"status": {"nodeInfo": {"kubeProxyVersion": "v1.32.0"}}})
    size, modes = {"storage": "1Gi"}, ["ReadWriteOnce"]
    for name in ("one", "two"):
        beta = {"annotations": {"volume.beta.kubernetes.io/storage-provisioner": DISK}}
        spec = {"accessModes": modes, "resources": {"requests": size}}
        cluster.create(CLAIMS, name, metadata=beta, spec=spec)
    zone = {"matchExpressions": [{"key": "zone", "operator": "In", "values": ["x"]}]}
    spec = {"accessModes": modes, "capacity": size, "awsElasticBlockStore": {"volumeID": "v"}}
    spec["nodeAffinity"] = {"required": {"nodeSelectorTerms": [zone]}}
    cluster.create(VOLUMES, "in-tree", spec=spec)
    text = look(
        "error kubelet-attach-detach a b",
        "warning cordon-mismatch c",
        "info kube-proxy-version d",
        "info beta-provisioner-annotation",
        "warning migrated-driver-missing a",
    )
    assert "plugins/one, PersistentVolumeClaim/plugins/two" in text


@pytest.mark.parametrize(
    "resource", ["nodes", "pods", "daemonsets", "csinodes", "csidrivers", "resourceslices"]
)
def test_a_right_that_is_lacking_is_unknown(plant, look, cluster, resource):
    plant.node("a", DISK, devices={WIDGET: (2, 2)})
    plant.slice(GPU, "a")
    for manifest in (CSI, DEVICE, DRA):
        plant.daemonset(manifest, "a")
    rules = [r | {"resources": sorted({*r["resources"]} - {resource})} for r in ROLE["rules"]]
    kubeconfig = kubeconfig_of(cluster, [r for r in rules if r["resources"]])
    unseen = ["warning unknown"] * (resource in ("nodes", "csinodes", "resourceslices"))
    assert resource in look("warning unknown", kubeconfig=kubeconfig)
    name = {"nodes": WIDGET, "resourceslices": GPU}.get(resource, DISK)
    look("warning unknown", *unseen, expect=[name], kubeconfig=kubeconfig)


def test_a_crash_loop_whose_log_cannot_be_read(plant, look, kubelets):
    plant.node("a")
    plant.pod(plant.daemonset(CSI), "a", registrar=crashing())
    kubelets.answer = lambda _: Reply(500)
    look("error crash-looping a", "info unknown")


def test_the_log_of_a_run_that_has_just_been_deleted(plant, look, kubelets):
    plant.node("a")
    plant.pod(plant.daemonset(CSI), "a", driver=crashing())
    gone = b"unable to retrieve container logs for containerd://1"
    kubelets.answer = lambda seen: Reply(
        body=gone if seen.query.get("previous") == "true" else b"no zone"
    )
    assert 'ends: "no zone"' in look("error crash-looping a")
