"""--host-paths: the whole check runs in a child whose /var/lib/kubelet is a private tmpfs.

The child has its own user and mount namespaces, so it needs no privilege and the host sees none
of its mounts. The plan goes to it, and progress and the report come back, pickled over pipes.
"""

import asyncio
import ctypes
import os
import pickle
import signal
import sys
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from pluginwatcher.errors import SetupError
from pluginwatcher.layout import DEFAULT_ROOT

if TYPE_CHECKING:
    from pluginwatcher.conformance.plan import Plan
    from pluginwatcher.conformance.result import Report

_CLONE_NEWNS, _CLONE_NEWUSER = 0x20000, 0x10000000
_MS_BIND, _MS_REC, _MS_PRIVATE = 0x1000, 0x4000, 0x40000
_PR_SET_PDEATHSIG = 1


async def examine_in_namespace(plan: "Plan", progress: Callable[[str], None]) -> "Report":
    pipe = asyncio.subprocess.PIPE
    child = await asyncio.create_subprocess_exec(
        sys.executable, "-m", __name__, stdin=pipe, stdout=pipe, start_new_session=True, limit=2**26
    )
    assert child.stdin and child.stdout
    try:
        child.stdin.write(pickle.dumps(plan))
        child.stdin.close()
        while line := await child.stdout.readline():
            message = pickle.loads(bytes.fromhex(line.decode()))
            if isinstance(message, SetupError):
                raise message
            if not isinstance(message, str):
                report: Report = message
                return report
            progress(message)
        raise SetupError("the process that ran the check in its namespaces ended without a report")
    except asyncio.CancelledError:
        child.send_signal(signal.SIGINT)
        raise
    finally:
        await child.wait()


def _libc(function: str, *arguments: object) -> None:
    if getattr(ctypes.CDLL(None, use_errno=True), function)(*arguments) != 0:
        raise OSError(ctypes.get_errno(), f"{function}: {os.strerror(ctypes.get_errno())}")


def _mount(source: str, target: str | Path, type_: bytes | None, flags: int = 0) -> None:
    _libc("mount", os.fsencode(source), os.fsencode(target), type_, ctypes.c_ulong(flags), None)


def _enter_namespaces() -> None:
    uid, gid, root = os.geteuid(), os.getegid(), Path(DEFAULT_ROOT)
    _libc("unshare", _CLONE_NEWUSER | _CLONE_NEWNS)
    for name, text in {
        "setgroups": "deny",
        "uid_map": f"0 {uid} 1",
        "gid_map": f"0 {gid} 1",
    }.items():
        Path("/proc/self", name).write_text(text)
    _mount("none", "/", None, _MS_REC | _MS_PRIVATE)
    if root.is_symlink() or not root.is_dir():
        _make_room(root)
    _mount("tmpfs", root, b"tmpfs")


def _make_room(root: Path) -> None:
    """Make the mount point, but not on the host: cover its parent, and bring the rest back."""
    real = Path(f"/proc/self/fd/{os.open(root.parent, os.O_PATH)}")
    _mount("tmpfs", root.parent, b"tmpfs")
    root.mkdir()
    for entry in real.iterdir():
        copy = root.parent / entry.name
        if copy == root:
            continue
        if entry.is_symlink():
            copy.symlink_to(entry.readlink())
        else:
            (copy.mkdir if entry.is_dir() else copy.touch)()
            _mount(str(entry), copy, None, _MS_BIND | _MS_REC)


def _send(message: object) -> None:
    print(pickle.dumps(message).hex(), flush=True)


def _main() -> None:
    try:
        _enter_namespaces()  # before gRPC is imported: the process must have one thread
    except OSError as error:
        raise SetupError(
            f"--host-paths needs user and mount namespaces, which are forbidden here "
            f"({error.strerror}). See the sysctls user.max_user_namespaces and "
            "kernel.apparmor_restrict_unprivileged_userns, and a container's seccomp profile"
        ) from None
    _libc("prctl", _PR_SET_PDEATHSIG, signal.SIGKILL, 0, 0, 0)
    from pluginwatcher.conformance.examiner import examine

    _send(asyncio.run(examine(pickle.load(sys.stdin.buffer), Path(DEFAULT_ROOT), _send)))


if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        _main()
    except SetupError as failure:
        _send(failure)
    except KeyboardInterrupt:
        sys.exit(130)
