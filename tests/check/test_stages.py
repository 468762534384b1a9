"""--until, --log-dir, and the report while it is being made and when it cannot be finished."""

import os
import subprocess
from xml.etree import ElementTree

import pytest

from tests.checking import NOT_FOR_SPEED, check, fake_command, noticed
from tests.manifests import CSI, edited
from tests.support import PLUGINWATCHER, cli, cli_json

pytestmark = pytest.mark.slow


def stages(report):
    assert [each["id"] for each in report["stages"]] == [
        "apply",
        "start",
        "register",
        "recover",
        "serve",
    ]
    return " ".join(each["status"] for each in report["stages"])


def test_until_apply_runs_nothing_and_needs_no_program():
    code, report = cli_json("check", "--until=apply", "-f", "-", input=CSI)
    assert (code, stages(report)) == (0, "passed skipped skipped skipped skipped")
    invalid = edited(CSI, "name: pods, mount", "name: other, mount")
    code, report = cli_json("check", "--until=apply", "-f", "-", input=invalid)
    assert (code, stages(report)) == (1, "failed skipped skipped skipped skipped")


def test_until_apply_can_waive_a_rule():
    manifest = edited(CSI, "path=/var/lib/kubelet/plugins/disk.example.com/", "path=/csi/")
    words = "check", "--until=apply", "-f", "-"
    assert cli_json(*words, input=manifest)[0] == 1
    code, report = cli_json(*words, "--skip=endpoint-missing", input=manifest)
    assert (code, stages(report)) == (0, "passed skipped skipped skipped skipped")


@pytest.mark.parametrize(
    ("script", "code", "start"), [("exec sleep 600", 0, "passed"), ("exit 3", 1, "failed")]
)
def test_until_start_needs_no_registration(script, code, start):
    got, report = cli_json("check", "--until=start", "--", "sh", "-c", script)
    assert (got, stages(report)) == (code, f"skipped {start} skipped skipped skipped")


def test_until_register_leaves_out_the_lifecycles():
    code, report = check("csi --fault=no-unlink", "--until=register")
    assert (code, stages(report)) == (0, "skipped passed passed skipped skipped")
    assert {each["stage"] for each in report["checks"]} == {"register"}


def test_devices_are_served_with_allocate_and_a_volume_is_not():
    code, report = check("device", "--allocate", "--only=registration")
    assert (code, stages(report)) == (0, "skipped passed passed skipped passed")
    code, report = check("csi", "--allocate", "--only=registration")
    assert (code, stages(report)) == (2, "skipped passed passed skipped not-judged")


def test_a_run_that_cannot_be_judged_still_has_its_reports(tmp_path):
    code, report = cli_json("check", "--junit", tmp_path / "r.xml", "--", "no-such-command")
    assert (code, report["ok"], stages(report)) == (2, False, "skipped" + " not-judged" * 4)
    error = ElementTree.parse(tmp_path / "r.xml").find("testsuite/testcase/error")
    assert "no-such-command" in error.get("message") == report["error"]


def test_the_logs_are_whole_and_no_earlier_ones_are_overwritten(tmp_path):
    command = ["sh", "-c", 'seq 100000; exec "$@"', "sh", *fake_command("csi")]
    words = ["--only=then", "--then=echo tested", "--settle=0", "--log-dir", tmp_path]
    for run in ("run-1", "run-2"):
        code, report = cli_json("check", *words, "--", *command)
        logs = tmp_path / run / "kubelet-1.34"
        assert (code, str(logs.parent) in report["notes"][-1]) == (0, True)
        lines = (logs / "first/pod-1/sh.log").read_text().splitlines()
        assert lines[:100000] == [str(number + 1) for number in range(100000)]
        assert (logs / "then/then.log").read_text() == "tested\n"


def test_a_line_of_the_first_sandbox_is_printed_while_a_later_call_hangs():
    words = ["check", "--only=registration,allocate", "--allocate", "--timeout=600", "--settle=0"]
    command = [
        *PLUGINWATCHER,
        *words,
        "--kubelet-version=1.34",
        "--",
        *fake_command("device --fault=Allocate=hang"),
    ]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        assert any(line.startswith("passed   registration") for line in process.stdout)
        process.terminate()


def test_a_line_is_printed_as_soon_as_it_is_known(tmp_path):
    """The command of --then ends only once we have read the line of an earlier check."""
    os.mkfifo(gate := tmp_path / "gate")
    words = ["check", "--only=registration", "--settle=0", f"--then=cat {gate}"]
    command = [*PLUGINWATCHER, *words, "--", *fake_command("csi")]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        assert any(line.startswith("passed   registration") for line in process.stdout)
        gate.write_text("")
        assert process.stdout.read().splitlines()[-1].startswith("It would register; serving")


def test_an_info_takes_one_line_and_does_not_fail_strict():
    words = ["--only=socket-deleted", "--strict", "--settle=0", NOT_FOR_SPEED]
    done = cli("check", *words, "--", *fake_command("dra --fault=no-recreate"))
    [info] = [each for each in done.stdout.split("\n\n") if each.startswith("info socket-not")]
    assert (done.returncode, "\n" in info) == (0, False)


def test_the_call_that_is_meant_to_fail_is_not_listed():
    _, report = check("dra", "--allocate", "--only=dra-unknown", "--kubelet-version=1.34")
    assert noticed(report) == set()
    assert {each["code"] for each in report["calls"]} == {"OK"}


@pytest.mark.parametrize(
    ("words", "text"),
    [
        (["--until=apply"], "--until apply needs -f"),
        (["--until=register", "--allocate"], "stops before what --allocate asks for"),
        (["--until=register", "--only=sigkill"], "stops before what --only sigkill asks for"),
        (["--until=start", "--then=true"], "stops before what --then asks for"),
        (["--log-dir=/dev/null/a"], "cannot use --log-dir"),
    ],
)
def test_options_that_cannot_be_met(words, text):
    done = cli("check", *words, "--", "true")
    assert (done.returncode, done.stdout, text in done.stderr) == (2, "", True)


@pytest.mark.parametrize(("status", "rule"), [(2, "plugin-crashed"), (0, "registered-late")])
def test_until_start_reports_one_exit_and_does_not_fail_for_it(status, rule):
    script = f"mkdir {{root}}/started && exit {status}; exec sleep 600"
    code, report = cli_json("check", "--until=start", "--", "sh", "-c", script)
    assert (code, noticed(report)) == (0, {rule})
