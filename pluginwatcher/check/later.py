"""Runs the checks that need a sandbox of their own, side by side where that is sound.

Isolated pods cannot meet. Bare commands share this machine, and may want the same lock or pid
file, which we cannot see. So whatever is held against one that had company is tried again alone.
"""

import asyncio
import os
from collections import defaultdict
from collections.abc import Callable, Iterable
from contextlib import AsyncExitStack, nullcontext, suppress
from dataclasses import replace
from typing import Literal, TypeVar

from pluginwatcher.check.perform import Result, perform
from pluginwatcher.check.plan import Plan
from pluginwatcher.check.scenario import Check
from pluginwatcher.check.session import Known, Run, new_run
from pluginwatcher.host import limits
from pluginwatcher.host.tasks import cancel
from pluginwatcher.model import timings
from pluginwatcher.model.release import Consultation, Release

T = TypeVar("T")
Progress = Callable[[str], None]
Company = Literal["any", "idle", "none"]
"""Which other runs may go on beside one: all, those that mostly wait, or none."""
_Group = tuple[Check, ...]
"""Checks that take turns in one run. Most are alone."""
_Key = tuple[_Group, Known]
_Results = dict[Check, Result]
_Done = tuple[Consultation, _Results]
"""A run's results, and the releases that they hold for."""

_MOST_PLACES = 8


class LaterChecks:
    def __init__(self, plan: Plan, progress: Progress) -> None:
        self._plan, self._progress = plan, progress
        self.shown_root = ""
        self.has_met_itself = False
        """Two of its processes have disturbed each other, so each run is now alone."""
        self._done: dict[_Key, list[_Done]] = defaultdict(list)
        self._under_way: dict[_Key, asyncio.Task[_Done]] = {}
        self._places = asyncio.Semaphore(_count_places())
        self._starts = asyncio.Semaphore(len(os.sched_getaffinity(0)))
        """A starting pod keeps a core busy. Taking turns gets the first ones going sooner."""
        self._only_place = asyncio.Lock()

    @property
    def is_isolated(self) -> bool:
        return self._plan.subject.isolation == "containers" and not self._plan.kubeconfig

    def company(self, known: Known) -> Company:
        if self.is_isolated:
            return "any"
        if known.tcp_ports or known.has_outside_socket or self._plan.kubeconfig:
            return "none"
        if self.has_met_itself:
            return "none"
        # What a bare command allocates, or does for --then, may be the machine's own.
        return "idle" if self._plan.allocate or self._plan.then else "any"

    def begin(self, checks: list[Check], release: Release, known: Known) -> None:
        # Side by side, begin from the end of the report, where the longest checks are.
        for group in self._groups(checks)[:: -1 if self.company(known) == "any" else 1]:
            key = _key(group, known)
            if key not in self._under_way and not result_for(release, self._done[key]):
                self._under_way[key] = asyncio.create_task(self._in_turn(group, release, known))

    async def abandon(self, but: Iterable[_Key] = ()) -> None:
        tasks = [self._under_way.pop(key) for key in self._under_way.keys() - set(but)]
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    async def results(self, checks: list[Check], release: Release, known: Known) -> _Results:
        keys = [_key(group, known) for group in self._groups(checks)]
        await self.abandon(but=keys)
        had_company = bool(self._under_way)
        self.begin(checks, release, known)
        begun = [group for group, _ in self._under_way]
        fresh = dict(zip(begun, await asyncio.gather(*self._under_way.values()), strict=True))
        self._under_way.clear()
        had_company |= len(begun) > 1 and any(self._overlaps(group, known) for group in begun)
        if had_company and not self.is_isolated:
            await self._confirm(fresh, release, known)
        results: _Results = {}
        for key in keys:
            results |= result_for(release, self._done[key]) or {}
        for group, done in fresh.items():
            self._done[_key(group, known)].append(done)
            results |= done[1]
        return results

    def _groups(self, checks: list[Check]) -> list[_Group]:
        # Only the first check of a run to see a crash reports it, so --only must not drop it there.
        only = self._plan.only
        whole = (each for each in checks if not only or each.id in only)
        together = tuple(each for each in whole if each.replaces_pod(self._plan))
        return list(dict.fromkeys(together if each in together else (each,) for each in checks))

    def _overlaps(self, group: _Group, known: Known) -> bool:
        return self.company(known) in (("any", "idle") if group[0].mostly_waits else ("any",))

    async def _in_turn(self, group: _Group, release: Release, known: Known) -> _Done:
        places = nullcontext() if group[0].mostly_waits else self._places
        async with places if self._overlaps(group, known) else self._only_place:
            return await self._run(group, release, known)

    async def _confirm(self, fresh: dict[_Group, _Done], release: Release, known: Known) -> None:
        """If a complaint does not hold alone, the passes are in doubt too."""
        for group in sorted(fresh, key=lambda each: not _complaints(fresh[each])):
            before = _complaints(fresh[group])
            if before or self.has_met_itself:
                fresh[group] = await self._run(group, release, known)
                self.has_met_itself |= _complaints(fresh[group]) != before

    async def _run(self, group: _Group, release: Release, known: Known) -> _Done:
        consultation, results = Consultation(release), {}
        async with AsyncExitStack() as starting:
            await starting.enter_async_context(self._starts)
            async with new_run(self._plan, consultation.as_release(), known) as run:
                start = asyncio.create_task(_until_started(run, starting))
                run.cleanups.push_async_callback(cancel, start)
                for check in group:
                    self._progress(check.title)
                    results[check] = await perform(check, run, self.shown_root)
        return consultation, results


async def _until_started(run: Run, starting: AsyncExitStack) -> None:
    """Let the next pod start once this one has shown itself."""
    with suppress(Exception):  # the check's own waits raise it too
        await run.sandbox.until(lambda: run.instances, timings.POD_START_PLACE)
    await starting.aclose()


def result_for(release: Release, runs: Iterable[tuple[Consultation, T]]) -> T | None:
    """That of a run which counts for this release too."""
    return next((result for each, result in runs if each.holds_for(release)), None)


def _key(group: _Group, known: Known) -> _Key:
    """What the first run showed steers a later one, so releases must agree on that too."""
    return group, replace(known, startup=0)


def _complaints(done: _Done) -> set[tuple[str, str]]:
    """Each check's id, with a rule that it cites or with the word "skipped"."""
    results = done[1].items()
    cited = {(c.id, f.rule) for c, each in results for f in each.findings if f.severity != "info"}
    return cited | {(check.id, "skipped") for check, each in results if each.skipped}


def _count_places() -> int:
    """A run spends most of its time waiting."""
    affordable = limits.free_descriptors() // limits.TO_RUN_PLUGINS.descriptors - 2
    return max(1, min(4 * len(os.sched_getaffinity(0)), affordable, _MOST_PLACES))
