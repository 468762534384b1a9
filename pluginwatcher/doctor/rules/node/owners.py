"""Ties each socket and each name to its pod. No pod is chosen just for being the last one left."""

import json
import os
from collections.abc import Iterable
from dataclasses import replace
from pathlib import PurePath

from pluginwatcher.doctor.rules.node import names
from pluginwatcher.doctor.rules.node.chain import PluginChain
from pluginwatcher.doctor.rules.node.view import NodeView
from pluginwatcher.doctor.rules.plugins import image_path, words_in
from pluginwatcher.doctor.rules.pods import PodSummary
from pluginwatcher.model.plugin import DEVICE

_VAGUE_WORDS = {
    *("example", "gpu", "gpus", "vgpu", "npu", "tpu", "fpga", "nic", "resource"),
    *("sock", "reg", "registrar", "kubelet", "api", "grpc", "server"),
}
"""The names of many vendors' plugins have these."""


def with_pods(chains: list[PluginChain], node: NodeView) -> list[PluginChain]:
    traced = [_by_process(each, node) for each in chains]
    busy = {each.pod for each in traced if each}
    return [
        _with_stated_name(found or _by_spec(chain, node, busy) or chain, node)
        for chain, found in zip(chains, traced, strict=True)
    ]


def _with_stated_name(chain: PluginChain, node: NodeView) -> PluginChain:
    """A driver with no registration socket is called after its folder, unless its pod says more."""
    pod = node.pod(chain.pod)
    if not pod or chain.socket or chain.name in node.objects.published:
        return chain
    stated = (each[0] for each in pod.plugin.names if chain.name in each)
    return replace(chain, name=next((each for each in stated if "." in each), chain.name))


def with_names(
    chains: list[PluginChain], wanted: Iterable[str], node: NodeView
) -> list[PluginChain]:
    """Give each of these names to the pod that has no socket and is evidently that plugin's."""
    busy = {each.pod for each in chains if each.has_process}
    for name in dict.fromkeys(wanted):
        pod = pod_of(name, node, busy) if all(each.name != name for each in chains) else None
        own = [each for each in chains if pod and each.pod == str(pod) and not each.has_process]
        if own and not own[0].name:
            chains = [replace(each, name=name) if each is own[0] else each for each in chains]
        elif own:
            chains = [*chains, PluginChain(name, own[0].type, pod=own[0].pod)]
    return chains


def chain_of(pod: PodSummary) -> PluginChain:
    """The chain of a pod to which no socket was traced."""
    return PluginChain(None, pod.roles.sure_type, pod=str(pod), container=_container(pod))


def _by_process(chain: PluginChain, node: NodeView) -> PluginChain | None:
    pid = chain.pid or (chain.endpoint.pid if chain.endpoint else 0)
    if not (trace := node.process(pid).pod):
        return None
    for pod in node.objects.pods:
        if trace.uid in (pod.seen.uid, pod.seen.uid_on_node):
            own = (e.name for e in pod.seen.containers if e.id and e.id == trace.container_id)
            # The process behind an endpoint is the driver's, which may not be what registers it.
            container = (trace.container or next(own, None)) if chain.pid else _container(pod)
            return replace(chain, pod=str(pod), container=container)
    # A whole node may run in some other cluster's pod, which is not the plugin's.
    if not trace.name and (node.objects.pods or trace.holds_node):
        return None
    container = trace.container if chain.pid else ""
    return replace(chain, pod=trace.name or trace.uid, container=container or None)


def _by_spec(chain: PluginChain, node: NodeView, busy: set[str | None]) -> PluginChain | None:
    """Find the pod whose UID is in the socket's name, or whose spec or log has the plugin's."""
    name, socket = chain.name or "", chain.socket.path if chain.socket else ""
    pods = [each for each in node.objects.pods if may_be_of_type(each, chain.type)]
    folders = {name, chain.endpoint.folder if chain.endpoint else name}
    file = os.path.basename(socket)
    pod = (
        _only(each for each in pods if names.is_made_from(socket, name, each.seen.uid))
        or _only(each for each in pods if chain.type != DEVICE and _folders(each) & folders)
        or (pod_of(name, node, busy, chain.type) if name else None)
        or _only(e for e in pods if not name and str(e) not in busy and _is_named_after(e, file))
    )
    return replace(chain, pod=str(pod), container=_container(pod)) if pod else None


def pod_of(
    name: str, node: NodeView, busy: Iterable[str | None] = (), type_: str | None = None
) -> PodSummary | None:
    """The pod that is evidently this driver's or this resource's.

    A likeness of names does not count for the `busy` pods, which are known to serve other plugins.
    """
    pods = [
        each
        for each in node.objects.pods
        if may_be_of_type(each, DEVICE if "/" in name else type_)
        and ("/" in name or each.roles.sure_type != DEVICE)
    ]
    logged = {key.rpartition("/")[0] for key, has in node.machine.mentions.items() if name in has}
    # A pod that states the name of its driver is not some other driver's.
    unnamed = [each for each in pods if str(each) not in busy and not each.plugin.full_names]
    parts, listed = name.split("/"), node.objects.resources
    # A vendor's word is no evidence of a name that the Node lacks, if it has another of theirs.
    if name not in listed and any(each.startswith(f"{parts[0]}/") for each in listed):
        parts = parts[1:] or parts
    return (
        _only(each for each in pods if name in each.plugin.stated_names or name in _folders(each))
        or _only(each for each in pods if names.mentions(_settings(each), name))
        or _only(each for each in pods if str(each) in logged)
        or _only(e for e in unnamed if any(_is_named_after(e, part) for part in parts))
    )


def may_be_of_type(pod: PodSummary, type_: str | None) -> bool:
    """A pod that only mounts a driver's folder may be that of a CSI or a DRA driver."""
    if type_ == DEVICE:
        return bool(pod.roles.type) and pod.roles.sure_type in (DEVICE, None)
    return not type_ or pod.roles.sure_type in (type_, None)


def _only(pods: Iterable[PodSummary]) -> PodSummary | None:
    """The pod, if all are of one workload. Of those, one that runs is the likeliest."""
    found = sorted(pods, key=lambda each: each.state != "running")
    return found[0] if len({each.plugin.workload for each in found}) == 1 else None


def _folders(pod: PodSummary) -> set[str]:
    paths = map(PurePath, pod.roles.directories)
    return {path.name for path in paths if path.parent.name == "plugins"}


def _settings(pod: PodSummary) -> str:
    containers = pod.roles.running
    return json.dumps([[each.command, each.args, list(each.env.values())] for each in containers])


def _is_named_after(pod: PodSummary, name: str) -> bool:
    """Whether its own name or its images' have every distinctive word of this name."""
    wanted = {each for each in words_in(name) if not each.isdecimal()} - _VAGUE_WORDS
    # A sidecar says nothing of the plugin's vendor.
    images = (image_path(each.image) for each in pod.roles.possible_drivers)
    own = words_in(
        " ".join([pod.plugin.workload.rpartition("/")[2], *images, *pod.plugin.stated_names])
    )
    return bool(wanted) and wanted <= set(own)


def _container(pod: PodSummary) -> str | None:
    """The container that has failed, or else the one that can make a registration socket."""
    if pod.blocked or pod.loops:
        failing = [pod.blocked.name] if pod.blocked else [each.container for each in pod.loops]
        return failing[0] if len(failing) == 1 else None
    able = pod.roles.registering
    return able[0].name if len(able) == 1 else None
