"""A finding holds what was seen: the exit status, the last output, the calls and the step."""

import sys

import pytest

from pluginwatcher.testing import check_plugin
from tests.checking import LEGACY, fake_command

pytestmark = pytest.mark.slow

# The fake plugin, but for the code in ACT, which runs at the Nth call of METHOD or on SIGTERM.
ALTERED = """
import os, signal, sys, time
from fakeplugin import FakePlugin
root, method, number, act = sys.argv[1:]
signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGTERM})
plugin = FakePlugin("device", root, route="kubelet.sock")
plugin.on_call = lambda call: (
    call == method and plugin.calls.count(call) == int(number) and exec(act)
)
plugin.start()
signal.sigwait({signal.SIGTERM})
exec(act) if method == "SIGTERM" else plugin.stop()
"""
PANIC = "print('panic: nil map', *['main.go:7'] * 30, sep='\\n', flush=True); os._exit(2)"
ALPHA_DEVICE_PLUGIN = """
import sys, time, grpc
from concurrent.futures import ThreadPoolExecutor
stream = {"ListAndWatch": grpc.unary_stream_rpc_method_handler(lambda *_: iter([b""]))}
service = grpc.method_handlers_generic_handler("deviceplugin.DevicePlugin", stream)
server = grpc.server(ThreadPoolExecutor(2), [service])
server.add_insecure_port(f"unix:{sys.argv[1]}/old.sock")
server.start()
time.sleep(60)
"""


def messages(command, only, **options):
    report = check_plugin(command, only=only, **{"settle": 0.2} | options)
    return {(each.rule, each.severity): each.message for each in report.findings}


def altered(method, number, act):
    return [sys.executable, "-c", ALTERED, "{root}", method, str(number), act]


def test_a_crash_at_a_kubelet_restart_is_a_warning_with_its_cause():
    found = messages(altered("ListAndWatch", 2, PANIC), "kubelet-restart")
    assert list(found) == [("plugin-crashed", "warning")]
    assert found["plugin-crashed", "warning"].endswith(
        "exited with status 2, after printing: panic: nil map; the last calls were "
        + ", ".join(["GetDevicePluginOptions", "ListAndWatch"] * 2)
    )


def test_a_clean_exit_to_be_restarted_is_no_fault():
    assert messages(altered("ListAndWatch", 2, "os._exit(0)"), "kubelet-restart") == {}


def test_one_crash_just_after_the_first_registration_is_not_called_a_late_one(tmp_path):
    once = f"if not os.path.exists(p := {str(tmp_path / 'a')!r}): os.mkdir(p); {PANIC}"
    found = messages(altered("ListAndWatch", 1, once), "registration")
    assert list(found) == [("plugin-crashed", "warning")]


@pytest.mark.parametrize(
    ("act", "text"),
    [(PANIC, "panic: nil map"), ("os.abort()", "134 (SIGABRT)"), ("os._exit(2)", None)],
)
def test_a_crash_on_sigterm(act, text):
    found = messages(altered("SIGTERM", 0, act), "sigterm")
    assert text in found["plugin-crashed", "warning"] if text else not found


def test_a_call_that_kills_the_plugin_comes_with_the_exit():
    found = messages(altered("Allocate", 1, PANIC), "allocate", allocate=True)
    message = found["allocate-failed", "error"]
    assert "status 2, after printing: panic: nil map" in message
    assert "Allocate (UNAVAILABLE)" in message


def test_a_crash_just_after_the_last_call_is_seen():
    act = "import threading; threading.Timer(0.05, os._exit, [2]).start()"
    found = messages(altered("Allocate", 5, act), "allocate", allocate=True)
    assert list(found) == [("plugin-crashed", "warning")]


def test_a_missing_list_is_not_called_a_missing_registration():
    found = messages(altered("ListAndWatch", 2, "time.sleep(60)"), "kubelet-restart")
    message = found["lost-after-kubelet-restart", "error"]
    assert "it registered again, but ListAndWatch sent no list" in message


def test_silence_comes_with_the_last_output():
    found = messages(["sh", "-c", "echo waiting for a GPU; exec sleep 60"], "socket")
    assert found["nothing-appeared", "error"].endswith(
        "its last output was: [sh] waiting for a GPU"
    )


@pytest.mark.parametrize(
    ("command", "method"),
    [
        (fake_command(f"{LEGACY} --fault=alpha-register"), "/deviceplugin.Registration/Register"),
        (fake_command("csi --route=none --fault=csi-v0"), "/csi.v0.Identity/GetPluginInfo"),
        (
            [sys.executable, "-c", ALPHA_DEVICE_PLUGIN, "{device_plugins}"],
            "/deviceplugin.DevicePlugin/ListAndWatch",
        ),
    ],
)
def test_an_obsolete_api_is_named_and_not_called_silence(command, method):
    found = messages(command, "registration")
    assert list(found) == [("api-unsupported", "error")]
    assert method in found["api-unsupported", "error"]


def test_a_misspelt_placeholder_is_named():
    [found] = check_plugin(["sh", "-c", "sleep 600", "{csi_sock}", "{other}"]).findings
    assert "; {csi_sock} is no placeholder, but {csi_socket} is" in found.message
    assert "{other}" not in found.message


def test_a_crash_is_not_lost_to_a_check_of_which_only_one_rule_is_wanted():
    found = messages(altered("SIGTERM", 0, PANIC), "restart,socket-left-behind")
    assert list(found) == [("plugin-crashed", "warning")]


def test_the_cause_is_quoted_and_not_the_stack_below_it():
    script = r"printf 'Error: no backend\n    at a (a.js:1)\n    at b\n    at c\n'; exit 1"
    found = messages(["sh", "-c", script], "socket")
    assert found["command-exited", "error"].endswith("after printing: Error: no backend")


GIVES_UP_ON_REGISTER = """
import grpc, sys
from pluginwatcher.rpc.messages.deviceplugin import RegisterRequest
request = RegisterRequest(version="v1beta1", endpoint="/a/b.sock", resource_name="example.com/a")
channel = grpc.insecure_channel(f"unix:{sys.argv[1]}/kubelet.sock")
channel.unary_unary("/v1beta1.Registration/Register")(request.SerializeToString(), timeout=3)
"""


def test_an_exit_at_the_deadline_of_register_comes_with_the_endpoint_that_was_missing():
    command = [sys.executable, "-c", GIVES_UP_ON_REGISTER, "{device_plugins}"]
    found = {each.rule: each for each in check_plugin(command, only="registration").findings}
    assert "device-plugins/a/b.sock" in found["endpoint-missing"].message
    assert "only the file's name" in found["endpoint-missing"].fix
