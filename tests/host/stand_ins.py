"""Processes that only have the command line of a kubelet, or of a program that embeds one."""

import shutil
import subprocess

from pluginwatcher.host import proc
from tests.support import until


def stand_in(stack, words, executable="yes", cwd=None):
    """Returns the PID. `yes` takes any words, and then blocks on its full pipe."""
    words = [words[0], *(["-"] if words[1:] and words[1].startswith("-") else []), *words[1:]]
    env = {"POSIXLY_CORRECT": "1", "PATH": "/usr/bin:/bin"}
    process = stack.enter_context(
        subprocess.Popen(words, stdout=subprocess.PIPE, executable=executable, env=env, cwd=cwd)
    )
    stack.callback(process.kill)
    until(lambda: proc.command_line(process.pid), expected=words)
    return process.pid


def unpacked_k3s(data_dir):
    """A program at the place to which k3s unpacks itself."""
    (folder := data_dir / "data/0a1b/bin").mkdir(parents=True)
    return shutil.copy(shutil.which("yes"), folder / "k3s")
