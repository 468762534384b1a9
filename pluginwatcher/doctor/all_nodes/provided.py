"""Which driver or resources each plugin provides. No API object says so.

A flag or a directory that bears a driver's name decides. Otherwise the evidence is a driver that
no other plugin accounts for, on the nodes where the plugin runs.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from pluginwatcher.doctor.all_nodes.inventory import Inventory
from pluginwatcher.doctor.all_nodes.plugins import TypeLabel, WorkloadPlugin, words_in

Nodes = frozenset[str]


@dataclass(frozen=True)
class Provided:
    """The drivers or resources that one plugin provides."""

    type: TypeLabel
    names: tuple[str, ...]
    """Empty if nothing in the cluster names it."""
    nodes: Nodes
    """The nodes that have these drivers or resources."""


def nodes_by_name(inventory: Inventory) -> dict[TypeLabel, dict[str, Nodes]]:
    """The nodes that have each CSI driver, each DRA driver's slices, and each resource."""
    drivers: dict[str, set[str]] = defaultdict(set, {name: set() for name in inventory.attaches})
    resources: dict[str, set[str]] = defaultdict(set)
    for name, node in inventory.nodes.items():
        for driver in inventory.drivers_on(name):
            drivers[driver].add(name)
        for resource, (_, allocatable) in node.resources.items():
            resources[resource].update([name] if allocatable else [])
    everywhere = frozenset(inventory.nodes)
    return {
        "CSI": {name: frozenset(nodes) for name, nodes in drivers.items()},
        # Devices on the network have slices from a controller, which name no node.
        "DRA": {name: frozenset(on) - {""} or everywhere for name, on in inventory.slices.items()},
        "device": {name: frozenset(nodes) for name, nodes in resources.items()},
    }


def provided_by_plugins(
    inventory: Inventory, held: Mapping[TypeLabel, Mapping[str, Nodes]], expect: Iterable[str]
) -> dict[WorkloadPlugin, Provided]:
    runs_on: dict[WorkloadPlugin, set[str]] = {
        plugin: set() for _, plugin in inventory.plugin_daemonsets()
    }
    for pod in inventory.pods:
        runs_on.setdefault(pod.plugin, set()).add(pod.node)
    unseen: dict[str, Nodes] = {
        name: frozenset() for name in expect if not any(name in each for each in held.values())
    }
    found = {}
    for type_ in held:
        plugins = {p: on for p, on in runs_on.items() if _type_of(p, held["CSI"]) == type_}
        known = {n: on for n, on in unseen.items() if ("/" in n) == (type_ == "device")}
        known |= held[type_]
        names = (
            _resources(plugins, known, inventory) if type_ == "device" else _drivers(plugins, known)
        )
        for plugin, own in names.items():
            each_has = [known.get(name, frozenset()) for name in own] or [frozenset()]
            # A node should have all of a CSI pod's drivers, but may have only some kinds of device.
            combine = frozenset.intersection if type_ == "CSI" else frozenset.union
            found[plugin] = Provided(type_, tuple(sorted(set(own))), combine(*each_has))
    return found


def _type_of(plugin: WorkloadPlugin, csi_drivers: Iterable[str]) -> TypeLabel | None:
    if plugin.type == "DRA" and not plugin.is_type_sure:
        stated = {name for names in plugin.names for name in names}
        if any(name in stated or _likeness(plugin, name) == 1 for name in csi_drivers):
            return "CSI"
    return plugin.type


def _drivers(
    plugins: Mapping[WorkloadPlugin, set[str]], known: Mapping[str, Nodes]
) -> dict[WorkloadPlugin, list[str]]:
    names: dict[WorkloadPlugin, list[str]] = {plugin: [] for plugin in plugins}
    for plugin in plugins:
        for stated in plugin.names:
            is_several = plugin.type == "DRA"  # one pod may serve several DRA drivers
            names[plugin] += [name for name in stated if name in known][: None if is_several else 1]

    def is_free(name: str, plugin: WorkloadPlugin) -> bool:
        """Whether no other workload on the same nodes provides this driver."""
        rivals = (p for p in plugins if p.workload != plugin.workload and name in names[p])
        return not any(plugins[rival] & plugins[plugin] for rival in rivals)

    def evidence(plugin: WorkloadPlugin, name: str) -> tuple[bool, bool, float, float]:
        here, there = plugins[plugin], known[name]
        shared, likeness = len(here & there), _likeness(plugin, name)
        return likeness == 1, shared > 0, likeness, shared / (len(here | there) or 1)

    unnamed = [plugin for plugin in plugins if not names[plugin]]
    pairs = {(plugin, name): evidence(plugin, name) for plugin in unnamed for name in sorted(known)}
    for plugin, name in sorted(pairs, key=pairs.__getitem__, reverse=True):
        is_alike, shares_nodes, _, _ = pairs[plugin, name]
        shares_first_word = bool(plugin.words.intersection(words_in(name)[:1]))
        is_plausible = is_alike or (
            shares_nodes and (shares_first_word or not _domain_names(plugin))
        )
        has_room = not names[plugin] or (plugin.type == "DRA" and shares_first_word)
        if is_plausible and has_room and is_free(name, plugin):
            names[plugin].append(name)
    return {plugin: own or _domain_names(plugin)[:1] for plugin, own in names.items()}


def _resources(
    plugins: Mapping[WorkloadPlugin, set[str]], known: Mapping[str, Nodes], inventory: Inventory
) -> dict[WorkloadPlugin, list[str]]:
    """Each plugin's resources: those of the vendor in its name, or else the unmatched ones."""

    def beside(plugin: WorkloadPlugin) -> set[str]:
        nodes = (inventory.nodes[name] for name in plugins[plugin] if name in inventory.nodes)
        return {resource for node in nodes for resource in node.resources}

    def is_vendor(plugin: WorkloadPlugin, name: str) -> bool:
        return bool(plugin.words.intersection(words_in(name.partition("/")[0])))

    alike = {plugin: [name for name in known if is_vendor(plugin, name)] for plugin in plugins}
    taken = {name for names in alike.values() for name in names}
    return {
        plugin: names if beside(plugin).intersection(names) else [*names, *beside(plugin) - taken]
        for plugin, names in alike.items()
    }


def _likeness(plugin: WorkloadPlugin, name: str) -> float:
    """The share of a driver's words that the plugin has too."""
    words = set(words_in(name))
    return len(words & plugin.words) / (len(words) or 1)


def _domain_names(plugin: WorkloadPlugin) -> list[str]:
    return [name for names in plugin.names for name in names if "." in name]
