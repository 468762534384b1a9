"""Takes one plugin through a suite, for each release. It knows no check by name.

Each failure of a session is reported, and none replaces another. A scenario is abandoned only if
the first run fails after all, which is then the verdict.
"""

import asyncio
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import takewhile
from typing import Any

from pluginwatcher.check import tries
from pluginwatcher.check.baseline import Baseline
from pluginwatcher.check.crashes import CRASHED
from pluginwatcher.check.first_run import FirstRun, first_run_of
from pluginwatcher.check.head_start import HeadStart
from pluginwatcher.check.plan import Plan
from pluginwatcher.check.progress import Progress
from pluginwatcher.check.report import Report
from pluginwatcher.check.scenario import NOT_REACHED, Check, Outcomes, Scenario, Suite, skipped
from pluginwatcher.check.selection import Selection
from pluginwatcher.check.session import Session
from pluginwatcher.check.sessions import Sessions
from pluginwatcher.check.shared_runs import SharedRuns, counts_for
from pluginwatcher.check.verdict import verdict_of
from pluginwatcher.host.clock import now
from pluginwatcher.host.tasks import cancel
from pluginwatcher.model import timings
from pluginwatcher.model.errors import SetupError, first_of
from pluginwatcher.model.plugin import Plugin
from pluginwatcher.model.release import Release, unconsulted

Checks = Sequence[Check[Session]]

_NO_PROCESS = "it needs the plugin's process: give the command after --"
_REFUSED = "the cluster would not create the pod"


class Runner:
    def __init__(self, suite: Suite, plan: Plan, progress: Progress) -> None:
        self._suite, self._plan, self._progress = suite, plan, progress
        self._selection = Selection.of(plan, suite)
        self._first_runs = {each.version: FirstRun() for each in plan.releases}
        self._outcomes: dict[str, Outcomes] = {each.version: {} for each in plan.releases}
        self._awaiting_first_run = set(plan.running_releases)
        self._sessions = Sessions(plan, self._selection, progress)
        self._tasks = asyncio.TaskGroup()
        self._shared = {each: SharedRuns[Outcomes]() for each in suite.scenarios}
        self._head_start = HeadStart(plan.running_releases, self._begin_early)
        self._early: dict[tuple[Scenario, Release], tuple[Baseline, asyncio.Task[Outcomes]]] = {}
        self._first_runs_have_ended = asyncio.Event()

    async def run(self) -> Report:
        """If the plugin cannot be judged, the report says why, and has what was found so far."""
        reason = ""
        try:
            await self._judge_input()
            async with self._tasks:
                await self._judge_first_runs()
                await self._judge_scenarios()
                for _, task in self._early.values():  # those of releases on which it has failed
                    task.cancel()
        except* SetupError as errors:
            reason = str(first_of(errors))
        report = self._report(self._suite.checks, reason)
        report = replace(report, error=report.error or self._selection.why_unjudged(report))
        return replace(report, notes=(*report.notes, *self._selection.notes(report)))

    async def _judge_input(self) -> None:
        for check in (each for each in self._suite.on_input if each.applies_to(self._plan, ())):
            for release in self._plan.releases:
                findings = await check.function(replace(self._plan, releases=(release,)))
                self._outcomes[release.version][check] = check.outcome(findings=tuple(findings))
        self._progress.known(self._report(self._suite.on_input))

    async def _judge_first_runs(self) -> None:
        shared = SharedRuns[str]()

        async def judge(release: Release) -> None:
            ran = await shared.result(release, self._first_run)
            self._first_runs[release.version] = self._first_runs[ran]
            # It shares the run, but keeps what it has made of the input.
            self._outcomes[release.version] = self._outcomes[ran] | self._outcomes[release.version]
            self._awaiting_first_run.remove(release)

        checks = self._applying(self._suite.in_sandboxes, ())
        for release in set(self._plan.releases) - set(self._plan.running_releases):
            self._outcomes[release.version] |= skipped(checks, _REFUSED)
        await self._sessions.for_each(self._plan.running_releases, judge)
        self._first_runs_have_ended.set()

    async def _first_run(self, release: Release) -> str:
        """Keep each result as it comes, under the release's version, and return that version."""
        suite, version = self._suite, unconsulted(release).version
        outcomes = self._outcomes[version]
        self._progress.doing("Waiting for the plugin to register")
        async with self._sessions.open(release, None, "first") as (session, performer):
            if self._sessions.run_side_by_side:
                watch = asyncio.create_task(self._head_start.watch(session))
                session.cleanups.push_async_callback(cancel, watch)
            started = now()
            works = await suite.start(session)
            seconds, first = now() - started, FirstRun.at_registration(session, works=works)
            steps = self._applying(suite.on_start, first.plugins)
            performer.mark_exits_as_judged(by=next(c for c in steps if CRASHED in c.rules))
            outcomes |= {c: await performer.perform(c, looks_for_crashes=False) for c in steps}
            outcomes[steps[0]] = replace(outcomes[steps[0]], seconds=seconds)
            self._first_runs[version] = first
            later = *suite.on_working_plugin, *suite.afterwards
            for check in self._applying(later, first.plugins):
                if self._selection.wants(check) and (works or check in suite.afterwards):
                    if counts_for(release, self._awaiting_first_run):
                        self._progress.known(self._report(list(outcomes)))
                    outcomes[check] = await performer.perform(check)
                else:
                    outcomes |= skipped([check], NOT_REACHED)
            if works:
                wait = timings.AFTER_ALLOCATION * bool(session.notebook.allocations)
                await performer.add_late_crashes(outcomes, wait)
            self._first_runs[version] = await first_run_of(session, first)
        return version

    def _begin_early(self, baselines: Mapping[Release, Baseline]) -> None:
        for scenario in (each for each in self._suite.longest_first if not each.awaits_first_run):
            for release, baseline in baselines.items():
                task = self._tasks.create_task(self._result(scenario, release, baseline))
                self._early[scenario, release] = baseline, task

    async def _judge_scenarios(self) -> None:
        """Each is shown as soon as it and those before it in the suite have ended."""
        scenarios, ended = self._suite.scenarios, set[Scenario]()
        works = any(each.baseline for each in self._first_runs.values())

        async def judge(scenario: Scenario) -> None:
            on_release = partial(self._judge_scenario, scenario)
            await self._sessions.for_each(self._plan.running_releases, on_release)
            before = leading()
            ended.add(scenario)
            if leading() != before:
                show()

        def leading() -> tuple[Scenario, ...]:
            return tuple(takewhile(ended.__contains__, scenarios))

        def show() -> None:
            known = replace(self._suite, scenarios=leading())
            # Otherwise all are skipped at once, and one line of the report says so.
            if works and self._plan.subject.make_pod:
                self._progress.known(self._report(known.checks))

        if self._plan.running_releases:
            show()
            order = self._suite.longest_first if self._sessions.run_side_by_side else scenarios
            await self._sessions.for_each(order, judge)

    async def _judge_scenario(self, scenario: Scenario, release: Release) -> None:
        checks = self._applying(scenario.checks, self._first_runs[release.version].plugins)
        outcomes = skipped(checks, NOT_REACHED)
        if not self._plan.subject.make_pod:
            outcomes = skipped(checks, _NO_PROCESS, "impossible")
        elif baseline := self._baseline_for(scenario, release):
            outcomes |= await self._result(scenario, release, baseline)
            began_from, task = self._early.get((scenario, release), (baseline, None))
            if task and began_from != baseline:
                early = await task
                for check in early.keys() & outcomes.keys():
                    outcomes[check] = tries.with_early_try(
                        outcomes[check], early[check], baseline.denied
                    )
        self._outcomes[release.version] |= outcomes

    async def _result(self, scenario: Scenario, release: Release, baseline: Baseline) -> Outcomes:
        """Run a scenario, unless a run from the same baseline counts for this release too."""
        checks = filter(self._selection.wants, self._applying(scenario.checks, baseline.plugins))
        if not (wanted := replace(scenario, checks=tuple(checks))).checks:
            return {}

        async def counts(running: Release) -> bool:
            await self._first_runs_have_ended.wait()
            releases = (r for r in self._plan.running_releases if counts_for(running, [r]))
            return baseline in (self._baseline_for(scenario, each) for each in releases)

        run = partial(self._sessions.try_scenario, wanted, baseline, counts)
        return await self._shared[scenario].result(release, run, baseline)

    def _baseline_for(self, scenario: Scenario, release: Release) -> Baseline | None:
        """A scenario that may begin early does not depend on what the last checks find."""
        baseline = self._first_runs[release.version].baseline
        if baseline and not scenario.awaits_first_run:
            return replace(baseline, obstacles=())
        return baseline

    def _applying(self, checks: Checks, plugins: Sequence[Plugin]) -> Checks:
        return [each for each in checks if each.applies_to(self._plan, plugins)]

    def _report(self, checks: Sequence[Check[Any]], error: str = "") -> Report:
        """What is known so far of these checks."""
        plan, suite, verdicts = self._plan, self._suite, []
        for release in plan.releases:
            first = self._first_runs[release.version]
            # If nothing works, --only does not hide the reason.
            essential = suite.on_start if release in plan.running_releases else suite.on_input
            if plan.until == "apply" and not plan.only:  # no error has kept anything from running
                essential = ()
            outcomes = [
                self._selection.apply(
                    check, outcome, is_essential=not first.works and check in essential
                )
                for check in checks
                if (outcome := self._outcomes[release.version].get(check))
            ]
            verdicts.append(verdict_of(plan, release, first, outcomes, error))
        order = tuple(dict.fromkeys(each.id for each in checks))
        gaps = plan.subject.manifest.not_judged if plan.subject.manifest else ()
        return Report(tuple(verdicts), order, plan.strict, plan.node, plan.notes, error, gaps)
