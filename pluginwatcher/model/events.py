"""What a Kubelet reports as it works, and what it says of each socket."""

import time
from dataclasses import dataclass, field
from typing import Literal

from pluginwatcher.model.plugin import Plugin
from pluginwatcher.model.rules import Finding
from pluginwatcher.model.text import printable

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
