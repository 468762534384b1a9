"""One socket file, from its creation to its removal, with its state and the cause of that state.

The manager keeps these, and `apply` is the only state machine. `status`, `check` and the fixtures
read them.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field

from pluginwatcher.model.events import Call, Event, PluginStatus, State, Step
from pluginwatcher.model.flood import Floods
from pluginwatcher.model.node import Driver, Resource
from pluginwatcher.model.plugin import DEVICE, Plugin
from pluginwatcher.model.rules import Finding

STREAM, ENDPOINT = "stream", "endpoint"
"""What the kubelet can lose contact with, besides an instance's own socket. We call these peers."""


@dataclass(frozen=True)
class Failure:
    finding: Finding
    step: Step | None
    time: float


@dataclass(eq=False)
class Instance:
    """Its times are on the event loop's clock, except retry_at, which users see as a Unix time."""

    socket: str
    found_at: float
    plugin: Plugin | None = None
    identity: tuple[int, int] | None = None
    """The inode of the socket file, once the manager has opened it."""

    state: State = "pending"
    failure: Failure | None = None
    """Why it is not registered."""
    retry_at: float | None = None
    awaits_verdict: bool = False
    """The plugin has said what it is, and the kubelet has neither accepted nor refused it yet."""
    registered_at: float | None = None
    deregistered_at: float | None = None
    is_leaving: bool = False
    """The watcher has seen its socket go, and the manager has yet to act on that."""
    is_gone: bool = False
    """Its socket was removed or replaced, or the kubelet has been restarted since."""
    lost: dict[str, Finding] = field(default_factory=dict)
    """The peers that cannot be reached now, and why."""

    earlier_failures: dict[str, Failure] = field(default_factory=dict)
    """The first failed attempt under each rule."""
    refusal: Failure | None = None
    """The latest time that the kubelet refused it."""
    remarks: dict[str, Finding] = field(default_factory=dict)
    """What it did wrong without being refused, by rule."""
    calls: dict[str, Call] = field(default_factory=dict)
    """The slowest call of each method."""

    driver: Driver | None = None
    pre_start_required: bool = False
    get_preferred_allocation_available: bool = False
    options_in_register: Mapping[str, bool] = field(default_factory=dict)
    """The options in the plugin's Register call, if it had any. A kubelet ignores them."""
    devices: Resource | None = None
    """Its latest list of devices. None before the first list, and after the stream has ended."""
    stream_end: Finding | None = None
    lists: Floods = field(default_factory=Floods)
    """Counts what it streams: lists of devices, or of their health."""

    @property
    def info(self) -> Plugin:
        """What the plugin said that it is. Handlers are called only after it has."""
        assert self.plugin
        return self.plugin

    @property
    def name(self) -> str | None:
        return self.plugin.name if self.plugin else None

    @property
    def has_answered(self) -> bool:
        """Whether its device stream has brought a list, or has ended."""
        return self.devices is not None or self.stream_end is not None

    @property
    def is_working(self) -> bool:
        """Whether it is registered and reachable and, for a device plugin, has sent its list."""
        is_held = self.state == "registered" and not (self.is_gone or self.lost)
        return is_held and (self.info.type != DEVICE or self.devices is not None)

    @property
    def cause(self) -> Finding | None:
        """What is wrong with it now, if anything."""
        if self.failure:
            return self.failure.finding
        ongoing = (each for each in self.remarks.values() if each.has("ongoing"))
        return next(reversed(self.lost.values()), None) or next(
            (each for each in ongoing if each.rule != "device-list-late" or not self.devices), None
        )

    def status(self) -> PluginStatus:
        lost = frozenset(self.lost)
        return PluginStatus(self.socket, self.plugin, self.state, self.cause, self.retry_at, lost)

    def apply(self, event: Event, now: float) -> None:
        """Update the state for an event that concerns this instance."""
        cause, peer = event.finding, event.peer or self.socket
        match event.kind:
            case "discovered":
                self.awaits_verdict = self.plugin is not None
            case "identified":
                self.awaits_verdict, self.retry_at, self.lost = True, None, {}
            case "called" if call := event.call:
                slowest = self.calls.setdefault(call.method, call)
                self.calls[call.method] = max(slowest, call, key=lambda each: each.seconds)
            case "registered":
                self.state, self.failure, self.registered_at = "registered", None, now
                self.awaits_verdict = False
            case "rejected" | "failed" if cause:
                self._fail(event, Failure(cause, event.step, now))
            case "unreachable" if cause:
                self.lost[peer] = cause
                if event.step == "dial" and self.state != "rejected":
                    self.state, self.failure = "failed", Failure(cause, "dial", now)
            case "reachable":
                self.lost.pop(peer, None)
            case "problem" if cause:
                self.remarks[cause.rule] = cause
            case "deregistered":
                # A cause means that the kubelet dropped it although its socket is still there.
                self.state, self.deregistered_at = "failed" if cause else "pending", now
                self.failure = Failure(cause, None, now) if cause else None
            case "removed":
                self.is_gone = True

    def _fail(self, event: Event, failure: Failure) -> None:
        cause = failure.finding
        self.earlier_failures.setdefault(cause.rule, failure)
        self.awaits_verdict = False
        self.retry_at = None if event.retry_in is None else event.time + event.retry_in
        is_cut_off = event.step == "dial" or cause.has("unreachable")
        self.lost = {self.socket: cause} if is_cut_off else {}
        if event.kind == "rejected":
            self.state, self.failure, self.refusal = "rejected", failure, failure
        # A refused registrar exits. The refusal, not its dead socket, stays the cause.
        elif not (event.step == "dial" and self.state == "rejected"):
            self.state, self.failure = "failed", failure
