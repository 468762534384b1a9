"""Containers as root, as an ordinary user, and where user namespaces are forbidden."""

import os
import shlex
import stat
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import CHECKOUT

ONE_POD = """
import asyncio
from pluginwatcher import SetupError
from pluginwatcher.model.security import SecurityContext
from tests.sandbox.pods import new_node, sh
SCRIPT = "echo I am $$; mount -t tmpfs none /tmp 2>&- && echo and can mount"
async def main():
    try:
        async with new_node() as node:
            print(*await node.output(sh(SCRIPT, security=SecurityContext(privileged=True))))
    except SetupError as error:
        print(error)
asyncio.run(main())
"""
FILES = ("containers", "mounts", "users", "lifecycle", "pod")
NO_USER_NAMESPACES = "echo 0 > /proc/sys/user/max_user_namespaces && exec"


def one_pod(*prefix):
    return subprocess.check_output(
        [*prefix, sys.executable, "-c", ONE_POD], text=True, cwd=CHECKOUT
    )


def as_nobody():
    """A prefix for root. In its own mounts, it opens the way to a Python that lies in /root."""
    steps = []
    needed = [Path(path).resolve() for path in (sys.base_prefix, sys.prefix, CHECKOUT)]
    closed = {d for path in needed for d in path.parents if not d.stat().st_mode & stat.S_IXOTH}
    for fd, path in enumerate(needed, 3):
        steps.append(f"exec {fd}< {shlex.quote(str(path))}")
    steps += [f"mount -t tmpfs -o mode=755 none {shlex.quote(str(d))}" for d in sorted(closed)]
    for fd, path in enumerate(needed, 3):
        if closed.intersection(path.parents):
            steps.append(f"mount -c --bind -o X-mount.mkdir /proc/self/fd/{fd} '{path}'")
    steps.append(
        'exec setpriv --reuid=65534 --regid=65534 --clear-groups env -u LOGNAME USER=nobody "$@"'
    )
    return ["unshare", "--mount", "sh", "-ec", "; ".join(steps), "sh"]


@pytest.mark.slow
def test_everything_holds_with_the_other_privileges_too():
    """Root has real ids, and an ordinary user only one."""
    prefix = as_nobody() if os.getuid() == 0 else ["unshare", "--map-root-user"]
    tests = [f"tests/sandbox/test_{name}.py" for name in FILES]
    chosen = "test_containers or test_mounts or test_users or order or hook_runs"
    chosen += " or HTTPS or placeholders or relative or var_lib"
    done = subprocess.run(
        [*prefix, sys.executable, "-m", "pytest", "-pno:cacheprovider", "-k", chosen, *tests],
        capture_output=True,
        text=True,
        cwd=CHECKOUT,
        env={name: value for name, value in os.environ.items() if not name.startswith("PYTEST")},
    )
    assert done.returncode == 0, done.stdout + done.stderr


def test_root_makes_a_user_namespace_even_if_its_proc_is_partly_covered():
    script = 'mount --bind -o ro /proc/sys /proc/sys && exec "$@"'
    jail = ["unshare", "-Urmpf", "--mount-proc", "sh", "-c", script, "sh"]
    assert one_pod(*jail) == "I am 1 and can mount\n"


def test_root_needs_no_user_namespace_but_then_grants_no_privilege():
    assert one_pod("unshare", "-Ur", "sh", "-c", f'{NO_USER_NAMESPACES} "$@"', "sh") == "I am 1\n"


def test_anybody_else_is_told_what_to_run():
    script = f'{NO_USER_NAMESPACES} setpriv --bounding-set=-all "$@"'
    said = one_pod("unshare", "-Ur", "sh", "-c", script, "sh")
    assert "`sudo sysctl -w kernel.apparmor_restrict_unprivileged_userns=0`" in said


def test_a_command_cannot_reach_the_root_of_a_kubelet_that_has_stopped():
    code = (
        "from pluginwatcher.testing import SyncKubelet\n"
        "with SyncKubelet() as ours:\n"
        "    ours.start_process('rm -rf /var/lib/kubelet/plugins_registry').wait()"
    )
    script = (
        "mount -t tmpfs none /var/lib; mkdir -p /var/lib/kubelet/plugins_registry; "
        'touch /var/lib/kubelet/cpu_manager_state; "$@"; ls /var/lib/kubelet'
    )
    command = ["unshare", "-Urm", "sh", "-ec", script, "sh", sys.executable, "-c", code]
    assert "plugins_registry" in subprocess.check_output(command, text=True, cwd=CHECKOUT)
