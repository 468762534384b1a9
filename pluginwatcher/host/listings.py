"""Tells which of some directories any process has listed."""

import os
import struct
from contextlib import suppress

from watchdog.observers.inotify_c import InotifyConstants, inotify_add_watch, inotify_init

_EVENT = struct.Struct("iIII")
_MASK = InotifyConstants.IN_ACCESS | InotifyConstants.IN_ONLYDIR | InotifyConstants.IN_ONESHOT


class Listings:
    """The events wait in the kernel until somebody asks. Without inotify, none is ever seen."""

    def __init__(self) -> None:
        self._fd = -1
        self._names: dict[int, str] = {}
        self._listed: set[str] = set()

    def watch(self, directory: str, name: str) -> None:
        if self._fd < 0 and (fd := inotify_init()) >= 0:
            self._fd = fd
            os.set_inheritable(fd, False)
            os.set_blocking(fd, False)
        self._names[inotify_add_watch(self._fd, os.fsencode(directory), _MASK)] = name

    def listed(self) -> frozenset[str]:
        """The names that were given for those directories."""
        with suppress(OSError):
            data, offset = os.read(self._fd, 65536), 0
            while offset < len(data):
                watch, mask, _, size = _EVENT.unpack_from(data, offset)
                offset += _EVENT.size + size
                if mask & InotifyConstants.IN_ACCESS:
                    self._listed.add(self._names[watch])
        return frozenset(self._listed)

    def close(self) -> None:
        if self._fd >= 0:
            os.close(self._fd)
            self._fd = -1
