"""The pytest plugin, from a user's side: each test runs pytest on a project of its own."""

import os
import shutil
import subprocess
import sys
import venv
from pathlib import Path

import pytest

from tests.support import CHECKOUT, FAKEPLUGIN, python_example

CSI, RESOURCE = "fake.csi.example.com", "example.com/fake"


@pytest.fixture
def user(pytester, monkeypatch):
    """A user's project, run under -W error."""
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}:{os.environ['PATH']}")
    pytester.makeini("[pytest]\nasyncio_mode = auto\nasyncio_default_fixture_loop_scope = function")

    def run(source=None, *words):
        if source:
            pytester.makepyfile(source)
        return pytester.runpytest_subprocess("-W", "error", "--strict-markers", *words)

    return run


@pytest.fixture
def generated(pytester):
    """The user's own generated modules."""
    protoc = [sys.executable, "-m", "grpc_tools.protoc", f"-I{CHECKOUT}/proto"]
    outputs = ["--python_out=.", "--grpc_python_out=."]
    subprocess.run([*protoc, *outputs, "csi.proto", "deviceplugin.proto"], check=True)


@pytest.mark.slow
def test_the_guides_examples_pass_under_xdist(user, generated, pytester):
    for example in CHECKOUT.glob("examples/test_*.py"):
        shutil.copy(example, pytester.path)
    pytester.makepyfile(
        test_fixtures=python_example("fixtures.md"),
        test_settings=python_example("fixtures.md", "### Settings"),
        test_fakeplugin=python_example("fakeplugin.md"),
    )
    user(None, "-n", "2").assert_outcomes(passed=13)


def test_the_guides_example_without_pytest(capsys):
    exec(python_example("fixtures.md", "## Without pytest"), {})
    assert "name='fake.dra.example.com'" in capsys.readouterr().out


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
def test_it_does_no_harm(user, generated, order):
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
            unneeded = ["httpcore2", "pluginwatcher.lint", "pluginwatcher.check.suite"]
            assert [name for name in unneeded if name in sys.modules] == []
    """)
    result.assert_outcomes(passed=2)


def test_a_users_own_asyncio_server(user, generated):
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
        import pytest

        @pytest.mark.kubelet(deadlines={"get_info": 30, "first_retry": 600})
        def test_it(kubelet, plugin_process):
            process = plugin_process("fakeplugin csi --root-dir {root} --fault bad-version")
            kubelet.wait_rejected("fake.csi.example.com", timeout=30)
            while "GetInfo" not in process.output:
                kubelet.node()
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


def test_several_releases_run_a_test_once_for_each(user, pytester):
    pytester.makeini(
        "[pytest]\nasyncio_default_fixture_loop_scope=function\nkubelet_version = 1.36+"
    )
    pytester.makepyfile(
        test_options="""
        import pytest

        @pytest.fixture
        def kubelet_options():
            return {"kubelet_version": "1.31,1.33"}

        def test_from_options(kubelet):
            assert kubelet.node()["status"]["nodeInfo"]["kubeletVersion"] < "v1.34"
        """
    )
    source = """
        import pytest

        def test_from_ini(kubelet):
            pass

        @pytest.mark.kubelet(kubelet_version="1.35-1.36")
        def test_from_marker(kubelet):
            assert kubelet.node()["status"]["nodeInfo"]["kubeletVersion"].startswith("v1.36")

        @pytest.mark.kubelet(kubelet_version="v1.32.1")
        def test_one(kubelet):
            assert kubelet.kubelet_version == "1.32"

        @pytest.mark.kubelet(kubelet_version="1.2")
        def test_unknown(kubelet):
            pass
    """
    result = user(source, "-v")
    result.assert_outcomes(passed=6, failed=1, errors=1)
    for line in (
        "*test_from_ini?1.37? PASSED*",
        "*from_marker?1.35? FAILED*",
        "*options?1.33? PASSED*",
    ):
        result.stdout.fnmatch_lines([line])


def test_a_test_that_needs_a_recovery_fails(user):
    source = """
        import pytest

        @pytest.mark.parametrize("fault", ["flaky-nodegetinfo", "flaky-getinfo"])
        def test_it(kubelet, fake_plugin, fault):
            name = fake_plugin("csi", faults=fault).name
            kubelet.wait_registered(name, timeout=30 if fault == "flaky-getinfo" else 2)
    """
    result = user(source, "-v")
    result.assert_outcomes(passed=1, failed=1)
    result.stdout.fnmatch_lines(
        ["*::test_it?flaky-nodegetinfo? FAILED*", "*::test_it?flaky-getinfo? PASSED*"]
    )


def test_check_plugin_is_given_only_a_version_that_the_test_names(user):
    result = user("""
        import pytest

        def test_unnamed(kubelet, check_plugin):
            assert kubelet.kubelet_version == "1.34"
            assert check_plugin.keywords == {"kubelet_version": None}

        @pytest.mark.kubelet(kubelet_version="1.35")
        def test_named(check_plugin):
            assert check_plugin.keywords == {"kubelet_version": "1.35"}
    """)
    result.assert_outcomes(passed=2)


@pytest.mark.slow
def test_the_guides_driver_runs_in_an_environment_of_its_own(user, pytester):
    venv.create(theirs := pytester.path / ".venv-driver")
    # Only that environment has this driver, which borrows our fake once it has started.
    (next(theirs.glob("lib/*/site-packages")) / "my_driver.py").write_text(
        "import os, sys\n"
        f"fake = {[*FAKEPLUGIN, 'csi', '--route=none', '--name=my.csi.example.com']}\n"
        "os.execv(fake[0], [*fake, '--root-dir', os.environ['PLUGINWATCHER_ROOT'], sys.argv[1]])"
    )
    user(python_example("fixtures.md", "## A driver with other pins")).assert_outcomes(passed=1)
