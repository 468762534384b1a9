"""Repeats the diagnosis, and reports each finding once it has lasted and again when it has gone.

A file event or an API event starts a new diagnosis. So does a timer, because a plugin that dies
causes no event, and because inotify may be exhausted.
"""

import asyncio
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from pluginwatcher.doctor.collect.node import Target, collect_node
from pluginwatcher.doctor.evidence import Evidence
from pluginwatcher.doctor.grace import GraceClock, Key
from pluginwatcher.doctor.rules.node.diagnosis import THOROUGH_RULES, Diagnosis, judge_node
from pluginwatcher.doctor.series import PluginSeries, Sighting, rough_shape, workload_name
from pluginwatcher.host.watcher import Watcher
from pluginwatcher.kube.kinds import CSINODES, NODES
from pluginwatcher.model import timings
from pluginwatcher.model.errors import SetupError
from pluginwatcher.model.objects import Object
from pluginwatcher.model.plugin import CSI, DEVICE, DRA
from pluginwatcher.model.rules import Finding, finding
from pluginwatcher.report.findings import by_severity

_RULES_WITHOUT_GRACE = {*THOROUGH_RULES, "kube-proxy-version", "registry-unwatchable"}
"""The rules that are reported at once. A plugin that is starting may briefly break any other."""

_LOOKS_PER_POD_LIST = 3
"""Pods are listed once in this many intervals."""
_LOOKS_TO_LINGER = 12
"""A plugin that has gone keeps its series for this many intervals, up to MONITOR_LINGER."""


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
        self._grace = GraceClock(grace)
        linger = min(_LOOKS_TO_LINGER * self._interval, timings.MONITOR_LINGER)
        self.series = PluginSeries(grace=grace, linger=linger)
        self._on_found, self._on_resolved = on_found, on_resolved
        self._latest: Diagnosis | None = None
        self._looked_at = time.monotonic()
        self._reported: dict[Key, Finding] = {}
        self._changed = asyncio.Event()
        self._watcher: Watcher | None = None

    def diagnosis(self) -> Diagnosis | None:
        """The latest diagnosis, with only the findings that have been reported."""
        if self._latest is None:
            return None
        return replace(self._latest, findings=by_severity(self._reported.values()))

    def status(self) -> dict[str, Any]:
        if not (diagnosis := self.diagnosis()):
            return {"schema": 1, "findings": [], "plugins": []}
        last_look = {"seconds_ago": round(self.seconds_since_look(), 1), "interval": self._interval}
        return diagnosis.to_json() | {"last_look": last_look}

    def seconds_since_look(self) -> float:
        """Since the last look ended or, before the first, since we started."""
        return time.monotonic() - self._looked_at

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
        registry = Path(self._target.files.locate(self._target.layout.registry))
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
        if new or not self._latest or self._latest.node.evidence.cluster.read:
            self._changed.set()

    async def _keep_looking(self, stack: ExitStack) -> None:
        now = asyncio.get_running_loop().time
        next_thorough = next_lists = now()
        recent: Evidence | None = None
        while True:
            self._changed.clear()
            started = now()
            thorough = started >= next_thorough
            if started >= next_lists:
                recent, next_lists = None, started + _LOOKS_PER_POD_LIST * self._interval
            recent = await collect_node(self._target, thorough=thorough, recent=recent)
            latest = await asyncio.to_thread(judge_node, recent)
            self._latest = replace(latest, findings=(*latest.findings, *self._watch_files(stack)))
            if thorough and self._latest.unjudged_rules & THOROUGH_RULES:
                next_thorough = started + timings.MONITOR_THOROUGH_RETRY
            elif thorough:
                next_thorough = started + timings.MONITOR_THOROUGH
            self._looked_at, ended = time.monotonic(), now()
            self._update(self._latest, ended)
            await asyncio.sleep(min(timings.MONITOR_QUIET, self._interval))
            due = min([started + self._interval, *self._grace.waiting(ended)])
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
        self._grace.update({key: _lasting_subject(key[1], diagnosis) for key in current}, now)
        for key in self._reported.keys() - current.keys():
            self._on_resolved(self._reported.pop(key))
        for key, each in current.items():
            if key in self._reported:
                self._reported[key] = each
            elif each.rule in _RULES_WITHOUT_GRACE or now >= self._grace.due(key):
                self._reported[key] = each
                self._on_found(each)
        reported = replace(diagnosis, findings=tuple(self._reported.values()))
        self.series.update(list(_sightings(reported)), now)


def _lasting_subject(subject: str, diagnosis: Diagnosis) -> str:
    """What stays of a finding's subject when a plugin gets a new socket or a new pod."""
    if subject.startswith("/"):
        return rough_shape(subject)
    return _workload_of(subject, diagnosis) or subject


def _workload_of(pod_name: str | None, diagnosis: Diagnosis) -> str:
    pod = diagnosis.node.pod(pod_name)
    return workload_name(pod.plugin.workload) if pod else ""


def _sightings(diagnosis: Diagnosis) -> Iterator[Sighting]:
    for chain, row in zip(diagnosis.chains, diagnosis.plugins, strict=True):
        # A device plugin's socket may be out of our sight while the kubelet counts its devices.
        _, allocatable = diagnosis.resources.get(chain.name or "", (0, 0))
        yield Sighting(
            row["name"] or "",
            chain.type if chain.type in (CSI, DEVICE, DRA) else "",
            _workload_of(chain.pod, diagnosis),
            row["socket"],
            is_serving=chain.may_be_live or bool(allocatable and not chain.socket),
            has_error=row["has_error"],
        )
    # An expected plugin that is absent has no chain, but its alert must still name it.
    for each in diagnosis.findings:
        if each.rule == "expected-missing":
            yield Sighting(each.subject, DEVICE if "/" in each.subject else "", has_error=True)
