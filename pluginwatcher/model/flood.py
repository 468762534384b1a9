"""Notices when a plugin does one thing far more often than any plugin needs to."""

from collections import Counter

from pluginwatcher.model import timings

FLOOD_LIMIT = 200
_NORMAL_PER_SECOND = 1
"""A faster rate may be the start of a flood, which on a busy machine reaches us slowly at first."""


class Floods:
    """Counts events by name in fixed windows of time, and forgets the counts after each window."""

    def __init__(self) -> None:
        self._counts: Counter[str] = Counter()
        self._window_ends = 0.0

    def begins(self, name: str, now: float, weight: int = 1) -> bool:
        """Count one more, and say whether that passes the limit for the first time in a window."""
        if now >= self._window_ends:
            self._counts.clear()
            self._window_ends = now + timings.FLOOD_WINDOW
        self._counts[name] += weight
        return self._counts[name] - weight <= FLOOD_LIMIT < self._counts[name]

    def may_begin(self, now: float) -> bool:
        """Whether a count is still within the limit, but grows so fast that it may yet pass it."""
        seconds = now - self._window_ends + timings.FLOOD_WINDOW
        normal = 1 + seconds * _NORMAL_PER_SECOND
        return any(normal < count <= FLOOD_LIMIT for count in self._counts.values())
