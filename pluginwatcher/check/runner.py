"""Takes one plugin through the checks, for each release, with as few runs as that needs.

The checks that only look share the first run. Each of the others has a run of its own. A run
notes which traits it asked for, and counts for every release that agrees on those.
"""

import asyncio
import os
from dataclasses import replace

from pluginwatcher.check.checks import CHECKS
from pluginwatcher.check.later import LaterChecks, Progress, result_for
from pluginwatcher.check.outcomes import FirstRun, verdict_of
from pluginwatcher.check.perform import Result, perform
from pluginwatcher.check.plan import Plan
from pluginwatcher.check.readiness import settle
from pluginwatcher.check.report import Verdict
from pluginwatcher.check.scenario import NOT_REACHED, Check
from pluginwatcher.check.selection import Selection
from pluginwatcher.check.session import Known, Run, dra_drivers_in, new_run
from pluginwatcher.check.suite import deadlines as timing
from pluginwatcher.check.suite import registration as opening
from pluginwatcher.model import timings
from pluginwatcher.model.instance import Instance
from pluginwatcher.model.node import Snapshot
from pluginwatcher.model.plugin import DRA, Plugin
from pluginwatcher.model.release import Consultation, Release, unconsulted
from pluginwatcher.model.rules import finding
from pluginwatcher.model.text import printable
from pluginwatcher.model.versions import with_dra

_NO_PROCESS = "it needs the plugin's process: give the command after --"


class Runner:
    def __init__(self, plan: Plan, progress: Progress) -> None:
        self._plan = plan
        self._progress = progress
        self._first_runs: list[tuple[Consultation, FirstRun]] = []
        self._later = LaterChecks(plan, progress)
        subject = plan.subject
        is_plain = subject.make_pod and not (subject.has_sidecars or subject.is_given_registry)
        self._hurries_stand_in = bool(is_plain) and plan.settle >= timings.STAND_IN_GRACE
        """Whether the stand-in comes at once, so that the later checks can begin sooner."""

    async def judge(self, release: Release) -> Verdict:
        if not self._plan.subject.can_run:
            return self._lint_alone(release)
        set_up = with_dra(release)
        try:
            first = await self._first_run_for(set_up)
            results = first.results | await self._later_results(first, set_up)
        finally:
            await self._later.abandon()
        if not release.has_dra and (drivers := [p.name for p in first.seen if p.type == DRA]):
            message = (
                "it is judged with the gate DynamicResourceAllocation on, which is not the default"
            )
            info = finding("dra-gate-off", printable(drivers[0]), message, "info")
            result = results[opening.registration]
            results[opening.registration] = replace(result, findings=(*result.findings, info))
        return verdict_of(self._plan, release, first, results)

    def _lint_alone(self, release: Release) -> Verdict:
        """The API server would refuse the pod, so no kubelet would ever see it."""
        assert self._plan.subject.manifest
        results = dict.fromkeys(self._applying([]), Result(skipped="the pod is not valid"))
        results[opening.lint] = Result(self._plan.subject.manifest.findings)
        nothing = FirstRun(results, [], (), None, Snapshot({}, {}, None), {}, (), False)
        return verdict_of(self._plan, release, nothing, results)

    def _applying(self, seen: list[Plugin]) -> list[Check]:
        """The first steps are always looked at, since they may hold why nothing works."""
        selection = Selection.of(self._plan)
        wanted = (c for c in CHECKS if c in opening.STEPS or selection.wants(c))
        return [check for check in wanted if check.applies_to(self._plan, seen)]

    def _later_checks(self, seen: list[Plugin]) -> list[Check]:
        return [each for each in self._applying(seen) if each.needs == "own sandbox"]

    async def _later_results(self, first: FirstRun, release: Release) -> dict[Check, Result]:
        checks = self._later_checks(first.seen)
        if not self._plan.subject.make_pod:
            return dict.fromkeys(checks, Result(skipped=_NO_PROCESS))
        if first.known is None:
            return dict.fromkeys(checks, Result(skipped=NOT_REACHED))
        return await self._later.results(checks, release, first.known)

    async def _first_run_for(self, release: Release) -> FirstRun:
        first = result_for(release, self._first_runs)
        while not first:
            consultation = Consultation(release)
            if first := await self._first_run(consultation.as_release()):
                self._first_runs.append((consultation, first))
        return first

    async def _first_run(self, release: Release) -> FirstRun | None:
        """None if our own haste may have disturbed it. The next one does without that haste."""
        self._progress("Waiting for the plugin to register")
        async with new_run(self._plan, release) as run:
            self._later.shown_root = self._later.shown_root or str(run.layout.root)
            if self._hurries_stand_in:
                run.grace_owed = run.stand_in.grace - timings.HASTY_STAND_IN_GRACE
                run.stand_in.grace = timings.HASTY_STAND_IN_GRACE
            started = run.now()
            head_start = asyncio.create_task(self._give_head_start(run))
            registration = asyncio.create_task(opening.first_registration(run))
            registration.add_done_callback(lambda _: run.sandbox.wake())
            try:
                await run.sandbox.until(lambda: registration.done() or self._was_hasty(run), None)
            finally:
                head_start.cancel()
                registration.cancel()
                was_working, _ = await asyncio.gather(
                    head_start, registration, return_exceptions=True
                )
            if registration.cancelled() or self._was_hasty(run):
                self._hurries_stand_in = False
            else:
                registration.result()
                has_changed = isinstance(was_working, list) and was_working != run.working
                if self._later.is_isolated or not has_changed:
                    return await self._look_at(run, run.now() - started)
                self._later.has_met_itself = True
            await self._later.abandon()
            self._later.shown_root = self._later.shown_root if self._first_runs else ""
            return None

    def _was_hasty(self, run: Run) -> bool:
        """Whether anything went amiss after the stand-in had come early to the driver."""
        stand_in = run.stand_in
        if not (self._hurries_stand_in and (stand_in.calls or stand_in.problem)):
            return False
        has_setback = run.exits or any(each.earlier_failures for each in run.instances)
        return bool(stand_in.is_displaced or stand_in.problem or has_setback)

    async def _give_head_start(self, run: Run) -> list[Instance] | None:
        """Begin the later checks while the first registration has still to prove that it lasts."""
        # Any other plugin may register several names in a row.
        hold = 0 if run.subject.plays_stock_registrar else timings.HOLD
        now = await settle(run, run.now(), hold=hold)
        checks, known = self._later_checks(run.seen), await _known(run, now.working)
        if not (now.is_ok and run.pod and len(checks) > 1 and self._later.company(known) == "any"):
            return None
        self._later.begin(checks, unconsulted(run.release), known)
        return now.working

    async def _look_at(self, run: Run, seconds: float) -> FirstRun:
        state = run.sandbox.kubelet.state
        # The given Node's other drivers are none of our business, so they are all "awaited".
        snapshot = replace(state.snapshot(), awaited=None)
        results = {}
        for check in self._applying(run.seen):
            if check.needs == "first run" or (check.needs == "working plugin" and run.working):
                results[check] = await perform(check, run, self._later.shown_root)
            elif check.needs == "working plugin":
                results[check] = Result(skipped=NOT_REACHED)
        results[opening.socket] = replace(results[opening.socket], seconds=seconds)
        return FirstRun(
            results,
            run.seen,
            tuple(_presentable(run, each.info) for each in run.working),
            await _known(run, run.working) if run.working else None,
            snapshot,
            dict(state.labels),
            timing.slowest_calls(run),
            run.stand_in.is_playing,
        )


async def _known(run: Run, working: list[Instance]) -> Known:
    plugins, root = [each.info for each in working], os.path.realpath(run.layout.root)
    paths = (run.layout.locate(path) for each in plugins for path in (each.socket, each.endpoint))
    ports: set[int] = set()
    if run.pod and run.subject.isolation != "containers":
        # The kernel is slow to list its TCP sockets, and we must go on listening to the plugin.
        ports = await asyncio.to_thread(run.pod.tcp_ports)
    return Known(
        names=tuple(sorted({each.name for each in plugins})),
        needs_stand_in=run.stand_in.is_playing,
        uses_kubelet_socket=any(each.route == "kubelet.sock" for each in plugins),
        tcp_ports=frozenset(ports),
        has_outside_socket=not all(_lies_under(root, path) for path in paths),
        startup=run.startup,
        dra_drivers=dra_drivers_in(working),
        obstacles=tuple(run.obstacles.items()),
        unserved=tuple(run.sandbox.api.unserved),
    )


def _lies_under(root: str, path: str) -> bool:
    return path.isprintable() and os.path.realpath(path).startswith(f"{root}/")


def _presentable(run: Run, plugin: Plugin) -> Plugin:
    socket, endpoint = (printable(run.as_given(path)) for path in (plugin.socket, plugin.endpoint))
    return replace(plugin, name=printable(plugin.name), socket=socket, endpoint=endpoint)
