"""Limits concurrent handshakes, so that a burst of sockets cannot make GetInfo time out."""

import asyncio
from collections import deque
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

from pluginwatcher.model import timings

SLOTS = 32


class HandshakeLimiter:
    """A semaphore that hung plugins cannot block.

    A slot is freed after a short time even if its holder is not done, and the newest waiter gets
    the next one.
    """

    def __init__(self) -> None:
        self._free = SLOTS
        self._queue: deque[asyncio.Future[None]] = deque()

    @asynccontextmanager
    async def slot(self) -> AsyncIterator[None]:
        leave = await self.take()
        try:
            yield
        finally:
            leave()

    async def take(self, *, last: bool = False) -> Callable[[], None]:
        """Wait for a slot, and return what frees it. With `last`, all other waiters go first."""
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
        return leave

    def _admit(self, freed: int = 0) -> None:
        self._free += freed
        while self._free and self._queue:
            if not (turn := self._queue.popleft()).cancelled():
                turn.set_result(None)
                self._free -= 1
