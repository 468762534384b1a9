"""`doctor` on a node with the real kubelet, where each fault is planted in turn."""

import shutil
import subprocess
from pathlib import Path

import pytest

from pluginwatcher.kube.settings import ATTACH, CORDON_TAINT
from tests.e2e.rig import CSIDRIVERS, CSINODES, NODES, SLICES
from tests.e2e.subjects import wiping_slices
from tests.scenarios import counts
from tests.subjects import YES
from tests.support import PLUGINWATCHER, cli, cli_json, until

CLAIMS = "/api/v1/namespaces/default/persistentvolumeclaims"
VOLUMES = "/api/v1/persistentvolumes"


def faults(report):
    return {(f["rule"], f["subject"]) for f in report["findings"] if f["severity"] != "info"}


def only(report, rule):
    [found] = [each for each in report["findings"] if each["rule"] == rule]
    return found


@pytest.fixture(autouse=True)
def forget_sentinels(node, cluster):
    """A kubelet keeps the devices of departed plugins, ours too, until it restarts."""
    status = node.node()["status"]
    if any(status["capacity"][name] != "0" for name in status["capacity"] if "/" in name):
        with wiping_slices(cluster):
            node.restart()
        until(
            lambda: all(
                count == "0"
                for name, count in node.node()["status"]["capacity"].items()
                if "/" in name
            )
        )


def test_a_healthy_node_and_no_call(node, cluster, plant, doctor):
    cluster.add_slice(node.name, "fake.dra.example.com")
    plugins = [
        plant("csi"),
        plant("dra"),
        plant("device"),
        plant("device", name="a.io/b", route="kubelet.sock"),
    ]
    assert [plugin.wait_verdict() for plugin in plugins] == [YES] * 4
    for name in ("a.io/b", "example.com/fake"):
        node.holds(name, counts(2, 2))
    for plugin in plugins:
        plugin.calls.clear()
    expected = [f"--expect={plugin.name}" for plugin in plugins]
    assert faults(doctor("--claims", *expected)) == set()
    assert faults(doctor(*expected, user="system:node:real")) == set()
    assert [plugin.calls for plugin in plugins] == [[]] * 4
    assert faults(doctor("--get-info", *expected)) == set()
    assert [plugin.calls for plugin in plugins] == [["GetInfo"]] * 3 + [[]]


def test_a_killed_driver(plant, doctor):
    plugin = plant("csi")
    plugin.wait_verdict()
    plugin.kill()
    report = doctor("--expect", plugin.name)
    assert faults(report) == {("stale-socket", str(plugin.socket))}
    assert only(report, "stale-socket")["effects"] == [
        {"rule": "ghost-driver", "subject": plugin.name}
    ]
    assert "see stale-socket" in only(report, "expected-missing")["message"]
    assert "connection refused" in only(report, "stale-socket")["message"]


def test_a_driver_that_left_while_the_kubelet_was_down(node, cluster, plant, doctor, stack):
    plugin, device = plant("csi"), plant("device", file="gpu.sock")
    assert (plugin.wait_verdict(), device.wait_verdict()) == (YES, YES)
    node.kill()
    plugin.stop()
    node.start()
    stack.callback(cluster.patch, CSINODES, node.name, {"spec": {"drivers": None}})
    device.wait_verdict(2)
    node.holds(device.name, counts(2, 2))
    assert faults(doctor()) == {("ghost-driver", plugin.name)}


def test_a_refused_driver_is_accused_and_dra_drivers_are_not(node, cluster, plant, doctor, stack):
    by_socket = plant("csi", "missing-endpoint", name="one.io")
    by_object = plant("csi", "bad-version", name="two.io", shared=True)
    cluster.create(CSIDRIVERS, "two.io", spec={})
    of_one_pod = "five.io-0a1b2c3d-0000-1111-2222-333344445555-reg.sock"
    drivers = [
        plant("dra", name="three.io"),
        plant("dra", name="four.io", shared=True),
        plant("dra", name="five.io", shared=True, file=of_one_pod),
    ]
    unclear = plant("dra", name="six.io", shared=True)
    cluster.create(
        SLICES,
        "four",
        spec={
            "driver": "four.io",
            "nodeName": node.name,
            "pool": {"name": "p", "resourceSliceCount": 1},
            "devices": [{"name": "d"}],
        },
    )
    told = [each.wait_verdict(timeout=30)[0] for each in (by_socket, by_object, *drivers, unclear)]
    assert told == [False] * 2 + [True] * 4
    report = doctor()
    sliceless = {("no-slices", "three.io"), ("no-slices", "five.io")}
    assert faults(report) == {("not-published", "one.io"), ("not-published", "two.io"), *sliceless}
    assert [
        f["subject"]
        for f in report["findings"]
        if f["rule"] == "unknown" and ".sock" in f["subject"]
    ] == [str(unclear.socket)]
    causes = {
        ("endpoint-missing", str(by_socket.socket)),
        ("csi-version-unsupported", str(by_object.socket)),
        ("no-slices", "six.io"),
    }
    assert faults(doctor("--get-info")) == sliceless | causes


def test_an_unlinked_registrar_in_other_namespaces(node, pod, doctor):
    socket = node.root / "plugins_registry/pod.io-reg.sock"
    process = pod(socket.parent, socket.name)
    only_listens = {("not-registered", str(socket))}
    assert faults(doctor()) == only_listens
    socket.unlink()
    report = doctor()
    assert faults(report) == {("socket-unlinked", str(socket))}
    assert f"pid {process.pid}" in only(report, "socket-unlinked")["message"]
    pod(socket.parent, socket.name)
    assert faults(doctor()) == only_listens
    socket.unlink()


def test_a_registrar_whose_directory_was_deleted(node, pod, doctor):
    directory = node.root / "plugins_registry/sub"
    directory.mkdir()
    pod(directory, "pod.io-reg.sock")
    shutil.rmtree(directory)
    assert faults(doctor()) == {("socket-unlinked", f"{directory}/pod.io-reg.sock")}


def test_a_registrar_under_the_wrong_root(pod, doctor, stack):
    elsewhere = Path("/var/lib/k0s/kubelet/plugins_registry")
    elsewhere.mkdir(parents=True)
    stack.callback(shutil.rmtree, "/var/lib/k0s")
    pod(elsewhere, "pod.io-reg.sock")
    assert faults(doctor()) == {("wrong-root", f"{elsewhere}/pod.io-reg.sock")}


def test_a_service_socket_in_the_registry(plant, doctor):
    plugin = plant("csi", "service-in-registry")
    plugin.wait_verdict()
    assert (
        faults(doctor())
        == faults(doctor("--get-info"))
        == {("not-a-registration-socket", str(plugin.endpoint))}
    )


def test_a_resource_with_nothing_allocatable_and_a_missing_plugin(node, plant, doctor):
    node.holds(plant("device", "unhealthy-devices").name, counts(1, 0))
    assert faults(doctor("--expect=absent.io", "--expect=a.io/absent")) == {
        ("nothing-allocatable", "example.com/fake"),
        ("expected-missing", "absent.io"),
        ("expected-missing", "a.io/absent"),
    }


def test_the_csinodes_owner(node, cluster, doctor):
    node.kill()
    cluster.delete(NODES, node.name)
    node.start()
    until(node.node)
    assert "will be garbage-collected" in only(doctor(), "csinode-owner")["message"]
    cluster.delete(CSINODES, node.name)
    assert only(doctor(), "csinode-owner")["message"] == "the CSINode does not exist"
    node.restart()
    assert faults(doctor()) == set()


def test_deprecated_flags(node, cluster, plant, doctor, stack):
    plugin = plant("csi")
    node.restart(
        "--enable-controller-attach-detach=false",
        "--feature-gates=DisableNodeKubeProxyVersion=false",
    )
    stack.callback(
        lambda: (node.restart(), until(lambda: ATTACH in node.node()["metadata"]["annotations"]))
    )
    until(
        lambda: node.node()["status"]["nodeInfo"]["kubeProxyVersion"] and node.holdings(plugin.name)
    )
    report = doctor()
    assert faults(report) == {("kubelet-attach-detach", "Node/real")}
    assert only(report, "kube-proxy-version")["severity"] == "info"
    cluster.create(CSIDRIVERS, plugin.name, spec={"attachRequired": False})
    stack.callback(cluster.delete, CSIDRIVERS, plugin.name)
    assert faults(doctor()) == set()


@pytest.mark.parametrize(
    ("field", "taints"), [(True, None), (None, [CORDON_TAINT]), (True, [CORDON_TAINT])]
)
def test_cordons(node, cluster, doctor, stack, field, taints):
    cluster.patch(NODES, node.name, {"spec": {"unschedulable": field, "taints": taints}})
    stack.callback(
        cluster.patch, NODES, node.name, {"spec": {"unschedulable": None, "taints": None}}
    )
    assert faults(doctor()) == (set() if field and taints else {("cordon-mismatch", "Node/real")})


def test_claims(cluster, plant, doctor, stack):
    current, beta = (
        "volume.kubernetes.io/storage-provisioner",
        "volume.beta.kubernetes.io/storage-provisioner",
    )
    spec = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1"}}}
    claims = {
        "old": {beta: "a"},
        "torn": {beta: "a", current: "b"},
        "both": {beta: "a", current: "a"},
        "new": {current: "a"},
    }
    for name, annotations in claims.items():
        cluster.create(CLAIMS, name, metadata={"annotations": annotations}, spec=spec)
    volume = {"accessModes": ["ReadWriteOnce"], "capacity": {"storage": "1"}}
    cluster.create(VOLUMES, "ebs", spec=volume | {"awsElasticBlockStore": {"volumeID": "v"}})
    cluster.create(VOLUMES, "gce", spec=volume | {"gcePersistentDisk": {"pdName": "p"}})
    plant("csi", name="pd.csi.storage.gke.io").wait_verdict()
    assert faults(doctor()) == set()
    report = doctor("--claims")
    assert {
        (f["rule"], f["subject"], f["severity"])
        for f in report["findings"]
        if "Persistent" in f["subject"]
    } == {
        ("beta-provisioner-annotation", "PersistentVolumeClaim/default/old", "info"),
        ("beta-provisioner-annotation", "PersistentVolumeClaim/default/torn", "warning"),
        ("migrated-driver-missing", "PersistentVolume/ebs", "warning"),
    }


def test_what_cannot_be_known(cluster, doctor):
    assert faults(doctor(user="nobody")) == {("unknown", "Node/real"), ("unknown", "CSINode/real")}
    assert "with no API access" in cli("doctor").stdout
    code, report = cli_json("doctor", "--kubeconfig", cluster.kubeconfig(), "--node-name=typo")
    assert (code, faults(report)) == (1, {("node-missing", "Node/typo")})


def test_without_a_running_kubelet_the_known_roots_are_tried(node, stack):
    node.kill()
    stack.callback(node.start)
    assert cli_json("doctor")[1]["root_dir"] == "/var/lib/kubelet"
    k0s = "/var/lib/k0s/kubelet/plugins_registry"
    script = f'mount -t tmpfs none /var/lib && "$@"; mkdir -p {k0s} && "$@"'
    done = subprocess.run(
        ["unshare", "--mount", "sh", "-c", script, "sh", *PLUGINWATCHER, "doctor"],
        capture_output=True,
        text=True,
    )
    assert "give --root-dir" in done.stderr
    assert "kubelet root /var/lib/k0s/kubelet" in done.stdout
