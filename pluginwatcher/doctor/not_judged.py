"""What `doctor` was asked to judge on one node, and could not. Any of these prevents exit 0.

Each entry names what is missing, and says in brackets how to supply it. Missing logs or pods only
hide a fault's cause, so they are just `unknown` findings.
"""

from collections.abc import Iterator

from pluginwatcher.doctor.chain import PluginChain
from pluginwatcher.doctor.cluster import NodeObjects
from pluginwatcher.doctor.registry import SocketScan
from pluginwatcher.model.plugin import DRA
from pluginwatcher.model.rules import Finding
from pluginwatcher.model.text import some_of


def unreadable_files(registry: SocketScan, chains: list[PluginChain]) -> Iterator[str]:
    paths = [each.subject for each in registry.gaps + registry.unlisted if each.rule == "unknown"]
    endpoints = [each.endpoint for each in chains if each.endpoint]
    sockets = [*registry.sockets, *registry.devices, *endpoints]
    paths += [each.path for each in sockets if each.knock.reach == "denied"]
    if paths:
        yield f"{some_of(list(dict.fromkeys(paths)))} (run as root)"


def unread_objects(cluster: NodeObjects, chains: list[PluginChain]) -> Iterator[str]:
    # Where DRA is off, a kubelet's own credentials may not list slices, and no plugin needs them.
    needs_slices = any(each.may_be_live and each.type in (DRA, None) for each in chains)
    unread = [
        gap.subject
        for gap in cluster.gaps
        if gap.severity != "info" and (needs_slices or gap.subject != "ResourceSlices")
    ]
    if unread:
        remedy = "give credentials that may read them, for an API server that answers"
        yield f"{some_of(unread)} ({remedy})"


def undecided_names(expectations: list[Finding]) -> Iterator[str]:
    for each in expectations:
        if each.rule == "unknown":
            yield f"--expect {each.subject} ({each.message})"
