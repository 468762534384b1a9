"""Runs a PodSpec as a kubelet would: volumes, init containers in order, then all the others."""

import asyncio
import os
import socket
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager, AsyncExitStack
from pathlib import Path
from typing import NoReturn, TypeVar

from pluginwatcher.host.clock import now
from pluginwatcher.host.layout import Layout
from pluginwatcher.host.tasks import cancel, uninterrupted
from pluginwatcher.model import timings
from pluginwatcher.model.errors import SetupError, first_of
from pluginwatcher.model.podspec import Container, PodSpec
from pluginwatcher.model.text import printable
from pluginwatcher.runtime.node import Node
from pluginwatcher.runtime.pod_runtime import ContainerRuntime, Runtime
from pluginwatcher.runtime.process import Process, ProgramError
from pluginwatcher.runtime.shim.mounts import is_within
from pluginwatcher.runtime.volumes import FailedMount
from pluginwatcher.sandbox import memory, stock
from pluginwatcher.sandbox.container import (
    ContainerRunner,
    Exit,
    Overrun,
    PodEvent,
    Reason,
    Surroundings,
)
from pluginwatcher.sandbox.probes import Pace, ProbeState
from pluginwatcher.sandbox.stalls import Stalls

T = TypeVar("T")
Listen = Callable[[socket.socket], AbstractAsyncContextManager[None]]


class Pod:
    """`on_change` is called on the loop whenever one of the public attributes has changed."""

    def __init__(
        self,
        spec: PodSpec,
        layout: Layout,
        on_change: Callable[[], None],
        listen: Listen | None = None,
        *,
        node: Node | None = None,
        log_dir: Path | None = None,
        restarts: bool = True,
    ) -> None:
        """`listen` serves the API on a socket of the pod's network, for as long as the pod runs.

        A pod of containers needs a `node` that has started.
        With `log_dir`, each container's whole output goes to CONTAINER.log in that directory.
        Without `restarts`, a container that exits stays down.
        """
        self._listen, self._listening = listen, AsyncExitStack()
        self.spec, self._restarts = spec, restarts
        self.is_running = False
        self.started_at = 0.0
        self.exits: list[Exit] = []
        """The exits since start(), without those that terminate() or kill() caused."""
        self.excused_exits: list[Exit] = []
        """Those that a probe may have caused, which was sent sooner than a kubelet would."""
        self.events: list[PodEvent] = []
        """The events since start(), without repeats."""
        self.failure: SetupError | None = None
        """Why pluginwatcher itself could not keep the pod running. Nothing restarts after it."""
        self.pace, self.stalls = Pace(), Stalls(self.process_ids)
        self._on_change = on_change
        assert node or spec.isolation != "containers"
        self._runtime = (
            ContainerRuntime(spec, node, stock.as_call)
            if node and spec.isolation == "containers"
            else Runtime(spec, layout)
        )
        shared = Surroundings(
            grace_period=spec.grace_period,
            has_one_container=len(spec.containers) == 1,
            pace=self.pace,
            stalls=self.stalls,
            stand_in_ports=self._stand_in_ports,
            note=self._note,
            on_change=on_change,
        )
        self._runners = [
            ContainerRunner(c, self._runtime, shared, log_dir) for c in spec.containers
        ]
        self._main = [runner for runner in self._runners if runner.container.role == "main"]
        self._task: asyncio.Task[None] | None = None
        self._start_may_return = asyncio.Event()

    @property
    def is_ready(self) -> bool:
        """Whether every container runs, and has passed its due startup and liveness probes."""
        return self.is_running and not self.unready

    @property
    def processes(self) -> list[Process]:
        """The latest process of each container that has been started."""
        return [runner.process for runner in self._runners if runner.process]

    @property
    def log_failure(self) -> SetupError | None:
        return next(filter(None, (process.log_failure for process in self.processes)), None)

    @property
    def probes(self) -> list[ProbeState]:
        return [probe for runner in self._runners for probe in runner.probes]

    @property
    def is_failing_a_probe(self) -> bool:
        return any(each.failure for each in self.probes if each.kind == "liveness")

    @property
    def last_exits(self) -> list[Exit]:
        """How its containers ended on their stop signals."""
        return [runner.last_exit for runner in self._runners if runner.last_exit]

    @property
    def waiting_for(self) -> str | None:
        """The init container or native sidecar that keeps the others from starting."""
        started = [runner for runner in self._runners if runner.process]
        return started[-1].container.name if started and started[-1] not in self._main else None

    @property
    def unready(self) -> list[str]:
        """The containers that keep it from being ready."""
        lasting = (runner for runner in self._runners if runner.container.role != "init")
        return [runner.container.name for runner in lasting if not runner.is_ready]

    async def start(self) -> None:
        """Return once the first programs run, or a volume has failed and is being retried."""
        await self.kill()
        self.started_at = now()
        self.exits.clear()
        self.excused_exits.clear()
        self.events.clear()
        self.failure, self.is_running = None, True
        self._start_may_return.clear()
        self._task = asyncio.create_task(self._run())
        await self._start_may_return.wait()
        self.stalls.lose_all_since(self.started_at)
        if self.failure:
            await self.kill()
            raise self.failure

    async def terminate(self, grace: float) -> dict[str, Overrun]:
        """Run preStop, send the stop signal, and SIGKILL after the grace period.

        Return the containers that needed SIGKILL.
        """
        await self._stop_restarting()
        async with asyncio.TaskGroup() as tasks:
            stops = {runner: tasks.create_task(runner.terminate(grace)) for runner in self._main}
        results = {runner: stop.result() for runner, stop in stops.items()}
        # Native sidecars outlive the others, and end in the reverse of their order.
        for runner in reversed(self._runners):
            if runner not in self._main:
                results[runner] = await runner.terminate(grace)
        await self.kill()
        return {runner.container.name: how for runner, how in results.items() if how}

    async def kill(self) -> None:
        await uninterrupted(self._kill())

    async def close(self) -> None:
        await self.kill()
        self._runtime.remove()

    def last_output(self) -> list[str]:
        """Each line starts with its container's name, so that no CI runner takes it for ours."""
        return [
            f"[{printable(runner.container.name)}] {line}"
            for runner in self._runners
            for line in runner.last_output()
        ]

    def process_ids(self) -> list[int]:
        return [pid for process in self.processes if (pid := process.pid_now)]

    def pid_of(self, container: str) -> int | None:
        process = next(each.process for each in self._runners if each.container.name == container)
        return process.pid_now if process else None

    def tcp_ports(self) -> set[int]:
        """The ports on which its processes listen."""
        return {port for process in self.processes for port in process.tcp_ports()}

    def _stand_in_ports(self) -> set[int]:
        stand_ins = (runner.process for runner in self._runners if runner.container.is_stand_in)
        return {port for process in stand_ins if process for port in process.tcp_ports()}

    async def _stop_restarting(self) -> None:
        self.is_running = False
        await cancel(task := self._task)
        self._task = None
        if task and not task.cancelled():
            task.result()

    async def _kill(self) -> None:
        await self._stop_restarting()
        await asyncio.gather(*(runner.kill() for runner in self._runners))
        await self._listening.aclose()
        await self._runtime.stop()

    async def _run(self) -> None:
        try:
            await self._retry_failed_mounts(self._runtime.start)
            if self._listen:
                await self._serve_api(self._listen)
            for container, reason in memory.unstartable(self.spec):
                self._note("OOMKilled", container.name, reason)
                self._start_may_return.set()
                await asyncio.Future()
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(memory.enforce_limits(self.spec, self._runners))
                for runner in self._runners:
                    runner.has_started.clear()
                    if runner.container.role == "init":
                        await self._spawn([runner])
                        await self._restart_at_exit(runner)
                    elif runner.container.role == "native sidecar":
                        await self._spawn([runner])
                        tasks.create_task(self._restart_at_exit(runner))
                        await runner.has_started.wait()
                await self._start_main(tasks)
        except* SetupError as errors:
            self.failure = first_of(errors)
            self._on_change()
        finally:
            self._start_may_return.set()

    async def _start_main(self, tasks: asyncio.TaskGroup) -> None:
        """A kubelet starts no later container until a postStart hook has ended."""
        together: list[ContainerRunner] = []
        for runner in self._main:
            together.append(runner)
            if runner.container.post_start or runner is self._main[-1]:
                runner.is_past_hook.clear()
                await self._spawn(together)
                for each in together:
                    tasks.create_task(self._restart_at_exit(each))
                together = []
                await runner.is_past_hook.wait()

    async def _serve_api(self, listen: Listen) -> None:
        try:
            await self._listening.enter_async_context(listen(await self._runtime.tcp_socket()))
        except OSError as error:
            raise SetupError(f"cannot serve the API in the pod: {error.strerror}") from None

    async def _spawn(self, runners: list[ContainerRunner]) -> None:
        """Start these side by side. If a node could not create one, the pod waits for ever."""
        for container in (runner.container for runner in runners):
            refusals = (*(each.refusal for each in container.absent), container.refusal)
            if refusal := next(filter(None, refusals), ""):
                await self._stay_pending(container, refusal)
        # The stand-ins start last. They wait for the driver anyway, and would slow its start.
        runners = sorted(runners, key=lambda each: each.container.is_stand_in)
        processes = [await self._retry_failed_mounts(runner.spawn) for runner in runners]
        for runner, process in zip(runners, processes, strict=True):
            try:
                await process.started()
            except ProgramError as error:
                if not _runs_a_program_of_its_image(runner.container):
                    raise
                await self._stay_pending(
                    runner.container, f"in its image, a runtime {error}", is_from_runtime=True
                )
        self._start_may_return.set()

    async def _stay_pending(
        self, container: Container, reason: str, *, is_from_runtime: bool = False
    ) -> NoReturn:
        self._note("Failed", container.name, reason, is_from_runtime)
        self._start_may_return.set()
        while True:
            await asyncio.Future()

    async def _retry_failed_mounts(self, attempt: Callable[[], T]) -> T:
        while True:
            try:
                return attempt()
            except FailedMount as failure:
                self._note("FailedMount", "", str(failure))
            except OSError as error:
                raise SetupError(f"cannot start the pod: {error.strerror}") from None
            self._start_may_return.set()
            await asyncio.sleep(timings.RESTART_STEP)

    async def _restart_at_exit(self, runner: ContainerRunner) -> None:
        """Keep a container running, or an init container until it has succeeded."""
        while (ended := await runner.watch()).code or runner.container.role != "init":
            is_excused = ended.cause == "itself" and self.pace.excuses_exit(ended.time)
            (self.excused_exits if is_excused else self.exits).append(ended)
            self._on_change()
            if not self._restarts:
                return
            await asyncio.sleep(timings.RELIST)
            await self._spawn([runner])

    def _note(
        self, reason: Reason, container: str, message: str, is_from_runtime: bool = False
    ) -> None:
        what = (reason, container, printable(message))
        if all(what != (each.reason, each.container, each.message) for each in self.events):
            self.events.append(PodEvent(*what, now(), is_from_runtime))
            self._on_change()


def _runs_a_program_of_its_image(container: Container) -> bool:
    """False if the user named the program, or if it lies in a volume, which a node may fill."""
    program = container.command[0]
    path = os.path.normpath(os.path.join("/", container.working_dir, program))
    is_in_volume = "/" in program and is_within(path, (each.path for each in container.mounts))
    is_users = program in (*container.host_files, *container.user_words[:1])
    return bool(container.image_root) and not (is_users or is_in_volume)
