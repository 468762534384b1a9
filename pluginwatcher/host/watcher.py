"""Tracks the sockets in a plugin registry, and reports each path at which one may have changed.

Unlike a kubelet, it does not trust an inotify event, but checks the file again with stat. Any other
event (for a directory, a link or a parent of the registry, or an overflow) causes a scan that
rebuilds every watch. It creates and deletes nothing, and polls only after a scan has failed.
"""

import asyncio
import errno
import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Self

from pluginwatcher.host import links
from pluginwatcher.host.inotify import Change, Inotify
from pluginwatcher.host.sockets import Identity, identify
from pluginwatcher.model import timings
from pluginwatcher.model.errors import SetupError
from pluginwatcher.model.rules import Finding, finding

MAX_SOCKETS = 10_000
MAX_DIRECTORIES = 10_000
MAX_DEPTH = 100

_RULE_BY_ERRNO: dict[int | None, str] = {
    errno.ENOSPC: "inotify-exhausted",
    errno.EMFILE: "descriptors-exhausted",
    errno.ENFILE: "descriptors-exhausted",
}


def unwatchable(directory: str, error: OSError) -> Finding:
    rule = _RULE_BY_ERRNO.get(error.errno, "registry-unwatchable")
    return finding(rule, directory, f"cannot watch {directory}: {error.strerror}")


def too_many(registry: str, what: str) -> Finding:
    return finding("limit-exceeded", registry, f"the registry has {what}; the rest are ignored")


class Watcher:
    """Calls on_hint(path) whenever a socket may have come, gone or been replaced there."""

    def __init__(
        self,
        registry: Path,
        on_hint: Callable[[str], None],
        on_problem: Callable[[Finding], None],
        locate: Callable[[str], str] = str,
    ) -> None:
        self._locate = locate
        self.sockets: set[str] = set()
        self.problem: Finding | None = None
        """Why the watcher may be missing sockets."""
        self._registry = str(registry)
        self._on_hint = on_hint
        self._on_problem = on_problem
        self._directories: dict[int, str] = {}
        self._path_steps: dict[int, set[str]] = {}
        """The names that lead to the registry or to a link's target, by watched directory."""
        self._timer: asyncio.TimerHandle | None = None
        self._next_scan = 0.0

    def __enter__(self) -> Self:
        self._inotify = Inotify(self._on_changes)
        self._scan()
        if self.problem and self.problem.rule == "inotify-exhausted" and not self._directories:
            self.__exit__()
            raise SetupError(self.problem.message)
        return self

    def __exit__(self, *_: object) -> None:
        if self._timer:
            self._timer.cancel()
        self._inotify.close()

    def incarnation(self, path: str) -> Identity | None:
        """The inode of the socket at the path. None for a path that we do not track."""
        return self._identify(path) if path in self.sockets else None

    def _identify(self, path: str) -> Identity | None:
        return identify(self._locate(path))

    def _on_changes(self, changes: list[Change]) -> None:
        paths: dict[str, None] = {}
        rescan = False
        for change in changes:
            directory = self._directories.get(change.watch)
            if change.is_overflow or change.name in self._path_steps.get(change.watch, ()):
                rescan = True
            elif directory is None or change.name.startswith("."):
                continue
            elif change.is_directory or change.ends_watch:
                rescan = True
            else:
                paths[os.path.join(directory, change.name)] = None
        for path in paths:
            if self._identify(path) is None:
                self.sockets.discard(path)
            elif len(self.sockets) < MAX_SOCKETS:
                self.sockets.add(path)
            else:
                rescan = True
            rescan = rescan or os.path.islink(path)
            self._on_hint(path)
        if rescan:
            self._scan_in(0)

    def _scan_in(self, seconds: float) -> None:
        loop = asyncio.get_running_loop()
        when = max(loop.time() + seconds, self._next_scan)
        if self._timer:
            when = min(when, self._timer.when())
            self._timer.cancel()
        self._timer = loop.call_at(when, self._scan)

    def _scan(self) -> None:
        self._timer = None
        loop = asyncio.get_running_loop()
        started = loop.time()
        old_watches = {*self._directories, *self._path_steps}
        self._directories, self._path_steps = {}, {}
        self._watch_each_step_of(self._registry)
        found, problem = self._walk()
        for watch in old_watches.difference(self._directories, self._path_steps):
            self._inotify.unwatch(watch)

        # A known socket stays while it exists, even if its directory could not be listed.
        known = self.sockets
        self.sockets = {path for path in known if self._identify(path)}
        new = [path for path in found if path not in self.sockets]
        room = MAX_SOCKETS - len(self.sockets)
        self.sockets.update(new[:room])
        if len(new) > room:
            problem = too_many(self._registry, f"more than {MAX_SOCKETS} sockets")
        # Report the sockets that have gone first, or a moved plugin would be refused as a
        # duplicate of itself.
        for path in [*(known - self.sockets), *sorted(self.sockets)]:
            self._on_hint(path)

        # However fast directories change, scanning takes at most a fifth of our time.
        self._next_scan = loop.time() + 4 * (loop.time() - started)
        if problem:
            self._scan_in(timings.RESCAN_RETRY)
            if problem != self.problem:
                self._on_problem(problem)
        self.problem = problem

    def _walk(self) -> tuple[list[str], Finding | None]:
        found: list[str] = []
        problem = None
        queue = [(self._registry, 0)]
        for directory, depth in queue:
            entries = []
            try:
                try:
                    # Watch before listing, so that nothing can slip in between.
                    self._directories[self._inotify.watch(directory)] = directory
                finally:  # even if no inotify watch is left, the repeated scans find sockets
                    with os.scandir(directory) as listing:
                        entries = [entry for entry in listing if not entry.name.startswith(".")]
            except OSError as error:
                if depth == 0 or error.errno not in (errno.ENOENT, errno.ENOTDIR):
                    problem = problem or unwatchable(directory, error)
            for entry in entries:
                if entry.is_symlink():
                    self._watch_each_step_of(entry.path)
                if not entry.is_dir(follow_symlinks=False):
                    if self._identify(entry.path):
                        found.append(entry.path)
                elif depth == MAX_DEPTH:
                    problem = too_many(self._registry, f"directories more than {MAX_DEPTH} deep")
                elif len(queue) > MAX_DIRECTORIES:
                    problem = too_many(self._registry, f"more than {MAX_DIRECTORIES} directories")
                else:
                    queue.append((entry.path, depth + 1))
        return found, problem

    def _watch_each_step_of(self, path: str) -> None:
        """Watch for any directory or link on this path being created or replaced."""

        def watch_step(step: str) -> str | None:
            directory, name = os.path.split(step)
            with suppress(OSError):  # it is not made yet, or is not ours to read
                self._path_steps.setdefault(self._inotify.watch(directory), set()).add(name)
            return links.read_link(step)

        with suppress(OSError):  # every link of a loop is watched by now
            links.resolve(str(Path(path).absolute()), watch_step)
