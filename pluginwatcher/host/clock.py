"""The clock by which a plugin is judged. It stops while pluginwatcher itself is not running."""

import asyncio

from pluginwatcher.model import timings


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
