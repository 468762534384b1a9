"""The links from the container runtime to the pods that use a plugin, and which is broken."""

from collections.abc import Sequence
from typing import Any

from pluginwatcher.doctor.evidence import Evidence
from pluginwatcher.doctor.evidence.machine import SeenSocket
from pluginwatcher.doctor.rules.groups import (
    NO_ENDPOINT,
    NODE_DOWN,
    NOTHING_OFFERED,
    POD_DOWN,
    POD_UNSERVED,
    POD_WAITING,
    UNREGISTERED,
)
from pluginwatcher.doctor.rules.node.chain import PluginChain
from pluginwatcher.doctor.rules.node.runtime import LinkState, runtime_link
from pluginwatcher.doctor.rules.node.view import NodeView
from pluginwatcher.doctor.rules.node.volumes import are_volumes_known
from pluginwatcher.doctor.rules.troubles import (
    UNNAMED_CSI,
    UNNAMED_DRA,
    csi_drivers,
    dra_drivers,
)
from pluginwatcher.model.plugin import CSI, DEVICE, DRA
from pluginwatcher.model.rules import Finding
from pluginwatcher.model.text import printable

NODE_RULES = (*NODE_DOWN, "node-not-ready")
"""The rules that concern every plugin of the node."""
BREAKING_WARNINGS = ("no-slices", "no-devices", "not-published", *POD_UNSERVED)
"""A finding of these rules means that the plugin cannot be used, even if it is only a warning."""

_LINK_OF_RULE = {
    "runtime-down": "runtime",
    "node-not-ready": "node",
    **dict.fromkeys(("kubelet-down", "kubelet-socket-dead"), "kubelet"),
    **dict.fromkeys(POD_DOWN, "pod"),
    **dict.fromkeys((*NO_ENDPOINT, "endpoint-shared"), "endpoint"),
    **dict.fromkeys(("endpoint-not-a-path", "driver-renamed"), "endpoint"),
    **dict.fromkeys((*UNREGISTERED, *NOTHING_OFFERED, "ghost-driver"), "api"),
    **dict.fromkeys((*POD_UNSERVED, "volume-not-mounted"), "pods"),
}
"""Every other rule about a plugin concerns its registration socket."""


def row(chain: PluginChain, node: NodeView, findings: Sequence[Finding]) -> dict[str, Any]:
    """The plugin as the JSON report gives it."""
    subjects = chain.subjects_on(node)
    own = [
        each
        for each in findings
        if each.rule in NODE_RULES or (each.subject in subjects and each.rule != "expected-missing")
    ]
    faults = [each for each in own if each.severity != "info"]
    breaks = [each for each in faults if each.severity == "error" or each.rule in BREAKING_WARNINGS]
    links = []
    for link, (state, detail) in _observed(chain, node).items():
        rules = list(
            dict.fromkeys(e.rule for e in breaks if _LINK_OF_RULE.get(e.rule, "socket") == link)
        )
        if link == "pod" and rules and chain.pod:
            detail = chain.pod  # the container that has the socket need not be the one that fails
        elif rules == ["kubelet-socket-dead"]:
            detail = "the kubelet does not listen on device-plugins/kubelet.sock"
        elif link == "pods" and rules:
            detail = "not every pod that uses it is served"
        elif link == "pods" and any(_may_wait_for(chain, each) for each in findings):
            state, detail = "unknown", "a pod waits, perhaps for this plugin"
        elif link == "pods" and any(each.rule in NODE_RULES for each in own):
            state, detail = "unknown", "no pod starts on this node now"
        state = "broken" if rules else "unknown" if state == "broken" and not faults else state
        links.append({"link": link, "state": state, "detail": printable(detail), "rules": rules})
    texts = {
        "name": chain.name,
        "type": chain.type,
        "endpoint": chain.endpoint and chain.endpoint.path,
        "pod": chain.pod,
        "container": chain.container,
    }
    objects = node.objects
    return {key: printable(text) if text else None for key, text in texts.items()} | {
        "socket": printable(chain.socket.path) if chain.socket else "",
        "reach": chain.socket.reach if chain.socket else "missing",
        "in_csinode": chain.name in objects.published if objects.has_read("CSINodes") else None,
        "route": chain.route,
        "pid": chain.pid or None,
        "chain": links,
        "broken_at": next((each["link"] for each in links if each["state"] == "broken"), None),
        "has_error": any(each.severity == "error" for each in own),
    }


def is_serving_known(evidence: Evidence, plugin: str) -> bool:
    """Whether having no finding means that no pod waits for this driver or resource."""
    consumers = evidence.consumers
    may_wait = (
        pod.awaits_sandbox
        and {plugin, UNNAMED_CSI, UNNAMED_DRA} & {*csi_drivers(pod), *dra_drivers(pod)}
        for pod in consumers.pods
    )
    hides_volumes = not are_volumes_known(evidence) and any(
        plugin in each.node_ids for each in evidence.cluster.csinodes.values()
    )
    return consumers.is_read and not (consumers.left_out or hides_volumes or any(may_wait))


def _may_wait_for(chain: PluginChain, found: Finding) -> bool:
    """The subject has all of a pod's plugins if its error does not say which is at fault."""
    is_waiting = found.rule in POD_WAITING
    return is_waiting and chain.name in found.subject.split(", ")


def _observed(chain: PluginChain, node: NodeView) -> dict[str, tuple[LinkState, str]]:
    owner = [chain.pod, chain.container and f"container {chain.container}"]
    owner += [f"pid {chain.pid}"] if chain.pid else []
    is_served = chain.name and is_serving_known(node.evidence, chain.name)
    return {
        "runtime": runtime_link(node.evidence),
        "node": _node_link(node),
        "kubelet": ("ok" if node.kubelet.is_up else "unknown", node.kubelet.evidence),
        "pod": (
            "ok" if chain.pod and node.objects.has_read("Pods") else "unknown",
            ", ".join(filter(None, owner)) or "not found",
        ),
        "socket": _reach(chain.socket) if chain.socket else ("broken", "there is none"),
        "endpoint": _reach(chain.endpoint) if chain.endpoint else ("unknown", "not found"),
        "api": _api_link(chain, node),
        "pods": ("ok", "no pod is failing to use it") if is_served else ("unknown", "not known"),
    }


def _node_link(node: NodeView) -> tuple[LinkState, str]:
    if not (seen := node.objects.node):
        return "unknown", "there is no such Node" if node.objects.is_missing else "not read"
    if node.kubelet.state == "down" or seen.ready == "Unknown":
        return "unknown", "the Node's status is old"
    if seen.ready == "False":
        return "broken", f"not ready: {seen.condition}".removesuffix(": ")
    return ("ok", "Ready") if seen.ready else ("unknown", "the Node has no Ready condition")


def _reach(socket: SeenSocket) -> tuple[LinkState, str]:
    reach = socket.reach
    state: LinkState = (
        "ok" if reach == "listening" else "unknown" if socket.is_unclear else "broken"
    )
    return state, f"{socket.path}: {reach}"


def _api_link(chain: PluginChain, node: NodeView) -> tuple[LinkState, str]:
    objects = node.objects
    if not (chain.name and chain.type):
        return "unknown", "the plugin's name or type is not known"
    if chain.type == CSI and objects.has_read("CSINodes"):
        if chain.name in objects.published:
            return "ok", "in the CSINode"
        return "broken", "not in the CSINode"
    if chain.type == DRA and objects.has_read("ResourceSlices"):
        if objects.has_dra_devices(chain.name):
            return "ok", "in a ResourceSlice"
        return "broken", "no ResourceSlice with a device"
    if chain.type == DEVICE and objects.node:
        _, count = objects.resources.get(chain.name, (0, 0))
        return "ok" if count else "broken", f"{count} allocatable"
    return "unknown", "not read"
