"""The five links between the kubelet and a plugin's API objects, and which of them is broken."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Literal

from pluginwatcher.doctor import kubelet
from pluginwatcher.doctor.cluster import NodeObjects
from pluginwatcher.doctor.kubelet import KubeletStatus
from pluginwatcher.doctor.registry import SeenSocket
from pluginwatcher.model.objects import at
from pluginwatcher.model.plugin import CSI, DEVICE, DRA
from pluginwatcher.model.rules import Finding
from pluginwatcher.model.text import printable

LinkState = Literal["ok", "broken", "unknown"]

_LINK_OF_RULE = {
    **dict.fromkeys(("kubelet-down", "kubelet-socket-dead"), "kubelet"),
    **dict.fromkeys(("crash-looping", "pod-not-running"), "pod"),
    **dict.fromkeys(("endpoint-dead", "endpoint-missing", "endpoint-shared"), "endpoint"),
    **dict.fromkeys(("endpoint-not-a-path", "driver-renamed"), "endpoint"),
    **dict.fromkeys(("not-published", "not-registered", "ghost-driver"), "api"),
    **dict.fromkeys(("no-slices", "no-devices", "nothing-allocatable"), "api"),
}
"""Every other rule about a plugin concerns its registration socket."""
_BREAKING_WARNINGS = ("no-slices", "no-devices", "not-published")


@dataclass(frozen=True)
class PluginChain:
    """All that we found of one plugin. A field is None if it does not exist or was not found."""

    name: str | None
    type: str | None
    socket: SeenSocket | None = None
    endpoint: SeenSocket | None = None
    route: Literal["registry", "kubelet.sock"] = "registry"
    pid: int = 0
    pod: str | None = None
    """As NAMESPACE/NAME, or its UID if that is all that we know."""
    container: str | None = None

    @property
    def is_live(self) -> bool:
        return bool(self.socket and self.socket.is_live)

    @property
    def may_be_live(self) -> bool:
        return bool(self.socket and self.socket.may_be_live)

    @property
    def may_be_unnamed_registrar(self) -> bool:
        """Whether this nameless, live socket could be any driver's registration socket.

        A kubelet stays connected to a device plugin, but never to a registration socket.
        """
        is_service = self.type == DEVICE or (
            self.socket and self.socket.connections and not self.type
        )
        return self.may_be_live and not (self.name or is_service)

    @property
    def subjects(self) -> set[str]:
        """The subjects that a finding about this plugin may have: its name, its pod or a path."""
        paths = (each.path for each in (self.socket, self.endpoint) if each)
        return {printable(each) for each in (self.name, self.pod, *paths) if each}


def row(
    chain: PluginChain, node: KubeletStatus, cluster: NodeObjects, findings: Iterable[Finding]
) -> dict[str, Any]:
    """The plugin as the JSON report gives it."""
    subjects = chain.subjects | {kubelet.SUBJECT}
    if chain.route == "kubelet.sock":
        subjects.add(printable(str(node.layout.kubelet_socket)))
    own = [
        each for each in findings if each.subject in subjects and each.rule != "expected-missing"
    ]
    breaks = [each for each in own if each.severity == "error" or each.rule in _BREAKING_WARNINGS]
    is_faulted = any(each.severity != "info" for each in own)
    links = []
    for link, (state, detail) in _observed(chain, node, cluster).items():
        rules = [each.rule for each in breaks if _LINK_OF_RULE.get(each.rule, "socket") == link]
        state = "broken" if rules else "unknown" if state == "broken" and not is_faulted else state
        links.append({"link": link, "state": state, "detail": printable(detail), "rules": rules})
    texts = {
        "name": chain.name,
        "type": chain.type,
        "endpoint": chain.endpoint and chain.endpoint.path,
        "pod": chain.pod,
        "container": chain.container,
    }
    return {key: printable(text) if text else None for key, text in texts.items()} | {
        "socket": printable(chain.socket.path) if chain.socket else "",
        "reach": chain.socket.knock.reach if chain.socket else "missing",
        "in_csinode": None if cluster.csinode is None else chain.name in cluster.published,
        "route": chain.route,
        "pid": chain.pid or None,
        "chain": links,
        "broken_at": next((each["link"] for each in links if each["state"] == "broken"), None),
        "has_error": any(each.severity == "error" for each in own),
    }


def _observed(
    chain: PluginChain, node: KubeletStatus, cluster: NodeObjects
) -> dict[str, tuple[LinkState, str]]:
    owner = [chain.pod, chain.container and f"container {chain.container}"]
    owner += [f"pid {chain.pid}"] if chain.pid else []
    return {
        "kubelet": ("ok" if node.is_up else "unknown", node.evidence),
        "pod": (
            "ok" if chain.pod and cluster.pods is not None else "unknown",
            ", ".join(filter(None, owner)) or "not found",
        ),
        "socket": _reach(chain.socket) if chain.socket else ("broken", "there is none"),
        "endpoint": _reach(chain.endpoint) if chain.endpoint else ("unknown", "not found"),
        "api": _api_link(chain, cluster),
    }


def _reach(socket: SeenSocket) -> tuple[LinkState, str]:
    reach = socket.knock.reach
    state: LinkState = (
        "ok" if reach == "listening" else "unknown" if socket.is_unclear else "broken"
    )
    return state, f"{socket.path}: {reach}"


def _api_link(chain: PluginChain, cluster: NodeObjects) -> tuple[LinkState, str]:
    if not (chain.name and chain.type):
        return "unknown", "we do not know its name and type"
    if chain.type == CSI and cluster.csinode is not None:
        if chain.name in cluster.published:
            return "ok", "in the CSINode"
        return "broken", "not in the CSINode"
    if chain.type == DRA and cluster.dra_drivers is not None:
        if chain.name in cluster.dra_drivers or cluster.has_shared_pool.get(chain.name):
            return "ok", "it has ResourceSlices"
        return "broken", "no ResourceSlice"
    if chain.type == DEVICE and cluster.node:
        count = at(cluster.node, "status", "allocatable").get(chain.name, "0")
        return "broken" if count == "0" else "ok", f"{count} allocatable"
    return "unknown", "not read"
