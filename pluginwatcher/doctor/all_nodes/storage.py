"""The rules about claims and volumes. Each object is counted as it arrives, and then dropped."""

from collections import defaultdict
from dataclasses import dataclass, field, replace

from pluginwatcher.doctor.all_nodes.inventory import Inventory
from pluginwatcher.doctor.all_nodes.placement import NodeConstraints, is_control_plane
from pluginwatcher.doctor.all_nodes.problems import NodesFinding, on_nodes
from pluginwatcher.doctor.pvcs import judge_claim
from pluginwatcher.kube.client import Reader
from pluginwatcher.kube.kinds import CLAIMS, VOLUMES
from pluginwatcher.kube.objects import MIGRATED_PLUGINS
from pluginwatcher.model.objects import at
from pluginwatcher.model.rules import Finding, finding
from pluginwatcher.model.text import some_of

_NAMED = 5


@dataclass
class _Tally:
    count: int = 0
    names: list[str] = field(default_factory=list)
    nodes: set[str] = field(default_factory=set)

    def add(self, name: str) -> None:
        self.count += 1
        self.names += [name][: _NAMED - len(self.names)]

    def __str__(self) -> str:
        return some_of(self.names, _NAMED, self.count)


async def storage_findings(api: Reader, inventory: Inventory) -> list[NodesFinding]:
    tallies: dict[Finding, _Tally] = defaultdict(_Tally)

    async def claims() -> None:
        async for claim in api.items(CLAIMS):
            for found in judge_claim(claim):
                tallies[replace(found, subject="")].add(found.subject)

    async def volumes() -> None:
        unserved = _unserved(inventory)
        reach: dict[tuple[str, str], list[str]] = {}
        async for volume in api.items(VOLUMES):
            for plugin, (key, driver) in MIGRATED_PLUGINS.items():
                if key not in volume["spec"]:
                    continue
                # Many volumes have the same affinity, which is usually a zone.
                required = at(volume, "spec", "nodeAffinity", "required")
                is_first = (plugin, repr(required)) not in reach
                if is_first:
                    placement = NodeConstraints.of_volume(required)
                    nodes = (inventory.nodes[name] for name in unserved[plugin])
                    reach[plugin, repr(required)] = [n.name for n in nodes if placement.selects(n)]
                if names := reach[plugin, repr(required)]:
                    message = f"the kubelet hands {plugin} to {driver}, which is not registered"
                    tally = tallies[finding("migrated-driver-missing", "", message)]
                    tally.add(f"PersistentVolume/{volume['metadata']['name']}")
                    tally.nodes.update(names if is_first else ())

    await inventory.attempt("PersistentVolumeClaims", claims(), is_required=False)
    await inventory.attempt("PersistentVolumes", volumes(), is_required=False)
    return [on_nodes(replace(found, subject=str(t)), t.nodes) for found, t in tallies.items()]


def _unserved(inventory: Inventory) -> dict[str, list[str]]:
    """For each in-tree plugin, the nodes that could get its volumes' pods, and lack its driver."""
    unserved = defaultdict(list)
    for name, csinode in inventory.csinodes.items():
        node = inventory.nodes.get(name)
        if node and node.state == "ready" and not (node.is_windows or is_control_plane(node)):
            for plugin in MIGRATED_PLUGINS.keys() & csinode.migrated.split(","):
                if MIGRATED_PLUGINS[plugin][1] not in csinode.node_ids:
                    unserved[plugin].append(name)
    return unserved
