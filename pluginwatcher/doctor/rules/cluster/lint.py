"""`lint`'s findings on the DaemonSets that the cluster has now."""

import re
from collections.abc import Iterator
from dataclasses import fields, replace
from difflib import get_close_matches

from pluginwatcher.doctor.rules.cluster.daemonsets import DaemonSet
from pluginwatcher.doctor.rules.cluster.inventory import Inventory
from pluginwatcher.doctor.rules.plugins import words_in
from pluginwatcher.doctor.rules.problems import NodesFinding, on_nodes
from pluginwatcher.doctor.rules.specs import document
from pluginwatcher.lint import lint
from pluginwatcher.manifest import Manifests
from pluginwatcher.manifest.fields import Field
from pluginwatcher.model.errors import SetupError
from pluginwatcher.model.manifest_finding import ManifestFinding
from pluginwatcher.model.rules import Finding, finding
from pluginwatcher.model.text import printable

_OF_A_CONTAINER = re.compile(r"ontainers\[\d+\]\.name$")
_LEFT_OUT = (
    # The CSIDrivers that lint is given have only their names, and not their modes.
    "volume-mode-unsupported",
    # The nodes' taints are known here, and pod-unscheduled names those that keep a pod away.
    "tolerations-missing",
)


def lint_findings(inventory: Inventory) -> Iterator[tuple[NodesFinding, list[str]]]:
    """Each finding, with the DaemonSets that it concerns."""
    documents, findings = {}, list[ManifestFinding]()
    for name, daemonset in inventory.daemonsets.items():
        source = document(name, "apps/v1", daemonset.source)
        try:
            findings += lint(Manifests.of([source, *_csidrivers(daemonset, inventory)]))
        except SetupError as error:  # one such DaemonSet must not stop the others being judged
            if daemonset.plugin:
                yield (
                    on_nodes(finding("unknown", name, f"cannot lint the DaemonSet: {error}"), ()),
                    [name],
                )
        else:
            documents[name] = source
    nodes = {name: _nodes_of(inventory.daemonsets[name], inventory) for name in documents}
    for names in _neighbours(nodes):
        together = lint(Manifests.of([documents[name] for name in names]))
        findings += [each for each in together if len(each.workloads) > 1]
    # lint calls a workload NAMESPACE/KIND/NAME.
    names_by_key = {printable("{1}/{0}/{2}".format(*name.split("/"))): name for name in nodes}
    for found in (e for e in dict.fromkeys(findings) if e.rule not in _LEFT_OUT):
        concerned = [names_by_key[key] for key in found.workloads]
        plain = Finding(*(getattr(found, each.name) for each in fields(Finding)))
        # A live driver that has no such mount at all may leave its mounts to a program on the host.
        if found.rule == "pods-mount" and _OF_A_CONTAINER.search(found.field):
            plain = replace(plain, severity="info")
        shared = set.intersection(*(nodes[name] for name in concerned))
        yield on_nodes(replace(plain, subject=printable(concerned[0])), shared), concerned


def _neighbours(nodes: dict[str, set[str]]) -> list[list[str]]:
    """The largest sets of DaemonSets that fit one node. Only these can conflict."""
    if not (every := set().union(*nodes.values())):
        return [list(nodes)]
    sets = {frozenset(name for name in nodes if node in nodes[name]) for node in every}
    return sorted(sorted(each) for each in sets if not any(each < other for other in sets))


def _csidrivers(daemonset: DaemonSet, inventory: Inventory) -> list[Field]:
    """The CSIDrivers that it names, and those that nobody has and whose names are like its own.

    One that is like no driver is left from an uninstall.
    """
    if not (plugin := daemonset.plugin):
        return []
    stated = plugin.stated_names
    others = {name for _, p in inventory.plugin_daemonsets() for name in p.stated_names}

    def is_misnamed(name: str) -> bool:
        is_free = name not in others and not inventory.nodes_with["CSI"][name]
        return is_free and any(
            get_close_matches(w, plugin.words, 1, 0.8) for w in words_in(name)[:1]
        )

    return [
        document(f"CSIDriver/{name}", "storage.k8s.io/v1", {"metadata": {"name": name}})
        for name in sorted(inventory.cluster.attaches)
        if name in stated or is_misnamed(name)
    ]


def _nodes_of(daemonset: DaemonSet, inventory: Inventory) -> set[str]:
    return {
        node.name
        for node in inventory.cluster.nodes.values()
        if node.state not in ("virtual", "unknown")
        and not (node.is_windows or daemonset.placement.obstacle(node))
    }
