"""Keeps the client from repeating a request too soon after the server has refused it.

A request that comes too early fails at once with the server's last error. So a caller that retries
in a loop causes no traffic, and a long Retry-After blocks no caller.
"""

import asyncio
import random
from collections.abc import Hashable
from dataclasses import dataclass

from pluginwatcher.kube.transport.errors import ApiError
from pluginwatcher.model import timings

_EVERYTHING = object()


def next_pause(last: float, longest: float = timings.API_LONGEST_BACKOFF) -> float:
    """About twice the last pause, with jitter so that a cluster's nodes do not retry in step."""
    return min(2 * last or timings.API_FIRST_BACKOFF, longest) * random.uniform(1, 1.2)


@dataclass(frozen=True)
class _Hold:
    error: ApiError
    pause: float
    until: float


class Backoff:
    """An error pauses the requests with its key. Retry-After and bad credentials pause all."""

    def __init__(self) -> None:
        self._holds: dict[Hashable, _Hold] = {}
        self._retry_after: _Hold | None = None
        self._now = asyncio.get_running_loop().time

    def retry_after_left(self) -> float:
        """The seconds that are left of the server's Retry-After."""
        return max(self._retry_after.until - self._now(), 0) if self._retry_after else 0

    def check(self, key: Hashable) -> None:
        for hold in (self._retry_after, self._holds.get(_EVERYTHING), self._holds.get(key)):
            if hold and hold.until > self._now():
                raise hold.error.with_traceback(None)

    def succeeded(self, key: Hashable) -> None:
        self._holds.pop(key, None)
        self._holds.pop(_EVERYTHING, None)

    def failed(self, key: Hashable, error: ApiError) -> None:
        now = self._now()
        if error.retry_after:
            pause = max(
                min(error.retry_after, timings.API_LONGEST_RETRY_AFTER), self.retry_after_left()
            )
            self._retry_after = _Hold(error, pause, now + pause)
            return
        if error.code in (0, 401) and error.is_misconfigured:
            key = _EVERYTHING
        elif error.refuses_data or not (error.code in (403, 429) or error.code >= 500):
            return
        # Dropping old entries bounds the table, and lets a later failure start with a short pause.
        oldest = now - timings.API_LONGEST_BACKOFF
        self._holds = {k: hold for k, hold in self._holds.items() if hold.until > oldest}
        last = self._holds.get(key)
        if not last or last.until <= now:  # concurrent failures count as one
            pause = next_pause(last.pause if last else 0)
            self._holds[key] = _Hold(error, pause, now + pause)

    def credentials_changed(self) -> None:
        self._holds.clear()
