"""The rules for a Node's deprecated fields and settings that affect its plugins."""

from collections.abc import Iterator

from pluginwatcher.doctor.cluster import NodeObjects
from pluginwatcher.kube.settings import ATTACH, is_cordon_taint
from pluginwatcher.model.objects import at
from pluginwatcher.model.rules import Finding, finding
from pluginwatcher.model.text import quote, quote_all


def node_deprecations(cluster: NodeObjects) -> Iterator[Finding]:
    node, subject = cluster.node, f"Node/{cluster.node_name}"
    if not node:
        return
    # The attach/detach controller only checks that the annotation exists. A driver with no
    # CSIDriver object needs attaching.
    if ATTACH not in at(node, "metadata", "annotations"):
        drivers = {name: cluster.csidrivers.get(name, {}) for name in cluster.published}
        lacking = [
            n
            for n, d in drivers.items()
            if d is not None and at(d, "spec").get("attachRequired", True)
        ]
        if lacking:
            message = f"it lacks {ATTACH}, so nothing attaches the volumes of {quote_all(lacking)}"
            yield finding("kubelet-attach-detach", subject, message)
    if version := at(node, "status", "nodeInfo", "kubeProxyVersion"):
        message = f"kubeProxyVersion is {quote(version)}: the kubelet's version, never kube-proxy's"
        yield finding("kube-proxy-version", subject, message)
    is_cordoned = bool(at(node, "spec", "unschedulable"))
    if is_cordoned != any(map(is_cordon_taint, at(node, "spec", "taints"))):
        message = (
            "spec.unschedulable is true, but the taint is missing"
            if is_cordoned
            else "it has the taint without spec.unschedulable, so the controller will remove it"
        )
        yield finding("cordon-mismatch", subject, message)
