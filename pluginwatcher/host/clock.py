"""The clock by which a plugin is judged. It stands still while we do not get to run."""

import asyncio

from pluginwatcher.model import timings


class PausingLoop(asyncio.SelectorEventLoop):
    """An event loop whose clock never gets far ahead of its own latest tick.

    After Ctrl-Z or a stall of the machine, every wait would otherwise be found to have run out,
    before we had looked at what the plugin did meanwhile.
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
