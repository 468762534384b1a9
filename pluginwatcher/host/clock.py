"""The clock by which a plugin is judged. It stops while pluginwatcher itself is not running."""

import asyncio
import time

from pluginwatcher.host.usage import Crowding
from pluginwatcher.model import timings


def now() -> float:
    return asyncio.get_running_loop().time()


class PausingLoop(asyncio.SelectorEventLoop):
    """An event loop that ticks regularly, and does not count a long gap between two ticks.

    After Ctrl-Z or a stall of the machine, every timeout would otherwise expire at once, before
    we had looked at what the plugin did meanwhile.
    """

    def __init__(self) -> None:
        super().__init__()
        self._lost, self._limit = 0.0, float("inf")
        self._tick()

    def time(self) -> float:
        return min(super().time() - self._lost, self._limit)

    def _tick(self) -> None:
        real = super().time()
        self._lost = max(self._lost, real - self._limit)
        self._limit = real - self._lost + timings.LONGEST_CLOCK_STEP
        self.call_later(timings.CLOCK_TICK, self._tick)


class Stopwatch:
    """Takes the real time, by which gRPC measures its deadlines."""

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._crowding = Crowding() if isinstance(self._loop, PausingLoop) else None
        self._started, self._started_on_loop = time.monotonic(), self._loop.time()

    @property
    def seconds(self) -> float:
        return time.monotonic() - self._started

    @property
    def is_in_doubt(self) -> bool:
        """Whether a plugin is being judged, and the machine may have taken that time from it."""
        seconds, on_loop = self.seconds, self._loop.time() - self._started_on_loop
        has_paused = seconds - on_loop > timings.CLOCK_TICK
        return self._crowding is not None and (has_paused or self._crowding.has_lasted(seconds))
