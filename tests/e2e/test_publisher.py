"""What only pluginwatcher does with an API server. test_parity.py has what a kubelet does too."""

import json
from datetime import UTC, datetime

import pytest

from pluginwatcher.kube.settings import ATTACH
from tests.e2e.conftest import Publishing
from tests.e2e.rig import CSINODES, NODES, SERVER
from tests.scenarios import counts, entry
from tests.subjects import NODE_ID, YES
from tests.support import cli, http_get, until

CSI = "fake.csi.example.com"
RBAC = "/apis/rbac.authorization.k8s.io/v1"


def writes(cluster, node):
    return [verb for verb, uri in cluster.requests() if verb == "patch" and f"/{node}" in uri]


def test_a_driver_is_stored_before_it_is_told(ours, fake):
    ours.start("--register-node")
    seen = []
    plugin = fake("csi", file="../outside.sock", node_id="n1")
    notify = "NotifyRegistrationStatus"
    plugin.on_call = lambda call: call == notify and seen.append(ours.holdings(CSI))
    plugin.socket.rename(ours.root / "plugins_registry/a.sock")
    plugin.wait_verdict()
    assert seen[0] == entry()


@pytest.fixture
def ban(cluster, ours, stack):
    """The server refuses the node ID "banned". That ends before our CSINode is deleted."""
    allowed = (
        "!has(object.spec.drivers) || object.spec.drivers == null || "
        "object.spec.drivers.all(d, d.nodeID != 'banned')"
    )
    cluster.create(CSINODES, "probe")
    stack.callback(cluster.delete, CSINODES, "probe")
    probe = {"spec": {"drivers": [{"name": "a", "nodeID": "banned"}]}}
    stack.enter_context(cluster.policy("csinodes", allowed, f"{CSINODES}/probe", probe))


def test_a_refused_driver_is_taken_back_while_others_are_awaited(ban, ours, fake):
    fake("csi", name="undecided", faults="GetInfo=hang")
    bad = fake("csi", node_id="banned", faults="exit-when-refused")
    ours.start("--register-node")
    assert bad.wait_verdict()[1].startswith("api-refused: ")
    assert ours.holdings(CSI) == {}


def test_a_burst_is_coalesced_and_a_refused_driver_fails_alone(ban, ours, cluster, fake):
    good = [fake("csi", name=f"d{n:02}", shared=True) for n in range(60)]
    bad = fake("csi", name="d30-bad", node_id="banned", faults="exit-when-refused")
    ours.start("--register-node")
    assert [plugin.wait_verdict() for plugin in good] == [YES] * 60
    is_registered, error = bad.wait_verdict()
    assert (is_registered, error.partition(":")[0], "not that one" in error) == (
        False,
        "api-refused",
        True,
    )
    assert ours.drivers() == [plugin.name for plugin in good]
    assert ours.holdings(bad.name) == {}
    assert len(writes(cluster, ours.name)) < 45


def test_a_driver_too_big_for_etcd_fails_alone(ours, fake):
    ours.start("--register-node")
    topology = {f"a.io/{'k' * 55}{n}": "v" * 60 for n in range(13_000)}
    big = fake("csi", name="big", topology=topology, faults="exit-when-refused")
    assert big.wait_verdict(timeout=60)[1].startswith("api-refused: ")
    assert fake("csi").wait_verdict() == YES


def test_a_driver_from_before_the_start_that_fails_leaves_no_ghost(ours, fake):
    plugin = fake("csi", faults="failing-notify")
    ours.start("--register-node").wait_log("failed", rule="notify-failed")
    plugin.kill()
    until(ours.drivers, expected=[])


def test_two_drivers_with_rival_labels_at_once(ours, fake):
    rivals = [fake("csi", name=f"d{n}", topology={"a.io/zone": f"z{n}"}) for n in range(2)]
    ours.start("--register-node")
    verdicts = [plugin.wait_verdict()[0] for plugin in rivals]
    assert sorted(verdicts) == [False, True]
    assert ours.node()["metadata"]["labels"]["a.io/zone"] == f"z{verdicts.index(True)}"


def test_collisions_are_judged_against_the_live_labels(ours, cluster, fake):
    ours.start("--register-node")
    cluster.patch(NODES, ours.name, {"metadata": {"labels": {"a.io/zone": "old"}}})
    plugin = fake("csi", topology={"a.io/zone": "new"})
    assert "topology-collision" in plugin.wait_verdict()[1]
    cluster.patch(NODES, ours.name, {"metadata": {"labels": {"a.io/zone": None}}})
    until(lambda: YES in plugin.verdicts)


def test_edits_are_undone_and_other_writers_fields_are_kept(ours, cluster, fake):
    theirs = {"labels": {"x.io/a": "b"}, "annotations": {"x.io/c": "d"}}
    cluster.create(
        NODES,
        ours.name,
        metadata=theirs,
        spec={"providerID": "p"},
        status={"capacity": {"x.io/dongle": "4"}},
    )
    ours.start()
    fake("csi", node_id="n1")
    fake("device")
    ours.holds(CSI, entry())
    ours.holds("example.com/fake", counts(2, 2))
    for drivers in (None, [{"name": "intruder", "nodeID": "i"}]):
        cluster.patch(CSINODES, ours.name, {"metadata": theirs, "spec": {"drivers": drivers}})
        until(ours.drivers, expected=[CSI])
    cluster.patch(
        NODES,
        f"{ours.name}/status",
        {
            "metadata": {"annotations": {NODE_ID: None}},
            "status": {"capacity": {"example.com/fake": "9"}},
        },
    )
    ours.holds(CSI, entry())
    ours.holds("example.com/fake", counts(2, 2))
    node = ours.node()
    for stored in (node, ours.csinode()):
        assert all(
            stored["metadata"][key].items() >= value.items() for key, value in theirs.items()
        )
    assert (node["spec"], ours.holdings("x.io/dongle")) == ({"providerID": "p"}, counts(4, 4))
    assert ATTACH not in node["metadata"]["annotations"]
    cluster.delete(CSINODES, ours.name)
    until(ours.csinode)
    until(ours.drivers, expected=[CSI])


def test_a_replaced_node_gets_everything_back(ours, cluster, fake):
    service = ours.start("--register-node")
    fake("csi", node_id="n1", topology={"a.io/z": "1"}).wait_verdict()
    cluster.delete(NODES, ours.name)
    assert "was deleted" in service.wait_log("problem")["message"]
    uid = cluster.create(NODES, ours.name)["metadata"]["uid"]
    until(lambda: ours.csinode()["metadata"]["ownerReferences"][0]["uid"], expected=uid)
    ours.holds(CSI, entry(keys=["a.io/z"], labels={"a.io/z": "1"}), ["a.io/z"])


def test_a_restart_prunes_without_a_flicker(ours, cluster, fake):
    first = ours.start("--register-node")
    faults = {"quick": [], "slow": ["NodeGetInfo=2"], "killed": [], "gone": []}
    plugins = {name: fake("csi", name=name, faults=each) for name, each in faults.items()}
    until(ours.drivers, expected=sorted(faults))
    assert first.stop() == 0
    assert ours.drivers() == sorted(faults)
    plugins["killed"].kill()
    plugins["gone"].stop()
    plugins["quick"].stop()
    fake("csi", name="quick", file="odd-name", faults="flaky-getinfo")

    before = ours.csinode()
    ours.start().wait_log("registered", 2)
    until(ours.drivers, expected=["quick", "slow"])
    assert fake("csi", name="last").wait_verdict() == YES
    for csinode in cluster.history(CSINODES, before):
        assert {each["name"] for each in csinode["spec"]["drivers"]} >= {"quick", "slow"}
    assert sorted(json.loads(ours.node()["metadata"]["annotations"][NODE_ID])) == [
        "last",
        "quick",
        "slow",
    ]


def test_a_flood_of_device_lists_does_not_reach_the_server(ours, cluster, fake):
    service = ours.start("--register-node")
    fake("device", faults="flooding-stream")
    first = service.wait_log("devices")
    service.wait_log("devices", 30)
    assert fake("csi").wait_verdict() == YES
    seconds = (datetime.now(UTC) - datetime.fromisoformat(first["timestamp"])).total_seconds()
    assert len(writes(cluster, ours.name)) <= 2 * seconds + 5


def test_a_cordoned_node_and_flags_on_an_existing_one(ours):
    flags = ["--register-node", "--register-schedulable=false"]
    ours.start(*flags).stop()
    spec = {
        "unschedulable": True,
        "taints": [{"key": "node.kubernetes.io/unschedulable", "effect": "NoSchedule"}],
    }
    assert ours.node()["spec"] == spec

    service = ours.start(
        "--enable-controller-attach-detach=false",
        "--feature-gates",
        "DisableNodeKubeProxyVersion=false",
    )
    until(ours.node_flags, expected=(None, "v1.34.3"))
    assert "attachable CSI volumes cannot work" in "".join(service.lines)
    service.stop()
    ours.start("--enable-controller-attach-detach", "--register-schedulable")
    until(ours.node_flags, expected=("true", ""))
    assert ours.node()["spec"] == spec


def refusal(ours, *flags, **who):
    done = cli("run", *ours.arguments(**who), *flags)
    assert done.returncode == 2
    assert "secret" not in done.stderr
    assert list(ours.root.iterdir()) == []
    return done.stderr


def test_a_missing_node(ours):
    assert "does not exist: create it, or pass --register-node" in refusal(ours)


def test_bad_credentials(ours, cluster, tmp_path):
    def with_user(**user):
        return refusal(ours, kubeconfig=cluster.kubeconfig(credentials=user))

    def with_plugin(script):
        return with_user(
            exec={
                "apiVersion": "client.authentication.k8s.io/v1",
                "command": "sh",
                "args": ["-c", script],
            }
        )

    assert 'User "nobody" cannot get resource "nodes"' in refusal(ours, user="nobody")
    assert "401" in with_user(token="secret-wrong")
    assert "characters that no token may have" in with_user(token="secret\nbroken")
    assert "cannot read user.tokenFile" in with_user(tokenFile=str(tmp_path / "none"))
    assert "exit status 1" in with_plugin("echo secret >&2; exit 1")
    assert "needs a token" in with_plugin("""echo '{"status": {"clientKeyData": "secret"}}'""")
    assert "did not print an ExecCredential" in with_plugin("echo secret")
    assert "CERTIFICATE_VERIFY_FAILED" in refusal(
        ours, kubeconfig=cluster.kubeconfig(server=SERVER)
    )


def test_an_exec_plugin_of_v1(ours, cluster):
    reply = json.dumps({"status": {"token": cluster.token("admin")}})
    plugin = {"apiVersion": "client.authentication.k8s.io/v1", "command": "echo", "args": [reply]}
    service = ours.start(
        "--register-node", kubeconfig=cluster.kubeconfig(credentials={"exec": plugin})
    )
    assert "secret" not in "".join(service.lines)


def test_missing_permissions_are_named(ours, cluster, stack):
    cluster.create(NODES, ours.name)
    cluster.create(
        f"{RBAC}/clusterroles",
        "reader",
        rules=[{"apiGroups": ["*"], "resources": ["*"], "verbs": ["get"]}],
    )
    cluster.create(
        f"{RBAC}/clusterrolebindings",
        "reader",
        roleRef={"kind": "ClusterRole", "name": "reader"},
        subjects=[{"kind": "User", "name": "nobody"}],
    )
    for collection in ("clusterroles", "clusterrolebindings"):
        stack.callback(cluster.delete, f"{RBAC}/{collection}", "reader")
    assert "patch nodes/status, patch csinodes, create csinodes" in refusal(ours, user="nobody")


def test_an_outage_during_a_registration_and_at_start(ours, cluster, fake, stack):
    service = ours.start("--register-node", "--http-endpoint=127.0.0.1:0")
    leaver = fake("csi", name="leaver")
    leaver.wait_verdict()
    plugin = fake(
        "csi", node_id="n1", file="../outside.sock", faults=["exit-when-refused", "no-recreate"]
    )
    plugin.on_call = lambda call: call == "NodeGetInfo" and cluster.api_server.kill()
    try:
        plugin.socket.rename(ours.root / "plugins_registry/a.sock")
        service.wait_log("problem", rule="api-unavailable")
        plugin.on_call = lambda _: None
        leaver.stop()
        assert fake("device").wait_verdict() == YES
        assert [http_get(service.port, path)[0] for path in ("/healthz", "/readyz")] == [200, 503]
        other = Publishing(cluster, ours.root / "other", stack)
        other.spawn("--register-node").wait_log("problem", rule="api-unavailable")
        assert plugin.verdicts == []
    finally:
        cluster.start_api_server()
    assert plugin.wait_verdict(timeout=60) == YES
    assert ours.drivers() == [CSI]
    ours.holds("example.com/fake", counts(2, 2))
    until(other.csinode)
    cluster.delete(CSINODES, ours.name)
    until(ours.csinode)


def test_a_node_that_may_not_watch_its_csinode_reads_it_instead(ours, cluster):
    ours.name = "poller"
    ours.start("--register-node", user="system:node:poller")
    for _ in range(2):
        cluster.delete(CSINODES, ours.name)
        until(ours.csinode)
    watches = [uri for verb, uri in cluster.requests() if verb == "watch" and ours.name in uri]
    assert sum("csinodes" in uri for uri in watches) == 1
