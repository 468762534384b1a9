"""`admit` and `evict`. tests/e2e/test_admission.py holds the same engine to a real kubelet."""

import json

import pytest

from pluginwatcher.model.allocation import Allocation, DeviceSpec, Mount, merged
from pluginwatcher.testing import AllocationError, WaitTimeout
from tests.device_pods import RESOURCE, allocation_calls, healthy, pod_of


def ids(granted):
    return {name: " ".join(each.device_ids) for name, each in granted.items()}


@pytest.mark.parametrize(
    ("counts", "expected"),
    [
        ({"a": 1, "b": 2}, {"a": "d0", "b": "d1 d2"}),
        ({"init": 1, "a": 1, "b": 1}, {"init": "d0", "a": "d0", "b": "d1"}),
        ({"init": 2, "init2": 3, "a": 1}, {"init": "d0 d1", "init2": "d0 d1 d2", "a": "d0"}),
        ({"sidecar": 1, "a": 1}, {"sidecar": "d0", "a": "d1"}),
        ({"init": 1, "sidecar": 1, "a": 1}, {"init": "d0", "sidecar": "d0", "a": "d1"}),
        ({"a": 0, "b": "1"}, {"a": "", "b": "d0"}),
    ],
)
def test_only_a_plain_init_container_passes_its_devices_on(kubelet, fake_plugin, counts, expected):
    fake_plugin("device", devices=healthy(3))
    assert ids(kubelet.admit(pod_of(**counts))) == expected


def test_the_calls_come_in_the_kubelets_order(kubelet, fake_plugin):
    fake = fake_plugin("device", devices=healthy(3), preferred_allocation=True, pre_start=True)
    granted = kubelet.admit(pod_of(init=1, main=2))
    assert allocation_calls(fake) == [
        ("GetPreferredAllocation", ["d0", "d1", "d2"], 1),
        ("Allocate", ["d2"]),
        ("GetPreferredAllocation", ["d0", "d1", "d2"], ["d2"], 2),
        ("Allocate", ["d1", "d2"]),
        ("PreStartContainer", ["d2"]),
        ("PreStartContainer", ["d1", "d2"]),
    ]
    assert granted["main"].envs == {"FAKE_DEVICES": "d1,d2"}, "the preference was d2, d1"


def test_a_rejected_pod_holds_nothing(kubelet, fake_plugin):
    fake_plugin("device", faults="allocate-once")
    with pytest.raises(AllocationError, match=r"UnexpectedAdmissionError.*is already taken"):
        kubelet.admit(pod_of(init=1, main=1))
    with pytest.raises(AllocationError, match="3 requested, 2 free"):
        kubelet.admit(pod_of(main=3))


def test_devices_stay_taken_until_eviction_an_init_containers_too(kubelet, fake_plugin):
    fake_plugin("device")
    kubelet.admit(first := pod_of(name="first", init=2, main=1))
    kubelet.restart()
    with pytest.raises(AllocationError, match="1 requested, 0 free"):
        kubelet.admit(pod_of(main=1))
    kubelet.evict(first)
    kubelet.evict(first)
    assert ids(kubelet.admit(pod_of(main=2))) == {"main": "dev-0 dev-1"}


def test_a_failed_start_is_retried_without_another_allocation(kubelet, fake_plugin):
    fake = fake_plugin("device", pre_start=True, faults="PreStartContainer=fail-once")
    with pytest.raises(AllocationError, match=r"admitted, but does not start.*not ready yet"):
        kubelet.admit(pod_of(main=1))
    assert ids(kubelet.admit(pod_of(main=1))) == {"main": "dev-0"}
    assert [call[0] for call in allocation_calls(fake)] == ["Allocate", *["PreStartContainer"] * 2]
    with pytest.raises(AllocationError, match="evict it first"):
        kubelet.admit(pod_of(main=2))


def test_several_resources_are_merged(kubelet, fake_plugin):
    fake_plugin("device")
    fake_plugin("device", name="a.io/b", devices=healthy(1))
    pod = pod_of(main=1)
    pod["spec"]["containers"][0]["resources"]["limits"]["a.io/b"] = 1
    main = kubelet.admit(pod)["main"]
    assert (main.resource, main.envs) == (f"{RESOURCE},a.io/b", {"FAKE_DEVICES": "dev-0"})
    assert [each.container_path for each in main.devices] == ["/dev/dev-0", "/dev/d0"]
    assert len(main.mounts) == 1


def test_the_first_entry_for_a_path_wins_within_one_reply_too():
    mounts = (Mount("/a", "/first", False), Mount("/a", "/second", False))
    devices = (DeviceSpec("/d", "/first", "r"), DeviceSpec("/d", "/second", "r"))
    whole = merged([Allocation("a.io/b", ("x",), {}, mounts, devices, {}, ("a/b=c", "a/b=c"))])
    assert (whole.mounts, whole.devices, whole.cdi_devices) == (mounts[:1], devices[:1], ("a/b=c",))


def test_cdi_ids_must_resolve(kubelet, fake_plugin):
    fake_plugin("device", faults="undefined-cdi-device")
    with pytest.raises(AllocationError, match="fake=undefined"):
        kubelet.admit(pod_of(main=1))
    device = {"name": "undefined", "containerEdits": {"env": ["FROM=cdi"]}}
    spec = {"cdiVersion": "0.5.0", "kind": RESOURCE, "devices": [device]}
    (kubelet.cdi_dir / "fake.json").write_text(json.dumps(spec))
    assert kubelet.admit(pod_of(main=1))["main"].envs["FROM"] == "cdi"


def test_the_wait_for_a_resource_says_what_there_is(kubelet, fake_plugin):
    fake_plugin("device")
    kubelet.wait_devices(RESOURCE)
    with pytest.raises(WaitTimeout, match=rf"(?s)a.io/typo did not report.*{RESOURCE}: capacity 2"):
        kubelet.admit(pod_of(resource="a.io/typo", main=1), timeout=0.05)


def _with(container):
    return {"metadata": {"name": "a"}, "spec": {"containers": [{"name": "c"} | container]}}


@pytest.mark.parametrize(
    ("pod", "text"),
    [
        ("kind: Pod", "the pod should be a dict"),
        ({"kind": "Deployment"}, "the kind should be Pod"),
        ({"metadata": {"name": "a"}}, "spec.containers is missing"),
        (_with({}) | {"metadata": {}}, "metadata.name is missing"),
        (_with({"resources": {"requests": {RESOURCE: 1}}}), "limits should have"),
        *((_with({"resources": {"limits": {RESOURCE: n}}}), "whole") for n in (-1, "500m", True)),
    ],
)
def test_a_pod_that_the_api_server_would_refuse(kubelet, pod, text):
    with pytest.raises(ValueError, match=text):
        kubelet.admit(pod)
