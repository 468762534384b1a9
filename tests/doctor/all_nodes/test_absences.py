"""A missing driver or resource is tied to a pod only by evidence."""

import pytest

from pluginwatcher.doctor.collect.consumer_pods import long_unscheduled
from pluginwatcher.doctor.evidence.consumers import Consumers
from pluginwatcher.doctor.evidence.nodes import NodeTaint
from pluginwatcher.doctor.rules.cluster.diagnosis import judge_cluster
from tests.consumers import consumer
from tests.doctor.planted import NOW, Planted, ago, looping
from tests.manifests import CSI, DEVICE, DRA, edited

GPU = "gpu.example.com"


def plugin(image, *args):
    path = f"{image}:1.0\n          args: {list(args)}"
    return edited(DEVICE, "example.com/widget-device-plugin:1.0", path, "widgets", "plugin")


@pytest.mark.parametrize(
    ("manifest", "own", "other"),
    [
        (DEVICE, "example.com/widget", "example.com/gone"),
        (plugin("example.com/nvidia/k8s-device-plugin"), "nvidia.com/gpu", "amd.com/gpu"),
        (plugin("example.com/nvidia-gpu-device-plugin"), "nvidia.com/gpu", "amd.com/gpu"),
        (plugin("example.com/x", "--resource=example.com/a1"), "example.com/a1", "example.com/b2"),
        (plugin("example.com/squat/generic", "name: fuse"), "squat.ai/fuse", "squat.ai/serial"),
    ],
)
@pytest.mark.parametrize("left", [None, (0, 0), (2, 0)])
def test_a_crashing_plugin_is_blamed_only_for_its_own_resource(manifest, own, other, left):
    planted = Planted()
    planted.node("b", resources={own: (2, 0)} | ({other: left} if left else {}))
    planted.pod(manifest, "b", main=looping())
    [crash] = planted.faults()
    [named] = planted.faults(own)
    assert crash.rule == named.rule == "crash-looping" and own in named.message
    crash, missing = planted.faults(other)
    assert other not in crash.message
    assert (missing.rule, missing.subject) == ("expected-missing", other)
    assert "plugins/" not in missing.message and "tolerations" not in missing.fix


def test_a_resource_at_zero_may_be_that_of_a_plugin_whose_words_say_nothing():
    planted = Planted()
    planted.node("b", resources={"vendor.io/thing": (2, 0)})
    planted.pod(plugin("example.com/x"), "b")
    assert [(each.rule, each.severity) for each in planted.faults()] == [
        ("nothing-allocatable", "error")
    ]


@pytest.mark.parametrize("manifest", [DEVICE, plugin("example.com/x")])
@pytest.mark.parametrize("elsewhere", [{}, {"example.com/widget-cores": (4, 4)}])
def test_a_pod_that_serves_another_resource_is_pointed_to(manifest, elsewhere):
    planted = Planted()
    for name, more in {"a": elsewhere, "b": {}}.items():
        planted.node(name, resources={"example.com/widget-memory": (8, 8)} | more)
        planted.pod(manifest, name)
    planted.daemonset(manifest)
    [found] = planted.faults("example.com/widget-cores")
    assert "runs there and serves example.com/widget-memory" in found.message
    assert "restart" in found.fix and "tolerations" not in found.fix and not found.kubelet_error


def test_a_vendors_word_does_not_tie_a_name_that_its_plugin_offers_nowhere():
    manifest, planted = plugin("example.com/acme-device-plugin"), Planted()
    planted.node("a", resources={"acme.io/gpu": (4, 4)})
    planted.node("b", resources={"acme.io/gpu": (4, 0)})
    planted.pod(manifest, "a")
    planted.pod(manifest, "b", main=looping())
    crash, beside, absent = planted.faults("acme.io/nic")
    assert crash.rule == "crash-looping" and "acme.io/nic" not in crash.message
    assert beside.nodes == ("a",) and "serves acme.io/gpu, but not this" in beside.message
    assert (absent.rule, absent.nodes) == ("expected-missing", ("b",))


def test_resources_with_no_hardware_are_no_fault():
    planted = Planted()
    planted.node("b", resources={"devic.es/fuse": (10, 10), "devic.es/video": (0, 0)})
    planted.pod(plugin("example.com/generic", "name: fuse", "name: video"), "b")
    assert planted.faults() == []
    assert [each.rule for each in planted.faults("devic.es/video")] == ["expected-missing"]


@pytest.mark.parametrize("slices", [{"a": 1}, {"a": 1, "b": 0}, {"a": 1, "b": 0, "": 0}])
def test_a_slice_with_no_device_counts_as_none(slices):
    planted = Planted(slices={GPU: slices})
    for name in "ab":
        planted.node(name)
        planted.pod(DRA, name)
    seen = [(e.rule, e.severity, e.nodes) for names in ([], [GPU]) for e in planted.faults(*names)]
    assert seen == [("no-slices", "warning", ("b",)), ("no-slices", "error", ("b",))]


@pytest.mark.parametrize(
    ("condition", "expected"),
    [
        ("container runtime is down", ("runtime-down", "error")),
        ("container runtime network not ready: NetworkReady=false", ("node-not-ready", "warning")),
    ],
)
def test_a_node_that_is_not_ready(condition, expected):
    planted = Planted()
    planted.node("a")
    planted.node("b", ready="False", condition=condition)
    assert [(each.rule, each.severity) for each in planted.faults()] == [expected]


@pytest.mark.parametrize(
    ("name", "is_misnamed"),
    [("disk.example.org", True), ("disks.example.com", True), ("gone.example.com", False)],
)
def test_a_csidriver_that_nobody_has_is_tied_only_to_a_like_name(name, is_misnamed):
    planted = Planted(attaches={name: False})
    planted.node("b", "disk.example.com")
    planted.daemonset(CSI)
    planted.pod(CSI, "b")
    assert [each.rule for each in planted.faults()] == ["csidriver-name-mismatch"] * is_misnamed


@pytest.mark.parametrize(
    ("waited", "elsewhere", "is_fault"), [(1800, 0, True), (60, 0, False), (1800, 1, False)]
)
def test_a_pod_that_no_node_has_devices_for(waited, elsewhere, is_fault):
    refused = {"type": "PodScheduled", "status": "False", "lastTransitionTime": ago(waited)}
    refused["message"] = "0/1 nodes are available: 1 Insufficient example.com/widget."
    pod = consumer(node="", limits=["example.com/widget"], status={"conditions": [refused]})
    planted = Planted()
    planted.node(
        "a", labels={"gpu": "yes"}, resources={"example.com/widget": (1, 1)} if elsewhere else {}
    )
    planted.node("b")
    log = "E0101 00:00:00 could not load the library\none\ntwo\nthree\nwaiting"
    planted.pod(DEVICE, "b", logs={"main": log})
    found = planted.faults(consumers=Consumers(True, unscheduled=long_unscheduled(pod, NOW)))
    assert [each.rule for each in found] == ["no-devices"] * is_fault
    assert all("plugins/app" in e.message and "could not load" in e.message for e in found)


def test_a_mistyped_name():
    planted = Planted()
    planted.node("b", "disk.example.com")
    [found] = planted.faults("disk.example.cmo")
    assert "Did you mean disk.example.com?" in found.message


@pytest.mark.parametrize(
    ("taints", "rules"), [((), set()), ((NodeTaint("gpu", "NoSchedule"),), {"pod-unscheduled"})]
)
def test_a_lack_of_tolerations_is_reported_only_where_a_taint_keeps_the_pod_away(taints, rules):
    manifest = edited(CSI, "tolerations: [{operator: Exists}]", "tolerations: []")
    planted = Planted()
    planted.daemonset(manifest)
    planted.node("b", taints=taints)
    found = {each.rule for each in judge_cluster(planted.evidence()).findings}
    assert found & {"tolerations-missing", "pod-unscheduled"} == rules
