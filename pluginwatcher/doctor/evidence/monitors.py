"""What the monitors on the nodes have found."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

MonitorOutcome = Literal[
    # Its findings are kept.
    "answered",
    "partial",
    "undated",
    # We have no findings from it.
    "stale",
    "starting",
    "not running",
    "forbidden",
    "silent",
    "not asked",
    "malformed",
    "other node",
    "no host path",
]


@dataclass(frozen=True, slots=True)
class ReportedFinding:
    """An error or a warning of a monitor's. Its rule may be one that this release lacks."""

    rule: str
    severity: Literal["error", "warning"]
    subject: str
    message: str
    fix: str = ""
    kubelet_error: str = ""
    plugins: tuple[str, ...] = ()
    """The drivers or resources that it concerns."""
    pods: tuple[str, ...] = ()
    """Their pods, as NAMESPACE/NAME."""


@dataclass(frozen=True, slots=True)
class MonitorReport:
    node: str
    """The node of the monitor's pod, by the API server."""
    outcome: MonitorOutcome
    findings: tuple[ReportedFinding, ...] = ()
    left_out: int = 0
    """How many more errors and warnings it has."""


@dataclass(frozen=True)
class MonitorReports:
    reports: tuple[MonitorReport, ...] = ()
    reasons: Mapping[str, str] = field(default_factory=dict)
    """For each outcome that has one, the first monitor's error."""
    unlisted: str = ""
    """Why the monitors' pods could not all be listed."""
