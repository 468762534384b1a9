"""Works on a node's files from inside it, as a kubelet does. Each request is a line of JSON.

From outside, a link could lead to this machine's files, a FUSE mount would be closed to us, and to
remove a mount point would detach its mount, where a kubelet is refused.
"""

import json
import os
import socket
import stat
from collections.abc import Callable
from contextlib import suppress
from itertools import islice

from pluginwatcher.runtime.shim.launch import Launch

_LISTED_NAMES, _READ_BYTES = 8, 256


def make_directory(path: str) -> None:
    if not os.path.isdir(path):
        make_directory(os.path.dirname(path))
        os.mkdir(path, 0o750)


def write(path: str, text: str) -> None:
    flags = os.O_WRONLY | os.O_CREAT | os.O_TRUNC | os.O_NOFOLLOW
    with open(os.open(path, flags, 0o644), "wb") as file:
        file.write(text.encode())


def read(path: str) -> str:
    with open(path, "rb") as file:
        return os.fsdecode(file.read(_READ_BYTES))


def remove(path: str) -> bool:
    """Remove a file, a link or an empty directory, and say whether it was there."""
    with suppress(FileNotFoundError):
        (os.rmdir if stat.S_ISDIR(os.lstat(path).st_mode) else os.unlink)(path)
        return True
    return False


def names(path: str) -> list[str]:
    """The first few entries of a directory."""
    with os.scandir(path) as entries:
        return sorted(each.name for each in islice(entries, _LISTED_NAMES))


_OPERATIONS: dict[str, Callable[..., object]] = {
    each.__name__: each for each in (make_directory, write, read, remove, names, os.path.realpath)
}


def prepare(launch: Launch) -> None:
    os.umask(0o022)
    if launch.files_root != "/":
        os.chroot(launch.files_root)
    os.chdir("/")


def serve(fd: int) -> None:
    with socket.socket(fileno=fd) as channel, channel.makefile("rb") as requests:
        for line in requests:
            name, *arguments = json.loads(line)
            try:
                reply = [0, _OPERATIONS[name](*arguments)]
            except OSError as error:
                reply = [error.errno, None]
            channel.sendall(json.dumps(reply).encode() + b"\n")
