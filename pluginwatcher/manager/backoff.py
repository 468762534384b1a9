"""The pause before a socket is tried again, which doubles with each failure."""

import asyncio

from pluginwatcher.model.timings import Deadlines


class SocketBackoff:
    def __init__(self, deadlines: Deadlines) -> None:
        self._deadlines = deadlines
        self._loop = asyncio.get_running_loop()
        self.pause = 0.0
        """The current pause in seconds. It is 0 before any failure, and after a success."""
        self._ends = 0.0

    def fail(self, when: float | None = None) -> None:
        longer = min(2 * self.pause, self._deadlines.longest_retry)
        self.pause = longer or self._deadlines.first_retry
        self._ends = (when or self._loop.time()) + self.pause

    def fail_dials_since(self, start: float) -> None:
        """Add a failure for each dial that a kubelet would have seen time out since `start`."""
        while (start := max(start, self._ends) + self._deadlines.dial) < self._loop.time():
            self.fail(start)

    def clear(self) -> None:
        self.pause = self._ends = 0

    async def wait(self) -> None:
        if self.pause:
            await asyncio.sleep(self._ends - self._loop.time())
