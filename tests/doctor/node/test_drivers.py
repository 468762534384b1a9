"""Which sockets belong together, and what is wrong with a CSI or a DRA driver."""

from dataclasses import replace

import pytest

from pluginwatcher.doctor.evidence.machine import FailedCall, LostListener, PluginInfo
from pluginwatcher.model.plugin import CSI
from pluginwatcher.model.rules import RULES
from tests.doctor.node.planted import PLUGINS, REGISTRY, csi_manifest, dra_manifest
from tests.doctor.planted import looping

DISK, GPU = "disk.example.com", "gpu.example.com"
SOCKET, ENDPOINT = f"{REGISTRY}/{DISK}-reg.sock", f"{PLUGINS}/{DISK}/csi.sock"
COLLISION = "RegisterPlugin error -- failed with err: detected topology value collision"


@pytest.mark.parametrize(
    ("socket", "endpoint", "published", "rule", "link"),
    [
        ("listening", "listening", True, None, None),
        ("listening", "refused", True, "endpoint-dead", "endpoint"),
        ("listening", "listening", False, "not-published", "api"),
        ("refused", "listening", False, "not-published", "socket"),
        (None, "listening", False, "not-published", "socket"),
        ("refused", "refused", True, "stale-socket", "socket"),
        (None, None, True, "ghost-driver", "socket"),
    ],
)
def test_a_csi_driver(node, socket, endpoint, published, rule, link):
    pod = node.pod(csi_manifest(DISK))
    node.csi(DISK, pod, socket=socket, endpoint=endpoint, published=published)
    assert node.rules() == node.rules(DISK) == ([rule] if rule else [])
    [row] = node.rows()
    assert (row["name"], row["pod"], row["broken_at"]) == (DISK, f"plugins/{pod}", link)


@pytest.mark.parametrize(
    ("fields", "rules"),
    [
        ({"state": "suspended"}, ["endpoint-dead"]),
        ({"state": "frozen"}, ["endpoint-dead"]),
        ({"driver_name": "other.example.com"}, ["driver-renamed"]),
        ({"driver_name": DISK}, []),
        ({"driver_name": "other"}, []),
    ],
)
def test_the_process_behind_an_endpoint(node, fields, rules):
    node.csi(DISK, endpoint=None)
    node.socket(ENDPOINT, pid=node.process(**fields))
    assert node.rules() == rules


@pytest.mark.parametrize(("modified", "rules"), [(1001.0, ["endpoint-dead"]), (999.0, [])])
def test_a_folder_that_was_emptied_after_the_registrar_started(node, modified, rules):
    node.csi(DISK, endpoint=None)
    node.scan["folders"] = {DISK: modified}
    assert node.rules() == rules


@pytest.mark.parametrize(
    ("modified", "unexplained_listeners", "rules"),
    [(990.0, 0, ["endpoint-dead"]), (900.0, 0, []), (990.0, 1, [])],
)
def test_a_dead_socket_in_a_folder_of_another_name(node, modified, unexplained_listeners, rules):
    node.csi(DISK, endpoint=None)
    node.socket(f"{PLUGINS}/vendor/csi.sock", "refused", modified=modified)
    node.scan["service_listeners"] = {CSI: 1 + unexplained_listeners}
    assert node.rules() == rules


def test_two_registrars_that_advertise_one_endpoint(node):
    node.csi(DISK)
    node.scan["advertised"] = {ENDPOINT: node.sockets[-2]}
    node.published.append("two.io")
    node.socket(f"{REGISTRY}/two.io-reg.sock", pid=node.process(advertises=ENDPOINT))
    assert node.rules() == ["endpoint-shared"]


@pytest.mark.parametrize(
    ("is_elsewhere", "rule"), [(False, "socket-unlinked"), (True, "wrong-root")]
)
def test_a_listener_that_the_kubelet_cannot_reach(node, is_elsewhere, rule):
    node.csi(DISK, socket=None, published=False)
    node.scan["lost"] = (LostListener("registration", SOCKET, node.process(), is_elsewhere),)
    assert node.rules(DISK) == [rule]
    node.socket(SOCKET)
    node.published.append(DISK)
    assert node.rules(DISK) == []


@pytest.mark.parametrize(("registrars_pod", "name"), [("own", DISK), (None, DISK), ("other", None)])
def test_a_nameless_registrar_is_not_given_to_another_pods_driver(node, registrars_pod, name):
    node.csi(DISK, "own", socket=None)
    path = node.socket(f"{REGISTRY}/r.sock", pid=node.process(registrars_pod))
    assert [each["name"] for each in node.rows() if each["socket"] == path] == [name]


def test_a_registrar_that_advertises_another_endpoint_does_not_hide_a_dead_driver(node):
    node.csi(DISK, socket=None, endpoint="refused")
    other = node.socket(f"{PLUGINS}/other/csi.sock")
    node.scan["advertised"] = {other: node.sockets[-1]}
    node.socket(f"{REGISTRY}/r.sock", pid=node.process(advertises=other))
    assert DISK in [each.subject for each in node.faults() if each.severity == "error"]


@pytest.mark.parametrize(
    ("info", "rule"),
    [
        (PluginInfo(CSI, DISK, "", ("0.3.0",)), "csi-version-unsupported"),
        (PluginInfo("Other", DISK), "unknown-plugin-type"),
        (PluginInfo(CSI, DISK, "/a", ("1.0.0",), FailedCall("endpoint-dead", "")), "endpoint-dead"),
        (PluginInfo(CSI, DISK, "/a", ("1.0.0",), FailedCall("of-2030", "")), "getinfo-failed"),
    ],
)
def test_an_answer_to_getinfo(node, info, rule):
    node.csi(DISK, published=False)
    node.sockets[-1] = replace(node.sockets[-1], plugin=info)
    assert node.rules() == [rule]


@pytest.mark.parametrize("where", ["pod", "kubelet"])
def test_a_refusal_is_quoted_with_its_fix(node, where):
    pod = node.pod(csi_manifest(DISK), logs={"registrar": COLLISION} if where == "pod" else {})
    node.machine["kubelet_log"] = {f"{DISK}-reg.sock": COLLISION} if where == "kubelet" else {}
    node.csi(DISK, pod, socket="refused", published=False)
    [found] = node.faults()
    assert COLLISION in found.message
    assert (found.rule, found.fix) == ("not-published", RULES["topology-collision"].fix)


@pytest.mark.parametrize("status", [{}, {"registrar": looping(lasted=30)}], ids=["waits", "exits"])
@pytest.mark.parametrize(
    ("user", "owner", "mode", "is_denied"),
    [
        (1000, 0, 0o755, True),
        (0, 0, 0o755, False),
        (1000, 1000, 0o755, False),
        (1000, 0, 0o757, False),
        (1000, 0, 0o775, False),
    ],
)
def test_a_registrar_that_may_not_dial_its_driver(node, status, user, owner, mode, is_denied):
    pod = node.pod(csi_manifest(DISK), **status)
    node.machine["users"] = {f"plugins/{pod}/registrar": user}
    node.socket(ENDPOINT, pid=node.process(pod, "driver"), owner=owner, mode=mode)
    [found], [row] = node.faults(), node.rows()
    assert (f"belongs to user {owner} and has the mode {mode:o}" in found.message) == is_denied
    assert "runAsUser" in found.fix or not is_denied
    assert "refusal" not in found.message
    assert (row["container"], row["pid"]) == ("registrar", None)


@pytest.mark.parametrize(
    ("fields", "rule", "severities"),
    [
        ({"devices": None}, "no-slices", ["warning", "error"]),
        ({"devices": 0}, "no-slices", ["warning", "error"]),
        ({"clients": 0}, "not-registered", ["error", "error"]),
    ],
)
def test_a_dra_driver_without_and_with_expect(node, fields, rule, severities):
    node.dra(GPU, **fields)
    found = [*node.faults(), *node.faults(GPU)]
    assert [(each.rule, each.severity) for each in found] == [(rule, e) for e in severities]


def test_devices_that_belong_to_no_node_count(node):
    node.dra(GPU, devices=None)
    node.slices[GPU] = {"": 4}
    assert node.rules(GPU) == []


@pytest.mark.parametrize(
    ("log", "severity"),
    [
        ("", "warning"),
        (f"listen unix {REGISTRY}/a-reg.sock: bind: permission denied", "error"),
        ("No supported GPUs on this node, sleeping", None),
    ],
)
def test_a_dra_drivers_pod_that_listens_nowhere(node, log, severity):
    node.pod(dra_manifest(GPU), logs={"plugin": log})
    found = [(each.rule, each.severity) for each in node.faults()]
    assert found == [("not-registered", severity)] * bool(severity)


@pytest.mark.parametrize("evidence", ["uid", "process"])
def test_each_instance_in_a_rolling_update_keeps_its_own_endpoint(node, evidence):
    node.slices[GPU] = {"n": 1}
    old, new = (f"0a1b2c3d-0000-1111-2222-33334444555{n}" for n in (1, 2))
    for uid, clients in ((old, 0), (new, 1)):
        pid = node.process(connections=clients)
        own = node.process() if evidence == "uid" else pid
        node.socket(f"{REGISTRY}/{GPU}-{uid}-reg.sock", pid=own)
        file = f"dra-{uid if evidence == 'uid' else clients}.sock"
        node.socket(f"{PLUGINS}/{GPU}/{file}", pid=pid, connections=clients)
    [found], [row] = node.faults(), node.rows()
    assert found.rule == "not-registered"
    assert row["socket"].endswith(f"{new}-reg.sock") and row["endpoint"].endswith(file)


@pytest.mark.parametrize(
    ("version", "has_connected_service", "rules"),
    [("v1.34.0", False, ["not-registered"]), ("v1.33.0", False, []), ("v1.34.0", True, [])],
)
def test_a_socket_of_unknown_name_and_type(node, version, has_connected_service, rules):
    node.node["kubelet_version"] = version
    node.socket(f"{REGISTRY}/r.sock")
    if has_connected_service:
        node.socket(f"{PLUGINS}/vendor/api.sock", connections=1)
    assert node.rules() == rules


def test_a_driver_that_registers_under_a_new_name(node):
    node.csi(DISK, socket="refused")
    node.scan["advertised"] = {ENDPOINT: node.sockets[-2]}
    node.published.append("new.io")
    node.socket(f"{REGISTRY}/new.io-reg.sock", pid=node.process(advertises=ENDPOINT))
    assert node.rules() == ["driver-renamed"]
    node.csi("stranger.io", endpoint=None)
    assert node.rules() == ["driver-renamed"]


def test_a_driver_with_no_registrar_has_the_name_that_its_pod_states(node):
    source = csi_manifest("folder").replace(
        "--endpoint=unix:///csi/csi.sock", f"--drivername={DISK}"
    )
    node.csi("folder", node.pod(source), socket=None, published=False)
    assert [each["name"] for each in node.rows()] == [DISK]
    assert node.rules(DISK) == ["not-published"]


@pytest.mark.parametrize(("is_upgrading", "rules"), [(False, ["endpoint-shared"]), (True, [])])
def test_an_endpoint_that_another_process_has_taken_over(node, is_upgrading, rules):
    node.csi(DISK)
    node.csi("two.io", endpoint=None)
    old = node.process()
    lost = [LostListener("service", ENDPOINT, old, is_replaced=True)]
    lost += [LostListener("registration", SOCKET, old, is_replaced=True)] * is_upgrading
    node.scan["lost"] = tuple(lost)
    assert node.rules() == rules
