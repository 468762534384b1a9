"""Sends one probe of a container again and again, and says when a kubelet would give up on it.

We probe more often than a kubelet, so that a success is seen soon. A failure is therefore counted
by the time that it has lasted, and a container has as long as any node would give it.
"""

import asyncio
import math
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field, replace
from typing import Literal

from pluginwatcher.host.clock import now
from pluginwatcher.model import timings
from pluginwatcher.model.podspec import Probe
from pluginwatcher.sandbox.actions import ActionFailure
from pluginwatcher.sandbox.stalls import Stalls

Kind = Literal["startup", "liveness", "readiness"]
_EARLY_SUCCESSES = 3
"""One success before its time says too little of what a kubelet will get."""


@dataclass(frozen=True, kw_only=True)
class ProbeState:
    """How one probe of a running container stands."""

    container: str
    kind: Kind
    started_at: float = 0
    """When the container's process started."""
    has_passed: bool = False
    """It has passed at some time."""
    failure: ActionFailure | None = None
    """How it failed the last time that it was sent."""
    failing_since: float = math.inf
    """The first of the latest failures that count. None does before initialDelaySeconds."""
    is_spent: bool = False
    """It has failed for all of its time, but a kubelet does not kill the container for that."""

    @property
    def is_passing(self) -> bool:
        return self.has_passed and not self.failure


@dataclass
class Pace:
    """How far the probes of one pod may run ahead of a kubelet's."""

    is_early: bool = False
    """A probe that has yet to pass is sent before its initialDelaySeconds."""
    is_hurried: bool = False
    """A probe that has passed is given up after failureThreshold failures, however quick."""
    suspects: set["Prober"] = field(default_factory=set)
    """The probes that were sent early, have reached a program, and have not succeeded."""
    harmed_at: float = -math.inf

    def excuses_exit(self, time: float) -> bool:
        """Whether an early probe may have caused an exit. If so, no more are sent."""
        if self.is_early and self.suspects:
            self.is_early, self.harmed_at = False, time
        return time - self.harmed_at < timings.RELIST


class Prober:
    def __init__(
        self,
        probe: Probe,
        state: ProbeState,
        send: Callable[[], Awaitable[ActionFailure | None]],
        pace: Pace,
        stalls: Stalls,
        on_change: Callable[[], None],
    ) -> None:
        self.state = state
        self._probe, self._send, self._pace, self._stalls = probe, send, pace, stalls
        self._on_change = on_change
        self._pause = timings.FIRST_PROBE_PERIOD
        self._successes = self._failures = 0

    @property
    def is_due(self) -> bool:
        """Whether a kubelet would have begun to send it."""
        return now() >= self.state.started_at + self._probe.initial_delay

    async def run(self) -> ActionFailure | None:
        """Return the failure for which a kubelet kills it, or None once a startup probe passes."""
        while not (self.state.kind == "startup" and self.state.has_passed):
            await self._until_next()
            await self._probe_once()
            if (failure := self.state.failure) and self._is_out_of_time():
                if self.state.kind != "readiness" and failure.has_run:
                    return failure
                self.state = replace(self.state, is_spent=True)
            self._on_change()
        return None

    @property
    def _is_hurried(self) -> bool:
        return self._pace.is_hurried and self.state.has_passed

    async def _until_next(self) -> None:
        self._pause = min(self._pause, self._probe.period, timings.PROBE_PERIOD)
        await asyncio.sleep(self._pause)
        self._pause *= 2
        while True:
            if (
                self.is_due
                or self._is_hurried
                or (self._pace.is_early and not self.state.is_passing)
            ):
                return
            await asyncio.sleep(timings.FIRST_PROBE_PERIOD)

    async def _probe_once(self) -> None:
        sent_at, counts = now(), self.is_due or self._is_hurried
        if not counts:
            self._pace.suspects.add(self)
        failure = await self._send()
        if counts or not (failure and failure.has_arrived):
            self._pace.suspects.discard(self)
        self._successes = 0 if failure else self._successes + 1
        needed = max(self._probe.success_threshold, 0 if counts else _EARLY_SUCCESSES)
        has_passed = self.state.has_passed or self._successes >= needed
        # Until it has passed often enough in a row, a success does not begin its time anew.
        is_failing = bool(failure) or not has_passed
        self._failures = self._failures + 1 if is_failing and counts else 0
        self.state = replace(
            self.state,
            has_passed=has_passed,
            failure=failure,
            failing_since=min(self.state.failing_since, sent_at) if self._failures else math.inf,
            is_spent=self.state.is_spent and is_failing,
        )

    def _is_out_of_time(self) -> bool:
        probe = self._probe
        if self._failures < probe.failure_threshold:
            return False
        allowed = probe.period * probe.failure_threshold
        return self._is_hurried or self._stalls.charged_since(self.state.failing_since) >= allowed
