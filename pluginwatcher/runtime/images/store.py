"""The folders of the cache, one for each layer and each image, which any number of runs share.

A folder counts only once it has a seal, and while its files are as the seal says. A run holds a
shared lock on each folder that it makes or uses, and only a folder with no lock is removed. Every
folder has a name of its own and no lock is waited for, so no run can hold up another.
"""

import fcntl
import hashlib
import json
import os
import re
import shutil
import stat
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import NamedTuple

_FOLDER = re.compile(r"((?:image|layer)-sha\d+-[0-9a-f]{64,})-[0-9a-f]{8}")
"""A key, and a random part. Anything else in the cache's directory is not ours."""
_SEAL = "seal.json"


class _Seal(NamedTuple):
    fingerprint: str
    sizes: dict[str, int]
    """The bytes on disk of this folder and of the layers that it links to, by folder name."""


class Store:
    """One image's use of the cache. What it has found or made stays until `release`."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self._locks = ExitStack()
        self._held: dict[str, Path] = {}
        self._sizes: dict[str, int] = {}

    def find(self, key: str) -> Path | None:
        """The folder of this key, if there is one that has lost nothing."""
        if key not in self._held:
            for folder in self._folders(key):
                with suppress(PermissionError), ExitStack() as lock:
                    if _lock(folder, fcntl.LOCK_SH, lock) and (seal := _verified_seal(folder)):
                        self._locks.push(lock.pop_all())
                        return self._hold(key, folder, seal)
        return self._held.get(key)

    def new_folder(self, key: str) -> Path:
        """An empty folder. Unless it is sealed, it is pruned after `release`."""
        while True:
            (folder := self.directory / f"{key}-{os.urandom(4).hex()}").mkdir(0o700)
            if _lock(folder, fcntl.LOCK_SH, self._locks):  # or another run has just pruned it
                return folder

    def seal(self, key: str, folder: Path) -> Path:
        """Offer a new folder to all runs. If one of them was quicker, return that one's folder."""
        fingerprint, size = _survey(folder)
        if other := self.find(key):
            shutil.rmtree(folder, ignore_errors=True)
            return other
        layers = self._sizes if key.startswith("image-") else {}
        seal = _Seal(fingerprint, {**layers, folder.name: size})
        (folder / _SEAL).write_text(json.dumps(seal), "ascii")
        return self._hold(key, folder, seal)

    def release(self) -> None:
        self._locks.close()
        self._held.clear()
        self._sizes.clear()

    def prune(self, bound: int) -> None:
        """Remove the images used longest ago until the rest fit, then all that no image needs."""
        folders = sorted(self._folders(), key=_last_use)
        seals = {each: _read_seal(each) for each in folders if each.name.startswith("image-")}
        images = {folder: seal for folder, seal in seals.items() if seal}
        for folder in [*images]:
            if sum(_needed_by(images.values()).values()) <= bound:
                break
            if _remove(folder):
                del images[folder]
        needed = _needed_by(images.values())
        for folder in folders:
            if folder.name not in needed:
                _remove(folder)

    def _hold(self, key: str, folder: Path, seal: _Seal) -> Path:
        with suppress(OSError):  # a cache that is read-only can still be used
            os.utime(folder)
        self._held[key] = folder
        self._sizes |= seal.sizes
        return folder

    def _folders(self, key: str | None = None) -> Iterator[Path]:
        with suppress(FileNotFoundError):
            for name in os.listdir(self.directory):
                if (match := _FOLDER.fullmatch(name)) and key in (None, match[1]):
                    yield self.directory / name


def _lock(folder: Path, kind: int, until: ExitStack) -> bool:
    """False if the folder has gone, is only a link or a file, or has a lock that forbids ours."""
    try:
        fd = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
        until.callback(os.close, fd)
        fcntl.flock(fd, kind | fcntl.LOCK_NB)
    except (FileNotFoundError, NotADirectoryError, BlockingIOError):
        return False
    return os.path.isdir(folder)


def _remove(folder: Path) -> bool:
    """False if it is in use."""
    with suppress(OSError), ExitStack() as lock:
        if _lock(folder, fcntl.LOCK_EX, lock):
            (folder / _SEAL).unlink(missing_ok=True)
            shutil.rmtree(folder, ignore_errors=True)
    return not os.path.exists(folder / _SEAL)


def _last_use(folder: Path) -> int:
    try:
        return folder.lstat().st_mtime_ns
    except OSError:
        return 0


def _needed_by(images: Iterable[_Seal]) -> dict[str, int]:
    return {name: size for image in images for name, size in image.sizes.items()}


def _read_seal(folder: Path) -> _Seal | None:
    try:
        fingerprint, sizes = json.loads((folder / _SEAL).read_bytes())
        return _Seal(fingerprint, {name: int(size) for name, size in sizes.items()})
    except (OSError, ValueError, TypeError, AttributeError):
        return None


def _verified_seal(folder: Path) -> _Seal | None:
    """A folder that has changed loses its seal, and so is pruned once no run uses it."""
    if seal := _read_seal(folder):
        with suppress(OSError):
            if _survey(folder)[0] == seal.fingerprint:
                return seal
        (folder / _SEAL).unlink(missing_ok=True)
    return None


def _survey(folder: Path) -> tuple[str, int]:
    """A digest of every name, mode, size and time below a folder, and the room that it takes."""
    digest, size = hashlib.sha256(), 0
    directories = [""]
    for directory in directories:
        fd = os.open(f"{folder}{directory}", os.O_RDONLY | os.O_DIRECTORY)
        try:
            size += os.stat(fd).st_blocks * 512
            lines = [directory]
            for name in sorted(os.listdir(fd)):
                if not directory and name == _SEAL:
                    continue
                found = os.lstat(name, dir_fd=fd)
                if stat.S_ISREG(mode := found.st_mode):
                    lines.append(f"{name}/{mode} {found.st_size} {found.st_mtime_ns}")
                elif stat.S_ISLNK(mode):
                    lines.append(f"{name}/{os.readlink(name, dir_fd=fd)}")
                else:
                    lines.append(f"{name}/{mode}")
                if stat.S_ISDIR(mode):
                    directories.append(f"{directory}/{name}")
                elif found.st_nlink == 1:  # any other is a layer's file, which that has counted
                    size += max(found.st_blocks * 512, found.st_size)
        finally:
            os.close(fd)
        digest.update(os.fsencode("\0".join([*lines, ""])))
    return digest.hexdigest(), size
