"""The directory of --node-files, which is copied over each node's own files."""

import os
import shutil
import stat
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from pluginwatcher.model.errors import SetupError
from pluginwatcher.model.text import printable

MAX_ENTRIES = 20_000
MAX_BYTES = 256 * 2**20


@dataclass(frozen=True)
class NodeFiles:
    directory: str = ""
    entries: tuple[tuple[str, int], ...] = ()
    """Each path on the node and its mode, parents first. No link is followed."""

    @classmethod
    def read(cls, given: str | os.PathLike[str] | None) -> Self:
        if given is None:
            return cls()
        directory, entries, size = os.path.realpath(os.path.expanduser(given)), [], 0
        try:
            for path, status in _walk(directory):
                entries.append((path.removeprefix(directory.rstrip("/")), status.st_mode))
                size += status.st_size
                if len(entries) > MAX_ENTRIES or size > MAX_BYTES:
                    limit = f"{MAX_ENTRIES:,} files and {MAX_BYTES // 2**20} MiB"
                    raise OSError(0, f"it is copied for each node, so the limit is {limit}")
        except OSError as error:
            raise _unusable(error.filename or directory, error) from None
        return cls(directory, tuple(entries))

    def copy(self, locate: Callable[[str], str]) -> dict[str, str]:
        """Return the files of this machine that must be mounted, by their paths on the node.

        A socket leads to its own listener. A device leads to /dev/null, and never to hardware.
        Only root can make a device, so an empty file in /dev is taken for one.
        """
        mounted = {}
        for path, mode in self.entries:
            source, (parent, name) = self.directory + path, os.path.split(path)
            try:
                if stat.S_ISLNK(mode):
                    with suppress(FileExistsError):  # as /var/run is, on every node
                        os.symlink(os.readlink(source), os.path.join(locate(parent), name))
                    continue
                target = locate(path)
                if stat.S_ISFIFO(mode) or stat.S_ISSOCK(mode):
                    Path(target).unlink(missing_ok=True)  # it is there after a reboot
                if stat.S_ISDIR(mode):
                    os.makedirs(target, exist_ok=True)
                elif stat.S_ISREG(mode) and (
                    os.path.getsize(source) or not path.startswith("/dev/")
                ):
                    shutil.copyfile(source, target)
                elif stat.S_ISFIFO(mode):
                    os.mkfifo(target)
                elif stat.S_ISSOCK(mode):
                    os.mknod(target, stat.S_IFSOCK)
                    mounted[path] = source
                else:
                    Path(target).touch()
                    mounted[path] = os.devnull
                os.chmod(target, mode & 0o1777 | (0o700 if stat.S_ISDIR(mode) else 0o600))
            except OSError as error:
                raise _unusable(source, error) from None
        return mounted


def _walk(directory: str) -> Iterator[tuple[str, os.stat_result]]:
    ahead = [directory]
    while ahead:
        with os.scandir(ahead.pop()) as entries:
            for entry in entries:
                yield entry.path, entry.stat(follow_symlinks=False)
                ahead += [entry.path] if entry.is_dir(follow_symlinks=False) else []


def _unusable(path: str, error: OSError) -> SetupError:
    return SetupError(f"--node-files cannot use {printable(path)}: {error.strerror}")
