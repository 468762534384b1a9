"""What `doctor --all-nodes` was asked to judge, and could not. Any of these prevents exit 0.

Each entry names what is missing, and says in brackets how to supply it. Missing logs and events
only hide a cause, and a starting pod can be judged soon, so those are just `unknown` findings.
"""

from collections.abc import Iterator, Sequence

from pluginwatcher.doctor.rules.cluster.inventory import Inventory
from pluginwatcher.model.rules import Finding
from pluginwatcher.model.text import printable


def not_judged(inventory: Inventory, findings: Sequence[Finding], claims: bool) -> Iterator[str]:
    cluster, expect, needed = inventory.cluster, inventory.expect, {"Nodes"}
    if claims:
        needed |= {"PersistentVolumeClaims", "PersistentVolumes"}
    if not expect:
        # With no names given, the workloads say what each node should have.
        needed |= {"DaemonSets", "Pods", "CSINodes"}
        if any(pod.plugin.type == "DRA" for pod in inventory.pods):
            needed.add("ResourceSlices")
    if unread := sorted(needed - cluster.read):
        yield f"{', '.join(unread)} (grant the right to list them in the whole cluster)"
    if "Nodes" in cluster.read and not inventory.ready_nodes:
        yield "any plugin (no node is ready: check the context, or wait for a node)"
    names = set(map(printable, expect))
    for each in findings:
        if each.rule == "unknown" and each.subject in names:
            yield f"--expect {each.subject} ({each.message})"
