"""What /proc tells of the memory that processes hold, and of their waits for a CPU."""

import os
import re
from contextlib import suppress
from typing import NamedTuple

from pluginwatcher.host.proc import read

_CROWDED_SHARE, _CROWD_FOR_EACH_CPU = 0.9, 4


def resident_memory(pid: int) -> int:
    """A quick upper bound of `held_memory`, which counts a shared page once for each process."""
    files = (read(f"/proc/{each}/status") for each in _family(pid))
    return sum(_bytes(each, "RssAnon|RssShmem|VmSwap") for each in files)


def held_memory(pid: int) -> int:
    """The bytes of a process and its descendants that a node, which has no swap, cannot reclaim.

    Those are anonymous and shared memory. A page that several of them have is counted once.
    """
    files = (read(f"/proc/{each}/smaps_rollup") for each in _family(pid, with_vforks=False))
    held = sum(_bytes(f, "Pss_Anon|Pss_Shmem|SwapPss") - _bytes(f, "LazyFree") for f in files)
    # Before Linux 5.3, or without the right to trace them, only this much is known.
    return held if held > 0 else _bytes(read(f"/proc/{pid}/status"), "RssAnon")


class CpuTimes(NamedTuple):
    """A thread's seconds so far."""

    running: float = 0
    waiting: float = 0
    """It was runnable, but had no CPU."""


def cpu_times(pid: int) -> dict[str, CpuTimes]:
    """For each thread of a process and its descendants."""
    threads = (thread for each in _family(pid) for thread in _threads(each))
    rows = ((thread, read(f"{thread}/schedstat").split()) for thread in threads)
    return {thread: CpuTimes(int(f[0]) / 1e9, int(f[1]) / 1e9) for thread, f in rows if f}


class Crowding:
    """Tells whether the machine has been short of CPUs for nearly all of a stretch of time."""

    def __init__(self) -> None:
        self._pressure = _pressure()

    def has_lasted(self, seconds: float) -> bool:
        """`seconds` is the time since this was made."""
        if self._pressure is not None and (pressure := _pressure()) is not None:
            return pressure - self._pressure > _CROWDED_SHARE * seconds
        runnable = re.search(r"(\d+)/", read("/proc/loadavg"))
        crowd = _CROWD_FOR_EACH_CPU * len(os.sched_getaffinity(0))
        return bool(runnable and int(runnable[1]) > crowd)


def _pressure() -> float | None:
    """The seconds so far in which some thread has waited for a CPU, if the kernel counts them."""
    total = re.match(r"some .* total=(\d+)", read("/proc/pressure/cpu"))
    return int(total[1]) / 1e6 if total else None


def _family(pid: int, *, with_vforks: bool = True) -> list[int]:
    """After vfork, a child shows all of its parent's memory as its own, and the parent is in D."""
    family = [pid]
    for each in family:
        for thread in _threads(each):
            children = read(f"{thread}/children").split()
            if children and (with_vforks or "\nState:\tD" not in read(f"{thread}/status")):
                family += [child for child in map(int, children) if child not in family]
    return family


def _threads(pid: int) -> list[str]:
    with suppress(OSError):
        return [f"/proc/{pid}/task/{each}" for each in os.listdir(f"/proc/{pid}/task")]
    return []


def _bytes(text: str, fields: str) -> int:
    return 1024 * sum(map(int, re.findall(rf"^(?:{fields}):\s*(\d+) kB", text, re.MULTILINE)))
