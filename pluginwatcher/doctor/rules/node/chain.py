"""All that was found of one plugin, from its pod to its service socket."""

import re
from collections import defaultdict
from collections.abc import Hashable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

from pluginwatcher.doctor.evidence.machine import SeenSocket
from pluginwatcher.doctor.rules.node.view import NodeView
from pluginwatcher.model.plugin import DEVICE
from pluginwatcher.model.text import printable


@dataclass(frozen=True)
class PluginChain:
    """A field is None if it does not exist or was not found."""

    name: str | None
    type: str | None
    socket: SeenSocket | None = None
    endpoint: SeenSocket | None = None
    route: Literal["registry", "kubelet.sock"] = "registry"
    pid: int = 0
    """The process that listens on `socket`."""
    pod: str | None = None
    """As NAMESPACE/NAME, or its UID if that is all that we know."""
    container: str | None = None
    others: tuple["PluginChain", ...] = ()
    """The plugin's other instances, such as the socket that its last pod left."""

    @property
    def is_live(self) -> bool:
        return bool(self.socket and self.socket.is_live)

    @property
    def may_be_live(self) -> bool:
        return bool(self.socket and self.socket.may_be_live)

    @property
    def has_process(self) -> bool:
        """Whether anything of the plugin may still listen, even on a socket that has no file."""
        endpoint = self.endpoint and (self.endpoint.may_be_live or self.endpoint.pid)
        return bool(self.may_be_live or self.pid or endpoint)

    @property
    def may_be_unnamed_registrar(self) -> bool:
        """Whether this nameless, live socket could be any driver's registration socket.

        A kubelet stays connected to a device plugin, but never to a registration socket.
        """
        is_service = self.type == DEVICE or (
            self.socket and self.socket.connections and not self.type
        )
        return self.may_be_live and not (self.name or is_service)

    @cached_property
    def subjects(self) -> frozenset[str]:
        """The subjects that a finding about this plugin may have: its name, its pod or a path."""
        paths = (each.path for each in (self.socket, self.endpoint) if each)
        own = frozenset(printable(each) for each in (self.name, self.pod, *paths) if each)
        return own.union(*(each.subjects for each in self.others))

    def subjects_on(self, node: NodeView) -> frozenset[str]:
        """Its subjects, with the kubelet's own socket if it registers through that."""
        if self.route != "kubelet.sock":
            return self.subjects
        return self.subjects | {printable(node.machine.kubelet.socket.path)}


def one_for_each_plugin(chains: list[PluginChain], node: NodeView) -> list[PluginChain]:
    """Join the instances of each plugin. The one that is nearest to working stands for them all."""
    ordered = sorted(chains, key=_nearness_to_working, reverse=True)
    types = {each.name: each.type for each in reversed(ordered) if each.type}

    def workload(chain: PluginChain) -> str | None:
        pod = node.pod(chain.pod)
        return pod.plugin.workload if pod else chain.pod

    def own_key(chain: PluginChain) -> Hashable:
        if chain.name:
            return chain.name, chain.type or types.get(chain.name)
        return chain.socket.path if chain.socket else workload(chain)

    def family(chain: PluginChain) -> str | None:
        """Many plugins put a time or a PID in their socket's name."""
        return re.sub(r"[0-9]+", "", chain.socket.path) if chain.socket else None

    heads = [each for each in reversed(ordered) if each.name or each.has_process]
    by_workload = {workload(each): own_key(each) for each in heads if each.pod}
    by_family = {family(each): own_key(each) for each in heads if each.has_process and each.socket}

    def key(chain: PluginChain) -> Hashable:
        if chain.name or chain.has_process:
            return own_key(chain)
        return by_workload.get(workload(chain)) or by_family.get(family(chain)) or own_key(chain)

    groups: dict[Hashable, list[PluginChain]] = defaultdict(list)
    for each in chains:
        groups[key(each)].append(each)
    joined = (sorted(group, key=_nearness_to_working, reverse=True) for group in groups.values())
    return [replace(first, others=tuple(rest)) if rest else first for first, *rest in joined]


def _nearness_to_working(chain: PluginChain) -> tuple[bool, bool, bool, bool, bool, float]:
    socket, endpoint = chain.socket, chain.endpoint
    return (
        chain.is_live,
        bool(endpoint and endpoint.is_live),
        bool(endpoint and endpoint.connections),
        chain.has_process,
        bool(chain.name),
        (socket and socket.modified) or 0,
    )
