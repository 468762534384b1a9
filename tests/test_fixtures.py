"""The pytest plugin, from a user's side, and pluginwatcher.testing beneath it."""

import dataclasses
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from pluginwatcher.testing import AllocationError, SyncKubelet, WaitTimeout
from tests.support import CHECKOUT, FAKEPLUGIN, until

CSI, RESOURCE = "fake.csi.example.com", "example.com/fake"


@pytest.fixture
def user(pytester, monkeypatch):
    """A user's project, with generated modules of its own, run under -W error."""
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}:{os.environ['PATH']}")
    protoc = [sys.executable, "-m", "grpc_tools.protoc", f"-I{CHECKOUT}/proto"]
    subprocess.run(
        [*protoc, "--python_out=.", "--grpc_python_out=.", "csi.proto", "deviceplugin.proto"],
        check=True,
    )
    pytester.makeini("[pytest]\nasyncio_mode = auto\nasyncio_default_fixture_loop_scope = function")

    def run(source=None, *words):
        if source:
            pytester.makepyfile(source)
        return pytester.runpytest_subprocess("-W", "error", "--strict-markers", *words)

    return run


def test_the_guides_examples_pass_under_xdist(user, pytester):
    for example in CHECKOUT.glob("examples/test_*.py"):
        shutil.copy(example, pytester.path)
    user(None, "-n", "2").assert_outcomes(passed=5)


def test_the_library_example():
    done = subprocess.run(
        [sys.executable, "-W", "error", CHECKOUT / "examples/custom_type.py"],
        capture_output=True,
        text=True,
    )
    assert done.stdout == "hello laser\ngoodbye laser\n"


def test_loading_the_plugin_costs_nothing(user):
    result = user("""
        import sys, threading

        def test_it(request):
            assert request.config.pluginmanager.has_plugin("pluginwatcher")
            assert not {"grpc", "watchdog", "google.protobuf", "rich", "yaml"} & set(sys.modules)
            assert not [t for t in threading.enumerate()[1:] if "timeout" not in t.name]
    """)
    result.assert_outcomes(passed=1)


@pytest.mark.parametrize(
    "order",
    [
        "csi_pb2, deviceplugin_pb2, pluginwatcher.testing",
        "pluginwatcher.testing, csi_pb2, deviceplugin_pb2",
    ],
)
def test_it_does_no_harm(user, order):
    result = user(f"""
        import logging, os, sys

        def settings():
            environment = {{k: v for k, v in os.environ.items() if k != "PYTEST_CURRENT_TEST"}}
            return environment, logging.root.level, logging.root.manager.disable

        BEFORE = settings()
        import {order}

        async def test_from_an_async_test(kubelet, fake_plugin):
            fake_plugin("csi")
            fake_plugin("device", route="kubelet.sock")
            kubelet.wait_registered("{CSI}")
            kubelet.wait_devices("{RESOURCE}", 2)
            assert csi_pb2.NodeGetInfoResponse(node_id="a").node_id == "a"

        def test_nothing_changed():
            assert settings() == BEFORE
            assert "lightkube" not in sys.modules
    """)
    result.assert_outcomes(passed=2)


def test_a_users_own_asyncio_server(user):
    result = user("""
        import asyncio, grpc, deviceplugin_pb2 as pb, deviceplugin_pb2_grpc as rpc

        class Plugin(rpc.DevicePluginServicer):
            async def GetDevicePluginOptions(self, request, context):
                return pb.DevicePluginOptions()

            async def ListAndWatch(self, request, context):
                yield pb.ListAndWatchResponse(devices=[pb.Device(ID="a", health="Healthy")])
                await asyncio.Future()

        async def test_it(kubelet):
            server = grpc.aio.server()
            rpc.add_DevicePluginServicer_to_server(Plugin(), server)
            server.add_insecure_port(f"unix:{kubelet.device_plugin_dir}/mine.sock")
            await server.start()
            address = f"unix:{kubelet.device_plugin_dir}/kubelet.sock"
            async with grpc.aio.insecure_channel(address) as channel:
                request = pb.RegisterRequest(
                    version="v1beta1", endpoint="mine.sock", resource_name="a.io/b"
                )
                await rpc.RegistrationStub(channel).Register(request)
            assert (await asyncio.to_thread(kubelet.wait_devices, "a.io/b")).healthy == ("a",)
            await server.stop(0)
    """)
    result.assert_outcomes(passed=1)


def test_a_timeout_says_what_happened_instead(user):
    result = user("""
        def test_it(kubelet, plugin_process):
            plugin_process("fakeplugin csi --root-dir {root} --fault bad-version")
            kubelet.wait_rejected("fake.csi.example.com")
            kubelet.wait_registered("fake.csi.example.com", timeout=0.1)
    """)
    result.assert_outcomes(failed=1)
    result.stdout.fnmatch_lines(
        [
            "E *fake.csi.example.com was not registered within 0.1 s.",
            'E *csi-version-unsupported*"0.3.0"*Fix:*',
            "E *fake.csi.example.com-reg.sock: listening, rejected*",
            "E *output of fakeplugin (running):",
            'E *"call": "GetInfo"*',
            "*kubelet timeline*",
            "* s  discovered *",
        ]
    )


def test_an_error_in_the_background_fails_the_test(user):
    result = user("""
        import asyncio, pytest

        class Raises:
            validate = register = deregister = lambda self, plugin: 1 / 0

        class Strays:
            register = deregister = lambda self, plugin: None

            def validate(self, plugin):
                asyncio.get_running_loop().call_soon(lambda: [][0])

        OPTIONS = [{"handlers": {"DRAPlugin": handler()}} for handler in (Raises, Strays)]

        @pytest.mark.parametrize("kubelet_options", OPTIONS)
        def test_it(kubelet, fake_plugin):
            fake_plugin("dra")
            while not {"registered", "rejected"} & {event.kind for event in kubelet.events}:
                kubelet.node()
            assert kubelet.node()
    """)
    result.assert_outcomes(failed=2)
    result.stdout.fnmatch_lines(["*ZeroDivisionError*", "*IndexError*"])


def test_settings_come_from_the_fixture_and_the_marker(user):
    result = user("""
        import pytest

        @pytest.fixture
        def kubelet_options():
            return {"node_name": "a", "node_labels": {"k": "v"}}

        @pytest.mark.kubelet(node_name="b")
        def test_it(kubelet):
            labels = kubelet.node()["metadata"]["labels"]
            assert (labels["kubernetes.io/hostname"], labels["k"]) == ("b", "v")
            assert kubelet.csinode()["spec"] == {"drivers": None}
    """)
    result.assert_outcomes(passed=1)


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
