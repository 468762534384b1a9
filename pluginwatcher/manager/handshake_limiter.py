"""Limits concurrent handshakes, so that a burst of sockets cannot make GetInfo time out."""

import asyncio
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
        self._handshakes: list[asyncio.Future[None]] = []
        self._others: list[asyncio.Future[None]] = []

    @asynccontextmanager
    async def slot(self) -> AsyncIterator[None]:
        leave = await self._take(self._handshakes)
        try:
            yield
        finally:
            leave()

    async def after_handshakes(self) -> Callable[[], None]:
        """Wait for a slot that no handshake wants, or until that has taken too long.

        Return what frees the slot.
        """
        try:
            async with asyncio.timeout(timings.AFTER_HANDSHAKES):
                return await self._take(self._others)
        except TimeoutError:
            return lambda: None

    async def _take(self, waiters: list[asyncio.Future[None]]) -> Callable[[], None]:
        loop = asyncio.get_running_loop()
        waiters.append(turn := loop.create_future())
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
        while self._free and (waiters := self._handshakes or self._others):
            if not (turn := waiters.pop()).cancelled():
                turn.set_result(None)
                self._free -= 1
