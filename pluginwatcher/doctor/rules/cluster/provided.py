"""Which driver or resources each plugin provides. No API object says so.

A flag or a directory that bears a driver's name decides. Otherwise the evidence is a driver that
no other plugin accounts for, on the nodes where the plugin runs.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from pluginwatcher.doctor.evidence.cluster import ClusterObjects
from pluginwatcher.doctor.rules.plugins import TypeLabel, WorkloadPlugin, words_in

Nodes = frozenset[str]

_VENDORS = frozenset(["nvidia", "amd", "intel"])


@dataclass(frozen=True)
class Provided:
    """The drivers or resources that one plugin provides."""

    type: TypeLabel
    names: tuple[str, ...]
    """Empty if nothing in the cluster names it."""
    nodes: Nodes
    """The nodes that have these drivers or resources."""


def nodes_by_name(cluster: ClusterObjects) -> dict[TypeLabel, dict[str, Nodes]]:
    """The nodes that have each CSI driver, a device of each DRA driver, and each resource."""
    drivers: dict[str, set[str]] = defaultdict(set, {name: set() for name in cluster.attaches})
    resources: dict[str, set[str]] = defaultdict(set)
    for name, node in cluster.nodes.items():
        for driver in cluster.drivers_on(name):
            drivers[driver].add(name)
        for resource, (_, allocatable) in node.resources.items():
            resources[resource].update([name] if allocatable else [])
    slices = {
        # Devices on the network have slices from a controller, which name no node.
        name: frozenset(node for node, count in on.items() if node and count)
        or frozenset(cluster.nodes if on.get("") else ())
        for name, on in cluster.slices.items()
    }
    return {
        "CSI": {name: frozenset(nodes) for name, nodes in drivers.items()},
        "DRA": slices,
        "device": {name: frozenset(nodes) for name, nodes in resources.items()},
    }


def provided_by_plugins(
    cluster: ClusterObjects,
    runs_on: Mapping[WorkloadPlugin, set[str]],
    nodes_with: Mapping[TypeLabel, Mapping[str, Nodes]],
    expect: Iterable[str],
) -> dict[WorkloadPlugin, Provided]:
    unseen: dict[str, Nodes] = {
        name: frozenset()
        for name in expect
        if not any(name in each for each in nodes_with.values())
    }
    found = {}
    for type_ in nodes_with:
        plugins = {p: on for p, on in runs_on.items() if _type_of(p, nodes_with["CSI"]) == type_}
        known = {n: on for n, on in unseen.items() if ("/" in n) == (type_ == "device")}
        known |= nodes_with[type_]
        names = (
            _resources(plugins, known, cluster) if type_ == "device" else _drivers(plugins, known)
        )
        for plugin, own in names.items():
            each_has = [known.get(name, frozenset()) for name in own] or [frozenset()]
            # A node should have all of a CSI pod's drivers, but may have only some kinds of device.
            combine = frozenset.intersection if type_ == "CSI" else frozenset.union
            found[plugin] = Provided(type_, tuple(sorted(set(own))), combine(*each_has))
    return found


def _type_of(plugin: WorkloadPlugin, csi_drivers: Iterable[str]) -> TypeLabel | None:
    if plugin.type == "DRA" and not plugin.is_type_sure:
        stated = plugin.stated_names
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
        is_plausible = is_alike or (shares_nodes and (shares_first_word or not plugin.full_names))
        has_room = not names[plugin] or (plugin.type == "DRA" and shares_first_word)
        if is_plausible and has_room and is_free(name, plugin):
            names[plugin].append(name)
    return {plugin: own or plugin.full_names[:1] for plugin, own in names.items()}


def _resources(
    plugins: Mapping[WorkloadPlugin, set[str]], known: Mapping[str, Nodes], cluster: ClusterObjects
) -> dict[WorkloadPlugin, list[str]]:
    """Each plugin's resources: those that its words fit best, or else the unmatched ones.

    A resource that works on no node may be left from an uninstall, so only words can tie it.
    """
    names: dict[WorkloadPlugin, list[str]] = {plugin: [] for plugin in plugins}
    # A plugin whose settings list its resources has no others of its vendor's that work nowhere.
    listing = {p for p in plugins if any(p.settings >= _own_words(name) for name in known)}
    on_nodes = {name for node in cluster.nodes.values() for name in node.resources}
    for name in sorted(known, key=lambda name: not known[name]):
        fits = _fits(name, plugins, known)
        for plugin, fit in fits.items():
            # Plugins that share no node may serve the same resource.
            rivals = (fits[each] for each in fits if plugins[each] & plugins[plugin])
            # A vendor's word is no evidence of a name that a working plugin has never offered.
            is_foreign = name not in on_nodes and any(known[each] for each in names[plugin])
            is_by_vendor = fit[1] and not is_foreign and (known[name] or plugin not in listing)
            if (fit[0] or is_by_vendor) and fit >= max(rivals, default=fit):
                names[plugin].append(name)
    unmatched = known.keys() - {name for own in names.values() for name in own}
    for plugin, own_names in names.items():
        nodes = (cluster.nodes[name] for name in plugins[plugin] if name in cluster.nodes)
        beside = {name for node in nodes for name in node.resources}
        domains = {name.partition("/")[0] for name in beside.intersection(own_names)}
        working = (name for name in beside & unmatched if known[name])
        own_names += [name for name in working if not domains or name.partition("/")[0] in domains]
        siblings = (name for name in unmatched if not known[name])
        own_names += [name for name in siblings if any(_are_related(name, e) for e in own_names)]
    return names


def _fits(
    name: str, plugins: Iterable[WorkloadPlugin], known: Iterable[str]
) -> dict[WorkloadPlugin, tuple[int, bool]]:
    """How many words of the resource's own name a plugin has, and whether it has the vendor's."""
    domain, own = map(words_in, name.partition("/")[::2])
    vendors = {each for each in plugins if each.title.intersection(domain)}
    # Many vendors have a "gpu", so such a word does not count for another vendor's plugin.
    others = _VENDORS.union(*(words_in(each.partition("/")[0]) for each in known))
    fitting = vendors or [each for each in plugins if not each.title & others]
    return {each: (len({*own} & (each.title | each.settings)), each in vendors) for each in fitting}


def _are_related(one: str, other: str) -> bool:
    """Whether two resources share their domain and a word, as a.io/gpu and a.io/gpu-memory do."""
    is_one_domain = one.partition("/")[0] == other.partition("/")[0]
    return is_one_domain and bool(_own_words(one) & _own_words(other))


def _own_words(resource: str) -> set[str]:
    """The words of a resource's name after its domain."""
    return set(words_in(resource.partition("/")[2]))


def _likeness(plugin: WorkloadPlugin, name: str) -> float:
    """The share of a driver's words that the plugin has too."""
    words = set(words_in(name))
    return len(words & plugin.words) / (len(words) or 1)
