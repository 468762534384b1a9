"""The command of --then shares a temporary directory with a CSI driver in a pod."""

import os
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from tests.check.test_manifest import DRIVER, MANIFEST
from tests.checking import DRIVER_ONLY, fake_command
from tests.manifests import edited
from tests.sandbox.test_privileges import as_nobody
from tests.support import CHECKOUT, PLUGINWATCHER, cli

pytestmark = pytest.mark.slow

ROOT = "/var/lib/kubelet"
ONLY_THEN = ["--only=then", "--settle=0", "--kubelet-version=1.34"]
TESTER = shlex.join([sys.executable, "-m", "tests.check.volume_tester", "{csi_socket}"])
ONLY_PODS = edited(MANIFEST, f"mountPath: {ROOT}/plugins/kubernetes.io/csi", "mountPath: /unused")
SHIPPED = ["-f-", f"--exec=driver={DRIVER}"]
LOG = "run-1/kubelet-1.34/then/then.log"


def run_tester(log_dir, words, manifest=""):
    words = [*ONLY_THEN, f"--then={TESTER}", f"--log-dir={log_dir}", *words]
    return cli("check", *words, input=manifest, cwd=CHECKOUT)


@pytest.mark.parametrize("root", [ROOT, "/no-such-directory/kubelet"])
def test_the_driver_needs_only_the_pods_directory_and_the_machine_is_unchanged(tmp_path, root):
    done = run_tester(tmp_path, SHIPPED, edited(ONLY_PODS, ROOT, root))
    assert done.returncode == 0, done.stdout
    assert (tmp_path / LOG).read_text() == f"{os.getuid()} {CHECKOUT} {root}/pods/then\n"
    assert not os.path.lexists(f"{root}/pods/then") and not os.path.lexists("/no-such-directory")
    assert "/pods/then" not in Path("/proc/self/mountinfo").read_text()


def test_an_isolated_command_can_mount_there(tmp_path):
    done = run_tester(tmp_path, ["--isolate", "--", *fake_command(DRIVER_ONLY)])
    assert done.returncode == 0, done.stdout


def test_a_mount_that_does_not_propagate_is_not_seen(tmp_path):
    manifest = edited(MANIFEST, "name: pods, mountPropagation: Bidirectional", "name: pods")
    done = run_tester(tmp_path, SHIPPED, manifest)
    assert done.returncode == 1 and "assert is_mounted(target)" in done.stdout


@pytest.mark.skipif(os.getuid() != 0, reason="only root can become another user")
def test_an_ordinary_user_remains_that_user():
    then = f"--then=sh -c 'test $(id -u) = 65534 && exec \"$@\"' sh {TESTER}"
    command = [*as_nobody(), *PLUGINWATCHER, "check", *ONLY_THEN, then, *SHIPPED]
    done = subprocess.run(command, input=MANIFEST, capture_output=True, text=True, cwd=CHECKOUT)
    assert done.returncode == 0, done.stdout + done.stderr


def test_the_command_gets_nothing_else_of_the_root_that_a_manifest_chooses(tmp_path):
    (root := tmp_path / "k").mkdir()
    (root / "mine").touch()
    (link := Path(f"/tmp/k{os.getpid()}")).symlink_to(root)  # a socket's path must be short
    try:
        then = f"--then=sh -c 'test -f {link}/mine -a -d $TMPDIR -a ! -e {link}/plugins_registry'"
        done = cli("check", *ONLY_THEN, then, *SHIPPED, input=edited(MANIFEST, ROOT, str(link)))
    finally:
        link.unlink()
    assert (done.returncode, os.listdir(root)) == (0, ["mine"]), done.stdout + done.stderr
