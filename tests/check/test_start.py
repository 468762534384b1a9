"""The stage `start` in whole runs: users, hardware that we lack, and what is assumed of a node."""

import json
import os
import shlex
import subprocess

import pytest

from tests.check.test_manifest import DRIVER, MANIFEST
from tests.checking import NOT_FOR_SPEED, noticed, raises
from tests.manifests import DEVICE, edited
from tests.sandbox.test_privileges import as_nobody
from tests.support import CHECKOUT, FAKEPLUGIN, PLUGINWATCHER, cli_json

pytestmark = pytest.mark.slow

PLUGIN = shlex.join([*FAKEPLUGIN, "device", "--route=kubelet.sock", "--root-dir=/var/lib/kubelet"])
ONE_ID = ["unshare", "--map-root-user"]
REAL_IDS = pytest.mark.skipif(os.getuid() != 0, reason="only root is sure to have many ids")
OPENS_THE_DIRECTORY = (
    "      containers:",
    "      initContainers:\n        - {name: open, image: example.com/tools:1, "
    "volumeMounts: [{name: sockets, mountPath: /s}]}\n      containers:",
)
NON_ROOT = ("plugin:1.0", "plugin:1.0\n          securityContext: {runAsUser: 1000}")


def mounting(path, type_=""):
    mount = f"volumeMounts:\n            - {{name: more, mountPath: {path}}}"
    volume = f"        - {{name: more, hostPath: {{path: {path}, type: '{type_}'}}}}\n"
    return edited(DEVICE, "volumeMounts:", mount) + volume


def run(manifest, script, *options, prefix=()):
    """The exit status, the stage `start`, and the report."""
    words = ["-f", "-", "--format=json", "--until=register", "--settle=0", NOT_FOR_SPEED, *options]
    done = subprocess.run(
        [*prefix, *PLUGINWATCHER, "check", f"--exec=main=sh -c {shlex.quote(script)}", *words],
        input=manifest,
        capture_output=True,
        text=True,
        cwd=CHECKOUT,
    )
    assert done.stdout, done.stderr
    report = json.loads(done.stdout)
    return done.returncode, report["stages"][1]["status"], report


@pytest.mark.parametrize("prefix", [pytest.param([], marks=REAL_IDS), ONE_ID], ids=["real", "one"])
def test_another_user_cannot_make_its_socket(prefix):
    script = f"set -e; touch /var/lib/kubelet/device-plugins/lock; exec {PLUGIN}"
    code, start, report = run(edited(DEVICE, *NON_ROOT), script, "--skip=lint", prefix=prefix)
    assert (code, start, noticed(report)) == (1, "failed", {"command-exited"})
    assert "runs as user 1000, by runAsUser" in report["findings"][0]["message"]


@raises("sidecar-denied")
def test_with_one_id_a_sidecar_is_judged_by_the_mode_of_the_drivers_socket():
    manifest = edited(MANIFEST, ":v2.19.0", ":v2.19.0\n          securityContext: {runAsUser: 7}")
    words = ["-f", "-", f"--exec=driver={DRIVER}", "--until=register", "--settle=0", NOT_FOR_SPEED]
    code, report = cli_json("check", *words, input=manifest, prefix=ONE_ID)
    assert (code, noticed(report)) == (1, {"sidecar-denied"})


def with_subordinate_ids(tmp_path):
    (ranges := tmp_path / "ranges").write_text("nobody:100000:65536\n")
    ranges.chmod(0o644)
    script = f'mount --bind {ranges} /etc/subuid; mount --bind {ranges} /etc/subgid; exec "$@"'
    return ["unshare", "--mount", "sh", "-ec", script, "sh", *as_nobody()]


@REAL_IDS
@pytest.mark.parametrize("ids", ["root", "subordinate"])
def test_a_directory_that_is_given_to_the_user_works_with_real_ids(ids, tmp_path):
    """The socket and a private directory belong to another user. We dial one, and delete both."""
    script = f"mkdir -m 700 /var/lib/kubelet/device-plugins/own; exec {PLUGIN}"
    script = f"touch /var/lib/kubelet/device-plugins/a; {script}"
    prefix = with_subordinate_ids(tmp_path) if ids == "subordinate" else []
    manifest = edited(DEVICE, *NON_ROOT, *OPENS_THE_DIRECTORY)
    code, start, report = run(manifest, script, "--exec=open=chown -R 1000 /s", prefix=prefix)
    assert (code, start, report["not_judged"]) == (0, "passed", [])


def test_with_one_id_a_chown_cannot_be_judged_and_a_chmod_is_judged_in_part():
    manifest = edited(DEVICE, *NON_ROOT, *OPENS_THE_DIRECTORY)
    code, _, report = run(manifest, PLUGIN, "--exec=open=chown 1000 /s", prefix=ONE_ID)
    assert code == 2
    assert "for want of a second user" in report["error"]
    code, start, report = run(manifest, PLUGIN, "--exec=open=chmod -R 777 /s", prefix=ONE_ID)
    assert (code, start) == (0, "not-judged")
    assert [each["field"] for each in report["not_judged"]] == [
        "spec.template.spec.containers[0].securityContext"
    ]


def test_missing_hardware_is_not_judged_until_it_is_supplied(tmp_path):
    manifest, script = mounting("/sys/class/widget"), f"cat /sys/class/widget/w0 && exec {PLUGIN}"
    code, start, report = run(manifest, script)
    assert (code, start, report["findings"]) == (2, "not-judged", [])
    assert "for want of the node's /sys/class/widget/w0" in report["error"]
    assert "--node-files" in report["error"]
    (tmp_path / "sys/class/widget").mkdir(parents=True)
    (tmp_path / "sys/class/widget/w0").touch()
    assert run(manifest, script, f"--node-files={tmp_path}")[:2] == (0, "passed")


@pytest.mark.parametrize(("look", "code"), [("ls /dev/dri", 2), ("true", 1)])
def test_a_silent_plugin_is_excused_only_if_it_has_looked_for_hardware(look, code):
    assert run(mounting("/dev/dri"), f"{look}; exec sleep 600", "--timeout=4")[0] == code


def test_a_wrong_flag_is_a_fault_in_a_pod_that_mounts_dev():
    code, start, report = run(mounting("/dev"), f"ls /dev >/dev/null; exec {PLUGIN} --dev=/dev/x")
    assert (code, start, noticed(report)) == (1, "failed", {"command-exited"})


def test_a_directory_that_a_node_must_have_is_listed():
    code, start, report = run(mounting("/srv/pool", "Directory"), PLUGIN)
    [entry] = report["not_judged"]
    assert (code, start) == (0, "not-judged")
    assert entry["field"] == "spec.template.spec.volumes[1].hostPath"
    assert "taken to have /srv/pool" in entry["reason"]
