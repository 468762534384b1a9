"""What `doctor` was asked to judge on one node, and could not. Any of these prevents exit 0.

Each entry names what is missing, and says in brackets how to supply it. Missing logs or pods only
hide a fault's cause, so they are just `unknown` findings.
"""

from collections.abc import Iterator

from pluginwatcher.doctor.rules.node.chain import PluginChain
from pluginwatcher.doctor.rules.node.object_rules import unread_objects
from pluginwatcher.doctor.rules.node.view import NodeView
from pluginwatcher.model.plugin import DRA
from pluginwatcher.model.rules import Finding
from pluginwatcher.model.text import printable, some_of


def not_judged(chains: list[PluginChain], node: NodeView, expected: list[Finding]) -> Iterator[str]:
    evidence, scan = node.evidence, node.sockets
    sockets = [*scan.registry, *scan.devices, *(each.endpoint for each in chains if each.endpoint)]
    if paths := [*scan.unlisted, *(each.path for each in sockets if each.reach == "denied")]:
        yield f"{printable(some_of(list(dict.fromkeys(paths))))} (run as root)"
    yield from (f"--expect {e.subject} ({e.message})" for e in expected if e.rule == "unknown")
    if evidence.cluster.server:
        needs_slices = any(each.may_be_live and each.type in (DRA, None) for each in chains)
        yield from unread_objects(evidence.cluster, node.objects.name, needs_slices=needs_slices)
        return
    # A plugin that the kubelet has refused may go on listening, so a socket proves nothing.
    told = {each.subject for each in expected}
    asked = [f"--expect {name}" for name in map(printable, evidence.expect) if name not in told]
    for option in (*asked, *["--claims"] * evidence.needs_claims):
        yield f"{option} (give --kubeconfig or --in-cluster)"
