"""The table of drivers and resources against nodes."""

from collections import defaultdict
from dataclasses import dataclass

from pluginwatcher.doctor.evidence import Evidence
from pluginwatcher.doctor.evidence.nodes import NodeState
from pluginwatcher.doctor.rules.cluster.monitors import broken_plugins
from pluginwatcher.doctor.rules.plugins import TypeLabel
from pluginwatcher.model.text import plural, printable, some_of

MAX_ROWS = 30
MAX_COLUMNS = 6
"""With more nodes or more names than these, the table has a row for each value, not each node."""
MAX_VALUES = 6
"""The most rows for one driver or resource. The rarer values share one more row."""

Table = tuple[list[str], list[list[str]]]

_ABSENT = "-"


@dataclass(frozen=True)
class NodeRow:
    """One node, as the JSON report has it. A field is None if we may not read its source."""

    name: str
    state: NodeState
    kubelet_version: str
    os: str
    csi_drivers: dict[str, str] | None
    """The node ID of each CSI driver."""
    dra_drivers: dict[str, int] | None
    """The number of devices in each DRA driver's slices."""
    resources: dict[str, dict[str, int]] | None
    broken: list[str]
    """The drivers and resources that the node's monitor has an error about."""

    def cells(self) -> dict[tuple[TypeLabel, str], str]:
        cells: dict[tuple[TypeLabel, str], str] = {}
        for name in self.csi_drivers or ():
            cells["CSI", name] = "registered"
        for name, count in (self.dra_drivers or {}).items():
            cells["DRA", name] = plural(count, "device")
        for name, counts in (self.resources or {}).items():
            cells["device", name] = f"{counts['allocatable']}/{counts['capacity']}"
        # What the API objects show of a broken plugin would only mislead, unless it is a 0.
        shown = (key for key, cell in cells.items() if not cell.startswith("0"))
        return cells | {key: "broken" for key in shown if key[1] in self.broken}

    @property
    def status(self) -> str:
        return f"{self.state} (Windows)" if self.os == "windows" else self.state


def rows_of(evidence: Evidence) -> list[NodeRow]:
    cluster = evidence.cluster
    unread, broken = cluster.unread, broken_plugins(evidence)
    return [
        NodeRow(
            name,
            node.state,
            node.kubelet_version,
            "" if "Nodes" in unread else "windows" if node.is_windows else "linux",
            None if "CSINodes" in unread else dict(cluster.drivers_on(name)),
            None
            if "ResourceSlices" in unread
            else {driver: on[name] for driver, on in cluster.slices.items() if name in on},
            None
            if "Nodes" in unread
            else {k: {"capacity": c, "allocatable": a} for k, (c, a) in node.resources.items()},
            sorted(broken.get(name, ())),
        )
        for name, node in sorted(cluster.nodes.items())
    ]


def table_of(rows: list[NodeRow]) -> Table:
    cells = {row.name: row.cells() for row in rows}
    keys = sorted({key for each in cells.values() for key in each})
    if len(rows) <= MAX_ROWS and len(keys) <= MAX_COLUMNS:
        columns = ["NODE", "STATE", "KUBELET", *(name for _, name in keys)]
        lines = [
            [row.name, row.status, row.kubelet_version or "?"]
            + [cells[row.name].get(key, _ABSENT) for key in keys]
            for row in rows
        ]
    else:
        columns = ["NAME", "TYPE", "VALUE", "NODES", "WHICH"]
        lines = _by_value("state", "node", {row.name: row.status for row in rows})
        for key in keys:
            values = {node: each.get(key, _ABSENT) for node, each in cells.items()}
            lines += _by_value(key[1], key[0], values)
    return columns, [[printable(cell, 300) for cell in line] for line in lines]


def _by_value(name: str, type_: str, values: dict[str, str]) -> list[list[str]]:
    nodes = defaultdict(list)
    for node, value in values.items():
        nodes[value].append(node)
    order = sorted(nodes, key=lambda value: (-len(nodes[value]), value))
    # Always show the nodes that have nothing, however few they are.
    rare = [value for value in order[MAX_VALUES:] if not value.startswith((_ABSENT, "0", "broken"))]
    groups = [(value, nodes[value]) for value in order if value not in rare]
    groups += [("other", sorted(n for value in rare for n in nodes[value]))] if rare else []
    return [[name, type_, value, f"{len(on):,}", some_of(on, 3)] for value, on in groups]
