"""What /proc tells about other processes: their Unix listeners, mounts and use of inotify."""

import os
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path, PurePath

from pluginwatcher.layout import process_ids

_LISTENING = re.compile(r"^\S+ \S+ \S+ 00010000 0001 \S+ +(\d+) (.+)$", re.MULTILINE)


def _read(path: str) -> str:
    try:
        return os.fsdecode(Path(path).read_bytes())
    except OSError:  # the process has gone, or is not ours to see
        return ""


def _descriptors(pid: int) -> Iterator[tuple[str, str]]:
    with suppress(OSError):
        for fd in os.listdir(f"/proc/{pid}/fd"):
            with suppress(OSError):
                yield fd, os.readlink(f"/proc/{pid}/fd/{fd}")


def listeners() -> dict[int, str]:
    """The name that each listening Unix socket bound, by inode, in every network namespace."""
    tables: dict[int, str] = {}
    for pid in process_ids():
        with suppress(OSError):
            path = f"/proc/{pid}/net/unix"
            tables.setdefault(os.stat(path).st_ino, path)
    rows = (row for path in tables.values() for row in _LISTENING.findall(_read(path)))
    return {int(inode): name for inode, name in rows if not name.startswith(("@", "/proc/"))}


def holders(inodes: set[int]) -> dict[int, int]:
    """A process that holds each of these sockets, where we may see one."""
    wanted = {f"socket:[{inode}]": inode for inode in inodes}
    pids = process_ids() if wanted else []
    return {wanted[to]: pid for pid in pids for _, to in _descriptors(pid) if to in wanted}


def program(pid: int) -> str:
    return _read(f"/proc/{pid}/comm").strip()


def is_partial() -> bool:
    """Whether there are signs that we cannot see every process of the machine."""
    is_nested = program(2) != "kthreadd"
    return is_nested or not os.path.exists("/proc/1/root")


@dataclass(frozen=True)
class Place:
    """A path within a file system: the same from every mount namespace."""

    device: str
    path: PurePath

    def is_within(self, other: "Place") -> bool:
        return self.device == other.device and self.path.is_relative_to(other.path)


def _mounts(pid: int | str) -> list[tuple[Place, PurePath]]:
    def path(field: str) -> PurePath:
        plain = re.sub(r"\\([0-7]{3})", lambda octal: chr(int(octal[1], 8)), field)
        return PurePath(plain.removesuffix("//deleted"))

    rows = (line.split(" ") for line in _read(f"/proc/{pid}/mountinfo").split("\n") if line)
    return [(Place(row[2], path(row[3])), path(row[4])) for row in rows]


def place_of(pid: int | str, path: str) -> Place | None:
    """Where a process's path really is, even if its directory has been deleted."""
    over = [
        (source, point) for source, point in _mounts(pid) if PurePath(path).is_relative_to(point)
    ]
    if not over:
        return None
    source, point = max(reversed(over), key=lambda mount: len(mount[1].parts))
    return Place(source.device, source.path / PurePath(path).relative_to(point))


def host_path(place: Place) -> str | None:
    """The place as the first process sees it: on a node, that is the host's path."""
    for source, point in _mounts(1):
        if place.is_within(source):
            return str(point / place.path.relative_to(source.path))
    return None


def inotify_use() -> Iterator[tuple[str, int, int, int]]:
    """For each sysctl and user: the sysctl, the user ID, the amount in use and the limit."""
    use: Counter[tuple[str, int]] = Counter()
    for pid in process_ids():
        for fd in [fd for fd, target in _descriptors(pid) if target == "anon_inode:inotify"]:
            with suppress(OSError):
                uid = os.stat(f"/proc/{pid}").st_uid
                use["instances", uid] += 1
                use["watches", uid] += _read(f"/proc/{pid}/fdinfo/{fd}").count("inotify wd:")
    for (what, uid), amount in use.items():
        # A user namespace has a limit of its own, beside the machine's.
        sysctls = (f"fs.inotify.max_user_{what}", f"user.max_inotify_{what}")
        limits = {name: _read(f"/proc/sys/{name.replace('.', '/')}") for name in sysctls}
        if known := {name: int(text) for name, text in limits.items() if text}:
            tightest = min(known, key=known.__getitem__)
            yield tightest, uid, amount, known[tightest]
