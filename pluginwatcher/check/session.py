"""One run of the plugin, in a sandbox of its own, under one release."""

import asyncio
import itertools
import os
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable, Hashable
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, replace
from typing import Any, TypeVar

from pluginwatcher.apiserver.status import Refused
from pluginwatcher.check.plan import Plan
from pluginwatcher.host.ownership import owner_above
from pluginwatcher.host.sockets import identify, knock
from pluginwatcher.kube.objects import NODE_ID, node_ids
from pluginwatcher.model import timings
from pluginwatcher.model.allocation import Allocation
from pluginwatcher.model.errors import Refusal, SetupError
from pluginwatcher.model.events import Call, Event
from pluginwatcher.model.instance import Failure, Instance
from pluginwatcher.model.objects import at
from pluginwatcher.model.plugin import DEVICE, DRA, Plugin
from pluginwatcher.model.release import Release
from pluginwatcher.model.rules import Finding
from pluginwatcher.model.text import printable
from pluginwatcher.model.timings import Deadlines
from pluginwatcher.rpc.connection import Connection
from pluginwatcher.rpc.dialing import dial_path, endpoint_path
from pluginwatcher.sandbox.pod import Exit, Pod
from pluginwatcher.sandbox.registrar import StandIn
from pluginwatcher.sandbox.sandbox import Sandbox

T = TypeVar("T")
_LOGGED_CALLS = 200


@dataclass(frozen=True)
class Known:
    """What the first run has shown of a plugin that works. Each later run starts from this."""

    names: tuple[str, ...]
    needs_stand_in: bool
    uses_kubelet_socket: bool
    tcp_ports: frozenset[int]
    """Those of this machine on which it listens."""
    has_outside_socket: bool
    startup: float
    dra_drivers: tuple[str, ...]
    obstacles: tuple[tuple[str, str], ...]
    unserved: tuple[Refused, ...] = ()


class Run:
    def __init__(self, plan: Plan, release: Release, sandbox: Sandbox, known: Known | None) -> None:
        self.plan, self.subject, self.release = plan, plan.subject, release
        self.sandbox, self.layout, self.known = sandbox, sandbox.layout, known
        self.pod: Pod | None = None
        self.refusals_owed = 0
        """How many attempts are still to be refused on purpose."""
        self.grace_owed = 0.0
        """By how many seconds the stand-in comes early. The driver gets them afterwards."""
        self.calls: list[Call] = []
        """Those that checks have made themselves."""
        self.working: list[Instance] = []
        """The plugin's instances when it was last seen to work."""
        self.first_findings: list[Failure] = []
        """In the first run, what came of the first registration."""
        self.output: list[str] = []
        """Lines for the report, besides the pod's own."""
        self.granted: list[Allocation] = []
        """For the report, what a container would get."""
        self.reported_requests: list[Refused] = []
        self.obstacles = dict(known.obstacles if known else ())
        """Why no pod can use a DRA driver, by its name."""
        self.claim_numbers = itertools.count(1)
        self._steps: dict[Hashable, Any] = {}
        self.cleanups = AsyncExitStack()
        """These run at the end, while the plugin is still there."""
        self.call_log: deque[tuple[float, str]] = deque(maxlen=_LOGGED_CALLS)
        """When each of the kubelet's latest calls ended, or its stream began."""
        self.registrations: list[float] = []
        self.judged_exits: set[Exit] = set()
        sandbox.kubelet.subscribe(self._note)
        self.stand_in = StandIn(sandbox, self._csi_sockets, grace=self._grace(), in_pod=True)
        self._started = self.now()
        self._link = self.layout.registry / os.path.basename(self.subject.socket or "").lstrip(".")

    @staticmethod
    def now() -> float:
        return asyncio.get_running_loop().time()

    @property
    def instances(self) -> list[Instance]:
        """Every one so far, gone or not."""
        return list(self.sandbox.kubelet.history)

    @property
    def seen(self) -> list[Plugin]:
        """Every plugin that has said what it is."""
        return list(dict.fromkeys(each.plugin for each in self.instances if each.plugin))

    @property
    def name(self) -> str:
        """What to call the plugin in a finding."""
        names = self.known.names if self.known else dict.fromkeys(each.name for each in self.seen)
        return ", ".join(names) or self.subject.title

    @property
    def names(self) -> tuple[str, ...]:
        """The names that must be registered for the plugin to work as it did in the first run."""
        assert self.known
        return self.known.names

    @property
    def dra_drivers(self) -> tuple[str, ...]:
        return self.known.dra_drivers if self.known else dra_drivers_in(self.working)

    @property
    def newest_pod(self) -> Pod:
        assert self.pod
        return self.pod

    @property
    def exits(self) -> list[Exit]:
        return self.pod.exits if self.pod else []

    @property
    def startup(self) -> float:
        """How long the plugin first took to show itself."""
        first = [each.found_at - self._started for each in self.instances[:1]]
        return self.known.startup if self.known else sum(first)

    @property
    def why_no_stand_in(self) -> str | None:
        has_sidecar_exited = self.pod and len(self.pod.spec.containers) > 1 and self.exits
        return self.subject.why_no_stand_in or (
            "a process has exited" if has_sidecar_exited else None
        )

    async def once(self, step: Callable[..., Awaitable[T]], *arguments: Hashable) -> T:
        """What came of a step that several checks need. The first to ask for it takes it."""
        if (step, arguments) not in self._steps:
            self._steps[step, arguments] = await step(self, *arguments)
        outcome: T = self._steps[step, arguments]
        return outcome

    async def start_pod(self) -> None:
        """Start a new pod, or bring a running plugin's socket before the kubelet."""
        if self.subject.make_pod:
            self.pod = await self.sandbox.run(self.subject.make_pod(self.layout))
        elif self.subject.socket:
            self._link.symlink_to(self.subject.socket)
        self.start_stand_in()

    def start_stand_in(self) -> None:
        if self.known.needs_stand_in if self.known else not self.subject.why_no_stand_in:
            self.stand_in.start()

    def dial(self, plugin: Plugin, *, wait: float = 0) -> AbstractAsyncContextManager[Connection]:
        """Connect to a plugin's endpoint, which has `wait` seconds to appear."""
        path = endpoint_path(self.layout.on_node(plugin.endpoint))
        return dial_path(path, wait or timings.PROBE, wait=bool(wait), locate=self.layout.locate)

    def sockets(self) -> list[str]:
        """The plugin's own sockets on the node."""
        ours = self.stand_in.socket if self.stand_in.is_playing else None
        return [path for path in self.sandbox.sockets() if path != ours]

    def as_given(self, text: str) -> str:
        """Text with its paths as the user knows them, and not those of our sandbox."""
        if self.subject.socket:
            return text.replace(str(self._link), self.subject.socket)
        return self.layout.on_node(text)

    def shown(self, found: Finding) -> Finding:
        subject, message = (printable(self.as_given(t)) for t in (found.subject, found.message))
        return replace(found, subject=subject, message=message)

    async def guard(self, instance: Instance) -> None:
        endpoint = self.layout.locate(os.path.join("/", instance.info.endpoint))
        if identify(endpoint) and (evidence := owner_above(endpoint, but=self.layout.root)):
            message = f"the endpoint {endpoint} is on a live node: {evidence}. Use --isolate"
            self.sandbox.fail(SetupError(message))
            await asyncio.Future()
        if self.refusals_owed:
            self.refusals_owed -= 1
            raise Refusal("pluginwatcher check refuses this once, on purpose, to see it recover")

    def _note(self, event: Event) -> None:
        if call := event.call:
            status = "" if call.code == "OK" else f" ({call.code})"
            self.call_log.append((self.now(), f"{call.method}{status}"))
        elif event.kind == "registered" and event.plugin:
            self.registrations.append(self.now())
            if event.plugin.type == DEVICE:
                self.call_log.append((self.now(), "ListAndWatch"))

    def _grace(self) -> float:
        if self.known or self.subject.csi_endpoint:
            return 0
        if self.subject.is_given_registry:
            return max(timings.STAND_IN_GRACE, self.plan.patience - timings.LEEWAY)
        return (
            timings.STAND_IN_GRACE_WITH_SIDECARS
            if self.subject.has_sidecars
            else timings.STAND_IN_GRACE
        )

    def _csi_sockets(self) -> list[str]:
        if self.subject.csi_endpoint:
            return [self.subject.csi_endpoint]
        if self.why_no_stand_in and not self.known:
            return []
        elsewhere = (f"{self.layout.registry}/", f"{self.layout.device_plugins}/")
        found = self.sandbox.sockets()
        return [p for p in found if not (p.startswith(elsewhere) or os.path.islink(p))]


def dra_drivers_in(instances: list[Instance]) -> tuple[str, ...]:
    return tuple(sorted({each.info.name for each in instances if each.info.type == DRA}))


@asynccontextmanager
async def new_run(plan: Plan, release: Release, known: Known | None = None) -> AsyncIterator[Run]:
    """A sandbox whose kubelet has started, and in which no pod runs yet."""
    metadata = plan.node["metadata"]
    async with AsyncExitStack() as stack:
        sandbox = await stack.enter_async_context(
            Sandbox(
                node=plan.node,
                cluster=plan.cluster,
                kubelet_version=release,
                node_name=metadata["name"],
                deadlines=_deadlines(plan),
            )
        )
        sandbox.isolate(plan.subject.isolation, plan.subject.kubelet_root)
        state = sandbox.kubelet.state
        if node_ids(plan.node) is None:
            state.broken_annotation = at(metadata, "annotations", NODE_ID)
        run = Run(plan, release, sandbox, known)
        sandbox.kubelet.guard = run.guard
        stack.push_async_callback(run.stand_in.stop)
        async with run.cleanups:
            yield run
        if plan.subject.isolation != "containers":  # it may keep a lock or a pid file elsewhere
            await asyncio.gather(*(pod.terminate(timings.FAREWELL) for pod in sandbox.pods))


def _deadlines(plan: Plan) -> Deadlines:
    """The kubelet's, except that --timeout cuts the long ones short."""
    usual, socket = Deadlines(), plan.subject.socket
    limit = float("inf") if plan.timeout is None else max(plan.timeout, timings.SHORTEST_DEADLINE)
    # A running plugin's dead socket will not come to life.
    is_dead = socket and knock(socket).reach == "refused"
    return Deadlines(
        dial=min(timings.SLOW_DIAL if is_dead else usual.dial, limit),
        node_get_info=min(usual.node_get_info, limit),
        dra_call=min(usual.dra_call, limit),
    )
