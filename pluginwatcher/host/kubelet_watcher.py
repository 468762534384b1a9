"""Finds sockets exactly as a kubelet does: it scans once, and then trusts each file event.

So it misses what a kubelet misses: a socket that is renamed away, the target of a link that was
made too early, and everything in a registry that has been replaced.
"""

import itertools
import os
from collections.abc import Callable, Hashable
from pathlib import Path
from typing import Self

from pluginwatcher.host.inotify import Change, Inotify
from pluginwatcher.host.sockets import Identity, identify
from pluginwatcher.host.watcher import (
    MAX_DEPTH,
    MAX_DIRECTORIES,
    MAX_SOCKETS,
    too_many,
    unwatchable,
)
from pluginwatcher.model.errors import SetupError
from pluginwatcher.model.rules import Finding, finding


class KubeletWatcher:
    """Calls on_hint(path) whenever a socket has come, gone or been replaced there."""

    def __init__(
        self,
        registry: Path,
        on_hint: Callable[[str], None],
        on_problem: Callable[[Finding], None],
        locate: Callable[[str], str] = str,
    ) -> None:
        self.problem: Finding | None = None
        """Why the watcher may be missing sockets."""
        self._registry = str(registry)
        self._on_hint = on_hint
        self._on_problem = on_problem
        self._locate = locate
        self._directories: dict[int, str] = {}
        self._serial = itertools.count()
        self._incarnations: dict[str, int] = {}
        self._inodes: dict[str, Identity] = {}
        self._changed: dict[str, None] = {}

    def __enter__(self) -> Self:
        self._inotify = Inotify(self._on_changes, reports_own_moves=True)
        self._scan(self._registry)
        if self.problem and self.problem.rule == "inotify-exhausted" and not self._directories:
            self.__exit__()
            raise SetupError(self.problem.message)
        self._hint()
        return self

    def __exit__(self, *_: object) -> None:
        self._inotify.close()

    def incarnation(self, path: str) -> Hashable | None:
        """A value that changes with each new socket at the path. None if we know of none."""
        return self._incarnations.get(path)

    def _on_changes(self, changes: list[Change]) -> None:
        for change in changes:
            if change.is_overflow:
                self._report_registry_lost("its events were lost when the inotify queue overflowed")
            elif (directory := self._directories.get(change.watch)) is None:
                continue
            elif change.name:
                self._on_change(os.path.join(directory, change.name), change)
            else:
                self._on_directory_gone(change.watch, directory)
        self._hint()

    def _on_change(self, path: str, change: Change) -> None:
        if not change.is_arrival:
            self._inodes.pop(path, None)
            if change.is_deletion and self._incarnations.pop(path, None) is not None:
                self._changed[path] = None
        elif change.name.startswith("."):
            return
        elif os.path.isdir(self._locate(path)):
            self._scan(path)
        elif os.path.islink(path) and not os.path.exists(self._locate(path)):
            message = "its target did not exist when it was made, and a kubelet looks only once"
            self._on_problem(finding("link-before-socket", path, message))
        else:
            self._add(path)

    def _on_directory_gone(self, watch: int, directory: str) -> None:
        if directory == self._registry:
            self._report_registry_lost("it was deleted or renamed")
        elif os.path.isdir(directory):
            return  # it was renamed within the registry, and has been scanned under its new name
        del self._directories[watch]
        self._inotify.unwatch(watch)

    def _scan(self, directory: str) -> None:
        """Like a kubelet's, a scan enters directories that start with a dot, but no links."""
        if directory.count("/") - self._registry.count("/") > MAX_DEPTH:
            return self._report(too_many(self._registry, f"directories more than {MAX_DEPTH} deep"))
        if len(self._directories) > MAX_DIRECTORIES:
            return self._report(
                too_many(self._registry, f"more than {MAX_DIRECTORIES} directories")
            )
        try:
            self._directories[self._inotify.watch(self._locate(directory))] = directory
            names = [] if os.path.islink(directory) else sorted(os.listdir(directory))
        except (FileNotFoundError, NotADirectoryError):
            return None
        except OSError as error:
            return self._report(unwatchable(directory, error))
        for name in names:
            path = os.path.join(directory, name)
            if os.path.isdir(path) and not os.path.islink(path):
                self._scan(path)
            elif not name.startswith("."):
                self._add(path)
        return None

    def _add(self, path: str) -> None:
        inode = identify(self._locate(path))
        # A scan and an event can both report one socket. A kubelet acts only once a second, so
        # it takes them for one.
        if inode is None or inode == self._inodes.get(path):
            return
        if path not in self._incarnations and len(self._incarnations) >= MAX_SOCKETS:
            self._report(too_many(self._registry, f"more than {MAX_SOCKETS} sockets"))
        else:
            self._inodes[path], self._incarnations[path] = inode, next(self._serial)
            self._changed[path] = None

    def _hint(self) -> None:
        changed, self._changed = self._changed, {}
        # Like a kubelet's reconciler, report the sockets that have gone before the new ones.
        for path in sorted(changed, key=self._incarnations.__contains__):
            self._on_hint(path)

    def _report_registry_lost(self, why: str) -> None:
        message = f"{self._registry} is no longer known: {why}, and a kubelet never looks again"
        self._report(finding("registry-unwatchable", self._registry, message))

    def _report(self, problem: Finding) -> None:
        if problem != self.problem:
            self.problem = problem
            self._on_problem(problem)
