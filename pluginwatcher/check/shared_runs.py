"""Lets releases share a run of the plugin, unless they differ in something that the run has met.

A run records which traits of its release it has read, and counts for every release that agrees on
those.
"""

import asyncio
from collections.abc import Awaitable, Callable, Iterable
from typing import Generic, TypeVar

from pluginwatcher.model.release import Consultation, Release
from pluginwatcher.model.versions import with_dra

T = TypeVar("T")


class SharedRuns(Generic[T]):
    def __init__(self) -> None:
        self._runs: list[tuple[Consultation, object]] = []
        """Each run that has begun, with whatever else than the release it depends on."""
        self._results: dict[Consultation, T] = {}
        self._news = asyncio.Event()

    async def result(
        self, release: Release, run: Callable[[Release], Awaitable[T]], start: object = None
    ) -> T:
        """Wait for a run that may yet count for this release, or else begin one for it."""
        release = with_dra(release)
        for other, other_start in self._runs:  # this list may grow while we wait
            while other_start == start and other.holds_for(release):
                if other in self._results:
                    return self._results[other]
                await self._news.wait()
        consultation = Consultation(release, on_new_trait=self._wake)
        self._runs.append((consultation, start))
        self._results[consultation] = await run(consultation.as_release())
        self._wake()
        return self._results[consultation]

    def _wake(self) -> None:
        self._news.set()
        self._news = asyncio.Event()


def counts_for(running: Release, others: Iterable[Release]) -> bool:
    """Whether a run that is under way has, so far, met nothing in which these releases differ."""
    consultation: object = running
    assert isinstance(consultation, Consultation)
    return all(consultation.holds_for(with_dra(each)) for each in others)
