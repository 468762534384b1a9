"""Repeats the diagnosis, and reports each finding once it has lasted and again when it has gone.

A file event or an API event starts a new diagnosis. So does a timer, because a plugin that dies
causes no event, and because inotify may be exhausted.
"""

import asyncio
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import replace
from typing import Any

from pluginwatcher.doctor.cluster import NodeObjects
from pluginwatcher.doctor.diagnosis import THOROUGH_RULES, Diagnosis, Target, diagnose
from pluginwatcher.host.watcher import Watcher
from pluginwatcher.kube.kinds import CSINODES, NODES
from pluginwatcher.model import timings
from pluginwatcher.model.errors import SetupError
from pluginwatcher.model.objects import Object
from pluginwatcher.model.rules import Finding, finding
from pluginwatcher.report.findings import by_severity

_RULES_WITHOUT_GRACE = {*THOROUGH_RULES, "kube-proxy-version", "registry-unwatchable"}
"""The rules that are reported at once. A plugin that is starting may briefly break any other."""

_LOOKS_PER_POD_LIST = 3
"""Pods are listed once in this many intervals."""

Key = tuple[str, str]
"""A finding's rule and subject."""


class Monitor:
    def __init__(
        self,
        target: Target,
        *,
        interval: float,
        grace: float,
        on_found: Callable[[Finding], None],
        on_resolved: Callable[[Finding], None],
    ) -> None:
        self._target = target
        self._interval = max(interval, timings.MONITOR_SHORTEST_INTERVAL)
        self._grace = grace
        self._on_found, self._on_resolved = on_found, on_resolved
        self._latest: Diagnosis | None = None
        self._first_seen: dict[Key, float] = {}
        self._reported: dict[Key, Finding] = {}
        self._changed = asyncio.Event()
        self._watcher: Watcher | None = None

    def diagnosis(self) -> Diagnosis | None:
        """The latest diagnosis, with only the findings that have been reported."""
        if self._latest is None:
            return None
        return replace(self._latest, findings=by_severity(self._reported.values()))

    def status(self) -> dict[str, Any]:
        diagnosis = self.diagnosis()
        return diagnosis.to_json() if diagnosis else {"schema": 1, "findings": [], "plugins": []}

    def health(self) -> Finding | None:
        """What should fail the health probe. A lack of inotify does not, as no restart mends it."""
        problem = self._watcher.problem if self._watcher else None
        return None if problem and problem.rule == "inotify-exhausted" else problem

    def is_ready(self) -> bool:
        return self._latest is not None

    async def run(self, on_started: Callable[[], None]) -> None:
        api, selector = self._target.api, f"metadata.name={self._target.node_name}"
        with ExitStack() as stack:
            self._watch_files(stack)
            async with asyncio.TaskGroup() as tasks:
                if api:
                    for kind in (NODES, CSINODES):
                        tasks.create_task(api.watch(kind, selector, self._on_watch_event))
                on_started()
                await self._keep_looking(stack)

    def _watch_files(self, stack: ExitStack) -> list[Finding]:
        """Start the file watcher if it is not running. Return a finding if inotify is exhausted."""
        registry = self._target.layout.registry
        try:
            if not self._watcher:
                self._watcher = stack.enter_context(Watcher(registry, self._wake, self._wake))
        except SetupError as error:
            return [finding("inotify-exhausted", str(registry), str(error))]
        problem = self._watcher.problem
        return [problem] if problem and problem.rule == "inotify-exhausted" else []

    def _wake(self, _: object) -> None:
        self._changed.set()

    def _on_watch_event(self, new: Object | None) -> None:
        # While the server refuses our reads, a failed watch must not cause yet another read.
        if new or not self._latest or self._latest.cluster.is_readable:
            self._changed.set()

    async def _keep_looking(self, stack: ExitStack) -> None:
        now = asyncio.get_running_loop().time
        next_thorough = next_lists = now()
        recent: NodeObjects | None = None
        while True:
            self._changed.clear()
            started = now()
            thorough = started >= next_thorough
            if started >= next_lists:
                recent, next_lists = None, started + _LOOKS_PER_POD_LIST * self._interval
            latest = await diagnose(self._target, thorough=thorough, recent=recent)
            recent = latest.cluster
            self._latest = replace(latest, findings=(*latest.findings, *self._watch_files(stack)))
            if thorough and self._latest.unjudged_rules & THOROUGH_RULES:
                next_thorough = started + timings.MONITOR_THOROUGH_RETRY
            elif thorough:
                next_thorough = started + timings.MONITOR_THOROUGH
            self._update(self._latest, now())
            await asyncio.sleep(min(timings.MONITOR_QUIET, self._interval))
            waiting = (seen for key, seen in self._first_seen.items() if key not in self._reported)
            due = min([started + self._interval, *(seen + self._grace for seen in waiting)])
            with suppress(TimeoutError):
                async with asyncio.timeout_at(due):
                    await self._changed.wait()

    def _update(self, diagnosis: Diagnosis, now: float) -> None:
        """Report what has lasted for the grace period, and what has gone."""
        current = {
            key: each
            for key, each in self._reported.items()
            if each.rule in diagnosis.unjudged_rules
        }
        current |= {(each.rule, each.subject): each for each in diagnosis.findings}
        self._first_seen = {key: self._first_seen.get(key, now) for key in current}
        for key in self._reported.keys() - current.keys():
            self._on_resolved(self._reported.pop(key))
        for key, each in current.items():
            if key in self._reported:
                self._reported[key] = each
            elif each.rule in _RULES_WITHOUT_GRACE or now - self._first_seen[key] >= self._grace:
                self._reported[key] = each
                self._on_found(each)
