"""The limits on our open files, threads and disk.

Each command checks before it starts that it has enough of them. A shortage halfway through could
look like a fault of the plugin, and gRPC aborts or hangs when it lacks a descriptor or a thread.
"""

import os
import resource
import threading
from dataclasses import dataclass

from pluginwatcher.model.errors import SetupError

_INHERITED = resource.getrlimit(resource.RLIMIT_NOFILE)
_GRPC_THREADS = min(os.cpu_count() or 1, 16) + 8
"""gRPC's pool has up to one thread for each core, and a few more threads run timers and poll."""
_SPARE_BYTES = 256 * 1024
_SPARE_FILES = 100


@dataclass(frozen=True)
class Room:
    """How many more descriptors and threads a command needs."""

    descriptors: int
    threads: int


TO_WATCH = Room(descriptors=28, threads=_GRPC_THREADS + 4)
TO_RUN_PLUGINS = Room(descriptors=56, threads=2 * _GRPC_THREADS + 24)
"""The plugin's own processes and threads count against the same limit as ours."""


def require(room: Room) -> None:
    if (free := free_descriptors()) < room.descriptors:
        limit = descriptor_limit()
        raise SetupError(
            f"the limit on open files is {limit}, and this command needs at least "
            f"{limit - free + room.descriptors}: raise it (ulimit -n)"
        )
    if (free := _free_threads(room.threads)) < room.threads:
        raise SetupError(
            f"only {free} more threads can be started, and this command needs {room.threads}: "
            "raise the limit on processes (ulimit -u, or the cgroup's pids.max) or on memory"
        )


def require_space(directory: str) -> None:
    """Refuse a full disk, where a plugin would be blamed for failing to make its socket."""
    try:
        disk = os.statvfs(directory)
    except OSError:
        return  # whoever uses the directory will say what is wrong with it
    blocks = disk.f_bfree if os.geteuid() == 0 else disk.f_bavail
    # A file system with no fixed size, or no fixed number of files, reports a total of 0.
    if disk.f_blocks and blocks * disk.f_frsize < _SPARE_BYTES:
        raise SetupError(f"{directory} is full, and the plugin's root goes there: free some space")
    if disk.f_files and disk.f_favail < _SPARE_FILES:
        raise SetupError(f"{directory} has no inodes left for the plugin's root: delete some files")


def descriptor_limit() -> int:
    return resource.getrlimit(resource.RLIMIT_NOFILE)[0]


def free_descriptors() -> int:
    limit, used_by_listdir = descriptor_limit(), 1
    return limit - sum(int(name) < limit for name in os.listdir("/proc/self/fd")) + used_by_listdir


def raise_descriptor_limit() -> None:
    _, most = _INHERITED
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))


def restore_limits() -> None:
    """The `preexec_fn` of a program that a daemon starts. Some break under a very high limit."""
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(_INHERITED[0], most), most))


def _free_threads(wanted: int) -> int:
    """Count by starting threads, since several limits apply and other processes share some."""
    counted = threading.Event()
    started: list[threading.Thread] = []
    try:
        while len(started) < wanted:
            thread = threading.Thread(target=counted.wait)
            thread.start()
            started.append(thread)
    except RuntimeError:
        pass
    finally:
        counted.set()
        for thread in started:
            thread.join()
    return len(started)
