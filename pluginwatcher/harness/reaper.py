"""Runs one command as a container runtime would: when it ends, so does all that it started.

This file is run as a script, and imports only the standard library. It prints the command's
process ID, or why it could not start. Each line of input is a signal for the command's group;
the end of input, which even our parent's SIGKILL brings, kills everything.
"""

import ctypes
import os
import signal
import sys
import threading
import time
from contextlib import suppress

_PR_SET_CHILD_SUBREAPER = 36


def _relay(group: int, signalled: threading.Event) -> None:
    while line := os.read(0, 3):
        signalled.set()
        with suppress(ProcessLookupError):
            os.killpg(group, int(line))
    with suppress(ProcessLookupError):
        os.killpg(group, signal.SIGKILL)


def _children() -> list[int]:
    children = []
    for name in filter(str.isdigit, os.listdir("/proc")):
        with suppress(OSError), open(f"/proc/{name}/stat", "rb") as stat:
            if int(stat.read().rpartition(b")")[2].split()[1]) == os.getpid():
                children.append(int(name))
    return children


def _let_group_finish(group: int) -> None:
    """A shell dies of SIGTERM at once, while the plugin under it is still cleaning up."""
    give_up = time.monotonic() + 3
    with suppress(ChildProcessError):
        while time.monotonic() < give_up:
            if os.waitpid(-group, os.WNOHANG)[0] == 0:
                time.sleep(0.005)


def main(command: list[str]) -> int:
    ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    streams = [(os.POSIX_SPAWN_OPEN, 0, os.devnull, os.O_RDONLY, 0), (os.POSIX_SPAWN_DUP2, 2, 1)]
    try:
        pid = os.posix_spawnp(
            command[0],
            command,
            os.environ,
            file_actions=streams,
            setsid=True,
            setsigmask=(),
            setsigdef=(signal.SIGPIPE, signal.SIGXFSZ, signal.SIGINT, signal.SIGTERM),
        )
    except OSError as error:
        print(error.strerror)
        return 127
    with suppress(BrokenPipeError):
        os.write(1, b"%d\n" % pid)
    signalled = threading.Event()
    threading.Thread(target=_relay, args=(pid, signalled), daemon=True).start()
    while (ended := os.wait())[0] != pid:
        pass
    if signalled.is_set():
        _let_group_finish(pid)
    while orphans := _children():  # each death may hand us more
        for orphan in orphans:
            os.kill(orphan, signal.SIGKILL)
            os.waitpid(orphan, 0)
    code = os.waitstatus_to_exitcode(ended[1])
    return code if code >= 0 else 128 - code


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
