"""Temporary directories that are removed however pluginwatcher ends, even by SIGKILL.

Each directory has a janitor: a shell in a session of its own. The janitor removes the directory
when we tell it to, or once we and every process that has inherited ALIVE_PIPE have ended.
"""

import base64
import os
import shutil
import subprocess
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Self

from pluginwatcher.model.errors import SetupError

# The janitor's descriptor 1 is the reading end of ALIVE_PIPE. It opens /dev/null itself, because
# Popen in early releases of Python 3.11 leaks a pipe if it has no descriptor left to open that.
# A driver that runs as root may have left a volume mounted, whose files are not ours to remove.
_SCRIPT = """trap '' HUP INT TERM; exec 2>/dev/null
read -r x || read -r x <&1
points() { while read -r x p x; do case $p in */"${1##*/}"/*) echo "$p"; esac; done </proc/mounts; }
for p in $(points "$1"); do umount -l "$p"; done
[ -z "$(points "$1")" ] || exit
chmod -R u+rwX "$1"; rm -rf "$1" """


class _AlivePipe:
    """A pipe that nobody writes to. Its reader sees the end once every writer has exited."""

    def __init__(self) -> None:
        self._lock, self._users = threading.Lock(), 0

    def __enter__(self) -> Self:
        with self._lock:
            if not self._users:
                self.reader, self.writer = os.pipe()
            self._users += 1
        return self

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._users -= 1
            if not self._users:
                os.close(self.reader)
                os.close(self.writer)


ALIVE_PIPE = _AlivePipe()
"""Each child that may write in a temporary directory must inherit the writing end."""


@contextmanager
def temporary_directory(prefix: str) -> Iterator[str]:
    """A new directory whose path is the prefix and eight more characters."""
    with ExitStack() as stack:
        try:
            path = prefix + base64.b32encode(os.urandom(5)).decode().lower()
            # The janitor starts first, so that a SIGKILL can never leave the directory behind.
            janitor = stack.enter_context(
                _start_janitor(path, stack.enter_context(ALIVE_PIPE).reader)
            )
            stack.callback(_tell_to_remove, janitor)
            with ExitStack() as undo:
                undo.callback(janitor.kill)  # a directory that is there already is not ours
                os.mkdir(path, 0o700)
                undo.pop_all()
        except OSError as error:
            place = os.path.dirname(prefix)
            raise SetupError(f"cannot make a directory in {place}: {error.strerror}") from None
        try:
            yield path
        finally:
            # Try without a new process first. The janitor sees to what is mounted or unreadable.
            with suppress(RecursionError, OSError):
                if f"/{os.path.basename(path)}/".encode() not in Path("/proc/mounts").read_bytes():
                    shutil.rmtree(path, ignore_errors=True)
            if not os.path.lexists(path):
                janitor.kill()


def _tell_to_remove(janitor: "subprocess.Popen[bytes]") -> None:
    """Without this, the janitor would wait for us to close ALIVE_PIPE, while we wait for it."""
    assert janitor.stdin
    with suppress(BrokenPipeError):
        janitor.stdin.write(b"\n")


def _start_janitor(path: str, alive_fd: int) -> "subprocess.Popen[bytes]":
    return subprocess.Popen(
        ["/bin/sh", "-c", _SCRIPT, "janitor", path],
        stdin=subprocess.PIPE,
        stdout=alive_fd,
        bufsize=0,
        cwd="/",
        env={"PATH": os.pathsep.join([os.defpath, *os.get_exec_path()])},
        start_new_session=True,
    )
