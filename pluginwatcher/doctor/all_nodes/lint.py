"""`lint`'s findings on the DaemonSets that the cluster has now."""

from collections.abc import Iterator
from dataclasses import fields, replace

from pluginwatcher.doctor.all_nodes.inventory import DaemonSet, Inventory
from pluginwatcher.doctor.all_nodes.problems import NodesFinding, on_nodes
from pluginwatcher.lint import lint
from pluginwatcher.manifest import Manifests
from pluginwatcher.manifest.fields import Field, Value
from pluginwatcher.model.errors import SetupError
from pluginwatcher.model.manifest_finding import ManifestFinding
from pluginwatcher.model.objects import Object
from pluginwatcher.model.rules import Finding, finding


def lint_findings(inventory: Inventory) -> Iterator[NodesFinding]:
    documents = {}
    for name, daemonset in inventory.daemonsets.items():
        document = _document(name, "apps/v1", daemonset.source)
        try:
            lint(Manifests.of([document]))
        except SetupError as error:  # one such DaemonSet must not stop the others being judged
            if daemonset.plugin:
                yield on_nodes(finding("unknown", name, f"cannot lint it: {error}"), ())
        else:
            documents[name] = document
    nodes = {name: _nodes_of(inventory.daemonsets[name], inventory) for name in documents}
    findings: dict[ManifestFinding, None] = {}
    for names in _neighbours(nodes):
        objects = [documents[name] for name in names] + _csidrivers(names, inventory)
        findings |= dict.fromkeys(lint(Manifests.of(objects)))
    # The CSIDrivers that lint was given have only their names, and not their modes.
    for found in (each for each in findings if each.rule != "volume-mode-unsupported"):
        # lint calls a workload NAMESPACE/KIND/NAME.
        concerned = ["{1}/{0}/{2}".format(*key.split("/")) for key in found.workloads]
        plain = Finding(*(getattr(found, each.name) for each in fields(Finding)))
        shared = set.intersection(*(nodes[name] for name in concerned))
        yield on_nodes(replace(plain, subject=concerned[0]), shared)


def _neighbours(nodes: dict[str, set[str]]) -> list[list[str]]:
    """The largest sets of DaemonSets that fit one node. Only these can conflict."""
    if not (every := set().union(*nodes.values())):
        return [list(nodes)]
    sets = {frozenset(name for name in nodes if node in nodes[name]) for node in every}
    sets |= {frozenset([name]) for name in nodes}
    return sorted(sorted(each) for each in sets if not any(each < other for other in sets))


def _csidrivers(daemonsets: list[str], inventory: Inventory) -> list[Field]:
    """The CSIDrivers that these DaemonSets name, and those that no other driver accounts for."""
    own: set[str] = set()
    taken = {name for each in inventory.csinodes.values() for name in each.node_ids}
    for daemonset, plugin in inventory.plugin_daemonsets():
        stated = (name for names in plugin.names for name in names)
        (own if daemonset.name in daemonsets else taken).update(stated)
    return [
        _document(f"CSIDriver/{name}", "storage.k8s.io/v1", {"metadata": {"name": name}})
        for name in sorted(inventory.attaches.keys() - (taken - own))
    ]


def _document(name: str, api_version: str, source: Object) -> Field:
    kind = name.partition("/")[0]
    return Field(Value.of(source | {"apiVersion": api_version, "kind": kind}), name)


def _nodes_of(daemonset: DaemonSet, inventory: Inventory) -> set[str]:
    return {
        node.name
        for node in inventory.nodes.values()
        if node.state not in ("virtual", "unknown")
        and not (node.is_windows or daemonset.placement.obstacle(node))
    }
