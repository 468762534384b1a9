"""All that `doctor` has read of a node or a cluster: frozen facts, and no verdict.

These classes are also the format of `--save`, so a change to a field needs a new version in
saving.py. A field holds only what a rule reads, and text is masked before it is put in one.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field

from pluginwatcher.doctor.evidence.cluster import ClusterObjects
from pluginwatcher.doctor.evidence.consumers import Consumers
from pluginwatcher.doctor.evidence.machine import Machine
from pluginwatcher.doctor.evidence.monitors import MonitorReports


@dataclass(frozen=True)
class Evidence:
    cluster: ClusterObjects
    """On a node, it has only that node's objects."""
    machine: Machine | None = None
    """None if the evidence is of a whole cluster."""
    consumers: Consumers = field(default_factory=Consumers)
    monitors: MonitorReports = field(default_factory=MonitorReports)
    logs: Mapping[str, str] = field(default_factory=dict)
    """The telling lines of containers' logs, by NAMESPACE/POD/CONTAINER."""
    expect: tuple[str, ...] = ()
    """The names given with --expect."""
    needs_claims: bool = False
    """Whether --claims was given."""
