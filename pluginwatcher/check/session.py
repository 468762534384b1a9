"""The things that a check can do to one sandbox: start, stop, restart, wait and observe."""

import asyncio
import math
import os
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Hashable, Iterable
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, TypeVar

from pluginwatcher.check import blame
from pluginwatcher.check.baseline import Baseline
from pluginwatcher.check.calls import with_deadlines
from pluginwatcher.check.observation import Observation, ObservedInstance
from pluginwatcher.check.plan import Plan, Subject
from pluginwatcher.check.readiness import Readiness, readiness
from pluginwatcher.check.recorder import Recorder
from pluginwatcher.check.waiting import Goal, Wait
from pluginwatcher.host.clock import now
from pluginwatcher.host.layout import Layout
from pluginwatcher.host.ownership import owner_above
from pluginwatcher.host.sockets import identify, knock
from pluginwatcher.kube.objects import NODE_ID, node_ids
from pluginwatcher.manager.dispatch import RegistrationFailed
from pluginwatcher.model import timings
from pluginwatcher.model.allocation import Allocation
from pluginwatcher.model.errors import Refusal, SetupError
from pluginwatcher.model.events import Call, Step
from pluginwatcher.model.instance import Instance
from pluginwatcher.model.not_judged import NotJudged
from pluginwatcher.model.objects import at
from pluginwatcher.model.plugin import DRA, Plugin
from pluginwatcher.model.release import Release
from pluginwatcher.model.timings import Deadlines
from pluginwatcher.rpc.connection import Connection
from pluginwatcher.rpc.dialing import dial_path, endpoint_path
from pluginwatcher.sandbox.pod import Pod
from pluginwatcher.sandbox.registrar import StandIn
from pluginwatcher.sandbox.sandbox import Sandbox

T = TypeVar("T")


@dataclass(frozen=True)
class Notebook:
    """What the checks of one session write down, for the report and for each other."""

    output: list[str] = field(default_factory=list)
    """Lines to show besides the pod's own."""
    allocations: list[Allocation] = field(default_factory=list)
    served: list[str] = field(default_factory=list)
    """The CSI drivers of which a pod has got a volume."""
    gaps: list[NotJudged] = field(default_factory=list)
    obstacles: dict[str, str] = field(default_factory=dict)
    """Why no pod can use a DRA driver, by its name."""


class Session:
    """One sandbox, under one release. Only the first session of a release has no baseline."""

    def __init__(
        self,
        plan: Plan,
        sandbox: Sandbox,
        baseline: Baseline | None,
        log_dir: Path | None,
        cleanups: AsyncExitStack,
    ) -> None:
        self._plan, self._sandbox, self._baseline = plan, sandbox, baseline
        self._log_dir, self._cleanups = log_dir, cleanups
        self._stand_in = StandIn(sandbox, self._csi_sockets, grace=self._grace(), in_pod=True)
        self._recorder = Recorder(sandbox, self._stand_in)
        self._notebook = Notebook(obstacles=dict(baseline.obstacles if baseline else ()))
        self._working: tuple[ObservedInstance, ...] = ()
        self._refuses_next = False
        self._steps: dict[Hashable, Any] = {}
        self._started_at = now()
        self._link = self.layout.registry / os.path.basename(self.subject.socket or "").lstrip(".")
        sandbox.kubelet.guard = self._guard

    # What the session is made of.

    @property
    def plan(self) -> Plan:
        return self._plan

    @property
    def subject(self) -> Subject:
        return self._plan.subject

    @property
    def sandbox(self) -> Sandbox:
        return self._sandbox

    @property
    def layout(self) -> Layout:
        return self._sandbox.layout

    @property
    def release(self) -> Release:
        return self._sandbox.kubelet.release

    @property
    def baseline(self) -> Baseline | None:
        return self._baseline

    @property
    def stand_in(self) -> StandIn:
        """Plays node-driver-registrar for a CSI driver that comes without a manifest."""
        return self._stand_in

    @property
    def recorder(self) -> Recorder:
        return self._recorder

    @property
    def notebook(self) -> Notebook:
        return self._notebook

    @property
    def has_yet_to_serve(self) -> bool:
        """Whether the verdict covers serving a pod, and no pod has been given anything here."""
        return self._plan.reaches("serve") and not self._notebook.allocations

    @property
    def cleanups(self) -> AsyncExitStack:
        """What is pushed here runs at the end of the session, while the plugin is still there."""
        return self._cleanups

    @property
    def log_dir(self) -> Path | None:
        return self._log_dir

    @property
    def pod(self) -> Pod:
        """The pod that was started last."""
        return self._sandbox.pods[-1]

    # Observing.

    def observe(self) -> Observation:
        seen, baseline = self._recorder.observe(), self._baseline
        names = baseline.names if baseline else dict.fromkeys(each.name for each in seen.plugins)
        startup = seen.instances[0].found_at - self._started_at if seen.instances else 0
        name = ", ".join(names) or self.subject.title
        return replace(seen, name=name, startup=baseline.startup if baseline else startup)

    def readiness(self, since: float = 0) -> Readiness:
        return readiness(self._observe_or_give_up(), since, self._names)

    @property
    def working(self) -> tuple[ObservedInstance, ...]:
        """The plugin's instances at the end of the last wait in which it was ready."""
        return self._working

    @property
    def dra_drivers(self) -> tuple[str, ...]:
        if self._baseline:
            return self._baseline.dra_drivers
        return tuple(sorted({each.info.name for each in self._working if each.info.type == DRA}))

    @property
    def why_no_stand_in(self) -> str | None:
        """In a pod with sidecars, a process that has exited may have been the user's registrar."""
        pods = self._sandbox.pods
        has_exit = pods and len(self.pod.spec.containers) > 1 and self.pod.exits
        return self.subject.why_no_stand_in or ("a process has exited" if has_exit else None)

    def sockets(self) -> list[str]:
        """The plugin's own sockets on the node."""
        ours = self._stand_in.socket if self._stand_in.is_playing else None
        return [path for path in self._sandbox.sockets() if path != ours]

    def timed_calls(self) -> tuple[Call, ...]:
        is_played = self._stand_in.is_playing or self.subject.plays_stock_registrar
        calls, deadlines = self.observe().slowest_calls, self.subject.sidecar_deadlines
        return with_deadlines(calls, deadlines, has_stand_in=is_played)

    def last_output(self) -> list[str]:
        return self.pod.last_output() if self._sandbox.pods else []

    def as_given(self, text: str) -> str:
        """Text with its paths as the user knows them, and not as our sandbox has them."""
        if self.subject.socket:
            return text.replace(str(self._link), self.subject.socket)
        return self.layout.on_node(text)

    # Acting.

    async def start_pod(self) -> None:
        """Start a new pod, or show the socket of a running plugin to the kubelet."""
        if any(each.is_running for each in self._sandbox.pods):
            self._recorder.begin_disruption()
        if self.subject.make_pod:
            await self._sandbox.run(self.subject.make_pod(self.layout))
        elif self.subject.socket:
            self._link.symlink_to(self.subject.socket)
        self._start_stand_in()

    async def start_pod_again(self) -> None:
        """Start the containers of the newest pod again, with the files that they have left."""
        await self.until_restart_may_come()
        self._recorder.before_restart(self.pod)
        await self.pod.start()
        self._start_stand_in()

    async def until_restart_may_come(self) -> None:
        """Wait for the clock to leave the second of the last registration.

        Some plugins name a socket or a file after the second, and no node restarts one within it.
        """
        if registrations := self.observe().registrations:
            wall_time = time.time()
            registered_at = wall_time - (now() - max(registrations))
            await self.pause(math.floor(registered_at) + 1 + timings.CLOCK_LAG - wall_time)

    async def delete_older_pod(self, pod: Pod, grace: float) -> None:
        """End the overlap of two pods, as a rolling update does."""
        await pod.terminate(grace)
        self._recorder.end_disruption()

    async def stop_kubelet(self) -> None:
        self._recorder.begin_disruption()
        await self._sandbox.stop_kubelet()

    async def start_kubelet(self) -> None:
        await self._sandbox.start_kubelet()
        self._recorder.end_disruption()

    def refuse_next_registration(self) -> None:
        self._refuses_next = True

    def dial(self, plugin: Plugin, *, wait: float = 0) -> AbstractAsyncContextManager[Connection]:
        """Connect to a plugin's endpoint, which has `wait` seconds to appear."""
        path = endpoint_path(self.layout.on_node(plugin.endpoint))
        return dial_path(path, wait or timings.PROBE, wait=bool(wait), locate=self.layout.locate)

    async def once(self, step: Callable[..., Awaitable[T]], *arguments: Hashable) -> T:
        """The result of a step that several checks need. It is taken for the first one to ask."""
        if (step, arguments) not in self._steps:
            self._steps[step, arguments] = await step(self, *arguments)
        result: T = self._steps[step, arguments]
        return result

    # Waiting.

    async def until(
        self, condition: Callable[[], object], seconds: float | None, *, polls: bool = False
    ) -> bool:
        return await self._sandbox.until(condition, seconds, polls=polls)

    async def pause(self, seconds: float) -> None:
        await self._sandbox.until(lambda: False, seconds)

    async def until_ready(
        self,
        since: float,
        *,
        names: Iterable[str] | None = None,
        hold: float = timings.HOLD,
        limit: float | None = None,
    ) -> Readiness:
        """Wait until the plugin works, or until it is clear that it will not. See `Goal`."""
        wanted = self._names if names is None else tuple(names)
        goal = Goal(since=since, names=wanted, hold=hold, patience=self._plan.patience, limit=limit)
        heeds_probes = bool(self._baseline) or self._plan.awaits_slow_start
        wait = Wait.begin(replace(goal, heeds_probes=heeds_probes), now())

        def is_over() -> bool:
            nonlocal wait
            wait = wait.after(self._observe_or_give_up())
            return wait.is_over

        await self._sandbox.until(is_over, None, polls=True)
        if wait.state.is_ready:
            self._working = wait.state.working
        return wait.result

    @property
    def _names(self) -> tuple[str, ...]:
        return self._baseline.names if self._baseline else ()

    def _observe_or_give_up(self) -> Observation:
        """Raises SetupError if a limit of ours has made what we see meaningless."""
        if reason := blame.our_limit(seen := self.observe(), self._plan.timeout):
            raise SetupError(reason)
        return seen

    async def _guard(self, instance: Instance) -> None:
        """The manager calls this before it hands an instance to a handler."""
        endpoint = self.layout.locate(os.path.join("/", instance.info.endpoint))
        if identify(endpoint) and (evidence := owner_above(endpoint, but=self.layout.root)):
            message = f"the endpoint {endpoint} is on a live node: {evidence}. Use --isolate"
            self._sandbox.fail(SetupError(message))
            await asyncio.Future()
        if self._refuses_next:
            self._refuses_next = False
            message = "pluginwatcher check refuses this once, on purpose, to see it recover"
            # On a node, what fails only once is a call to the plugin or to the API server. Those
            # are made in the register step, which makes none for a DRA driver.
            step: Step = "validate" if instance.info.type == DRA else "register"
            raise RegistrationFailed(step, Refusal(message))

    def _start_stand_in(self) -> None:
        if self._baseline.needs_stand_in if self._baseline else not self.subject.why_no_stand_in:
            self._stand_in.start()

    def _grace(self) -> float:
        """How long a CSI driver has to register by itself before the stand-in does it."""
        if self._baseline or self.subject.csi_endpoint:
            return 0
        if self.subject.is_given_registry:
            return max(timings.STAND_IN_GRACE, self._plan.patience - timings.LEEWAY)
        if self.subject.has_sidecars:
            return timings.STAND_IN_GRACE_WITH_SIDECARS
        return timings.STAND_IN_GRACE

    def _csi_sockets(self) -> list[str]:
        """The sockets that may be a CSI driver's."""
        if self.subject.csi_endpoint:
            return [self.subject.csi_endpoint]
        if self.why_no_stand_in and not self._baseline:
            return []
        elsewhere = (f"{self.layout.registry}/", f"{self.layout.device_plugins}/")
        found = self._sandbox.sockets()
        return [p for p in found if not (p.startswith(elsewhere) or os.path.islink(p))]


@asynccontextmanager
async def new_session(
    plan: Plan, release: Release, baseline: Baseline | None, log_dir: Path | None
) -> AsyncIterator[Session]:
    """A sandbox whose kubelet has started, and in which no pod runs yet."""
    metadata = plan.node["metadata"]
    async with AsyncExitStack() as stack:
        sandbox = await stack.enter_async_context(
            Sandbox(
                node=plan.node,
                cluster=plan.cluster,
                log_dir=log_dir,
                node_files=plan.node_files,
                kubelet_version=release,
                node_name=metadata["name"],
                deadlines=_deadlines(plan),
            )
        )
        sandbox.isolate(plan.subject.isolation, plan.subject.kubelet_root)
        if node_ids(plan.node) is None:
            sandbox.kubelet.state.broken_annotation = at(metadata, "annotations", NODE_ID)
        session = Session(plan, sandbox, baseline, log_dir, AsyncExitStack())
        stack.push_async_callback(session.stand_in.stop)
        async with session.cleanups:
            yield session
        # A bare command gets the chance to remove a lock or a pid file from this machine.
        if plan.subject.isolation != "containers":
            await asyncio.gather(*(pod.terminate(timings.FAREWELL) for pod in sandbox.pods))


def _deadlines(plan: Plan) -> Deadlines:
    """The kubelet's deadlines, except that --timeout cuts the long ones short."""
    usual, socket = Deadlines(), plan.subject.socket
    limit = float("inf") if plan.timeout is None else max(plan.timeout, timings.SHORTEST_DEADLINE)
    # The dead socket of a plugin that was already running will not come to life.
    is_dead = socket and knock(socket).reach == "refused"
    return Deadlines(
        dial=min(timings.SLOW_DIAL if is_dead else usual.dial, limit),
        node_get_info=min(usual.node_get_info, limit),
        dra_call=min(usual.dra_call, limit),
    )
