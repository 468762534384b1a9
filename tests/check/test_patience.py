"""What counts against a plugin's time, and what does not."""

import os
import shlex
import signal
import subprocess
import sys
import time

import pytest

from pluginwatcher.check import calls
from pluginwatcher.model import timings
from pluginwatcher.testing import check_plugin
from tests.checking import (
    DRIVER_ONLY,
    LEGACY,
    NOT_FOR_SPEED,
    fake_command,
    noticed,
    raises,
)
from tests.support import PLUGINWATCHER, cli_json

pytestmark = pytest.mark.slow

REPLACES_ITS_SOCKET = """
import sys, time
from fakeplugin import FakePlugin
while True:
    with FakePlugin("dra", sys.argv[1]):
        time.sleep(1)
"""
CALLS_REGISTER_AGAIN = """
import sys, time, grpc
from fakeplugin import FakePlugin
from pluginwatcher.rpc.messages.deviceplugin import RegisterRequest
plugin = FakePlugin("device", sys.argv[1], route="kubelet.sock").start()
request = RegisterRequest(version="v1beta1", endpoint=plugin.socket.name, resource_name=plugin.name)
channel = grpc.insecure_channel(f"unix:{plugin.socket.parent}/kubelet.sock")
while True:
    time.sleep(1)
    channel.unary_unary("/v1beta1.Registration/Register")(request.SerializeToString())
"""
SENDS_LISTS = """
import signal, sys, time
from fakeplugin import FakePlugin
plugin = FakePlugin("device", sys.argv[1]).start()
plugin.wait_verdict()
for number in range(int(sys.argv[2])):
    plugin.set_devices([(f"device-{number}", "Healthy")])
    time.sleep(0.01)
signal.pause()
"""


@pytest.mark.parametrize(("lists", "rules"), [(4, set()), (100_000, {"plugin-floods"})])
def test_lists_at_the_pace_of_a_flood_are_counted_past_the_settling(lists, rules):
    command = [sys.executable, "-c", SENDS_LISTS, "{root}", str(lists)]
    code, report = cli_json("check", "--only=devices", "--settle=0.4", "--", *command)
    assert (code, noticed(report)) == (0, rules)


def test_slow_options_are_a_warning_and_leave_time_for_the_first_list(monkeypatch):
    monkeypatch.setitem(calls._SERVICE_DEADLINES, "GetDevicePluginOptions", 1)
    faults = f"--fault=GetDevicePluginOptions={timings.PATIENCE} --fault=ListAndWatch=0.2"
    slow = fake_command(f"{LEGACY} {faults}")
    report = check_plugin(slow, only="registration", settle=0)
    assert [(each.rule, each.severity) for each in report.findings] == [("slow-call", "warning")]


@pytest.mark.parametrize(
    "script", [REPLACES_ITS_SOCKET, CALLS_REGISTER_AGAIN], ids=["registry", "kubelet.sock"]
)
@raises("keeps-registering")
def test_a_plugin_that_never_rests_works(script):
    """1.37 refuses a second Register of one endpoint."""
    words = ["--only=registration", "--", sys.executable, "-c", script, "{root}"]
    code, report = cli_json("check", "--kubelet-version=1.34-1.36", *words)
    assert code == 0, report["findings"]
    assert noticed(report) - {"registered-late"} == {"keeps-registering"}


@raises("device-endpoint-taken")
def test_1_37_refuses_a_second_register_of_one_endpoint():
    words = ["--only=registration", "--", sys.executable, "-c", CALLS_REGISTER_AGAIN, "{root}"]
    assert cli_json("check", "--kubelet-version=1.37", *words)[0] == 1


@raises("device-list-late")
def test_a_late_first_list_is_a_warning(monkeypatch):
    monkeypatch.setattr(timings, "FIRST_DEVICE_LIST", 0.1)
    assert check_plugin(fake_command("device --fault=ListAndWatch=1"), only="devices", settle=0).ok


def test_a_driver_that_is_given_the_registry_is_waited_for():
    driver, own = (shlex.join(fake_command(each)) for each in (DRIVER_ONLY, "csi --shared"))
    script = f"{driver} & sleep 4; exec {own} --fault=bad-version"
    report = check_plugin(["sh", "-c", script, "{registry}"], only="registration", settle=0)
    assert [each.rule for each in report.findings] == ["csi-version-unsupported"]


def test_a_timeout_replaces_the_usual_patience():
    _, report = cli_json("check", "--timeout=1", "--", "sleep", "600")
    [found] = report["findings"]
    assert found["message"].startswith("nothing registered within 1 s;")


CHECK = [*PLUGINWATCHER, "check", "--settle=0", "--strict", NOT_FOR_SPEED]
WAITS_IN_A_TEST = """
import sys
from pluginwatcher.testing import SyncKubelet
with SyncKubelet() as kubelet:
    kubelet.start_process(sys.argv[1:])
    kubelet.wait_registered("fake.csi.example.com")
"""


@pytest.mark.parametrize(
    ("judge", "start"),
    [
        ([*CHECK, "--only=registration", "--"], 1),
        ([*CHECK, "--only=restart", "--"], 3),
        ([sys.executable, "-c", WAITS_IN_A_TEST], 1),
    ],
    ids=["the first start", "a restart", "a fixture's wait"],
)
def test_a_plugin_is_not_blamed_for_the_time_in_which_we_were_stopped(tmp_path, judge, start):
    """One of the plugin's starts waits at a gate, which opens once we have been stopped."""
    os.mkfifo(gate := tmp_path / "gate")
    script = f'echo >>"$0"; [ $(wc -l <"$0") != {start} ] || cat {gate}; exec "$@"'
    plugin = ["sh", "-c", script, tmp_path / "starts", *fake_command("csi")]
    with subprocess.Popen([*judge, *plugin], stdout=subprocess.PIPE, text=True) as process:
        with gate.open("w"):
            time.sleep(timings.LONGEST_CLOCK_STEP)  # for our wait to begin
            process.send_signal(signal.SIGSTOP)
        try:
            time.sleep(timings.PATIENCE + 1)
        finally:
            process.send_signal(signal.SIGCONT)
        report, _ = process.communicate()
    assert process.returncode == 0, report
