"""Tells from a Node and its Lease alone whether a kubelet or another pluginwatcher uses it.

A kubelet leaves traces, such as a Lease and heartbeats, and a running one keeps adding new ones.
Their times come from the kubelet's clock, so they are compared only with their earlier values. A
pluginwatcher has no Lease, which would need more rights. It names itself in the publisher
annotation.
"""

import json
from dataclasses import dataclass

from pluginwatcher.model.objects import Object, at

PUBLISHER = "pluginwatcher/publisher"
"""Names the pluginwatcher that writes the Node.

Later versions read it too, so keep the format that docs/daemon.md gives.
"""

_STATUS = "status"
_MACHINE_INFO = ("bootID", "machineID", "systemUUID", "containerRuntimeVersion")


@dataclass(frozen=True)
class Holders:
    kubelet: bool
    """A kubelet has written the Node, and we have not taken it over since."""
    other_pluginwatcher: bool
    """The publisher annotation names another host or root. That process may have stopped."""


def holders_of(node: Object, lease: Object, location: str) -> Holders:
    """`location` is the caller's HOST:ROOT. Pass an empty dict for a missing Node or Lease."""
    publisher, traces = publisher_of(node), kubelet_traces(node, lease)
    is_ours = publisher.get("place") == location
    if is_ours and isinstance(taken_over := publisher.get("stoppedKubelet"), list):
        # The status has no time in it, so it cannot show that a kubelet has written since.
        traces = {each for each in traces if each not in (_STATUS, *taken_over)}
    return Holders(kubelet=bool(traces), other_pluginwatcher=bool(publisher) and not is_ours)


def publisher_of(node: Object) -> Object:
    """The decoded publisher annotation, or an empty dict if it is missing or damaged."""
    try:
        publisher = json.loads(at(node, "metadata", "annotations", PUBLISHER) or "{}")
    except (ValueError, RecursionError):
        return {}
    return publisher if isinstance(publisher, dict) else {}


def kubelet_traces(node: Object, lease: Object) -> set[str]:
    """One string for each thing that a kubelet has written, and that pluginwatcher never writes.

    The publisher annotation stores these strings, so their spelling must not change.
    """
    writes = at(node, "metadata", "managedFields")
    traces = {f"write {each.get('time')}" for each in writes if each.get("manager") == "kubelet"}
    if lease:
        traces.add(f"lease {lease['metadata']['uid']} {at(lease, 'spec').get('renewTime')}")
    # A kubelet that is built into another program, as in k3s, writes under that program's name.
    info = at(node, "status", "nodeInfo")
    port = at(node, "status", "daemonEndpoints", "kubeletEndpoint", "Port")
    if port or any(map(info.get, _MACHINE_INFO)):
        traces.add(_STATUS)
    return traces | {
        f"heartbeat {each.get('lastHeartbeatTime')}"
        for each in at(node, "status", "conditions")
        if each["type"] == "Ready"
        and (
            info.get("bootID") or port or each.get("reason") in ("KubeletReady", "KubeletNotReady")
        )
    }
