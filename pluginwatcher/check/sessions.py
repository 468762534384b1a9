"""Opens the sessions of one check: side by side where that is sound, and again after a failure."""

import asyncio
import os
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Sequence
from contextlib import (
    AsyncExitStack,
    asynccontextmanager,
    nullcontext,
    suppress,
)
from typing import Any, TypeVar

from pluginwatcher.check import tries
from pluginwatcher.check.baseline import Baseline
from pluginwatcher.check.performing import Performer
from pluginwatcher.check.plan import Plan
from pluginwatcher.check.progress import Progress
from pluginwatcher.check.scenario import Outcomes, Scenario, skipped
from pluginwatcher.check.selection import Selection
from pluginwatcher.check.session import Session, new_session
from pluginwatcher.host import limits
from pluginwatcher.host.tasks import cancel
from pluginwatcher.model import timings
from pluginwatcher.model.errors import SetupError
from pluginwatcher.model.release import Release, unconsulted
from pluginwatcher.model.rules import RULES

T = TypeVar("T")
_MOST_SIDE_BY_SIDE = 16


class Sessions:
    def __init__(self, plan: Plan, selection: Selection, progress: Progress) -> None:
        self._plan, self._selection, self._progress = plan, selection, progress
        self.run_side_by_side = plan.subject.isolation == "containers" and not plan.cluster
        """Only pods that share neither this machine nor an API server cannot disturb each other."""
        self._places = asyncio.Semaphore(_count_places())
        """Limits how many sessions run at once."""
        self._starts = asyncio.Semaphore(len(os.sched_getaffinity(0)))
        """Limits how many pods start at once. Each keeps a core busy while it does."""
        self._shown_root = ""
        self._names: set[str] = set()
        self._does_not_start_again: set[Baseline] = set()

    async def for_each(
        self, items: Sequence[T], judge: Callable[[T], Coroutine[Any, Any, None]]
    ) -> None:
        """Judge them all at once if their sessions may run side by side, and otherwise in turn."""
        async with asyncio.TaskGroup() as tasks:
            for each in items:
                task = tasks.create_task(judge(each))
                if not self.run_side_by_side:
                    await asyncio.wait([task])

    @asynccontextmanager
    async def open(
        self, release: Release, baseline: Baseline | None, name: str, *, mostly_waits: bool = False
    ) -> AsyncIterator[tuple[Session, Performer]]:
        """`name` is that of the session's directory under --log-dir."""
        name = f"kubelet-{unconsulted(release).version}/{name}"
        name += "-again" * (name in self._names)
        self._names.add(name)
        log_dir = self._plan.log_dir and self._plan.log_dir / name
        async with nullcontext() if mostly_waits else self._places, AsyncExitStack() as starting:
            await starting.enter_async_context(self._starts)
            async with new_session(self._plan, release, baseline, log_dir) as session:
                start = asyncio.create_task(_close_once_started(session, starting))
                session.cleanups.push_async_callback(cancel, start)
                self._shown_root = self._shown_root or str(session.layout.root)
                yield session, Performer(session, self._selection, self._shown_root, self._progress)

    async def try_scenario(
        self,
        scenario: Scenario,
        baseline: Baseline,
        counts: Callable[[Release], Awaitable[bool]],
        release: Release,
    ) -> Outcomes:
        """A scenario that the plugin fails is repeated, to tell a race from a lasting fault.

        `counts` waits for the first runs to end, and says whether they confirm the baseline.
        """
        checks = scenario.checks
        if baseline in self._does_not_start_again:
            return skipped(checks, "it did not work when it was started again")
        results: list[Outcomes] = []
        failed_starts = 0
        for number in range(1, tries.TRIES + 1):
            name = f"{checks[0].id}-try-{number}" if results else checks[0].id
            try:
                opened = self.open(release, baseline, name, mostly_waits=scenario.mostly_waits)
                async with opened as (_, performer):
                    results.append({check: await performer.perform(check) for check in checks})
            except SetupError:
                if not await counts(release):
                    return {}
                if not (results and self._has_failed(results[0])):
                    raise
                break  # the failure that we have seen stands, although we cannot repeat it
            failed_starts += performer.has_failed_to_start
            if not (self._has_failed(results[0]) and await counts(release)):
                break
        if failed_starts == tries.TRIES:
            self._does_not_start_again.add(baseline)
        failed = list(map(self._has_failed, results))
        return {c: tries.combined([each[c] for each in results], failed) for c in checks}

    def _has_failed(self, outcomes: Outcomes) -> bool:
        return any(
            self._selection.keeps(check, error.rule) and RULES[error.rule].blames == "plugin"
            for check, outcome in outcomes.items()
            for error in outcome.errors
        )


async def _close_once_started(session: Session, starting: AsyncExitStack) -> None:
    """Let the next pod start once this one has shown itself to the kubelet."""
    with suppress(Exception):  # the check's own waits raise the same error
        await session.until(lambda: session.sandbox.kubelet.history, timings.POD_START_PLACE)
    await starting.aclose()


def _count_places() -> int:
    """A scenario spends most of its time waiting, so several can share a core."""
    affordable = limits.free_descriptors() // limits.TO_RUN_PLUGINS.descriptors - 2
    return max(1, min(8 * len(os.sched_getaffinity(0)), affordable, _MOST_SIDE_BY_SIDE))
