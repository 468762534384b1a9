"""One container of a pod, across its restarts: its process, its probes and its hooks."""

import asyncio
import os
import signal
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Literal

from pluginwatcher.model import timings
from pluginwatcher.model.errors import SetupError
from pluginwatcher.model.podspec import Action, Container, Probe
from pluginwatcher.model.sidecars import is_upstream
from pluginwatcher.runtime.process import Process
from pluginwatcher.sandbox.actions import perform
from pluginwatcher.sandbox.runtime import Runtime

Cause = Literal["itself", "init", "liveness probe", "startup probe", "postStart hook", "SIGTERM"]
Reason = Literal["Failed", "FailedMount", "FailedPostStartHook", "FailedPreStopHook", "Unhealthy"]
_KEPT_LINES = 200
"""Enough to hold the cause of a panic, which comes before its stacks."""


@dataclass(frozen=True)
class Exit:
    """The end of a container's process. An init container's success is none."""

    container: str
    program: str
    code: int
    time: float
    """On the loop's clock."""
    output: tuple[str, ...]
    cause: Cause
    evidence: str = ""
    """How the probe or hook failed, if that is the cause."""
    started_at: float = 0


@dataclass(frozen=True)
class PodEvent:
    """A warning that a kubelet would record for the pod."""

    reason: Reason
    container: str
    """Empty if it is about the whole pod."""
    message: str
    time: float


class ContainerRunner:
    def __init__(
        self,
        container: Container,
        runtime: Runtime,
        grace_period: float,
        note: Callable[[Reason, str, str], None],
        on_change: Callable[[], None],
    ) -> None:
        self.container = container
        self.process: Process | None = None
        self.has_started = asyncio.Event()
        """Set once it runs, and has passed its startup probe."""
        self.is_ready = False
        self.failed_probes = 0
        """In a row, since its liveness probe last passed."""
        self.last_exit: Exit | None = None
        """How it ended on SIGTERM, with only what it printed after the signal."""
        self._started_at = 0.0
        self._runtime, self._grace_period = runtime, grace_period
        self._note, self._on_change = note, on_change
        self._earlier_output: list[str] = []
        self._cause: Cause = "itself"
        self.evidence = ""
        """How a probe or hook of this process last failed."""

    def last_output(self) -> list[str]:
        return [*self._earlier_output, *(self.process.last_lines() if self.process else ())][-20:]

    def spawn(self) -> Process:
        process = self._runtime.spawn(self.container)
        self._earlier_output = self.process.last_lines() if self.process else []
        self.process, self._started_at, self.last_exit = process, _now(), None
        return process

    async def watch(self) -> Exit:
        """Probe the process that was last spawned, until it ends."""
        process = self.process
        assert process
        await process.started()
        self._cause = "init" if self.container.role == "init" else "itself"
        self.evidence = ""
        try:
            async with asyncio.TaskGroup() as tasks:
                prober = tasks.create_task(self._stop_when_unhealthy())
                code = await process.ended()
                prober.cancel()
        finally:
            self.is_ready, self.failed_probes = False, 0
        return self._exit(process, code, process.last_lines(_KEPT_LINES), self._cause)

    def _exit(self, process: Process, code: int, lines: list[str], cause: Cause) -> Exit:
        name, output = self.container.name, tuple(lines)
        # In a manifest's pod, the program is often only a shell or our own Python.
        program = f"the container {name}" if self.container.image else None
        program = program or os.path.basename(process.args[0])
        return Exit(name, program, code, _now(), output, cause, self.evidence, self._started_at)

    async def terminate(self, grace: float) -> bool:
        """Run the preStop hook, then send SIGTERM, then SIGKILL. Say whether it took the last.

        The hook has a grace period of its own: ours is short, and a slow hook must not use it up.
        """
        process = self.process
        if not process or process.returncode is not None:
            return False
        with suppress(SetupError):
            await process.started()
            if hook := self.container.pre_stop:
                await self._run_pre_stop(hook, grace)
        before = process.output
        process.send_signal(signal.SIGTERM)
        with suppress(TimeoutError):
            code = await asyncio.wait_for(process.ended(), grace)
            count = min(len(process.output.removeprefix(before).splitlines()), _KEPT_LINES)
            self.last_exit = self._exit(
                process, code, process.last_lines(count) if count else [], "SIGTERM"
            )
            return False
        await process.end()
        # A stand-in has no handler while Python starts. The real sidecar would have ended.
        return not self.container.is_stand_in

    async def kill(self) -> None:
        if self.process:
            await self.process.end()

    async def _run_pre_stop(self, hook: Action, grace: float) -> None:
        try:
            failure = await self._perform(hook, grace)
        except SetupError as error:
            failure = str(error)
        except TimeoutError:
            is_late = grace >= self._grace_period
            failure = f"it did not end within the grace period, {grace:g} s" if is_late else None
        if failure:
            self._note("FailedPreStopHook", self.container.name, failure)

    async def _perform(self, action: Action, timeout: float | None = None) -> str | None:
        assert self.process
        pid = await self.process.started()
        return await perform(action, self._runtime, self.container, pid, timeout)

    async def _stop_when_unhealthy(self) -> None:
        if cause := await self._until_unhealthy():
            self._cause, self.is_ready = cause, False
            await self.terminate(timings.SHORTEST_GRACE)

    async def _until_unhealthy(self) -> Cause | None:
        container, started = self.container, _now()
        if container.post_start and not await self._survives(container.post_start):
            return "postStart hook"
        if container.startup_probe and not await self._passes(container.startup_probe, started):
            return "startup probe"
        self.has_started.set()
        probe = container.liveness_probe
        if probe and not await self._passes(probe, started):
            return "liveness probe"
        self.is_ready = True
        self._on_change()
        while probe:
            await asyncio.sleep(_period(probe))
            failure = await self._probe(probe)
            self.failed_probes = self.failed_probes + 1 if failure else 0
            if failure and self.failed_probes >= probe.failure_threshold:
                self._note_unhealthy(probe, f"failed: {failure}")
                return "liveness probe"
        return None

    async def _survives(self, hook: Action) -> bool:
        try:
            failure = await self._perform(hook)
        except SetupError as error:
            failure = str(error)
        if failure:
            self.evidence = failure
            self._note("FailedPostStartHook", self.container.name, failure)
        # Among this machine's files, the hook may lack only the image's.
        is_bare = self.container.is_stand_in and is_upstream(self.container.image)
        return not (failure and (self.container.image_root or is_bare))

    async def _passes(self, probe: Probe, started: float) -> bool:
        """Wait for a first success, for as long as a kubelet would: only later is time cut."""
        first_probe = max(started + probe.initial_delay, _now())
        give_up = first_probe + probe.period * probe.failure_threshold
        pause = timings.FIRST_PROBE_PERIOD
        while True:
            await asyncio.sleep(pause := min(pause, _period(probe)))
            if not (failure := await self._probe(probe)):
                return True
            self.evidence = failure
            if _now() >= give_up:
                self._note_unhealthy(probe, f"failed: {failure}")
                return False
            pause *= 2

    async def _probe(self, probe: Probe) -> str | None:
        try:
            return await self._perform(probe.action, probe.timeout)
        except TimeoutError:
            return f"no answer within {probe.timeout:g} s"
        except SetupError as error:  # a kubelet discards the result of a probe that it cannot run
            await asyncio.sleep(_period(probe))  # if the container is just ending, so are we
            self._note_unhealthy(probe, f"errored: {error}")
            return None

    def _note_unhealthy(self, probe: Probe, what: str) -> None:
        kind = "Liveness" if probe is self.container.liveness_probe else "Startup"
        self.evidence = f"{kind} probe {what}"
        self._note("Unhealthy", self.container.name, self.evidence)


def _period(probe: Probe) -> float:
    return min(probe.period, timings.PROBE_PERIOD)


def _now() -> float:
    return asyncio.get_running_loop().time()
