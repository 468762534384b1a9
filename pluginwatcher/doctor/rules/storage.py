"""The rules about PersistentVolumeClaims and their volumes."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from pluginwatcher.doctor.evidence.cluster import ClaimGroup, ClusterObjects, InTreeGroup
from pluginwatcher.doctor.evidence.nodes import NodeSummary
from pluginwatcher.doctor.rules.placement import NodeConstraints, is_control_plane
from pluginwatcher.doctor.rules.problems import NodeProblem, NodeProblems
from pluginwatcher.kube.objects import BETA_PROVISIONER, MIGRATED_PLUGINS
from pluginwatcher.model.rules import Severity, finding
from pluginwatcher.model.text import quote, some_of


def storage_problems(cluster: ClusterObjects) -> NodeProblems:
    yield from map(_annotations, cluster.claims)
    for plugin, (_, driver) in MIGRATED_PLUGINS.items():
        if not (groups := [each for each in cluster.in_tree_volumes if each.plugin == plugin]):
            continue
        unserved = list(_unserved(cluster, plugin, driver))
        reach: dict[str, list[InTreeGroup]] = defaultdict(list)
        for group in groups:
            placement = NodeConstraints.of_volume(group.affinity)
            for node in filter(placement.selects, unserved):
                reach[node.name].append(group)
        reached = {id(group) for own in reach.values() for group in own}
        subject = _named("PersistentVolume", [each for each in groups if id(each) in reached])
        message = f"the kubelet hands {plugin} to {driver}, which is not registered"
        found = finding("migrated-driver-missing", subject, message)
        yield from (NodeProblem(found, name) for name in reach)


def _annotations(group: ClaimGroup) -> NodeProblem:
    beta = quote(group.beta_provisioner)
    severity: Severity | None = None
    if group.provisioner is None:
        message, severity = (
            f"only the deprecated annotation {BETA_PROVISIONER} names {beta}",
            "info",
        )
    else:
        current = quote(group.provisioner)
        message = f"the current key says {current} and wins; the beta key says {beta}"
    subject = _named("PersistentVolumeClaim", [group])
    return NodeProblem(finding("beta-provisioner-annotation", subject, message, severity))


def _named(kind: str, groups: Sequence[ClaimGroup | InTreeGroup]) -> str:
    names = [f"{kind}/{name}" for each in groups for name in each.names]
    return some_of(names, total=sum(each.count for each in groups))


def _unserved(cluster: ClusterObjects, plugin: str, driver: str) -> Iterator[NodeSummary]:
    """The nodes that could get the pods of an in-tree plugin's volumes, and lack its driver."""
    for name, csinode in cluster.csinodes.items():
        node = cluster.nodes.get(name)
        if not node or node.state != "ready" or node.is_windows or is_control_plane(node):
            continue
        if plugin in csinode.migrated.split(",") and driver not in csinode.node_ids:
            yield node
