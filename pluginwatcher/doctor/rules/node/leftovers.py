"""Turns the findings about what an uninstalled plugin has left behind into infos."""

from dataclasses import replace

from pluginwatcher.doctor.rules.groups import (
    POD_UNSERVED,
)
from pluginwatcher.doctor.rules.node.chain import PluginChain
from pluginwatcher.doctor.rules.node.owners import may_be_of_type, pod_of
from pluginwatcher.doctor.rules.node.view import NodeView
from pluginwatcher.doctor.rules.problems import with_sentence
from pluginwatcher.model.plugin import DEVICE
from pluginwatcher.model.rules import Finding

_LEFT_BEHIND = ("stale-socket", "endpoint-dead", "nothing-allocatable")
_WHY = "No pod of its plugin is on this node, so it seems to have been uninstalled"


def with_leftovers(
    found: list[Finding], chains: list[PluginChain], node: NodeView
) -> list[Finding]:
    objects = node.objects
    if not (objects.has_read("Pods") and objects.node and objects.csinode and node.kubelet.is_up):
        return found
    if node.sockets.unlisted:
        return found
    wanted = {*node.evidence.expect, *(e.subject for e in found if e.rule in POD_UNSERVED)}
    gone = {
        subject
        for each in (*chains, *_resources_of_nobody(chains, node))
        if _is_gone(each, node) and not _may_be_wanted(each, chains, wanted, node)
        for subject in each.subjects
    }
    return [
        replace(with_sentence(each, _WHY), severity="info")
        if each.rule in _LEFT_BEHIND and each.subject in gone and each.severity != "info"
        else each
        for each in found
    ]


def _resources_of_nobody(chains: list[PluginChain], node: NodeView) -> list[PluginChain]:
    """The resources that no nameless socket can serve, as each is needed for another resource.

    A resource needs a socket if it has healthy devices, or is evidently that of a socket's pod.
    """
    nameless = [e for e in chains if e.type == DEVICE and e.may_be_live and not e.name]
    pods, counts = {each.pod for each in nameless}, node.objects.resources
    owners = {name: pod_of(name, node) for name in counts.keys() - {e.name for e in chains}}
    served = {name for name, pod in owners.items() if counts[name][1] or (pod and str(pod) in pods)}
    if len(served) < len(nameless):
        return []
    return [PluginChain(name, DEVICE) for name, pod in owners.items() if not pod]


def _is_gone(chain: PluginChain, node: NodeView) -> bool:
    socket, objects = chain.socket, node.objects
    if chain.pod or chain.has_process or (socket and socket.reach == "timed out"):
        return False
    if chain.type == DEVICE:
        capacity, allocatable = objects.resources.get(chain.name or "", (0, 0))
        # A socket that is dead while the Node still counts its devices is of a recent crash.
        is_visible = node.machine.kubelet.has_device_directory
        return is_visible and not (allocatable or (socket and capacity))
    return chain.name not in {*objects.published, *objects.dra_drivers}


def _may_be_wanted(
    chain: PluginChain, chains: list[PluginChain], wanted: set[str], node: NodeView
) -> bool:
    """Whether somebody asks for the plugin, or a pod that serves nothing else may be its."""
    serving = {each.name for each in chains if each.may_be_live}
    lacking = {*wanted, *node.objects.published} - serving
    if chain.name in wanted or (lacking and not chain.name):
        return True
    busy = {each.pod for each in chains if each.has_process or (each.name and each.pod)}
    idle = (pod for pod in node.objects.pods if str(pod) not in busy and pod.roles.type)
    return any(may_be_of_type(pod, chain.type) for pod in idle)
