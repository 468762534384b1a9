"""One cause is one finding and one row, and nothing is blamed without evidence."""

import pytest

from pluginwatcher.model.rules import RULES
from tests.doctor.node.planted import (
    REGISTRY,
    PlantedNode,
    broken,
    csi_manifest,
    device_manifest,
)
from tests.doctor.planted import LISTS, looping, waiting

DISK, WIDGET = "disk.example.com", "example.com/widget"
UID = "0a1b2c3d-0000-1111-2222-333344445555"


def test_a_crash_loop_and_all_that_follows(node):
    pod = node.pod(csi_manifest(DISK), driver=looping(), registrar=looping())
    node.csi(DISK, socket="refused", endpoint="refused")
    node.stuck_on_mount(DISK)
    [found], [row] = node.faults(DISK), node.rows(DISK)
    assert (found.rule, found.subject) == ("crash-looping", f"plugins/{pod}")
    assert "stale-socket, ghost-driver, mount-failing" in found.message
    assert "shop/web" in found.message
    assert broken(row) == {
        "pod": ["crash-looping"],
        "socket": ["stale-socket"],
        "endpoint": [],
        "api": ["ghost-driver"],
        "pods": ["mount-failing"],
    }
    effects = node.judge().to_json()["findings"][0]["effects"]
    assert {"rule": "mount-failing", "subject": DISK} in effects


def test_pods_that_wait_for_a_driver_whose_pod_never_started(node):
    node.pod(csi_manifest(DISK), driver=waiting("ImagePullBackOff"))
    node.stuck_on_mount(DISK)
    assert node.rules() == ["pod-not-running"]
    assert [each["name"] for each in node.rows()] == [DISK]


@pytest.mark.parametrize(
    ("endpoint", "status", "rules"),
    [
        ("listening", {}, ["mount-failing"]),
        ("refused", {}, ["endpoint-dead"]),
        ("listening", {"driver": looping()}, ["crash-looping"]),
        ("listening", {"metrics": looping()}, ["crash-looping", "mount-failing"]),
    ],
)
def test_what_explains_a_failing_mount(node, endpoint, status, rules):
    node.csi(DISK, node.pod(csi_manifest(DISK, {"name": "metrics"}), **status), endpoint=endpoint)
    node.stuck_on_mount(DISK)
    assert node.rules() == rules
    assert broken(*node.rows())["pods"] == ["mount-failing"]


@pytest.mark.parametrize(
    ("fields", "rules"),
    [
        ({"endpoint": "refused"}, ["attach-failing", "endpoint-dead"]),
        ({"published": False}, ["not-published"]),
    ],
)
def test_attaching_needs_only_the_csinodes_entry(node, fields, rules):
    node.csi(DISK, **fields)
    node.stuck_on_mount(DISK, "FailedAttachVolume")
    assert node.rules() == rules


def test_the_faults_of_two_drivers_stay_two(node):
    node.csi(DISK, endpoint="refused")
    node.csi("file.example.com")
    node.stuck_on_mount("file.example.com")
    assert node.rules() == ["endpoint-dead", "mount-failing"]


def test_an_old_socket_shares_its_plugins_row_and_explains_nothing(node):
    node.socket(f"{REGISTRY}/gpu.io-{UID}-reg.sock", "refused")
    new = node.dra("gpu.io", devices=0)
    assert [(each.rule, each.severity) for each in node.faults()] == [
        ("stale-socket", "warning"),
        ("no-slices", "warning"),
    ]
    assert [each["socket"] for each in node.rows()] == [new]


def test_a_crashing_device_plugin_and_its_dead_socket(node):
    node.pod(device_manifest("widget"), plugin=looping())
    node.device("widget.sock", resources={WIDGET: (2, 0)}, reach="refused")
    assert node.rules() == node.rules(WIDGET) == ["crash-looping"]
    assert [each["name"] for each in node.rows()] == [WIDGET]


def test_a_crash_loop_under_the_wrong_root(node):
    node.pod(csi_manifest(DISK, root="/data/kubelet"), registrar=looping())
    node.machine["unwatched_paths"] = frozenset(["/data/kubelet/plugins_registry"])
    [found] = node.faults()
    assert "hostPath /data/kubelet/plugins_registry" in found.message
    assert found.fix == RULES["wrong-root"].fix_for["csi"]


@pytest.mark.parametrize(
    ("source", "name", "is_its"),
    [
        (csi_manifest(DISK), DISK, True),
        (csi_manifest(DISK), "file.example.com", False),
        (csi_manifest(DISK), "disk.io", False),
        (csi_manifest(DISK), "example.com/disk", False),
        (device_manifest("widget"), WIDGET, True),
        (device_manifest("nvidia"), "nvidia.com/gpu", True),
        (device_manifest("any", args=[f"--resource={WIDGET}"]), WIDGET, True),
        (device_manifest("gadget", image="example.com/gadget"), WIDGET, False),
        (device_manifest("intel-gpu"), "nvidia.com/gpu", False),
        (device_manifest("widget"), "widget.example.com", False),
    ],
)
def test_a_crashing_pod_is_blamed_only_for_its_own_name(node, source, name, is_its):
    pod = node.pod(source, plugin=looping(), driver=looping())
    [missing] = [each for each in node.judge(name).findings if each.rule == "expected-missing"]
    assert (pod in missing.message, missing.severity) == (is_its, "info" if is_its else "error")
    assert ("tolerations" in missing.fix) != is_its


def test_a_pods_log_shows_which_resource_is_its(node):
    pod = node.pod(device_manifest("generic"), plugin=looping())
    node.machine["mentions"] = {f"plugins/{pod}/plugin": frozenset([WIDGET])}
    assert node.rules(WIDGET) == ["crash-looping"]


@pytest.mark.parametrize("read", [LISTS, LISTS - {"Pods"}])
def test_a_plugin_that_runs_and_serves_its_vendors_other_resource(read):
    node = PlantedNode(read)
    pod = node.pod(device_manifest("widget"))
    node.device("widget-memory.sock", pod, {f"{WIDGET}-memory": (1, 1)})
    [found] = node.faults(f"{WIDGET}-cores")
    assert f"same domain, the pod plugins/{pod} serves {WIDGET}-memory" in found.message
    assert "restart" in found.fix and "tolerations" not in found.fix
    assert "tolerations" in node.faults("other.io/cores")[0].fix


def test_a_crash_is_not_blamed_for_its_vendors_resource_that_the_node_never_had(node):
    node.pod(device_manifest("acme"), plugin=looping())
    node.resources |= {"acme.io/gpu": (4, 0)}
    found = {each.subject: each.rule for each in node.faults("acme.io/nic")}
    assert found.pop("acme.io/nic") == "expected-missing"
    assert list(found.values()) == ["crash-looping"]


def test_a_domain_that_two_plugins_share_points_to_neither(node):
    for word in ("left", "right"):
        node.device(f"{word}.sock", node.pod(device_manifest(word)), {f"a.io/{word}": (1, 1)})
    [found] = node.faults("a.io/absent")
    assert found.message == "the Node has none of it allocatable"


@pytest.mark.parametrize(("args", "rules"), [(["a.io/idle"], []), ([], ["nothing-allocatable"])])
def test_a_resource_is_left_behind_only_if_no_nameless_socket_can_be_its(node, args, rules):
    pod = node.pod(device_manifest("many", args=args))
    node.resources |= {"a.io/busy": (2, 2), "a.io/idle": (0, 0), WIDGET: (2, 0)}
    for file in ("0.sock", "1.sock"):
        node.device(file, pod)
    assert node.rules() == rules


def test_an_expected_resource_whose_plugin_finds_no_hardware(node):
    pod = node.pod(device_manifest("nvidia"), logs={"plugin": "No devices found."})
    [found] = node.faults("nvidia.com/gpu")
    assert f"{pod} runs here" in found.message and "tolerations" not in found.fix


def dead_registrar(node):
    node.csi(DISK, socket="refused", endpoint="refused", published=False)
    return DISK, csi_manifest("unrelated.io")


def resource_at_zero(node):
    node.resources[WIDGET] = (2, 0)
    return WIDGET, device_manifest("unrelated")


def dead_device_socket(node):
    node.device("widget.sock", resources={WIDGET: (0, 0)}, reach="refused")
    return WIDGET, device_manifest("unrelated")


@pytest.mark.parametrize("plant", [dead_registrar, resource_at_zero, dead_device_socket])
def test_what_is_left_behind_is_an_info_only_if_its_plugin_is_surely_gone(node, plant):
    name, stranger = plant(node)
    assert node.faults() == []
    assert any("uninstalled" in each.message for each in node.infos())
    assert "error" in [each.severity for each in node.faults(name)]
    node.pod(stranger)
    assert node.faults()
    without_pods = PlantedNode(LISTS - {"Pods"})
    plant(without_pods)
    assert without_pods.faults()


def test_a_driver_that_is_listed_or_awaited_is_not_uninstalled(node):
    dead_registrar(node)
    node.stuck_on_mount(DISK)
    assert node.rules() == ["stale-socket"]
    node.waiting.clear()
    node.published.append(DISK)
    assert node.rules() == ["stale-socket"]


def test_a_csi_pod_that_runs_with_no_socket_at_all():
    node = PlantedNode()
    node.pod(csi_manifest("disk.csi.io"), logs={"driver": "listen unix: bind: permission denied"})
    [found] = [each for each in node.judge().findings if each.severity != "info"]
    assert (found.rule, found.severity, len(node.rows())) == ("not-published", "error", 1)
    assert "bind: permission denied" in found.message and "runAsUser: 0" in found.fix
