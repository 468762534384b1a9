"""`make run` succeeds only if the mistakes were caught and a pod was served."""

import shutil
import subprocess
import sys

import pytest

from tests.manifests import edited
from tests.support import CHECKOUT

pytestmark = pytest.mark.slow


def demo(checkout, *changes):
    """Run it in a checkout whose example has these changes."""
    (checkout / "scripts").mkdir()
    script = shutil.copy(CHECKOUT / "scripts/demo.py", checkout / "scripts")
    example = shutil.copytree(CHECKOUT / "examples/walkthrough", checkout / "examples/walkthrough")
    (example / "node.yaml").write_text(
        text := edited((example / "node.yaml").read_text(), *changes)
    )
    done = subprocess.run([sys.executable, script], capture_output=True, text=True)
    assert (example / "node.yaml").read_text() == text
    return done


def test_it_catches_both_mistakes_and_then_serves_a_pod(tmp_path):
    done = demo(tmp_path)
    assert done.returncode == 0, done.stdout + done.stderr
    story = ["error endpoint-missing", "error node-id-empty", "It would serve a pod."]
    assert sorted(story, key=done.stdout.index) == story


@pytest.mark.parametrize(
    ("changes", "failure"),
    [
        (("registration-path=/csi", "registration-path=unix:///csi"), "was not caught"),
        (("[Ephemeral]", "[Persistent]"), "has not served a pod. The command's exit status was 0"),
    ],
    ids=["another mistake is caught", "check passes without a pod"],
)
def test_the_right_exit_statuses_are_not_enough(tmp_path, changes, failure):
    done = demo(tmp_path, *changes)
    assert done.returncode == 1 and failure in done.stderr, done.stdout + done.stderr
