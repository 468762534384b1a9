"""All that has been seen in one sandbox up to one moment, as frozen values.

Judging reads only these, so it can be tested without running a plugin. Each time is on the clock
of the event loop.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field

from pluginwatcher.apiserver.denials import Denial
from pluginwatcher.apiserver.status import Refused
from pluginwatcher.model.events import Call, State
from pluginwatcher.model.instance import Failure
from pluginwatcher.model.node import Driver
from pluginwatcher.model.not_judged import NotJudged
from pluginwatcher.model.plugin import Plugin
from pluginwatcher.model.podspec import Container
from pluginwatcher.model.rules import Finding
from pluginwatcher.model.sidecars import program_of
from pluginwatcher.sandbox.container import Exit, PodEvent
from pluginwatcher.sandbox.probes import ProbeState
from pluginwatcher.sandbox.stalls import Stall


@dataclass(frozen=True, kw_only=True)
class ObservedInstance:
    """A copy of one of the manager's instances. `Instance` explains the fields that both have."""

    socket: str
    found_at: float
    plugin: Plugin | None = None
    state: State = "pending"
    is_current: bool = True
    """The running kubelet still keeps it. Otherwise it is only history."""
    is_working: bool = False
    is_leaving: bool = False
    has_vanished: bool = False
    """Its socket file went before it had said what it is, as a temporary name does."""
    awaits_verdict: bool = False
    will_be_retried: bool = False
    has_been_called: bool = False
    may_flood: bool = False
    """It sends lists so fast that it may yet pass the limit."""
    registered_at: float | None = None
    failure: Failure | None = None
    earlier_failures: tuple[Failure, ...] = ()
    refusal: Failure | None = None
    lost: tuple[Finding, ...] = ()
    stream_end: Finding | None = None
    remarks: tuple[Finding, ...] = ()
    driver: Driver | None = None
    pre_start_required: bool = False
    get_preferred_allocation_available: bool = False

    @property
    def info(self) -> Plugin:
        """What the plugin said that it is. Any instance that works has said so."""
        assert self.plugin
        return self.plugin

    @property
    def key(self) -> tuple[str, float]:
        """Identifies the instance from one observation to the next."""
        return self.socket, self.found_at


@dataclass(frozen=True, kw_only=True)
class ObservedPod:
    """One start of a pod. A pod that is killed and started again is observed as two."""

    containers: tuple[Container, ...]
    started_at: float = 0
    exits: tuple[Exit, ...] = ()
    """The exits that we did not ask for."""
    exits_on_sigterm: tuple[Exit, ...] = ()
    """The exits on a stop signal, which is SIGTERM unless the image names another."""
    events: tuple[PodEvent, ...] = ()
    is_ready: bool = True
    probes: tuple[ProbeState, ...] = ()
    stalls: tuple[Stall, ...] = ()
    """The time that a busy machine has taken from it."""
    waiting_for: str | None = None
    """The init container that keeps the others from starting."""

    @property
    def driver(self) -> str | None:
        """The name of the container that runs the plugin itself, and is not a sidecar."""
        own = (each for each in self.containers if each.role == "main" and not each.is_stand_in)
        # A real sidecar, given with --exec or --image, may come before the driver.
        first = min(own, key=lambda each: bool(program_of(each.image, ())), default=None)
        return first.name if first else None

    def container(self, name: str) -> Container:
        return next(each for each in self.containers if each.name == name)


@dataclass(frozen=True, kw_only=True)
class Observation:
    time: float = 0
    name: str = ""
    """What to call the plugin in a finding."""
    startup: float = 0
    """How long the plugin took to show itself to the kubelet when it was first started."""
    instances: tuple[ObservedInstance, ...] = ()
    """Every instance so far, oldest first."""
    pods: tuple[ObservedPod, ...] = ()
    """Oldest first. There are none if the plugin was running already."""
    missed_files: Mapping[Exit, str] = field(default_factory=dict)
    """For an exit, a dot file that the program complained of, and that we hide from containers."""
    registrations: tuple[float, ...] = ()
    """When the kubelet accepted an instance."""
    call_log: tuple[tuple[float, str], ...] = ()
    """The latest calls, each with the time at which it ended or its stream began."""
    slowest_calls: tuple[Call, ...] = ()
    """The slowest call of each method, whoever made it."""
    disruptions: tuple[tuple[float, float], ...] = ()
    """The start and end of each period in which we had stopped the kubelet, or ran two pods."""
    registrar_problem: Finding | None = None
    """Why our stand-in for the registrar cannot register the driver."""
    problems: tuple[Finding, ...] = ()
    """Why the manager may not be seeing or hearing plugins now."""
    unserved: tuple[Refused, ...] = ()
    """The plugin's requests that a real cluster might have served, and our API server did not."""
    denials: tuple[Denial, ...] = ()
    """The plugin's requests that a cluster would deny, in the order in which they first came."""
    not_judged: tuple[NotJudged, ...] = ()
    """Why requests were served that a cluster might have denied."""

    @property
    def pod(self) -> ObservedPod | None:
        """The pod that was started last."""
        return self.pods[-1] if self.pods else None

    @property
    def exits(self) -> tuple[Exit, ...]:
        """The exits in the newest pod that we did not ask for."""
        return self.pod.exits if self.pod else ()

    @property
    def current(self) -> list[ObservedInstance]:
        return [each for each in self.instances if each.is_current]

    @property
    def plugins(self) -> list[Plugin]:
        """Every plugin that has said what it is."""
        return list(dict.fromkeys(each.plugin for each in self.instances if each.plugin))
