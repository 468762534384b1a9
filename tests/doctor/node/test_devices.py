"""Device plugins: which resource a socket serves, and when having no device is a fault."""

import base64

import pytest

from pluginwatcher.doctor.evidence.machine import LostListener
from tests.doctor.node.planted import DEVICES, device_manifest
from tests.doctor.planted import looping

WIDGET = "example.com/widget"
GENERIC = {f"squat.ai/{name}": (0, 0) for name in ("serial", "video", "audio", "capture")}
GENERIC["squat.ai/fuse"] = (10, 10)
CANNOT_BIND = f"listen unix {DEVICES}/widget.sock: bind: "


@pytest.mark.parametrize("clients", [1, None])
@pytest.mark.parametrize("is_named", [True, False])
def test_one_plugin_with_five_resources_and_hardware_for_one(node, is_named, clients):
    pod = node.pod(device_manifest("generic"))
    for number, resource in enumerate(GENERIC):
        word = base64.b64encode(resource.encode()).decode() if is_named else number
        node.device(f"gdp-{word}-1767225600.sock", pod, GENERIC, clients=clients)
    assert node.faults() == []
    assert sorted(each.subject for each in node.infos()) == sorted(
        GENERIC.keys() - {"squat.ai/fuse"}
    )
    assert [each["name"] for each in node.rows()] == (list(GENERIC) if is_named else [None] * 5)
    assert {each["broken_at"] for each in node.rows()} == {None}
    assert node.rules("squat.ai/video") == ["expected-missing"]


@pytest.mark.parametrize(
    ("counts", "reach", "clients", "expected"),
    [
        ((2, 2), "listening", 1, None),
        ((2, 0), "listening", 1, ("nothing-allocatable", "error")),
        ((0, 0), "listening", 0, ("no-devices", "error")),
        ((2, 0), "refused", 0, ("endpoint-dead", "error")),
        ((0, 0), "refused", 0, ("endpoint-dead", "warning")),
    ],
)
def test_a_device_plugin(node, counts, reach, clients, expected):
    pod = node.pod(device_manifest("widget"))
    node.device("widget.sock", pod, {WIDGET: counts}, reach=reach, clients=clients)
    assert [(each.rule, each.severity) for each in node.faults()] == [expected] * bool(expected)
    assert len(node.rows()) == 1


def test_more_connected_plugins_than_resources(node):
    node.device("a.sock")
    assert node.rules() == ["no-devices"]


@pytest.mark.parametrize(
    ("resources", "name"),
    [
        ({WIDGET: (2, 2), "a.io/idle": (0, 0)}, WIDGET),
        ({WIDGET: (2, 0)}, WIDGET),
        ({WIDGET: (2, 0), "a.io/idle": (0, 0)}, None),
    ],
)
def test_a_socket_gets_the_last_resource_only_if_it_can_serve_no_other(node, resources, name):
    node.device("a.sock", resources=resources)
    assert [each["name"] for each in node.rows()] == [name]


@pytest.mark.parametrize(("clients", "severity"), [(1, "warning"), (0, "error")])
def test_a_deleted_socket_works_while_the_kubelet_stays_connected(node, clients, severity):
    node.resources[WIDGET] = (2, 2 * clients)
    lost = LostListener("device", f"{DEVICES}/widget.sock", node.process(), connections=clients)
    node.scan["lost"] = (lost,)
    assert [(each.rule, each.severity) for each in node.faults()] == [("socket-unlinked", severity)]


@pytest.mark.parametrize(
    ("log", "severity"),
    [
        (f"{CANNOT_BIND}permission denied\nretrying in 5s", "error"),
        (f"{CANNOT_BIND}read-only file system\n" + "I0101 waiting\n" * 50, "error"),
        ("could not load NVML library\nNo devices found. Waiting indefinitely.", "info"),
        ("listen tcp :8080: bind: address already in use", "info"),
        ("", "info"),
    ],
)
def test_a_ready_pod_with_no_socket(node, log, severity):
    pod = node.pod(device_manifest("widget"), logs={"plugin": log})
    [found] = node.judge().findings
    assert (found.rule, found.subject, found.severity) == ("no-devices", f"plugins/{pod}", severity)
    assert (CANNOT_BIND in found.message) == (severity == "error")
    assert [each["broken_at"] for each in node.rows()] == ["socket"] * (severity == "error")


def test_a_pod_that_has_just_started_need_have_no_socket(node):
    young = {"state": {"running": {"startedAt": "2026-01-01T11:59:58Z"}}}
    node.pod(device_manifest("widget"), logs={"plugin": f"{CANNOT_BIND}no such file"}, plugin=young)
    assert node.judge().findings == ()


def test_an_old_listener_of_a_plugin_that_works_under_a_new_name(node):
    node.device("widget-2.sock", resources={WIDGET: (2, 2)})
    old = LostListener("device", f"{DEVICES}/widget-1.sock", node.sockets[-1].pid, connections=0)
    node.scan["lost"] = (old,)
    assert node.judge().findings == ()


def test_a_dead_socket_whose_devices_the_node_still_counts_is_no_leftover(node):
    node.device("widget.sock", resources={WIDGET: (2, 0)}, reach="refused")
    assert node.rules() == ["endpoint-dead"]


def test_a_socket_that_was_traced_to_no_pod_may_be_the_silent_pods(node):
    node.pod(device_manifest("any"))
    node.device("widget.sock", resources={WIDGET: (2, 2)})
    assert node.judge().findings == ()


def test_a_crashing_plugins_resource_beside_a_plugin_with_no_name(node):
    node.pod(device_manifest("widget"), plugin=looping())
    node.device("a.sock", resources={WIDGET: (2, 0), "a.io/idle": (0, 0)})
    assert node.rules() == ["crash-looping"]
