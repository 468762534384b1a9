"""watchdog's inotify binding, read straight from the event loop.

Its Observer is not used: that costs four threads, stalls for 0.5 s after a move out of the tree,
misses renamed directories and can leak its instance. Our reader uses no thread or timer.
"""

import asyncio
import ctypes
import errno
import os
import struct
import time
from collections.abc import Callable
from dataclasses import dataclass

from watchdog.observers.inotify_c import (
    InotifyConstants,
    WatchDescriptor,
    inotify_add_watch,
    inotify_init,
    inotify_rm_watch,
)

from pluginwatcher.model.errors import SetupError

_HEADER = struct.Struct("iIII")
_NAME_CHANGES = InotifyConstants.IN_CREATE | InotifyConstants.IN_DELETE | InotifyConstants.IN_MOVE
_MASK = _NAME_CHANGES | InotifyConstants.IN_ONLYDIR


@dataclass(frozen=True, slots=True)
class Change:
    watch: int
    mask: int
    name: str

    @property
    def is_directory(self) -> bool:
        return bool(self.mask & InotifyConstants.IN_ISDIR)

    @property
    def is_arrival(self) -> bool:
        return bool(self.mask & (InotifyConstants.IN_CREATE | InotifyConstants.IN_MOVED_TO))

    @property
    def is_deletion(self) -> bool:
        return bool(self.mask & InotifyConstants.IN_DELETE)

    @property
    def is_overflow(self) -> bool:
        return bool(self.mask & InotifyConstants.IN_Q_OVERFLOW)

    @property
    def ends_watch(self) -> bool:
        """The watched directory was deleted or unmounted."""
        return bool(self.mask & InotifyConstants.IN_IGNORED)


class Inotify:
    """Reports the names that come and go in the watched directories, a batch at a time."""

    def __init__(
        self, on_changes: Callable[[list[Change]], None], *, reports_own_moves: bool = False
    ) -> None:
        """With reports_own_moves, a watched directory that is renamed is a change with no name."""
        self._mask = _MASK | (InotifyConstants.IN_MOVE_SELF if reports_own_moves else 0)
        self._on_changes = on_changes
        self._watches: set[int] = set()
        self._fd = inotify_init()
        if self._fd < 0:
            raise SetupError(
                f"cannot start inotify ({os.strerror(ctypes.get_errno())}): raise the sysctl "
                "fs.inotify.max_user_instances, or the limit on open files"
            )
        os.set_inheritable(self._fd, False)
        os.set_blocking(self._fd, False)
        asyncio.get_running_loop().add_reader(self._fd, self._read)

    def watch(self, directory: str) -> int:
        """Watch a directory. One that is already watched, under any name, keeps its number."""
        watch = inotify_add_watch(self._fd, os.fsencode(directory), self._mask)
        if watch < 0:
            code = ctypes.get_errno()
            full = "no inotify watch is left: raise the sysctl fs.inotify.max_user_watches"
            raise OSError(code, full if code == errno.ENOSPC else os.strerror(code), directory)
        self._watches.add(watch)
        return watch

    def unwatch(self, watch: int) -> None:
        self._watches.discard(watch)
        inotify_rm_watch(self._fd, WatchDescriptor(watch))

    def close(self) -> None:
        asyncio.get_running_loop().remove_reader(self._fd)
        # Closing waits until the kernel has freed the watches, for 5 to 20 ms. It takes under 1 ms
        # if we remove them first, and then yield the CPU so that the kernel can free them.
        for watch in list(self._watches):
            self.unwatch(watch)
        time.sleep(0)
        os.close(self._fd)

    def _read(self) -> None:
        self._on_changes(read_changes(self._fd))


def read_changes(fd: int) -> list[Change]:
    data, offset, changes = os.read(fd, 65536), 0, []
    while offset < len(data):
        watch, mask, _, size = _HEADER.unpack_from(data, offset)
        offset += _HEADER.size + size
        name = data[offset - size : offset].rstrip(b"\0")
        changes.append(Change(watch, mask, os.fsdecode(name)))
    return changes
