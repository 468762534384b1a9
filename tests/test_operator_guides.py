"""The commands that open the operators' guides print what is shown below them.

They name a node's real paths, so they run in namespaces with a /var, /etc and /tmp of their own,
and with no way to any other process or server.
"""

import itertools
import re
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest

from tests.support import CHECKOUT
from tests.test_guides import commands_in

pytestmark = pytest.mark.slow

APART = ["unshare", "-Urpfnu", "--mount-proc", "--kill-child"]
# /etc and /tmp keep their entries as links, since Python and the checkout may need them.
OWN_DIRECTORIES = """
mount -t tmpfs none /run
for each in /etc /tmp; do
  mkdir /run$each; mount --rbind $each /run$each; mount -t tmpfs none $each
  ln -s /run$each/* $each
done
rm -f /etc/kubernetes /tmp/node
mount -t tmpfs none /var
cd /var
exec "$@"
"""
# We are root there already, and kubectl would only start the program kubectl-NAME.
PRELUDE = 'sudo() { "$@"; }; kubectl() { "kubectl-$@"; }'


def opening(page):
    return (CHECKOUT / f"docs/{page}.md").read_text().partition("\n## ")[0]


@contextmanager
def started(page, fault):
    """The page's commands in one shell, and a pattern of their output.

    With a fault, they run on a node of the cluster in example_cluster.py.
    """
    commands, outputs = zip(*commands_in(opening(page)), strict=True)
    cluster = [sys.executable, "-m", "tests.example_cluster", fault] if fault else []
    shell = ["bash", "-c", "\n".join([PRELUDE, *commands])]
    path = f"{Path(sys.executable).parent}:/usr/bin:/bin"
    with subprocess.Popen(
        [*APART, "sh", "-ec", OWN_DIRECTORIES, "sh", *cluster, *shell],
        env={"PATH": path, "PYTHONPATH": str(CHECKOUT), "HOME": "/var"},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    ) as process:
        try:
            parts = re.split(r"\[\.\.\.\]\n?", "".join(outputs))
            yield process, re.compile(".*".join(map(re.escape, parts)), re.DOTALL)
        finally:
            process.kill()


@pytest.mark.parametrize(
    ("page", "fault", "status"),
    [
        ("operators", "endpoint-dead", 1),
        ("evidence", "endpoint-dead", 1),
        ("all-nodes", "not-published", 1),
        ("serving", "mount-failing", 1),
        ("pod-failures", "crash-looping", 1),
        ("kubeconfig", "none", 0),
        ("daemon", None, 0),
        ("differences", None, 0),
        ("reliability", None, 0),
        ("secrets", None, 1),
    ],
)
def test_a_page_opens_with_what_its_commands_print(page, fault, status):
    with started(page, fault) as (process, shown):
        output, _ = process.communicate()
    assert shown.fullmatch(output), output
    assert process.returncode == status, output


def test_the_monitor_starts_as_its_page_shows():
    with started("monitor", "none") as (process, shown):
        output = "".join(itertools.islice(process.stdout, 2))
    assert shown.fullmatch(output), output


def test_the_librarys_example_prints_what_is_shown():
    program, shown = re.findall(r"```\w+\n(.*?)```", opening("library"), re.DOTALL)
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (0, shown), done.stderr
