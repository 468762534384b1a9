"""Tells which of some directories any process has listed."""

import os
from contextlib import suppress

from watchdog.observers.inotify_c import InotifyConstants, inotify_add_watch, inotify_init

from pluginwatcher.host.inotify import read_changes

_MASK = InotifyConstants.IN_ACCESS | InotifyConstants.IN_ONLYDIR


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
            for change in read_changes(self._fd):
                # An event with a name is about a child of the directory.
                if change.mask & InotifyConstants.IN_ACCESS and not change.name:
                    self._listed.add(self._names[change.watch])
        return frozenset(self._listed)

    def close(self) -> None:
        if self._fd >= 0:
            os.close(self._fd)
            self._fd = -1
