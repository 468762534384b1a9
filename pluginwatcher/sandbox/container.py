"""One container of a pod, across its restarts: its process, its probes and its hooks."""

import asyncio
import os
import signal
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal
from urllib.parse import quote as quote_url

from pluginwatcher.host import proc
from pluginwatcher.model import timings
from pluginwatcher.model.errors import SetupError
from pluginwatcher.model.podspec import Action, Container, Probe
from pluginwatcher.model.sidecars import is_upstream
from pluginwatcher.runtime.pod_runtime import Runtime
from pluginwatcher.runtime.process import Process
from pluginwatcher.sandbox.actions import perform

Cause = Literal["itself", "init", "liveness probe", "startup probe", "postStart hook", "SIGTERM"]
Reason = Literal["Failed", "FailedMount", "FailedPostStartHook", "FailedPreStopHook", "Unhealthy"]
_KEPT_LINES, _SHOWN_LINES = 200, 20


@dataclass(frozen=True)
class Exit:
    """The end of a container's process. An init container that exits with 0 has no Exit."""

    container: str
    program: str
    code: int
    time: float
    """On the loop's clock."""
    output: tuple[str, ...]
    """Its last 200 lines."""
    cause: Cause
    evidence: str = ""
    """How the probe or hook failed, if that is the cause."""
    started_at: float = 0
    last_words: tuple[str, ...] = ()
    """The few lines of its output that say why it ended. They are masked and printable."""


@dataclass(frozen=True)
class PodEvent:
    """A warning that a kubelet would record for the pod."""

    reason: Reason
    container: str
    """Empty if it is about the whole pod."""
    message: str
    time: float
    is_from_runtime: bool = False
    """The runtime could not start the program. Otherwise the kubelet could not configure it."""


class ContainerRunner:
    def __init__(
        self,
        container: Container,
        runtime: Runtime,
        grace_period: float,
        note: Callable[[Reason, str, str], None],
        on_change: Callable[[], None],
        log_dir: Path | None = None,
    ) -> None:
        # Quoting removes every slash, so the name cannot lead out of the directory.
        name = quote_url(container.name, safe=" ", errors="backslashreplace")[:200]
        self._log = log_dir / f"{name}.log" if log_dir else None
        self.container = container
        self.process: Process | None = None
        self.has_started = asyncio.Event()
        """Set once it runs, and has passed its startup probe."""
        self.is_ready = False
        self.failed_probes = 0
        """How many times in a row its liveness probe has failed."""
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
        latest = self.process.lines_around_cause(_SHOWN_LINES) if self.process else []
        return [*self._earlier_output, *latest][-_SHOWN_LINES:]

    def spawn(self) -> Process:
        earlier, heading = self.process, ""
        if earlier:
            if earlier.log_failure:
                raise earlier.log_failure
            why = "" if self._cause in ("itself", "init") else f" after a failed {self._cause}"
            ending = f"the process ended with status {earlier.returncode}{why}"
            heading = f"--- pluginwatcher: {ending}, and is started again ---"
        process = self._runtime.spawn(self.container, self._log, heading)
        self._earlier_output = earlier.lines_around_cause(_SHOWN_LINES) if earlier else []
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
        return self._exit(process, code, self._cause)

    def _exit(self, process: Process, code: int, cause: Cause, since_line: int = 0) -> Exit:
        name = self.container.name
        # In a manifest's pod, the program is often only a shell or our own Python.
        program = f"the container {name}" if self.container.image else None
        program = program or os.path.basename(process.args[0])
        return Exit(
            container=name,
            program=program,
            code=code,
            time=_now(),
            output=tuple(process.last_lines(_KEPT_LINES, since=since_line)),
            cause=cause,
            evidence=self.evidence,
            started_at=self._started_at,
            last_words=tuple(process.last_words(since=since_line)),
        )

    async def terminate(self, grace: float) -> proc.Disposition | None:
        """Run the preStop hook, then send SIGTERM, and SIGKILL after the grace period.

        If it took SIGKILL, return how the process treated SIGTERM. The hook gets a grace period
        of its own, because ours is shorter than a node's, and a slow hook must not use it up.
        """
        process = self.process
        if not process or process.returncode is not None:
            return None
        try:
            pid = await process.started()
        except SetupError:
            return None
        if hook := self.container.pre_stop:
            await self._run_pre_stop(hook, grace)
        lines_before = process.line_count
        # This is read first, since a handler may restore the default as soon as it has run.
        disposition = proc.disposition(pid, signal.SIGTERM)
        process.send_signal(signal.SIGTERM)
        with suppress(TimeoutError):
            code = await asyncio.wait_for(process.exited(), grace)
            self.last_exit = self._exit(process, code, "SIGTERM", lines_before)
            return None
        if proc.is_left_blocked(pid, signal.SIGTERM):
            disposition = "ignored"
        await process.end()
        # A stand-in has no handler while Python starts. The real sidecar would have ended.
        return None if self.container.is_stand_in else disposition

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
        if container.post_start and not await self._run_post_start(container.post_start):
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

    async def _run_post_start(self, hook: Action) -> bool:
        """Run the hook, and say whether the container may go on running."""
        try:
            failure = await self._perform(hook)
        except SetupError as error:
            failure = str(error)
        if failure:
            self.evidence = failure
            self._note("FailedPostStartHook", self.container.name, failure)
        # Without the real image, the hook may have failed only because a file of that is missing.
        # The upstream sidecar images have no other files, so there the failure counts.
        is_bare = self.container.is_stand_in and is_upstream(self.container.image)
        return not (failure and (self.container.image_root or is_bare))

    async def _passes(self, probe: Probe, started: float) -> bool:
        """Wait for a probe's first success for as long as a kubelet would, but probe more often."""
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
            await asyncio.sleep(_period(probe))  # if the container is ending, this is cancelled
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
