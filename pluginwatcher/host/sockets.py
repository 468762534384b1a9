"""Looks at Unix socket files without speaking to them: it can only stat, connect and close."""

import errno
import os
import socket
import stat
import struct
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from pluginwatcher.host import O_PATH

Identity = tuple[int, int]
Reach = Literal["listening", "missing", "refused", "denied", "timed out", "no descriptors"]

_REACH: dict[int | None, Reach] = {
    errno.ECONNREFUSED: "refused",
    errno.EPROTOTYPE: "refused",
    errno.EACCES: "denied",
    errno.EPERM: "denied",
    errno.EAGAIN: "timed out",  # the backlog is full: the listener accepts nothing
    errno.EMFILE: "no descriptors",
    **dict.fromkeys((errno.ENFILE, errno.ENOBUFS, errno.ENOMEM), "no descriptors"),
}
_SPARE_DESCRIPTORS = 16


def reach_of(error: OSError | ValueError) -> Reach:
    return _REACH.get(getattr(error, "errno", None), "missing")


def is_short_of_descriptors() -> bool:
    """Whether we are near our limit on open files. gRPC does not say if that made a dial fail."""
    with ExitStack() as opened:
        try:
            for _ in range(_SPARE_DESCRIPTORS):
                opened.callback(os.close, os.open("/", O_PATH))
        except OSError:
            return True
    return False


def is_abstract(path: str) -> bool:
    """Whether this names a socket in the abstract namespace, as Go spells one. It has no file."""
    return path.startswith("@")


def identify(path: str | int) -> Identity | None:
    """The inode of the socket at this path, following links; None if there is no socket."""
    try:
        found = os.stat(path)
    except (OSError, ValueError):
        return None
    return (found.st_dev, found.st_ino) if stat.S_ISSOCK(found.st_mode) else None


def changed_at(path: str) -> int | None:
    """When a file's inode last changed. This tells apart two files with one inode number."""
    try:
        return os.stat(path).st_ctime_ns
    except OSError:
        return None


class Pin:
    """Holds a socket file open, so that no later file can be given the same inode number.

    The descriptor is also an address that works whatever the path's length or characters.
    """

    def __init__(self, path: str) -> None:
        self.identity: Identity | None = None
        if is_abstract(path):
            self._fd, self.address = None, f"\0{path[1:]}"
            return
        self._fd = os.open(path, O_PATH)
        self.address = f"/proc/self/fd/{self._fd}"
        self.identity = identify(self._fd)
        if self.identity is None:
            self.close()
            raise OSError(errno.ENOTSOCK, "not a socket", path)

    def close(self) -> None:
        if self._fd is not None:
            os.close(self._fd)


@contextmanager
def short_address(path: Path) -> Iterator[str]:
    """An address for the path that fits a socket's 107 bytes, however long its directory is."""
    directory = os.open(path.parent, O_PATH)
    try:
        yield f"/proc/self/fd/{directory}/{path.name}"
    finally:
        os.close(directory)


@dataclass(frozen=True)
class Knock:
    """The result of connecting to a socket and closing at once."""

    reach: Reach
    bound_name: str = ""
    """The path that the listener passed to bind, which is a path in its own mount namespace."""
    pid: int = field(default=0, compare=False)
    """The process that began to listen, or 0 if it is outside our PID namespace."""


def knock(path: str) -> Knock:
    """Connect and close at once, sending nothing."""
    try:
        with closing(Pin(path)) as pin:
            return knock_at(pin.address)
    except (OSError, ValueError) as error:
        return Knock(reach_of(error))


def knock_at(address: str) -> Knock:
    """Like `knock`, for the address of a Pin."""
    try:
        with socket.socket(socket.AF_UNIX, socket.SOCK_STREAM | socket.SOCK_NONBLOCK) as client:
            client.connect(address)
            [pid] = struct.unpack("i", client.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 4))
            return Knock("listening", os.fsdecode(client.getpeername()), pid)
    except (OSError, ValueError) as error:
        return Knock(reach_of(error))


def is_dead(path: str) -> bool:
    """Whether a connection would be refused. A listener does not notice this test.

    We call connect on a socket that is already connected. Linux first looks for a listener, and
    reports a refusal if there is none. Only then does it notice that the socket is connected.
    """
    try:
        client, peer = socket.socketpair(type=socket.SOCK_STREAM | socket.SOCK_NONBLOCK)
        with client, peer, closing(Pin(path)) as pin:
            client.connect(pin.address)
    except (OSError, ValueError) as error:
        return reach_of(error) == "refused"
    return False


def explain_missing(path: str, locate: Callable[[str], str] = str) -> str:
    """Say which part of a path to a socket is the first that is wrong."""
    for part in [*reversed(Path(path).parents), Path(path)]:
        if not os.path.exists(locate(str(part))):
            return f"{part} does not exist"
    return f"{path} is not a socket"


def sockets_under(
    directory: str | Path, locate: Callable[[str], str] = str, *, but: Collection[str] = ()
) -> list[str]:
    """Every socket at any depth, hidden ones included. The directories in `but` are not entered."""
    paths = []
    for top, directories, names in os.walk(directory):
        directories[:] = [each for each in directories if os.path.join(top, each) not in but]
        paths += [os.path.join(top, name) for name in names]
    return sorted(
        path for path in paths if identify(locate(path) if os.path.islink(path) else path)
    )
