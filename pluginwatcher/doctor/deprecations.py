"""Deprecated and half-migrated API that bears on a node's plugins."""

from collections.abc import Iterator

from pluginwatcher.doctor.cluster import Cluster
from pluginwatcher.kube.objects import MIGRATED, MIGRATED_PLUGINS, at
from pluginwatcher.kube.settings import ATTACH, is_cordon_taint
from pluginwatcher.rules import Finding, finding
from pluginwatcher.text import quote, quote_all

_PROVISIONER = "volume.kubernetes.io/storage-provisioner"
_BETA_PROVISIONER = "volume.beta.kubernetes.io/storage-provisioner"


def node_deprecations(cluster: Cluster) -> Iterator[Finding]:
    node, subject = cluster.node, f"Node/{cluster.node_name}"
    if not node:
        return
    # The controller looks only for the key. With no CSIDriver object, a driver needs attaching.
    if ATTACH not in at(node, "metadata", "annotations"):
        drivers = {name: cluster.csidrivers.get(name, {}) for name in cluster.published}
        needy = [
            n
            for n, d in drivers.items()
            if d is not None and at(d, "spec").get("attachRequired", True)
        ]
        if needy:
            message = f"it lacks {ATTACH}, so nothing attaches the volumes of {quote_all(needy)}"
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


def storage_deprecations(cluster: Cluster) -> Iterator[Finding]:
    for claim in cluster.claims:
        metadata = claim["metadata"]
        subject = f"PersistentVolumeClaim/{metadata['namespace']}/{metadata['name']}"
        current, beta = map(at(metadata, "annotations").get, (_PROVISIONER, _BETA_PROVISIONER))
        if beta is not None and current is None:
            message = f"it has only the beta key ({quote(beta)}), which readers still fall back to"
            yield finding("beta-provisioner-annotation", subject, message, "info")
        elif beta is not None and beta != current:
            message = (
                f"the current key says {quote(current)} and wins; the beta key says {quote(beta)}"
            )
            yield finding("beta-provisioner-annotation", subject, message)
    migrated = at(cluster.csinode, "metadata", "annotations").get(MIGRATED, "").split(",")
    for plugin, (field, driver) in MIGRATED_PLUGINS.items():
        if plugin in migrated and driver not in cluster.published:
            for volume in cluster.volumes:
                if field in volume["spec"]:
                    message = f"this node hands {plugin} to {driver}, which is not registered here"
                    subject = f"PersistentVolume/{volume['metadata']['name']}"
                    yield finding("migrated-driver-missing", subject, message)
