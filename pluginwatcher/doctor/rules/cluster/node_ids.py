"""The rule that no two nodes have one ID for a CSI driver."""

from collections import defaultdict

from pluginwatcher.doctor.evidence.cluster import ClusterObjects
from pluginwatcher.doctor.rules.problems import NodeProblem, NodeProblems
from pluginwatcher.model.rules import finding
from pluginwatcher.model.text import quote, some_of


def shared_node_ids(cluster: ClusterObjects) -> NodeProblems:
    users = defaultdict(list)
    for name, node in sorted(cluster.nodes.items()):
        if node.state not in ("leaving", "virtual"):
            for driver, node_id in cluster.drivers_on(name).items():
                users[driver, node_id].append(name)
    for (driver, node_id), names in users.items():
        if len(names) == 1:
            continue
        message = "the driver gives several nodes one node ID"
        attaches = "CSIDrivers" in cluster.read and cluster.attaches.get(driver, True)
        if attaches:
            message += ", so it attaches volumes to the wrong machine"
        elif "CSIDrivers" in cluster.read:
            message += ". It attaches no volumes, but the CSI specification wants a unique ID"
        else:
            message += ". Whether it attaches volumes is unknown"
        found = finding("node-id-shared", driver, message, None if attaches else "warning")
        detail = f"{quote(node_id)} is the ID of {some_of(names)}"
        yield from (NodeProblem(found, name, detail) for name in names)
