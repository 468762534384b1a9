"""One container of a pod, across its restarts: its process, its probes and its hooks."""

import asyncio
import os
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from http import HTTPStatus
from pathlib import Path
from typing import Literal
from urllib.parse import quote as quote_url

from pluginwatcher.host import proc
from pluginwatcher.host.clock import now
from pluginwatcher.model import timings
from pluginwatcher.model.errors import SetupError
from pluginwatcher.model.podspec import Action, Container, Probe
from pluginwatcher.model.sidecars import is_upstream
from pluginwatcher.model.signals import SIGTERM, Signal, parse_stop_signal
from pluginwatcher.runtime.pod_runtime import Runtime
from pluginwatcher.runtime.process import Process, ProgramError
from pluginwatcher.sandbox.actions import ActionFailure, perform, perform_hook
from pluginwatcher.sandbox.probes import Kind, Pace, Prober, ProbeState
from pluginwatcher.sandbox.stalls import Stalls

Cause = Literal[
    "itself", "init", "liveness probe", "startup probe", "postStart hook", "memory limit", "stop"
]
Reason = Literal[
    "Failed", "FailedMount", "FailedPostStartHook", "FailedPreStopHook", "OOMKilled", "Unhealthy"
]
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
    """What the probe, the hook or the limit found, if that is the cause."""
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


@dataclass(frozen=True)
class Overrun:
    """A container that its stop signal did not end, so that it took SIGKILL."""

    disposition: proc.Disposition
    seconds: float
    """How long it had after the signal."""
    signal: Signal = SIGTERM


@dataclass(frozen=True, kw_only=True)
class Surroundings:
    """What the containers of one pod share."""

    grace_period: float
    has_one_container: bool
    pace: Pace
    stalls: Stalls
    stand_in_ports: Callable[[], set[int]]
    note: Callable[[Reason, str, str], None]
    on_change: Callable[[], None]


def stop_signal_of(container: Container) -> Signal:
    """SIGTERM takes the place of an invalid STOPSIGNAL, which `check` reports by itself."""
    return parse_stop_signal(container.stop_signal) or SIGTERM


class ContainerRunner:
    def __init__(
        self, container: Container, runtime: Runtime, pod: Surroundings, log_dir: Path | None = None
    ) -> None:
        # Quoting removes every slash, so the name cannot lead out of the directory.
        name = quote_url(container.name, safe=" ", errors="backslashreplace")[:200]
        self._log = log_dir / f"{name}.log" if log_dir else None
        self.container = container
        self.process: Process | None = None
        self.is_past_hook = asyncio.Event()
        """Set once its postStart hook has ended, in whatever way."""
        self.has_started = asyncio.Event()
        """Set once it runs, and has passed its startup probe."""
        self.last_exit: Exit | None = None
        """How it ended on its stop signal, with only what it printed after that."""
        self._started_at = 0.0
        self._runtime, self._pod = runtime, pod
        self._earlier_output: list[str] = []
        self._is_up = False
        self._probers: list[Prober] = []
        self._cause: Cause = "itself"
        self._evidence = ""

    @property
    def is_ready(self) -> bool:
        """Whether it runs, and has passed each startup or liveness probe that is due."""
        vital = (each for each in self._probers if each.state.kind != "readiness")
        return self._is_up and all(each.state.has_passed or not each.is_due for each in vital)

    @property
    def probes(self) -> list[ProbeState]:
        """Those that have begun. Liveness and readiness wait for the startup probe to pass."""
        return [each.state for each in self._probers]

    def last_output(self) -> list[str]:
        latest = self.process.lines_around_cause(_SHOWN_LINES) if self.process else []
        return [*self._earlier_output, *latest][-_SHOWN_LINES:]

    def spawn(self) -> Process:
        earlier, heading = self.process, ""
        if earlier:
            if earlier.log_failure:
                raise earlier.log_failure
            why = "" if self._cause in ("itself", "init") else f" after a failed {self._cause}"
            why = " at its memory limit" if self._cause == "memory limit" else why
            ending = f"the process ended with status {earlier.returncode}{why}"
            heading = f"--- pluginwatcher: {ending}, and is started again ---"
        process = self._runtime.spawn(self.container, self._log, heading)
        self._earlier_output = earlier.lines_around_cause(_SHOWN_LINES) if earlier else []
        self.process, self._started_at, self.last_exit = process, now(), None
        self._cause, self._evidence = "init" if self.container.role == "init" else "itself", ""
        return process

    async def watch(self) -> Exit:
        """Probe the process that was last spawned, until it ends."""
        process = self.process
        assert process
        await process.started()
        try:
            async with asyncio.TaskGroup() as tasks:
                prober = tasks.create_task(self._stop_when_unhealthy())
                code = await process.ended()
                prober.cancel()
        finally:
            self._is_up, self._probers = False, []
            self.is_past_hook.set()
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
            time=now(),
            output=tuple(process.last_lines(_KEPT_LINES, since=since_line)),
            cause=cause,
            evidence=self._evidence,
            started_at=self._started_at,
            last_words=tuple(process.last_words(since=since_line)),
        )

    async def terminate(self, grace: float) -> Overrun | None:
        """Run the preStop hook, then send the stop signal, and SIGKILL after the grace period.

        The hook uses up the pod's own grace period, as on a node, and not a shorter `grace`.
        """
        process = self.process
        if not process or process.returncode is not None:
            return None
        try:
            pid = await process.started()
        except SetupError:
            return None
        if hook := self.container.pre_stop:
            left = self._pod.grace_period - await self._run_pre_stop(hook, pid, grace)
            grace = min(grace, max(round(left), timings.SHORTEST_GRACE))
        lines_before, stop = process.line_count, stop_signal_of(self.container)
        # This is read first, since a handler may restore the default as soon as it has run.
        disposition = proc.disposition(pid, stop.number)
        if disposition != "caught" and not hook:  # nothing has told it to end
            is_certain = disposition == "ignored" and self._pod.has_one_container
            is_certain = is_certain and not process.signals_reach_others
            grace = min(grace, timings.IGNORED_GRACE if is_certain else timings.UNHANDLED_GRACE)
        process.send_signal(stop.number)
        signalled_at = now()
        while (left := grace - self._pod.stalls.charged_since(signalled_at)) > 0:
            with suppress(TimeoutError):
                async with asyncio.timeout(left):
                    code = await process.exited()
                self.last_exit = self._exit(process, code, "stop", lines_before)
                return None
        if proc.is_left_blocked(pid, stop.number):
            disposition = "ignored"
        await process.end()
        # A stand-in has no handler while Python starts. The real sidecar would have ended.
        return None if self.container.is_stand_in else Overrun(disposition, grace, stop)

    async def kill(self) -> None:
        if self.process:
            await self.process.end()

    def kill_for_memory(self, evidence: str) -> None:
        assert self.process
        self._cause, self._evidence = "memory limit", evidence
        self.process.kill()

    async def _run_pre_stop(self, hook: Action, pid: int, grace: float) -> float:
        """Return the seconds that it took."""
        began = now()
        try:
            failure = await perform_hook(hook, self._runtime, self.container, pid, grace)
        except TimeoutError:
            late = ActionFailure(f"it did not end within the grace period, {grace:g} s")
            # A kubelet simply cuts a sleep short.
            failure = late if grace >= self._pod.grace_period and hook.kind != "sleep" else None
        if failure:
            self._pod.note("FailedPreStopHook", self.container.name, failure.reason)
        return self._pod.stalls.charged_since(began)

    async def _stop_when_unhealthy(self) -> None:
        if verdict := await self._until_unhealthy():
            (self._cause, self._evidence), self._is_up = verdict, False
            await self.terminate(max(self._pod.grace_period, timings.SHORTEST_GRACE))

    async def _until_unhealthy(self) -> tuple[Cause, str] | None:
        container, started = self.container, now()
        if container.post_start and (reason := await self._run_post_start(container.post_start)):
            return "postStart hook", reason
        self._is_up = True
        self.is_past_hook.set()
        self._pod.on_change()
        startup = self._prober("startup", container.startup_probe, started)
        if startup and (failure := await startup.run()):
            return "startup probe", self._note_unhealthy("startup", f"failed: {failure.reason}")
        self.has_started.set()
        liveness = self._prober("liveness", container.liveness_probe, started)
        readiness = self._prober("readiness", container.readiness_probe, started)
        async with asyncio.TaskGroup() as tasks:
            beside = tasks.create_task(readiness.run()) if readiness else None
            if not (liveness and (failure := await liveness.run())):
                return None
            if beside:
                beside.cancel()
        return "liveness probe", self._note_unhealthy("liveness", f"failed: {failure.reason}")

    async def _run_post_start(self, hook: Action) -> str | None:
        """Run the hook, and say why the container may not go on running."""
        assert self.process
        pid = await self.process.started()
        if not (failure := await perform_hook(hook, self._runtime, self.container, pid, None)):
            return None
        self._pod.note("FailedPostStartHook", self.container.name, failure.reason)
        return failure.reason if failure.is_final or self._has_its_real_files else None

    @property
    def _has_its_real_files(self) -> bool:
        """Without the real image, an action may fail only because a file of that is missing.

        The upstream sidecar images have no other files, so there the failure counts.
        """
        is_bare = self.container.is_stand_in and is_upstream(self.container.image)
        return bool(self.container.image_root) or is_bare

    def _prober(self, kind: Kind, probe: Probe | None, started: float) -> Prober | None:
        if not probe:
            return None
        pod, send = self._pod, partial(self._probe, kind, probe)
        state = ProbeState(container=self.container.name, kind=kind, started_at=started)
        self._probers.append(Prober(probe, state, send, pod.pace, pod.stalls, pod.on_change))
        return self._probers[-1]

    async def _probe(self, kind: Kind, probe: Probe) -> ActionFailure | None:
        assert self.process
        action, pid = probe.action, await self.process.started()
        try:
            failure = await perform(action, self._runtime, self.container, pid, probe.timeout)
        except TimeoutError:
            return ActionFailure(f"no answer within {probe.timeout:g} s")
        except SetupError as error:
            # A kubelet discards the result. That keeps a container alive, but never makes it Ready.
            if kind != "liveness" and isinstance(error, ProgramError) and self._has_its_real_files:
                return ActionFailure(str(error), is_final=self.container.is_stand_in, has_run=False)
            # If the probe failed only because the container is ending, this sleep is cancelled.
            await asyncio.sleep(timings.PROBE_PERIOD)
            self._note_unhealthy(kind, f"errored: {error}")
            return None
        is_other_path = action.path.partition("?")[0] != "/healthz"
        is_unknown = failure and failure.status == HTTPStatus.NOT_FOUND and is_other_path
        if is_unknown and action.port in self._pod.stand_in_ports():
            reason = f"the sidecar on port {action.port} serves /healthz, and not {action.path}"
            return failure and replace(failure, reason=f"{failure.reason}; {reason}", is_final=True)
        return failure

    def _note_unhealthy(self, kind: Kind, what: str) -> str:
        self._pod.note("Unhealthy", self.container.name, text := f"{kind.title()} probe {what}")
        return text
