"""Takes one plugin through a suite, for each release. It knows no check by name.

A session records which traits of its release it has read, and counts for every release that agrees
on those. Whatever a session finds is reported: none is abandoned, and none replaces another.
"""

import asyncio
import os
from collections.abc import Awaitable, Callable, Iterable, Sequence
from contextlib import AbstractAsyncContextManager, AsyncExitStack, nullcontext, suppress
from dataclasses import replace
from functools import partial
from typing import Any, Generic, TypeVar

from pluginwatcher.check import tries
from pluginwatcher.check.baseline import Baseline
from pluginwatcher.check.first_run import FirstRun, first_run_of
from pluginwatcher.check.outcome import Outcome, Skip
from pluginwatcher.check.performing import Performer
from pluginwatcher.check.plan import Plan
from pluginwatcher.check.progress import Progress
from pluginwatcher.check.recorder import now
from pluginwatcher.check.report import Report
from pluginwatcher.check.scenario import NOT_REACHED, Check, Scenario, Suite
from pluginwatcher.check.selection import Selection
from pluginwatcher.check.session import Session, new_session
from pluginwatcher.check.verdict import verdict_of
from pluginwatcher.host import limits
from pluginwatcher.host.tasks import cancel
from pluginwatcher.model import timings
from pluginwatcher.model.errors import SetupError, sole
from pluginwatcher.model.release import Consultation, Release
from pluginwatcher.model.rules import RULES
from pluginwatcher.model.versions import with_dra

T = TypeVar("T")
Checks = Sequence[Check[Session]]
_Outcomes = dict[Check[Any], Outcome]

_NO_PROCESS = "it needs the plugin's process: give the command after --"
_MOST_SIDE_BY_SIDE = 8


class _SharedRuns(Generic[T]):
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


class Runner:
    def __init__(self, suite: Suite, plan: Plan, progress: Progress) -> None:
        self._suite, self._plan, self._progress = suite, plan, progress
        self._selection = Selection.of(plan, suite)
        self._first_runs = dict.fromkeys(plan.releases, FirstRun())
        self._outcomes: dict[Release, _Outcomes] = {each: {} for each in plan.releases}
        self._shown_root = ""
        self._does_not_start_again: set[Baseline] = set()
        # Only pods that share neither this machine nor an API server cannot disturb each other.
        self._is_isolated = plan.subject.isolation == "containers" and not plan.kubeconfig
        self._places = asyncio.Semaphore(_count_places() if self._is_isolated else 1)
        self._starts = asyncio.Semaphore(len(os.sched_getaffinity(0)))
        """A pod keeps a core busy while it starts, so more at once would only delay them all."""

    async def run(self) -> Report:
        """If the plugin cannot be judged, the report says why, and has what was found so far."""
        reasons: list[BaseException] = []
        try:
            await self._judge_input()
            await self._judge_first_runs()
            await self._judge_scenarios()
        except* SetupError as errors:
            reasons += errors.exceptions
        report = self._report(self._suite.scenarios, str(sole(reasons[0])) if reasons else "")
        report = replace(report, error=report.error or self._selection.why_unjudged(report))
        return replace(report, notes=(*report.notes, *self._selection.notes(report)))

    async def _judge_input(self) -> None:
        for check in (each for each in self._suite.on_input if each.applies_to(self._plan, ())):
            outcome = check.outcome(findings=tuple(await check.function(self._plan)))
            for release in self._plan.releases:
                self._outcomes[release][check] = outcome
        self._progress.known(self._report(()))

    async def _judge_first_runs(self) -> None:
        shared = _SharedRuns[Release]()
        for release in self._plan.releases:
            if self._plan.subject.can_run:
                ran = await shared.result(release, partial(self._first_run, release))
                self._first_runs[release] = self._first_runs[ran]
                self._outcomes[release] |= self._outcomes[ran]
            else:
                checks = self._applying(self._suite.in_sandboxes, FirstRun())
                self._outcomes[release] |= _skipped(checks, "the cluster would not create the pod")

    async def _first_run(self, name: Release, release: Release) -> Release:
        """Run as `release`, and keep what is found under `name`, which is returned."""
        suite, outcomes = self._suite, self._outcomes[name]
        self._progress.doing("Waiting for the plugin to register")
        async with self._session(release, None, f"kubelet-{name.version}/first") as session:
            self._shown_root = self._shown_root or str(session.layout.root)
            performer, started = Performer(session, self._selection, self._shown_root), now()
            works = await suite.start(session)
            seconds, first = now() - started, FirstRun.at_registration(session, works=works)
            performer.mark_exits_as_judged()
            steps = self._applying(suite.on_start, first)
            outcomes |= {c: await performer.perform(c, looks_for_crashes=False) for c in steps}
            outcomes[steps[0]] = replace(outcomes[steps[0]], seconds=seconds)
            self._first_runs[name] = first
            for check in self._applying((*suite.on_working_plugin, *suite.afterwards), first):
                if self._selection.wants(check) and (works or check in suite.afterwards):
                    outcomes[check] = await self._perform(performer, check)
                else:
                    outcomes |= _skipped([check], NOT_REACHED)
            self._first_runs[name] = await first_run_of(session, first)
        return name

    async def _judge_scenarios(self) -> None:
        """Begin them all, and show them in the suite's order as soon as each is known."""
        scenarios = self._suite.scenarios if self._plan.subject.can_run else ()
        async with asyncio.TaskGroup() as tasks:
            # Side by side, those at the end of the report begin first, as they take longest.
            order = scenarios[:: -1 if self._is_isolated else 1]
            begun = {each: tasks.create_task(self._on_each_release(each)) for each in order}
            await asyncio.sleep(0)  # so that the scenarios that are skipped are shown together
            for place, scenario in enumerate(scenarios):
                if not begun[scenario].done():
                    self._progress.known(self._report(scenarios[:place]))
                    await asyncio.wait([begun[scenario]])

    async def _on_each_release(self, scenario: Scenario) -> None:
        shared = _SharedRuns[_Outcomes]()
        async with AsyncExitStack() as stack:
            needs_place = not (self._is_isolated and scenario.mostly_waits)
            for release, first in self._first_runs.items():
                checks = self._applying(scenario.checks, first)
                wanted = list(filter(self._selection.wants, checks))
                outcomes = _skipped(checks, NOT_REACHED)
                if not self._plan.subject.make_pod:
                    outcomes = _skipped(checks, _NO_PROCESS, "impossible")
                elif wanted and first.baseline:
                    await stack.enter_async_context(self._places if needs_place else nullcontext())
                    needs_place = False
                    run = partial(self._try_until_sure, wanted, first.baseline, release)
                    outcomes |= await shared.result(release, run, first.baseline)
                self._outcomes[release] |= outcomes

    async def _try_until_sure(
        self, checks: Checks, baseline: Baseline, name: Release, release: Release
    ) -> _Outcomes:
        """A scenario that the plugin fails is repeated, to tell a race from a lasting fault."""
        if baseline in self._does_not_start_again:
            return _skipped(checks, "it did not work when it was started again")
        results, failed_starts = list[_Outcomes](), 0
        while not results or (len(results) < tries.TRIES and self._has_failed(results[0])):
            logs = f"kubelet-{name.version}/{checks[0].id}" + f"-try-{len(results) + 1}" * bool(
                results
            )
            async with AsyncExitStack() as starting:
                await starting.enter_async_context(self._starts)
                async with self._session(release, baseline, logs) as session:
                    start = asyncio.create_task(_close_once_started(session, starting))
                    session.cleanups.push_async_callback(cancel, start)
                    performer = Performer(session, self._selection, self._shown_root)
                    results.append({c: await self._perform(performer, c) for c in checks})
            failed_starts += performer.has_failed_to_start
        if failed_starts == tries.TRIES:
            self._does_not_start_again.add(baseline)
        return {check: tries.combined([each[check] for each in results]) for check in checks}

    def _has_failed(self, outcomes: _Outcomes) -> bool:
        return any(
            self._selection.keeps(check, error.rule) and RULES[error.rule].blames == "plugin"
            for check, outcome in outcomes.items()
            for error in outcome.errors
        )

    def _session(
        self, release: Release, baseline: Baseline | None, logs: str
    ) -> AbstractAsyncContextManager[Session]:
        return new_session(
            self._plan, release, baseline, self._plan.log_dir and self._plan.log_dir / logs
        )

    async def _perform(self, performer: Performer, check: Check[Session]) -> Outcome:
        self._progress.doing(check.title)
        return await performer.perform(check)

    def _applying(self, checks: Checks, first: FirstRun) -> Checks:
        return [each for each in checks if each.applies_to(self._plan, first.plugins)]

    def _report(self, scenarios: Sequence[Scenario], error: str = "") -> Report:
        """What is known so far, of the first sandbox and of these scenarios."""
        plan, suite, verdicts = self._plan, self._suite, []
        checks = replace(suite, scenarios=tuple(scenarios)).checks
        for release, first in self._first_runs.items():
            # If nothing works, --only does not hide the reason.
            blocking = suite.on_start if plan.subject.can_run else suite.on_input
            outcomes = [
                self._selection.apply(
                    check, outcome, may_block=not first.works and check in blocking
                )
                for check in checks
                if (outcome := self._outcomes[release].get(check))
            ]
            verdicts.append(verdict_of(plan, release, first, outcomes, error))
        order = tuple(dict.fromkeys(each.id for each in checks))
        return Report(tuple(verdicts), order, plan.strict, plan.node, plan.subject.notes, error)


def _skipped(
    checks: Iterable[Check[Session]], reason: str, skip: Skip = "not reached"
) -> _Outcomes:
    return {check: check.outcome(skip=skip, reason=reason) for check in checks}


async def _close_once_started(session: Session, starting: AsyncExitStack) -> None:
    """Let the next pod start once this one has shown itself to the kubelet."""
    with suppress(Exception):  # the check's own waits raise the same error
        await session.until(lambda: session.sandbox.kubelet.history, timings.POD_START_PLACE)
    await starting.aclose()


def _count_places() -> int:
    """A scenario spends most of its time waiting, so several can share a core."""
    affordable = limits.free_descriptors() // limits.TO_RUN_PLUGINS.descriptors - 2
    return max(1, min(4 * len(os.sched_getaffinity(0)), affordable, _MOST_SIDE_BY_SIDE))
