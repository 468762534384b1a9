"""Helpers for mounting, and the mounts that hide or replace directories for a bare command."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from pluginwatcher.host import O_PATH
from pluginwatcher.runtime.shim.launch import Launch
from pluginwatcher.runtime.shim.namespaces import libc

READ_ONLY, NO_SUID, NO_DEVICES, NO_EXEC = 1, 2, 4, 8
_REMOUNT, _BIND, _RECURSIVE = 0x20, 0x1000, 0x4000


def is_within(path: str, directories: Iterable[str]) -> bool:
    return any(f"{path}/".startswith(f"{directory.rstrip('/')}/") for directory in directories)


def mount(type_: str, target: str, options: str = "", flags: int = 0) -> None:
    _mount(type_, target, type_, flags, options)


def bind(source: str, target: str, *, with_submounts: bool = False) -> None:
    """Show a file or a directory at the target, which is made if it is missing."""
    if not os.path.lexists(target):
        os.makedirs(os.path.dirname(target), exist_ok=True)
        (os.mkdir if os.path.isdir(source) else os.mknod)(target)
    _mount(source, target, "", _BIND | _RECURSIVE * with_submounts)


def make_read_only(target: str) -> None:
    # A user namespace may not drop the flags that a mount came with.
    kept = os.statvfs(target).f_flag & (NO_SUID | NO_DEVICES | NO_EXEC)
    _mount("", target, "", _REMOUNT | _BIND | READ_ONLY | kept)


def _mount(source: str, target: str, type_: str, flags: int, options: str = "") -> None:
    try:
        libc("mount", *map(os.fsencode, (source, target, type_)), flags, options.encode())
    except OSError as error:
        raise OSError(error.errno, error.strerror, target) from None


@contextmanager
def pinned(path: str) -> Iterator[str]:
    """A /proc/self/fd path for a file. It needs no quoting, and no later mount can cover it."""
    fd = os.open(path, O_PATH)
    try:
        yield f"/proc/self/fd/{fd}"
    finally:
        os.close(fd)


def rearrange(launch: Launch) -> None:
    """Hide and replace some directories, and leave all the others as they are."""
    cwd = os.path.realpath("/proc/self/cwd")
    for directory in filter(os.path.isdir, launch.hidden):
        mount("tmpfs", directory, "mode=755")
    for source, target, _ in launch.binds:
        with pinned(source) as directory:
            if os.path.islink(target) or not os.path.isdir(target):
                _make_room(target)
            bind(directory, target)
    if is_within(cwd, [*launch.hidden, *(each.target for each in launch.binds)]):
        os.makedirs(cwd, exist_ok=True)
        os.chdir(cwd)  # or a relative path would lead to what is now covered


def _make_room(target: str) -> None:
    """Make a path free for a mount point, without changing the machine's files.

    We cover its parent with a tmpfs, and mount every other entry of the parent back in.
    """
    parent, name = os.path.split(target)
    if not os.path.isdir(parent):
        _make_room(parent)
        return
    with pinned(parent) as real:
        mount("tmpfs", parent, "mode=755")
        for entry in os.scandir(real):
            copy = os.path.join(parent, entry.name)
            if entry.name == name:
                continue
            if entry.is_symlink():
                os.symlink(os.readlink(entry), copy)
            else:
                bind(entry.path, copy, with_submounts=True)
