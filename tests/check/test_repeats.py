"""No failure is discarded: a scenario that fails is repeated, and a bare command's take turns."""

import shlex
import sys

import pytest

from pluginwatcher.testing import check_plugin
from tests.checking import NOT_FOR_SPEED, fake_command, noticed, statuses
from tests.support import cli_json

pytestmark = pytest.mark.slow

CHECKS = ("kubelet-restart", "sigterm", "sigkill")
STALE = '[ -S "$PLUGINWATCHER_REGISTRY"/*.sock ]'
FATAL = "echo 'F0102 15:04:05.000000 1 main.go:9] address in use'; exit 255"


def checked(script, *options):
    """The script's "$@" is the fake CSI driver."""
    words = [NOT_FOR_SPEED, "--settle=0", *options, "--", "sh", "-c", script, "sh"]
    return cli_json("check", *words, *fake_command("csi"))


def test_a_lock_is_no_fault(tmp_path):
    lock = shlex.quote(str(tmp_path / "lock"))
    code, report = checked(
        f'exec flock --nonblock --no-fork {lock} "$@"', "--only", ",".join(CHECKS)
    )
    assert (code, statuses(report)) == (0, dict.fromkeys(CHECKS, "passed"))


def test_a_file_that_is_named_after_the_second_is_no_fault():
    code, report = checked('mkdir "$PLUGINWATCHER_ROOT/$(date +%s)" && exec "$@"', "--only=sigkill")
    assert (code, report["findings"]) == (0, [])


def test_a_crash_that_fails_every_try_of_two_checks_is_one_error():
    script = f'mkdir "$PLUGINWATCHER_ROOT/started" || {{ {FATAL}; }}; exec "$@"'
    code, report = checked(script, "--only=restart,sigkill")
    [found] = report["findings"]
    assert (code, found["rule"], found["checks"]) == (
        1,
        "lost-after-restart",
        ["restart", "sigkill"],
    )
    assert "in 3 of 3 tries" in found["message"] and "address in use" in found["message"]
    assert [each["status"] for each in report["checks"][0]["tries"]] == ["failed"] * 3


def test_a_crash_loop_in_only_the_first_try_is_a_race(tmp_path):
    first = f'{{ mkdir {tmp_path}/met && touch "$PLUGINWATCHER_ROOT/bad"; }}'
    script = f'{STALE} && {first}; [ -e "$PLUGINWATCHER_ROOT/bad" ] && {{ {FATAL}; }}; exec "$@"'
    code, report = checked(script, "--only=sigkill", "--strict")
    [found] = report["findings"]
    assert (code, found["rule"], found["severity"]) == (1, "lost-after-restart", "warning")
    assert "a race, lost in 1 of 3 tries" in found["message"] and "in use" in found["message"]
    assert [each["status"] for each in report["checks"][0]["tries"]] == [
        "failed",
        "passed",
        "passed",
    ]


def test_one_crash_on_a_stale_socket_is_reported_although_it_recovers(tmp_path):
    code, report = checked(
        f'{STALE} && mkdir {tmp_path}/met && {{ {FATAL}; }}; exec "$@"', "--only=sigkill"
    )
    assert (code, noticed(report)) == (0, {"plugin-crashed"})


def test_a_plugin_that_starts_only_once_fails_one_scenario_and_skips_the_others(tmp_path):
    script = f'mkdir {tmp_path}/started || {{ {FATAL}; }}; exec "$@"'
    code, report = checked(script, "--only", ",".join(CHECKS))
    assert (code, noticed(report)) == (1, {"lost-after-restart"})
    assert list(statuses(report).values()) == ["failed", "skipped", "skipped"]


DIES_IN_ITS_FIRST_CALL = """
import os, signal, sys
from fakeplugin import FakePlugin
is_first = not os.path.exists(sys.argv[2])
open(sys.argv[2], "w").close()
plugin = FakePlugin("csi", sys.argv[1], route="none", endpoint="plugins/csi.sock")
plugin.on_call = lambda _: is_first and (print("panic: first", flush=True), os._exit(2))
plugin.start()
signal.pause()
"""


@pytest.mark.parametrize("settle", [0.9, None])
def test_a_crash_in_the_first_call_of_the_first_start_is_reported(tmp_path, settle):
    command = [sys.executable, "-c", DIES_IN_ITS_FIRST_CALL, "{root}", tmp_path / "started"]
    [found] = check_plugin(command, only="registration", skip="slow-call", settle=settle).findings
    assert (found.rule, "panic: first" in found.message) == ("registered-late", True)
