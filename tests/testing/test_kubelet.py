"""pluginwatcher.testing: its waits, restarts, allocation and processes."""

import dataclasses
import subprocess
import sys

import pytest

from pluginwatcher.testing import AllocationError, SyncKubelet, WaitTimeout
from tests.manifests import DEVICE
from tests.support import FAKEPLUGIN, until

CSI, RESOURCE = "fake.csi.example.com", "example.com/fake"


def test_it_works_without_pytest():
    code = """if True:
        import sys
        sys.modules["pytest"] = None
        from pluginwatcher.testing import SyncKubelet
        with SyncKubelet() as kubelet:
            print(kubelet.wait_registered(kubelet.start_fake("dra").name).type)
    """
    done = subprocess.run(
        [sys.executable, "-W", "error", "-c", code], capture_output=True, text=True
    )
    assert done.stdout == "DRAPlugin\n", done.stderr


@pytest.mark.parametrize("settings", [{}, {"kubelet_version": None}], ids=str)
def test_with_no_version_it_is_1_34_and_does_not_recover(settings):
    with SyncKubelet(**settings) as kubelet:
        assert kubelet.kubelet_version == "1.34"
        kubelet.wait_rejected(kubelet.start_fake("csi", faults="flaky-nodegetinfo").name)
        assert [each.retry_in for each in kubelet.events if each.kind == "rejected"] == [None]


def test_a_wait_returns_what_was_reported(kubelet, fake_plugin):
    fake = fake_plugin("csi", max_volumes=3, topology={"a.io/z": "1"}, versions=["1.2.0"])
    plugin = kubelet.wait_registered(CSI)
    assert (plugin.type, plugin.endpoint, plugin.versions) == (
        "CSIPlugin",
        str(fake.endpoint),
        ("1.2.0",),
    )
    assert (plugin.node_id, plugin.max_volumes, plugin.topology) == ("node-1", 3, {"a.io/z": "1"})
    with pytest.raises(dataclasses.FrozenInstanceError):
        plugin.name = "other"


def test_waits_are_about_the_latest_instance(kubelet, fake_plugin):
    for node_id in ("a", "b", "c"):
        fake_plugin("csi", node_id=node_id, shared=True)
        assert kubelet.wait_registered(CSI).node_id == node_id
    for fault, rule in (
        ("empty-node-id", "node-id-empty"),
        ("bad-version", "csi-version-unsupported"),
    ):
        fake_plugin("csi", faults=fault, shared=True)
        assert kubelet.wait_rejected(CSI).rule == rule
    assert kubelet.wait_deregistered(CSI).node_id == "c"


def test_a_killed_instance_does_not_answer_for_its_successor(kubelet, fake_plugin):
    killed = fake_plugin("dra")
    kubelet.wait_registered(killed.name)
    killed.kill()
    assert kubelet.wait_registered(killed.name)
    fake_plugin("dra", faults="no-socket")
    with pytest.raises(WaitTimeout):
        kubelet.wait_registered(killed.name, timeout=0.01)


def test_a_failed_wait_points_to_the_rule(kubelet, fake_plugin):
    fake_plugin("csi", faults="empty-node-id")
    kubelet.wait_rejected(CSI)
    with pytest.raises(WaitTimeout, match="pluginwatcher rules node-id-empty"):
        kubelet.wait_registered(CSI, timeout=0.01)


@pytest.mark.kubelet(deadlines={"notify": 600})
@pytest.mark.parametrize("file", ["old.sock", "new.sock"])
def test_no_wait_ends_in_the_middle_of_a_successors_handshake(kubelet, fake_plugin, file):
    fake_plugin("device", file="old.sock")
    kubelet.wait_devices(RESOURCE)
    stuck = "NotifyRegistrationStatus=hang"
    fake_plugin("device", file=file, devices=[("a", "Healthy")], faults=stuck)
    until(lambda: kubelet.node()["status"]["allocatable"], expected={RESOURCE: "1"})
    for wait in (kubelet.wait_devices, kubelet.wait_deregistered, kubelet.wait_registered):
        with pytest.raises(WaitTimeout):
            wait(RESOURCE, timeout=0.01)


@pytest.mark.parametrize("route", ["registry", "kubelet.sock"])
@pytest.mark.parametrize("end", ["stop", "kill"])
def test_lost_devices_do_not_answer_for_a_successor(kubelet, fake_plugin, route, end):
    old = fake_plugin("device", route=route)
    kubelet.wait_devices(RESOURCE)
    getattr(old, end)()
    kubelet.wait_devices(RESOURCE, 0)
    assert kubelet.wait_devices(RESOURCE).unhealthy == ("dev-0", "dev-1")

    fake_plugin("device", faults="no-socket")
    with pytest.raises(WaitTimeout):
        kubelet.wait_devices(RESOURCE, timeout=0.01)
    assert kubelet.wait_devices(RESOURCE, 0).capacity == 2

    fake_plugin("device", route=route, devices=[("a", "Healthy")], faults="ListAndWatch=0.1")
    assert kubelet.allocate(RESOURCE).device_ids == ("a",)


def test_a_killed_instance_does_not_answer_until_its_successor_calls_register(kubelet, fake_plugin):
    old = fake_plugin("device", route="kubelet.sock")
    kubelet.wait_devices(RESOURCE)
    old.kill()
    kubelet.wait_devices(RESOURCE, 0)
    fake_plugin("device", route="none", endpoint=old.socket)
    for wait in (kubelet.wait_devices, kubelet.wait_registered):
        with pytest.raises(WaitTimeout):
            wait(RESOURCE, timeout=0.01)


@pytest.mark.parametrize("end", ["stop", "kill", None])
def test_a_successor_at_the_same_path_on_kubelet_sock(kubelet, fake_plugin, end):
    old = fake_plugin("device", faults="register-once")
    kubelet.wait_devices(RESOURCE)
    if end:
        getattr(old, end)()
    fake_plugin("device", route="kubelet.sock", pre_start=True)
    assert kubelet.wait_registered(RESOURCE).pre_start_required


@pytest.mark.kubelet(deadlines={"get_info": 30, "first_retry": 600})
def test_an_ending_that_was_seen_is_over(kubelet, fake_plugin):
    fake = fake_plugin("csi", faults="flaky-nodegetinfo")
    kubelet.wait_rejected(CSI)
    fake.stop()
    fake = fake_plugin("csi")
    kubelet.wait_registered(CSI)
    fake.stop()
    kubelet.wait_deregistered(CSI)
    fake_plugin("csi", faults="no-socket")
    for wait in (kubelet.wait_rejected, kubelet.wait_deregistered):
        with pytest.raises(WaitTimeout):
            wait(CSI, timeout=0.01)


def test_devices_are_those_of_the_newest_instance(kubelet, fake_plugin):
    fake_plugin("device")
    kubelet.wait_devices(RESOURCE)
    new = fake_plugin("device", file="b", devices=[("a", "Healthy")], faults="ListAndWatch=0.1")
    new.wait_verdict()
    assert kubelet.wait_devices(RESOURCE).healthy == ("a",)


def test_devices_lost_after_an_unrelated_start_still_answer(kubelet, fake_plugin):
    device = fake_plugin("device")
    kubelet.wait_devices(RESOURCE)
    kubelet.start_process("sleep 600")
    device.stop()
    kubelet.wait_deregistered(RESOURCE)
    assert kubelet.wait_devices(RESOURCE).allocatable == 0


def test_a_refusal_that_was_seen_does_not_answer_for_a_successor(kubelet, fake_plugin):
    first = fake_plugin("csi", faults="empty-node-id")
    assert kubelet.wait_rejected(CSI).rule == "node-id-empty"
    first.stop()
    kubelet.start_process([*FAKEPLUGIN, "csi", "--root-dir={root}", "--fault=bad-version"])
    assert kubelet.wait_rejected(CSI).rule == "csi-version-unsupported"


def test_a_refusal_that_was_not_seen_outlasts_an_unrelated_start(kubelet, fake_plugin):
    fake_plugin("csi", faults=["empty-node-id", "exit-when-refused"])
    until(lambda: "rejected" in [event.kind for event in kubelet.events])
    kubelet.start_process("sleep 600")
    assert kubelet.wait_rejected(CSI).rule == "node-id-empty"


def test_a_wait_for_what_never_was_fails(kubelet, fake_plugin):
    fake_plugin("csi")
    kubelet.wait_registered(CSI)
    for wait in (kubelet.wait_deregistered, kubelet.wait_rejected, kubelet.wait_devices):
        with pytest.raises(WaitTimeout):
            wait(CSI, timeout=0.01)


@pytest.mark.parametrize("route", ["registry", "kubelet.sock"])
def test_after_a_restart_a_wait_is_for_the_new_registration(kubelet, fake_plugin, route):
    fake = fake_plugin("device", route=route)
    for count in range(1, 6):
        kubelet.wait_registered(RESOURCE)
        assert kubelet.wait_devices(RESOURCE).allocatable == 2
        assert fake.calls.count("GetDevicePluginOptions") == count
        kubelet.restart()


def test_a_plugin_that_does_not_return_leaves_zero_devices(kubelet, fake_plugin):
    fake_plugin("device", faults="register-once")
    kubelet.wait_devices(RESOURCE)
    kubelet.restart()
    with pytest.raises(WaitTimeout):
        kubelet.wait_registered(RESOURCE, timeout=0.1)
    assert kubelet.node()["status"]["capacity"] == {RESOURCE: "0"}


def test_allocate_makes_only_the_calls_that_the_options_ask_for(kubelet, fake_plugin):
    plain = fake_plugin("device")
    eager = fake_plugin("device", name="a.io/b", preferred_allocation=True, pre_start=True)
    assert kubelet.allocate(RESOURCE, 2).mounts[0].read_only
    assert kubelet.allocate("a.io/b", 1).device_ids == ("dev-1",)
    assert [call for call in plain.calls if "Alloc" in call or "PreStart" in call] == ["Allocate"]
    assert [(call, call.request) for call in eager.calls[-3:]] == [
        (
            "GetPreferredAllocation",
            {
                "container_requests": [
                    {"available_deviceIDs": ["dev-0", "dev-1"], "allocation_size": 1}
                ]
            },
        ),
        ("Allocate", {"container_requests": [{"devices_ids": ["dev-1"]}]}),
        ("PreStartContainer", {"devices_ids": ["dev-1"]}),
    ]


def test_allocated_devices_stay_in_use_until_released(kubelet, fake_plugin):
    fake_plugin("device")
    first = kubelet.allocate(RESOURCE)
    kubelet.restart()
    with pytest.raises(AllocationError, match="2 requested, 1 free"):
        kubelet.allocate(RESOURCE, 2)
    kubelet.release(first)
    assert len(kubelet.allocate(RESOURCE, 2).devices) == 2
    kubelet.release(first)
    with pytest.raises(AllocationError, match="1 requested, 0 free"):
        kubelet.allocate(RESOURCE)


@pytest.mark.parametrize(
    ("fault", "text"),
    [
        ("unhealthy-devices", "no healthy devices present"),
        *(
            (f"{m}=INTERNAL", f"{m} failed")
            for m in ("GetPreferredAllocation", "Allocate", "PreStartContainer")
        ),
    ],
)
def test_an_allocation_that_a_kubelet_would_fail(kubelet, fake_plugin, fault, text):
    fake_plugin("device", faults=fault, preferred_allocation=True, pre_start=True)
    with pytest.raises(AllocationError, match=text):
        kubelet.allocate(RESOURCE)


def test_a_restarted_driver_is_registered_again_by_the_stand_in(kubelet, plugin_process):
    for node_id in ("a", "b"):
        process = plugin_process(
            [
                *FAKEPLUGIN,
                "csi",
                "--root-dir={root}",
                "--route=none",
                "--endpoint={csi_socket}",
                "--node-id",
                node_id,
            ]
        )
        assert kubelet.wait_registered(CSI).node_id == node_id
        assert process.kill() == 137
        kubelet.wait_deregistered(CSI)


def test_a_process_and_its_root_end_with_the_kubelet():
    with SyncKubelet() as kubelet:
        process = kubelet.start_process("sleep 600")
    assert process.returncode == 143
    assert not kubelet.root_dir.exists()


@pytest.mark.parametrize(
    ("settings", "text"),
    [
        ({"faults": "nope"}, "slow-getinfo"),
        ({"faults": {"GetInfo": "x"}}, "effect"),
        ({"route": "kubelet.sock"}, "for devices"),
        ({"colour": "red"}, "max_volumes"),
        ({"versions": "1.0.0"}, "versions cannot be"),
        ({"devices": ["d0", "d1"]}, "pairs"),
    ],
)
def test_a_bad_fake_lists_the_choices(fake_plugin, settings, text):
    with pytest.raises(ValueError, match=text):
        fake_plugin("csi", **settings)


def test_node_files_reach_the_pods_of_apply(tmp_path):
    (tmp_path / "sys/class/widget").mkdir(parents=True)
    (tmp_path / "sys/class/widget/count").write_text("3 widgets\n")
    with SyncKubelet(node_files=tmp_path) as kubelet:
        pod = kubelet.apply(DEVICE, exec={"main": "cat /sys/class/widget/count"})
        until(lambda: "3 widgets" in pod.output)
