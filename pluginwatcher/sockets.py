"""Looks at Unix socket files without speaking to them: it can only stat, connect and close."""

import errno
import os
import socket
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

Identity = tuple[int, int]
Reach = Literal["listening", "missing", "refused", "denied", "timed out", "no descriptors"]

_REACH: dict[int | None, Reach] = {
    errno.ECONNREFUSED: "refused",
    errno.EPROTOTYPE: "refused",
    errno.EACCES: "denied",
    errno.EPERM: "denied",
    errno.EAGAIN: "timed out",  # the backlog is full: the listener accepts nothing
    errno.EMFILE: "no descriptors",
    errno.ENFILE: "no descriptors",
}


def reach_of(error: OSError | ValueError) -> Reach:
    return _REACH.get(getattr(error, "errno", None), "missing")


def identify(path: str | int) -> Identity | None:
    """The inode of the socket at this path, following links; None if there is no socket."""
    try:
        found = os.stat(path)
    except (OSError, ValueError):
        return None
    return (found.st_dev, found.st_ino) if stat.S_ISSOCK(found.st_mode) else None


class Pin:
    """Holds one socket's inode, so that no successor can be given its number.

    The descriptor is also an address that works whatever the path's length or characters.
    """

    def __init__(self, path: str) -> None:
        self._fd = os.open(path, os.O_PATH)
        self.address = f"/proc/self/fd/{self._fd}"
        self.identity = identify(self._fd)
        if self.identity is None:
            self.close()
            raise OSError(errno.ENOTSOCK, "not a socket", path)

    def close(self) -> None:
        os.close(self._fd)


@contextmanager
def short_address(path: Path) -> Iterator[str]:
    """An address for the path that fits a socket's 107 bytes, however long its directory is."""
    directory = os.open(path.parent, os.O_PATH)
    try:
        yield f"/proc/self/fd/{directory}/{path.name}"
    finally:
        os.close(directory)


@dataclass(frozen=True)
class Knock:
    reach: Reach
    bound_name: str = ""
    """The path that the listener bound, as it saw it then."""


def knock(path: str) -> Knock:
    """Connect and close at once, sending nothing."""
    try:
        pin = Pin(path)
        try:
            with socket.socket(socket.AF_UNIX, socket.SOCK_STREAM | socket.SOCK_NONBLOCK) as client:
                client.connect(pin.address)
                return Knock("listening", os.fsdecode(client.getpeername()))
        finally:
            pin.close()
    except (OSError, ValueError) as error:
        return Knock(reach_of(error))


def explain_missing(path: str) -> str:
    """Say which part of a path to a socket is the first that is wrong."""
    for part in [*reversed(Path(path).parents), Path(path)]:
        if not os.path.exists(part):
            return f"{part} does not exist"
    return f"{path} is not a socket"


def sockets_under(directory: str | Path) -> list[str]:
    """Every socket at any depth, hidden ones included."""
    paths = (os.path.join(top, name) for top, _, names in os.walk(directory) for name in names)
    return sorted(path for path in paths if identify(path))
