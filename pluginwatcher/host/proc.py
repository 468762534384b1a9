"""What /proc tells about other processes: their Unix listeners, signals and use of inotify."""

import os
import re
import time
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Literal

from pluginwatcher.host import links

Disposition = Literal["caught", "ignored", "default"]

_STREAM = re.compile(r"^\S+ \S+ \S+ 000([01])0000 0001 \S+ +(\d+) (.+)$", re.MULTILINE)
_TCP_LISTEN = "0A"
_CLOCK_BOOTTIME = 7
"""Some builds of Python, such as conda-forge's, lack this name."""


def read(path: str) -> str:
    """A file of /proc, or nothing if it cannot be read."""
    try:
        with open(path, "rb", buffering=0) as file:
            return os.fsdecode(file.read())
    except OSError:  # the process has gone, or is not ours to see
        return ""


def _descriptors(pid: int) -> Iterator[tuple[str, str]]:
    with suppress(OSError):
        for fd in os.listdir(f"/proc/{pid}/fd"):
            with suppress(OSError):
                yield fd, os.readlink(f"/proc/{pid}/fd/{fd}")


def process_ids() -> list[int]:
    return sorted(int(name) for name in os.listdir("/proc") if name.isdigit())


@dataclass(frozen=True)
class UnixSockets:
    """The name that each socket is bound to, by inode, at one moment."""

    listening: dict[int, str]
    accepted: dict[int, str]
    """A connection has the name of the listener that accepted it."""

    def connections(self, pid: int, bound: str | None = None) -> int | None:
        """How many connections a process has accepted, at `bound` or anywhere. None if unknown."""
        held = sockets_of(pid)
        if held.isdisjoint(self.listening):
            return None
        return sum(bound in (None, self.accepted[inode]) for inode in held & self.accepted.keys())


def unix_sockets(pids: Iterable[int] | None = None) -> UnixSockets:
    """The Unix sockets in the network namespaces of these processes, or of all processes."""
    tables: dict[int, str] = {}
    for pid in process_ids() if pids is None else pids:
        with suppress(OSError):
            path = f"/proc/{pid}/net/unix"
            tables.setdefault(os.stat(path).st_ino, path)
    found = UnixSockets({}, {})
    for path in tables.values():
        for is_listening, inode, name in _STREAM.findall(read(path)):
            (found.listening if is_listening == "1" else found.accepted)[int(inode)] = name
    return found


def sockets_of(pid: int) -> set[int]:
    """The inodes of the sockets that a process holds."""
    return {int(to[8:-1]) for _, to in _descriptors(pid) if to.startswith("socket:[")}


def holders(inodes: set[int]) -> dict[int, list[int]]:
    """The processes that hold each of these sockets, as far as we are allowed to see them."""
    found: dict[int, list[int]] = {}
    for pid in process_ids() if inodes else []:
        for inode in sockets_of(pid) & inodes:
            found.setdefault(inode, []).append(pid)
    return found


def locker_of(directory: str | Path) -> int | None:
    """The process that holds an flock on a directory, as each pluginwatcher does on its own."""
    with suppress(OSError):
        inode = os.stat(directory).st_ino
        for pid in re.findall(rf"FLOCK .* (\d+) \w+:\w+:{inode} ", read("/proc/locks")):
            # /proc/locks and stat may give different device numbers, so compare the open files.
            if any(is_same(f"/proc/{pid}/fd/{fd}", directory) for fd, _ in _descriptors(int(pid))):
                return int(pid)
    return None


def is_same(one: str | Path, other: str | Path) -> bool:
    try:
        return os.path.samefile(one, other)
    except (OSError, ValueError):
        return False


def path_in(pid: int, path: str) -> str:
    """A path by which we can open a file of a process, in that process's own root directory."""
    return links.locate(f"/proc/{pid}/root", path)


def command_line(pid: int) -> list[str]:
    return read(f"/proc/{pid}/cmdline").rstrip("\0").split("\0")


def flag(arguments: list[str], *names: str) -> str | None:
    """The last value of a flag, in any of the spellings that Go programs take."""
    words = [word for argument in arguments for word in argument.split("=", 1)]
    values = [
        value
        for word, value in pairwise(words)
        if word.startswith("-") and word.lstrip("-").replace("_", "-") in names
    ]
    return values[-1] if values else None


def _stat(pid: int) -> list[str]:
    """The state, the parent, and the fields after those."""
    return read(f"/proc/{pid}/stat").rpartition(")")[2].split()


def start_time(pid: int) -> float | None:
    """When a process started, by the wall clock."""
    if not (fields := _stat(pid)):
        return None
    uptime = time.clock_gettime(_CLOCK_BOOTTIME)
    return time.time() - uptime + int(fields[19]) / os.sysconf("SC_CLK_TCK")


def is_suspended(pid: int) -> bool:
    return _stat(pid)[:1] == ["T"]


def disposition(pid: int, number: int) -> Disposition:
    """How a process treats a signal. One that it blocks, to read it by other means, is caught."""
    # While a thread waits in sigwait, the kernel shows the awaited signals as unblocked.
    is_waiting = "sigtimedwait" in read(f"/proc/{pid}/wchan")
    is_caught = _has_signal(pid, "SigCgt", number) or _has_signal(pid, "SigBlk", number)
    if is_caught or is_waiting:
        return "caught"
    return "ignored" if _has_signal(pid, "SigIgn", number) else "default"


def is_left_blocked(pid: int, number: int) -> bool:
    """Whether a process has been sent a signal that it blocks, and has not read it."""
    return _has_signal(pid, "ShdPnd", number) and _has_signal(pid, "SigBlk", number)


def _has_signal(pid: int, field: str, number: int) -> bool:
    mask = re.search(rf"^{field}:\s*(\w+)$", read(f"/proc/{pid}/status"), re.MULTILINE)
    return bool(mask and int(mask[1], 16) >> (number - 1) & 1)


def is_frozen(pid: int) -> bool:
    """Whether a process's cgroup is frozen, as a paused container's is. False if it is hidden."""
    top = "/sys/fs/cgroup"
    paths = dict(re.findall(r"^\d+:(freezer|):(/.*)$", cgroups(pid), re.MULTILINE))
    if "freezer" in paths and read(f"{top}/freezer{paths['freezer']}/freezer.state") == "FROZEN\n":
        return True
    # Version 2 is mounted at the top or, on a machine that has both versions, below it.
    return "" in paths and any(
        "frozen 1" in read(f"{mount}{paths['']}/cgroup.events") for mount in (top, f"{top}/unified")
    )


def ancestors(pid: int) -> Iterator[int]:
    while (fields := _stat(pid)) and (pid := int(fields[1])):
        yield pid


def cgroups(pid: int) -> str:
    return read(f"/proc/{pid}/cgroup")


def descendants(ancestor: int) -> Iterator[int]:
    children: dict[int, list[int]] = {}
    for pid in process_ids():
        if fields := _stat(pid):
            children.setdefault(int(fields[1]), []).append(pid)
    family = children.pop(ancestor, [])
    while family:
        yield (pid := family.pop())
        family += children.pop(pid, [])


def tcp_ports(ancestor: int) -> set[int]:
    """The TCP ports on which the descendants of a process listen."""
    ports = set()
    for pid in descendants(ancestor):
        held = {target for _, target in _descriptors(pid)}
        tables = read(f"/proc/{pid}/net/tcp") + read(f"/proc/{pid}/net/tcp6")
        for row in map(str.split, tables.splitlines()):
            if row[3] == _TCP_LISTEN and f"socket:[{row[9]}]" in held:
                ports.add(int(row[1].rpartition(":")[2], 16))
    return ports


def program(pid: int) -> str:
    return read(f"/proc/{pid}/comm").strip()


def describe(pid: int) -> str:
    return f"{program(pid)} (pid {pid})"


def is_partial() -> bool:
    """Whether there are signs that we cannot see every process of the machine."""
    is_nested = program(2) != "kthreadd"
    return is_nested or not os.path.exists("/proc/1/root")


def inotify_use() -> Iterator[tuple[str, int, int, int]]:
    """For each sysctl and user: the sysctl, the user ID, the amount in use and the limit."""
    use: Counter[tuple[str, int]] = Counter()
    for pid in process_ids():
        for fd in [fd for fd, target in _descriptors(pid) if target == "anon_inode:inotify"]:
            with suppress(OSError):
                uid = os.stat(f"/proc/{pid}").st_uid
                use["instances", uid] += 1
                use["watches", uid] += read(f"/proc/{pid}/fdinfo/{fd}").count("inotify wd:")
    for (what, uid), amount in use.items():
        # A user namespace has a limit of its own, beside the machine's.
        sysctls = (f"fs.inotify.max_user_{what}", f"user.max_inotify_{what}")
        limits = {name: read(f"/proc/sys/{name.replace('.', '/')}") for name in sysctls}
        if known := {name: int(text) for name, text in limits.items() if text}:
            tightest = min(known, key=known.__getitem__)
            yield tightest, uid, amount, known[tightest]
