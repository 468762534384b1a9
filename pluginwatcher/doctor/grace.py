"""How long each of a monitor's findings has lasted, also where restarts change its subject."""

from collections.abc import Mapping
from dataclasses import dataclass

Key = tuple[str, str]
"""A finding's rule and subject."""


@dataclass(frozen=True)
class _Ended:
    subject: str
    lasted: float
    at: float


class GraceClock:
    def __init__(self, grace: float) -> None:
        self._grace = grace
        self._current: dict[Key, tuple[str, float]] = {}
        """Each finding's lasting subject, and the time from which it counts."""
        self._ended: dict[Key, _Ended] = {}
        """The findings that have just gone, by rule and lasting subject."""

    def due(self, key: Key) -> float:
        """When the finding is to be reported."""
        return self._current[key][1] + self._grace

    def waiting(self, now: float) -> list[float]:
        return [due for key in self._current if (due := self.due(key)) > now]

    def update(self, findings: Mapping[Key, str], now: float) -> None:
        """`findings` gives each one's lasting subject: what stays of it when its plugin restarts.

        A finding that soon follows one with the same lasting subject takes over that one's time.
        """
        self._ended = {key: e for key, e in self._ended.items() if now - e.at <= self._grace}
        for rule, subject in self._current.keys() - findings.keys():
            lasting, since = self._current.pop((rule, subject))
            self._ended[rule, lasting] = _Ended(subject, now - since, now)
        for rule, subject in findings.keys() - self._current.keys():
            lasting = findings[rule, subject]
            before = self._ended.pop((rule, lasting), None)
            lasted = before.lasted if before and before.subject != subject else 0
            self._current[rule, subject] = lasting, now - lasted
