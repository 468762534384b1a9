"""Commands that share this machine get the verdict that each run would get alone."""

import shlex

import pytest

from pluginwatcher.testing import check_plugin
from tests.checking import fake_command

pytestmark = pytest.mark.slow

CHECKS = ("kubelet-restart", "sigterm", "sigkill")


def failed_checks(script):
    """The script's "$@" is the fake CSI driver."""
    command = ["sh", "-c", script, "sh", *fake_command("csi")]
    report = check_plugin(command, only=CHECKS)
    assert [each.id for each in report.checks] == list(CHECKS)
    return {each.id: each.status for each in report.checks if each.status != "passed"}


def test_a_lock_is_no_fault(tmp_path):
    lock = shlex.quote(str(tmp_path / "lock"))
    assert failed_checks(f'exec flock --nonblock --no-fork {lock} "$@"') == {}


def test_ending_the_process_of_an_earlier_start_is_no_fault(tmp_path):
    file = shlex.quote(str(tmp_path / "pid"))
    end_it = f'grep -qs fakeplugin /proc/"$(cat {file})"/cmdline && kill "$(cat {file})"'
    assert failed_checks(f'{end_it}; echo $$ > {file}; exec "$@"') == {}


def test_a_fault_still_counts_when_it_is_tried_alone():
    once = 'mkdir "$PLUGINWATCHER_ROOT/started" && exec "$@"'
    assert failed_checks(once) == {"sigkill": "failed"}
