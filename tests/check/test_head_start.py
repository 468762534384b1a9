"""Isolated scenarios begin while the first run settles, and count only if it confirms them."""

import shlex
import subprocess

import pytest

from tests.checking import NOT_FOR_SPEED, fake_command, noticed, statuses
from tests.support import PLUGINWATCHER, cli_json, until

pytestmark = pytest.mark.slow

OPTIONS = (NOT_FOR_SPEED, "--isolate", "--kubelet-version=1.34")


def sessions_in(log_dir):
    return {each.name for each in log_dir.glob("run-1/kubelet-1.34/*")}


def test_only_a_scenario_that_needs_no_more_of_the_first_run_begins_before_it_ends(tmp_path):
    words = *OPTIONS, "--settle=600", "--only=sigkill", "--then=true", f"--log-dir={tmp_path}"
    command = [*PLUGINWATCHER, "check", *words, "--", *fake_command("csi")]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE) as process:
        try:
            logs = "run-1/*/sigkill/pod-1/*.log"
            until(lambda: any("started again" in log.read_text() for log in tmp_path.glob(logs)))
        finally:
            process.terminate()
        assert b"Traceback" not in process.stderr.read()
    assert sessions_in(tmp_path) == {"first", "sigkill"}


def test_a_scenario_that_began_early_is_not_made_again(tmp_path):
    words = *OPTIONS, "--settle=1", "--only=sigkill", f"--log-dir={tmp_path}"
    code, report = cli_json("check", *words, "--", *fake_command("csi"))
    assert (code, statuses(report)) == (0, {"sigkill": "passed"})
    assert sessions_in(tmp_path) == {"first", "sigkill"}


def after_registration(then):
    """A script for a device plugin that does something more once the kubelet has its devices."""
    first = shlex.join(fake_command("device"))
    wait = "until grep -q ListAndWatch /dev/shm/calls; do sleep 0.05; done; sleep 0.5"
    return "sh", "-c", f": >/dev/shm/calls; {first} >/dev/shm/calls & {wait}; {then}"


def test_a_resource_that_comes_late_is_judged_in_each_scenario():
    late = fake_command("device --name=example.com/late --file=late.sock --fault=no-recreate")
    script = after_registration(shlex.join(late))
    words = *OPTIONS, "--only=socket-deleted"
    code, report = cli_json("check", *words, "--", *script)
    assert len(report["plugins"]) == 2
    assert (code, noticed(report)) == (0, {"socket-not-recreated"})


def test_no_scenario_counts_for_a_plugin_that_does_not_last():
    script = after_registration("exit 3")
    words = *OPTIONS, "--timeout=5", "--only=registration,kubelet-restart"
    code, report = cli_json("check", *words, "--", *script)
    assert (code, statuses(report)["kubelet-restart"]) == (1, "skipped")
    assert "lost-after-kubelet-restart" not in noticed(report)
