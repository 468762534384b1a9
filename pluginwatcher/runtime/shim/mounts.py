"""Helpers for mounting, and the mounts that hide or replace directories for a bare command."""

import os
import socket
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress

from pluginwatcher.host import O_PATH
from pluginwatcher.runtime.shim.launch import Launch
from pluginwatcher.runtime.shim.namespaces import libc, unshare

READ_ONLY, NO_SUID, NO_DEVICES, NO_EXEC = 1, 2, 4, 8
_REMOUNT, _BIND, _RECURSIVE = 0x20, 0x1000, 0x4000
_PROPAGATIONS = {"None": 0x40000, "HostToContainer": 0x80000, "Bidirectional": 0x100000}
_OPEN_TREE, _MOVE_MOUNT = 428, 429
"""The numbers of these system calls, on every architecture that Kubernetes runs on."""
_AT_FDCWD, _CLONE_RECURSIVELY, _FROM_EMPTY_PATH, _MNT_DETACH = -100, 0x8001, 4, 2


def is_within(path: str, directories: Iterable[str]) -> bool:
    return any(f"{path}/".startswith(f"{directory.rstrip('/')}/") for directory in directories)


def mount(type_: str, target: str, options: str = "", flags: int = 0) -> None:
    _mount(type_, target, type_, flags, options)


def bind(source: str, target: str, *, with_submounts: bool = False) -> None:
    """Show a file or a directory at the target, which is made if it is missing."""
    if not os.path.lexists(target):
        make_mount_point(target, like=source)
    _mount(source, target, "", _BIND | _RECURSIVE * with_submounts)


def bind_read_only(source: str, target: str, *, with_submounts: bool = False) -> None:
    bind(source, target, with_submounts=with_submounts)
    make_read_only(target)


def make_mount_point(path: str, *, like: str) -> None:
    os.makedirs(os.path.dirname(path), exist_ok=True)
    with suppress(FileExistsError):
        (os.mkdir if os.path.isdir(like) else os.mknod)(path)


def make_read_only(target: str) -> None:
    # A user namespace may not drop the flags that a mount came with.
    kept = os.statvfs(target).f_flag & (NO_SUID | NO_DEVICES | NO_EXEC)
    _mount("", target, "", _REMOUNT | _BIND | READ_ONLY | kept)


def set_propagation(target: str, mode: str) -> None:
    """`mode` is a mountPropagation. It holds for the mounts below the target too."""
    _mount("", target, "", _PROPAGATIONS[mode] | _RECURSIVE)


def lock(path: str) -> None:
    """Cover a path with a copy of its mounts that no privilege of ours can undo.

    In the copy, no read-only mount can be made writable, and none but the top one can be removed.
    Linux locks mounts in this way when it copies them for another user namespace.
    """
    ours, theirs = socket.socketpair()
    if (pid := os.fork()) == 0:
        try:
            unshare("user", "mnt")
            tree = libc("syscall", _OPEN_TREE, _AT_FDCWD, os.fsencode(path), _CLONE_RECURSIVELY)
            socket.send_fds(theirs, [b"."], [tree])
        finally:
            os._exit(0)
    theirs.close()
    with ours:
        trees = socket.recv_fds(ours, 1, 1)[1]
    os.waitpid(pid, 0)
    if not trees:
        raise OSError(0, "its mounts cannot be locked, which needs one more user namespace", path)
    libc("syscall", _MOVE_MOUNT, trees[0], b"", _AT_FDCWD, os.fsencode(path), _FROM_EMPTY_PATH)
    os.close(trees[0])


def change_root(directory: str) -> None:
    old_root = os.open("/", os.O_RDONLY)
    os.chdir(directory)
    libc("pivot_root", b".", b".")
    os.fchdir(old_root)
    os.close(old_root)
    # Otherwise the node would lose its mounts, as this namespace loses its copies of them.
    set_propagation(".", "None")
    libc("umount2", b".", _MNT_DETACH)
    os.chdir("/")


def lay_over(upper: str, target: str) -> None:
    """Show one directory's files among those of the target, read-only. No overlay can have /sys."""
    with pinned(target) as lower:
        mount("tmpfs", target, "mode=755", NO_SUID | NO_DEVICES)
        _merge(upper, lower, target)
    make_read_only(target)


def _merge(upper: str, lower: str, target: str) -> None:
    below = {entry.name: entry for entry in os.scandir(lower)}
    for name, entry in (below | {entry.name: entry for entry in os.scandir(upper)}).items():
        path, twin = f"{target}/{name}", below.get(name, entry)
        if entry.is_symlink():
            os.symlink(os.readlink(entry), path)
        elif twin is not entry and entry.is_dir() and twin.is_dir(follow_symlinks=False):
            os.mkdir(path)
            _merge(entry.path, twin.path, path)
        else:
            bind_read_only(entry.path, path, with_submounts=True)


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
    for source, target, *_ in launch.binds:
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
    # What is mounted on the root directory is reached only through "..", until it becomes the root.
    is_root = os.path.samefile(parent, "/")
    cover = "/.." if is_root else parent
    with pinned(parent) as real:
        mount("tmpfs", parent, "mode=755")
        for entry in os.scandir(real) if os.access(real, os.R_OK | os.X_OK) else ():
            copy = os.path.join(cover, entry.name)
            if entry.name == name:
                continue
            if entry.is_symlink():
                os.symlink(os.readlink(entry), copy)
            else:
                bind(entry.path, copy, with_submounts=True)
    if is_root:
        os.chroot(cover)
