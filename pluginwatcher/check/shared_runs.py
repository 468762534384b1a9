"""Lets releases share a run of the plugin, unless they differ in something that the run has met.

A run records which traits of its release it has read, and counts for every release that agrees on
those.
"""

from collections.abc import Awaitable, Callable, Iterable
from typing import Generic, TypeVar

from pluginwatcher.model.release import Consultation, Release
from pluginwatcher.model.versions import with_dra

T = TypeVar("T")


class SharedRuns(Generic[T]):
    """The results of earlier runs, each of which counts for the releases that agree with it."""

    def __init__(self) -> None:
        self._runs: list[tuple[Consultation, object, T]] = []

    async def result(
        self, release: Release, run: Callable[[Release], Awaitable[T]], start: object = None
    ) -> T:
        """`start` is whatever else the run depends on."""
        release = with_dra(release)
        for consultation, earlier_start, result in self._runs:
            if earlier_start == start and consultation.holds_for(release):
                return result
        consultation = Consultation(release)
        self._runs.append((consultation, start, result := await run(consultation.as_release())))
        return result


def counts_for(running: Release, others: Iterable[Release]) -> bool:
    """Whether a run that is under way has, so far, met nothing in which these releases differ."""
    consultation: object = running
    assert isinstance(consultation, Consultation)
    return all(consultation.holds_for(with_dra(each)) for each in others)
