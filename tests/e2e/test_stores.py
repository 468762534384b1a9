"""What holds for `run` both when it recovers and as a release, under refusals and odd servers."""

import asyncio
import time

import pytest

from pluginwatcher.host.tasks import cancel
from pluginwatcher.kube import kinds
from pluginwatcher.kube.client import Reader, connect
from pluginwatcher.model.node import share_of_node
from tests.e2e.rig import CSIDRIVERS, CSINODES, LEASES, NODES
from tests.scenarios import counts, entry
from tests.subjects import YES
from tests.support import until

CSI, DEVICE = "fake.csi.example.com", "example.com/fake"
RBAC = "/apis/rbac.authorization.k8s.io/v1"
DOCUMENTED_RIGHTS = {
    "nodes": ["get", "watch", "create"],
    "nodes/status": ["patch"],
    "csinodes": ["get", "watch", "create", "patch"],
    "leases": ["get"],
    "resourceslices": ["deletecollection"],
}

either_store = pytest.mark.parametrize(
    "flags",
    [["--register-node"], ["--register-node", "--kubelet-version=1.36"]],
    ids=["recovering", "as-1.36"],
)


@pytest.fixture
def grant(cluster, stack):
    """Sets the rights of the user "nobody", and waits until they hold."""
    cluster.create(f"{RBAC}/clusterroles", "granted")
    stack.callback(cluster.delete, f"{RBAC}/clusterroles", "granted")
    role, user = {"kind": "ClusterRole", "name": "granted"}, {"kind": "User", "name": "nobody"}
    cluster.create(f"{RBAC}/clusterrolebindings", "granted", roleRef=role, subjects=[user])
    stack.callback(cluster.delete, f"{RBAC}/clusterrolebindings", "granted")

    def may_read_leases():
        headers = {"Impersonate-User": "nobody"}
        return cluster.http.get(f"{LEASES}/none", headers=headers).status_code != 403

    def set_rights(rights):
        rules = [{"apiGroups": ["*"], "resources": [k], "verbs": v} for k, v in rights.items()]
        cluster.patch(f"{RBAC}/clusterroles", "granted", {"rules": rules})
        until(may_read_leases, expected="leases" in rights)

    return set_rights


@either_store
def test_the_documented_rights_are_enough(ours, cluster, fake, grant, flags):
    grant(DOCUMENTED_RIGHTS)
    cluster.create(CSINODES, ours.name, spec={"drivers": [{"name": "old", "nodeID": "n"}]})
    has_slice = cluster.add_slice(ours.name)
    ours.start(*flags, user="nobody")
    plugin = fake("csi", node_id="n1")
    assert plugin.wait_verdict() == YES
    until(ours.drivers, expected=[CSI])
    assert ours.csinode()["metadata"]["ownerReferences"][0]["uid"] == ours.node()["metadata"]["uid"]
    until(has_slice, expected=False)
    plugin.stop()
    ours.holds(CSI, {})


@either_store
def test_refused_writes_are_retried_ever_more_seldom(ours, cluster, fake, grant, flags):
    grant({**DOCUMENTED_RIGHTS, "resourceslices": ["get"]})
    service = ours.start(*flags, user="nobody")
    grant({"nodes": ["get", "watch"]})
    earlier, began = len(cluster.requests()), time.monotonic()
    fake("device", faults="flooding-stream")
    service.wait_log("problem", subject=f"Node/{ours.name}")
    time.sleep(4)  # there is no event to wait for when no request is made
    reads = [uri for _, uri in cluster.requests()[earlier:] if uri == f"{NODES}/{ours.name}"]
    # Two loops are failing, and the pauses of each double from a second.
    assert len(reads) <= 2 * (int(time.monotonic() - began).bit_length() + 2)
    has_slice = cluster.add_slice(ours.name)
    grant(DOCUMENTED_RIGHTS)
    until(lambda: ours.holdings(DEVICE) and not has_slice(), timeout=60)


async def test_a_watch_starts_although_the_servers_cache_is_behind_etcd(ours, cluster):
    node = cluster.create(NODES, ours.name)
    cluster.create(LEASES, ours.name)
    changes = asyncio.Queue()
    async with connect(cluster.kubeconfig()) as connection:
        watch = Reader(connection).watch(
            kinds.NODES, f"metadata.name={ours.name}", changes.put_nowait
        )
        watching = asyncio.create_task(watch)
        first = [await changes.get(), await changes.get()]
        await cancel(watching)
    assert first == [None, node]


@either_store
def test_a_stop_unpublishes_nothing(ours, fake, flags):
    service = ours.start(*flags)
    fake("csi", node_id="n1").wait_verdict()
    fake("device")
    ours.holds(DEVICE, counts(2, 2))
    assert service.stop() == 0
    assert (ours.holdings(CSI), ours.holdings(DEVICE)) == (entry(), counts(2, 2))


@either_store
def test_a_driver_is_told_nothing_if_the_node_is_lost(ours, cluster, fake, flags):
    service = ours.start(*flags)
    cluster.create(LEASES, ours.name, spec={"leaseDurationSeconds": 40})
    plugin = fake("csi")
    assert service.process.wait(30) == 2
    assert (plugin.verdicts, ours.holdings(CSI)) == ([], {})


@either_store
def test_names_that_left_make_room(ours, cluster, fake, flags):
    domain = ".".join(["d" * 55] * 4)
    names = [f"{domain}/{n:063}" for n in range(1100)]
    cluster.create(NODES, ours.name, status={"capacity": {"x.io/dongle": "4"}})
    ours.start(*flags).stop()
    left = dict.fromkeys(names, "1")
    reply = cluster.http.patch(
        f"{NODES}/{ours.name}/status",
        json={"status": {"capacity": left, "allocatable": left}},
        headers={"Content-Type": "application/merge-patch+json", "User-Agent": "pluginwatcher"},
    )
    assert reply.is_success
    ours.start(*flags)
    fake("device")
    assert fake("csi").wait_verdict(timeout=30) == YES
    ours.holds(DEVICE, counts(2, 2))
    until(lambda: set(ours.node()["status"]["capacity"].values()), expected={"0", "2", "4"})
    kept = ours.node()["status"]["capacity"].keys() - {"x.io/dongle"}
    assert 0.99 < sum(map(share_of_node, kept)) <= 1


@either_store
def test_a_driver_does_not_wait_for_devices_that_are_refused(ours, cluster, fake, stack, flags):
    service = ours.start(*flags)
    allowed = f"!has(object.status.capacity) || !('{DEVICE}' in object.status.capacity)"
    path, probe = f"{NODES}/{ours.name}/status", {"status": {"capacity": {DEVICE: "1"}}}
    stack.enter_context(cluster.policy("nodes/status", allowed, path, probe))
    fake("device")
    assert "not that one" in service.wait_log("problem", rule="api-unavailable")["message"]
    assert fake("csi").wait_verdict() == YES


def test_a_server_with_other_versions_and_gates(ours, cluster, fake, stack):
    stack.callback(cluster.restart_api_server)
    cluster.restart_api_server(
        "--feature-gates=MutableCSINodeAllocatableCount=true",
        "--runtime-config=resource.k8s.io/v1beta1=true,resource.k8s.io/v1=false",
        unready="informer-sync",  # its own informer asks for v1
    )
    assert cluster.get("/apis/resource.k8s.io", "v1") is None
    slices = "/apis/resource.k8s.io/v1beta1/resourceslices"
    has_slice = cluster.add_slice(ours.name, slices=slices)
    cluster.create(CSIDRIVERS, CSI, spec={"nodeAllocatableUpdatePeriodSeconds": 10})
    stack.callback(cluster.delete, CSIDRIVERS, CSI)
    ours.start("--register-node", "--feature-gates=MutableCSINodeAllocatableCount=true")
    until(has_slice, expected=False)

    served = {"route": "none", "endpoint": str(ours.root / "plugins/csi.sock"), "node_id": "n1"}
    old = fake("csi", max_volumes=5, **served)
    assert fake("csi", advertise=served["endpoint"], shared=True).wait_verdict() == YES
    before = ours.csinode()
    old.stop()
    fake("csi", max_volumes=7, **served)
    ours.holds(CSI, entry(count=7))
    assert len(cluster.history(CSINODES, before)) == 2
