"""The time that a busy machine has taken from one pod, and that is not charged to it.

A program that sleeps loses nothing, and one that spins is charged for the CPU time that it gets.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from pluginwatcher.host import usage
from pluginwatcher.host.clock import now
from pluginwatcher.model import timings


@dataclass(frozen=True)
class Stall:
    start: float
    end: float
    seconds: float
    """How much of that stretch was lost."""


def lost_since(stalls: Iterable[Stall], time: float) -> float:
    later = (each for each in stalls if each.end > time)
    lost = sum(s.seconds * min(1, (s.end - time) / (s.end - s.start)) for s in later)
    return min(lost, timings.LONGEST_CREDIT)


class Stalls:
    """In each stretch, a pod has lost as much as the thread that waited longest for a CPU.

    It is always charged for the CPU time that it used, so that it cannot gain by starving itself.
    """

    def __init__(self, process_ids: Callable[[], Iterable[int]]) -> None:
        self._process_ids = process_ids
        self._stalls: list[Stall] = []
        self._times: dict[str, usage.CpuTimes] = {}
        self._read_at = 0.0

    def so_far(self) -> tuple[Stall, ...]:
        if (elapsed := now() - self._read_at) >= timings.STALL_POLL:
            times = {k: v for pid in self._process_ids() for k, v in usage.cpu_times(pid).items()}
            pairs = [(self._times.get(k, usage.CpuTimes()), new) for k, new in times.items()]
            waited = max((new.waiting - old.waiting for old, new in pairs), default=0)
            used = sum(new.running - old.running for old, new in pairs)
            self._add(min(waited, elapsed - used))
            self._times = times
        return tuple(self._stalls)

    def charged_since(self, time: float) -> float:
        """The seconds since that time, without those that were lost."""
        return now() - time - lost_since(self.so_far(), time)

    def lose_all_since(self, time: float) -> None:
        """Note that the pod has had to wait for pluginwatcher itself."""
        self._read_at = max(self._read_at, time)
        self._add(now() - self._read_at)

    def _add(self, seconds: float) -> None:
        time = now()
        if seconds > timings.SHORTEST_STALL:
            self._stalls.append(Stall(self._read_at, time, seconds))
        self._read_at = time
