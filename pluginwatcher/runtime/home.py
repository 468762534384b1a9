"""A HOME in which a bare command does not find the user's cluster.

It is a temporary directory with a link to everything in the real one but .kube. That needs no
namespace, so it also works where those are forbidden. Commands that run at the same time share it,
as they would share the real one.
"""

import itertools
import os
import shutil
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from pluginwatcher.host.janitor import temporary_directory

_KUBE = ".kube"


class _TemporaryHome:
    def __init__(self, home: Path) -> None:
        self._home, self._stack = home, ExitStack()
        self._linked: set[Path] = set()
        self.path = Path(self._stack.enter_context(temporary_directory("/tmp/pw-")))
        self.users = 0

    def link_new_entries(self) -> None:
        for entry in set(entries(self._home)) - self._linked - {self._home / _KUBE}:
            with suppress(FileExistsError):  # a command has made one of that name
                (self.path / entry.name).symlink_to(entry)
                self._linked.add(entry)

    def close(self) -> None:
        """Move what the commands have made to the real home. Nothing there is overwritten."""
        with self._stack:
            found = [each for each in entries(self.path) if each.name != _KUBE]
            links = {e: e.readlink() for e in found if e.is_symlink()}
            ours = {link: target for link, target in links.items() if target in self._linked}
            new_names = {target: self._home / link.name for link, target in ours.items()}
            for made in set(found) - ours.keys():
                with suppress(OSError):  # the real home would have refused it too
                    target = self._home / made.name
                    if target in self._linked and os.path.lexists(target):  # it was replaced
                        target.rename(_unused(new_names.get(target, target)))
                    shutil.move(made, _unused(target))


_lock = threading.Lock()
_temporary_homes: dict[Path, _TemporaryHome] = {}


@contextmanager
def without_kube_directory(home: Path) -> Iterator[str]:
    with _lock:
        substitute = _temporary_homes[home] = _temporary_homes.get(home) or _TemporaryHome(home)
        substitute.users += 1
    try:
        with _lock:
            substitute.link_new_entries()
        yield str(substitute.path)
    finally:
        with _lock:
            substitute.users -= 1
            if not substitute.users:
                _temporary_homes.pop(home).close()


def entries(directory: Path) -> list[Path]:
    try:
        return list(directory.iterdir())
    except OSError:  # it is missing, a file, or not ours to read
        return []


def _unused(path: Path) -> Path:
    """The path itself if it is free, or else a name such as `cp --backup=numbered` would choose."""
    backups = (path.with_name(f"{path.name}.~{number}~") for number in itertools.count(1))
    return next(each for each in itertools.chain([path], backups) if not os.path.lexists(each))
