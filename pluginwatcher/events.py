"""What a Kubelet reports as it works, and the table of plugins that follows from it."""

import time
from dataclasses import dataclass, field, replace
from typing import Literal

from pluginwatcher.contract import Plugin
from pluginwatcher.rules import Finding
from pluginwatcher.text import printable

Kind = Literal[
    "discovered",  # a new socket, or a new Register call
    "identified",  # the plugin said what it is
    "called",  # one of our calls ended
    "registered",
    "rejected",  # told no
    "failed",  # could not be asked or told
    "deregistered",
    "removed",  # the socket is gone
    "reachable",
    "unreachable",
    "devices",  # a resource's device list was taken, lost or expired
    "problem",  # a finding that stops no registration
]
State = Literal["pending", "registered", "rejected", "failed"]
Step = Literal["dial", "get_info", "validate", "register", "notify"]

_UNREACHABLE = ("endpoint-missing", "endpoint-dead", "socket-denied", "socket-unresponsive")


@dataclass(frozen=True)
class Call:
    method: str
    seconds: float
    deadline: float
    code: str


@dataclass(frozen=True)
class Event:
    kind: Kind
    socket: str = ""
    plugin: Plugin | None = None
    finding: Finding | None = None
    step: Step | None = None
    """Where a registration stopped."""
    retry_in: float | None = None
    call: Call | None = None
    peer: str | None = None
    """What became reachable or unreachable: a path, or a stream's name."""
    capacity: int | None = None
    allocatable: int | None = None
    time: float = field(default_factory=time.time)

    @property
    def key(self) -> str:
        """Names the instance. By kubelet.sock, one socket can stand for several resources."""
        by_name = self.plugin and self.plugin.route == "kubelet.sock"
        return f"{self.socket}\0{self.plugin.name}" if self.plugin and by_name else self.socket

    def __str__(self) -> str:
        who = f"{self.plugin.type} {self.plugin.name}" if self.plugin else self.socket
        words = [self.kind, printable(who, 300)]
        if self.call:
            words.append(f"{self.call.method} {self.call.code} {self.call.seconds * 1000:.1f} ms")
        if self.capacity is not None:
            words.append(f"capacity {self.capacity}, allocatable {self.allocatable}")
        if self.finding:
            words.append(f"[{self.finding.rule}] {self.finding.message}")
        return " ".join(filter(None, words))


@dataclass(frozen=True)
class PluginStatus:
    socket: str
    plugin: Plugin | None = None
    state: State = "pending"
    finding: Finding | None = None
    retry_at: float | None = None
    lost: frozenset[str] = frozenset()
    """The peers that cannot be reached now."""

    @property
    def reachable(self) -> bool:
        return not self.lost and (self.plugin is not None or self.state != "pending")

    def after(self, event: Event) -> "PluginStatus":
        """The status once this event, which concerns our socket, has happened."""
        peer = {event.peer or self.socket}
        retry_at = None if event.retry_in is None else event.time + event.retry_in
        match event.kind:
            case "identified":
                return replace(self, plugin=event.plugin, lost=frozenset(), retry_at=None)
            case "registered":
                return replace(
                    self, state="registered", finding=self.finding if self.lost else None
                )
            case "failed" if event.step == "dial" and self.state == "rejected":
                # A refused registrar exits. The refusal, not its dead socket, is the cause.
                return replace(self, retry_at=retry_at, lost=self.lost | peer)
            case "rejected" | "failed":
                is_cut_off = event.finding and event.finding.rule in _UNREACHABLE
                lost = frozenset(peer if is_cut_off or event.step == "dial" else ())
                state: State = "rejected" if event.kind == "rejected" else "failed"
                return PluginStatus(self.socket, self.plugin, state, event.finding, retry_at, lost)
            case "unreachable" if self.state == "rejected":
                return replace(self, lost=self.lost | peer)
            case "unreachable":
                state = "failed" if event.step == "dial" else self.state
                lost = self.lost | peer
                return PluginStatus(self.socket, self.plugin, state, event.finding, None, lost)
            case "reachable":
                lost = self.lost - peer
                return replace(self, lost=lost, finding=self.finding if lost else None)
            case "deregistered":
                return replace(self, state="pending")
        return self


class Roster(dict[str, PluginStatus]):
    """Each socket's status, kept by applying events."""

    def apply(self, event: Event) -> None:
        if event.kind == "discovered":
            self[event.key] = PluginStatus(event.socket, event.plugin)
        elif event.kind == "removed":
            self.pop(event.key, None)
        elif event.key in self:
            self[event.key] = self[event.key].after(event)
