"""Paces the start of handshakes, so that a burst cannot make us miss GetInfo's one second."""

import asyncio
from collections import deque
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from pluginwatcher.model import timings

SLOTS = 32


class HandshakeLimiter:
    """Hung plugins block nobody: a place is given up after a moment, and the newest goes first."""

    def __init__(self) -> None:
        self._free = SLOTS
        self._queue: deque[asyncio.Future[None]] = deque()

    @asynccontextmanager
    async def slot(self, *, last: bool = False) -> AsyncIterator[None]:
        """Wait for a place, and keep it while inside. With `last`, all others go first."""
        loop = asyncio.get_running_loop()
        turn: asyncio.Future[None] = loop.create_future()
        (self._queue.append if last else self._queue.appendleft)(turn)
        self._admit()
        try:
            await turn
        except asyncio.CancelledError:
            if not turn.cancelled():
                self._admit(freed=1)
            raise

        def leave() -> None:
            if not timer.cancelled():
                timer.cancel()
                self._admit(freed=1)

        timer = loop.call_later(timings.HANDSHAKE_SLOT, leave)
        try:
            yield
        finally:
            leave()

    def _admit(self, freed: int = 0) -> None:
        self._free += freed
        while self._free and self._queue:
            if not (turn := self._queue.popleft()).cancelled():
                turn.set_result(None)
                self._free -= 1
