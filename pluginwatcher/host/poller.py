"""Polls for changes that cause no file event, such as a bound socket that starts to listen.

All waits share one timer. A wait that has just begun is checked often. Older ones share a fixed
number of checks a second, so that thousands of dead sockets cost no more than fifty.
"""

import asyncio
import heapq
from collections.abc import Callable
from dataclasses import dataclass, field

from pluginwatcher.model import timings

_MANY_WAITS = 50
"""With more waits than this, the pauses between the checks of a new wait grow faster."""
_CHECKS_AT_ONCE = 20
"""After this many checks, we let the event loop do its other work."""


@dataclass(order=True)
class _Wait:
    due: float
    since: float = field(compare=False)
    condition: Callable[[], object] = field(compare=False)
    done: asyncio.Future[None] = field(compare=False)


class Poller:
    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._waits: list[_Wait] = []
        self._timer: asyncio.TimerHandle | None = None
        self._last_turn = 0.0

    async def until(self, condition: Callable[[], object], *, is_urgent: bool = True) -> None:
        """The condition must be cheap. One that is not urgent is checked seldom from the start."""
        if condition():
            return
        since = self._loop.time() if is_urgent else float("-inf")
        wait = _Wait(0, since, condition, self._loop.create_future())
        self._push(wait)
        self._set_timer()
        await wait.done

    def _push(self, wait: _Wait) -> None:
        now, tick = self._loop.time(), timings.LONGEST_POLL
        if (age := now - wait.since) < timings.OLD_WAIT:
            pause = 3 * age if len(self._waits) > _MANY_WAITS else age / 2
            wait.due = now + min(max(pause, timings.SHORTEST_POLL), tick)
        else:  # old waits take turns, rounded to whole ticks so that the process wakes seldom
            self._last_turn = max(self._last_turn + timings.POLL_TURN, now)
            wait.due = (self._last_turn // tick + 1) * tick
        heapq.heappush(self._waits, wait)

    def _set_timer(self) -> None:
        if self._timer and self._timer.when() <= self._waits[0].due:
            return
        if self._timer:
            self._timer.cancel()
        self._timer = self._loop.call_at(self._waits[0].due, self._check)

    def _check(self) -> None:
        self._timer = None
        now = self._loop.time()
        due: list[_Wait] = []
        while self._waits and self._waits[0].due <= now and len(due) < _CHECKS_AT_ONCE:
            due.append(heapq.heappop(self._waits))
        for wait in due:
            if wait.done.cancelled():
                continue
            if wait.condition():
                wait.done.set_result(None)
            else:
                self._push(wait)
        if self._waits:
            self._set_timer()
