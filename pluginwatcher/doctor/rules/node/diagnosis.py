"""Applies every rule to one node's evidence."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import asdict, dataclass
from typing import Any

from pluginwatcher.doctor.evidence import Evidence
from pluginwatcher.doctor.rules.consumers import judge_consumers
from pluginwatcher.doctor.rules.groups import (
    POD_WAITING,
)
from pluginwatcher.doctor.rules.node.advice import with_advice_by_type
from pluginwatcher.doctor.rules.node.chain import PluginChain, one_for_each_plugin
from pluginwatcher.doctor.rules.node.devices import device_findings, with_device_plugins
from pluginwatcher.doctor.rules.node.drivers import DriverMatcher
from pluginwatcher.doctor.rules.node.effects import effects_by_cause, naming_effects
from pluginwatcher.doctor.rules.node.endpoints import endpoint_findings
from pluginwatcher.doctor.rules.node.expectations import expectations, with_required
from pluginwatcher.doctor.rules.node.explanations import (
    MAY_BE_REFUSED,
    log_keys,
    with_refusal_or_denial,
)
from pluginwatcher.doctor.rules.node.kubelet import kubelet_findings
from pluginwatcher.doctor.rules.node.leftovers import with_leftovers
from pluginwatcher.doctor.rules.node.links import row
from pluginwatcher.doctor.rules.node.not_judged import not_judged
from pluginwatcher.doctor.rules.node.object_rules import node_findings, unjudged_rules
from pluginwatcher.doctor.rules.node.owners import chain_of, with_names, with_pods
from pluginwatcher.doctor.rules.node.plugin_pods import (
    silent_pods,
    unfollowed_pods,
    with_wrong_roots,
)
from pluginwatcher.doctor.rules.node.registration import api_findings
from pluginwatcher.doctor.rules.node.runtime import runtime_findings
from pluginwatcher.doctor.rules.node.sockets import socket_findings
from pluginwatcher.doctor.rules.node.view import NodeView
from pluginwatcher.doctor.rules.node.volumes import volume_findings
from pluginwatcher.doctor.rules.pod_causes import mount_mistake
from pluginwatcher.doctor.rules.problems import with_sentence
from pluginwatcher.model.rules import Finding, finding
from pluginwatcher.model.text import printable
from pluginwatcher.report.findings import by_severity

THOROUGH_RULES = {"inotify-near-limit", "beta-provisioner-annotation", "migrated-driver-missing"}
"""The rules that are costly to judge and slow to change, which `monitor` checks less often."""

_INOTIFY_SHARE = 0.8


@dataclass(frozen=True)
class Diagnosis:
    node: NodeView
    findings: tuple[Finding, ...]
    chains: list[PluginChain]
    effects: Mapping[tuple[str, str], list[Finding]]
    """The findings that each finding explains and so replaces, by its rule and subject."""
    not_judged: tuple[str, ...]
    """What was asked for and could not be judged, each with the way to supply it."""

    @property
    def root_dir(self) -> str:
        return printable(self.node.machine.kubelet.root)

    @property
    def node_name(self) -> str:
        return printable(self.node.machine.node_name)

    @property
    def unjudged_rules(self) -> frozenset[str]:
        """The rules whose findings this diagnosis may have missed."""
        evidence = self.node.evidence
        skipped = THOROUGH_RULES if self.node.machine.inotify is None else set()
        if evidence.needs_claims and "PersistentVolumeClaims" not in evidence.cluster.read:
            skipped = skipped | {"beta-provisioner-annotation"}
        if evidence.cluster.server and not evidence.consumers.is_read:
            skipped = skipped | set(POD_WAITING)
        return unjudged_rules(evidence.cluster) | skipped

    @property
    def plugins(self) -> list[dict[str, Any]]:
        every = [each for found in self.findings for each in (found, *self._effects_of(found))]
        return [row(each, self.node, every) for each in self.chains]

    @property
    def resources(self) -> Mapping[str, tuple[int, int]]:
        return self.node.objects.resources

    def to_json(self) -> dict[str, Any]:
        objects, process = self.node.objects, self.node.machine.kubelet.process
        return {
            "schema": 1,
            "root_dir": self.root_dir,
            "node_name": self.node_name,
            "kubelet": {
                "state": self.node.kubelet.state,
                "pid": process and process.pid,
                "release": objects.release.version if objects.node else None,
            },
            "findings": list(map(self._as_json, self.findings)),
            "plugins": self.plugins,
        }

    def _effects_of(self, found: Finding) -> list[Finding]:
        return self.effects.get((found.rule, found.subject), [])

    def _as_json(self, found: Finding) -> dict[str, Any]:
        effects = [{"rule": each.rule, "subject": each.subject} for each in self._effects_of(found)]
        return asdict(found) | ({"effects": effects} if effects else {})


def judge_node(evidence: Evidence) -> Diagnosis:
    node = NodeView(evidence)
    instances, found = _registration(node)
    consumers = judge_consumers(evidence)
    unserved = [*(each.alone() for each in consumers.problems), *volume_findings(evidence)]
    subjects = (each.subject for each in unserved if each.rule != "unknown")
    # A subject with a space in it is no name: it is a list of plugins, or "a CSI driver".
    wanted = [*evidence.expect, *(each for each in subjects if " " not in each)]
    wanted += [name for name, (has, usable) in node.objects.resources.items() if has and not usable]
    chains = one_for_each_plugin(with_names(instances, wanted, node), node)
    found = with_leftovers([*found, *unserved], chains, node)
    found = list(_with_causes(with_required(found, chains, node), instances, node))
    found = with_advice_by_type(found, chains, node.objects.pods)
    effects = effects_by_cause(found, chains, node)
    found = [naming_effects(cause, each) for cause, each in effects.items()]
    expected = list(expectations(chains, node, list(effects)))
    found += with_advice_by_type(expected, chains, node.objects.pods)
    return Diagnosis(
        node,
        by_severity([*found, *_machine_findings(node)]),
        # A dead file that nothing gives a name to is no plugin, unless the kubelet dials it.
        [each for each in chains if each.name or each.has_process or each.route == "registry"],
        {(cause.rule, cause.subject): each for cause, each in effects.items() if each},
        (*not_judged(instances, node, expected), *consumers.not_judged),
    )


def wanted_logs(evidence: Evidence) -> tuple[dict[str, str], list[str]]:
    """The containers' logs that may explain a finding, and what to look for in the kubelet's.

    A healthy driver's log tells of other pods' volumes, so the evidence does not keep it.
    """
    node = NodeView(evidence)
    chains, found = _registration(node)
    about = {each.subject for each in found if each.rule != "unknown"}
    troubled = [each for each in chains if each.subjects & about]
    pods = about | {printable(each.pod) for each in troubled if each.pod}
    names = {each.name for each in troubled if not each.pod}
    logs = {
        key: text
        for key, text in evidence.logs.items()
        if printable(key.rpartition("/")[0]) in pods
        or names.intersection(node.machine.mentions.get(key, ()))
    }
    refused = {e.subject for e in found if e.rule in MAY_BE_REFUSED and e.severity != "info"}
    keys = [key for each in troubled if each.subjects & refused for key in log_keys(each)]
    return logs, keys if node.kubelet.state == "running" else []


def _registration(node: NodeView) -> tuple[list[PluginChain], list[Finding]]:
    """Each instance of a plugin, and what is wrong on its way to being registered."""
    chains = with_pods(with_device_plugins(DriverMatcher(node).chains(), node), node)
    found = [
        *runtime_findings(node.evidence),
        *kubelet_findings(node.machine),
        *socket_findings(node),
        *endpoint_findings(chains, node),
        *device_findings(chains, node),
        *api_findings(chains, node),
        *silent_pods(chains, node),
    ]
    found = with_wrong_roots(_with_objects(found, node), node)
    faulted = {each.subject for each in found if each.severity != "info"}
    owners = {each.pod for each in chains}
    chains += [
        chain_of(pod)
        for pod in node.objects.pods
        if str(pod) not in owners and printable(str(pod)) in faulted
    ]
    return chains, [*found, *unfollowed_pods(node.objects.pods, chains)]


def _with_objects(found: list[Finding], node: NodeView) -> list[Finding]:
    """Add the findings about API objects. Where the machine shows the same, it says more."""
    for other in node_findings(node.evidence):
        if other.rule == "kubelet-down" and node.kubelet.state == "pluginwatcher":
            continue
        same = [each for each in found if (each.rule, each.subject) == (other.rule, other.subject)]
        if same and other.rule == "runtime-down":
            sentence = other.message[0].upper() + other.message[1:]
            found = [with_sentence(each, sentence) if each in same else each for each in found]
        elif other.rule == "kubelet-down" and not same:
            found.append(with_sentence(other, f"On the node: {node.kubelet.evidence}"))
        elif not same:
            found.append(other)
    return found


def _with_causes(
    found: Iterable[Finding], chains: list[PluginChain], node: NodeView
) -> Iterator[Finding]:
    for each in found:
        own = (chain for chain in chains if each.subject in chain.subjects)
        if not (chain := next(own, None)):
            yield each
        elif each.rule in MAY_BE_REFUSED:
            yield with_refusal_or_denial(each, chain, node)
        else:
            cause = mount_mistake(each, node.pod(chain.pod))
            yield with_sentence(cause.applied_to(each), cause.evidence)


def _machine_findings(node: NodeView) -> Iterator[Finding]:
    for sysctl, uid, amount, limit in node.machine.inotify or ():
        if amount >= _INOTIFY_SHARE * limit:
            message = f"user {uid} holds {amount} of the {limit} that {sysctl} allows"
            yield finding("inotify-near-limit", f"{sysctl} (user {uid})", message)
    if not node.machine.sees_every_process:
        message = "not every process is visible, so lost sockets and inotify use may go unseen"
        advice = "run as root with SYS_PTRACE, in the host's PID namespace"
        yield finding("unknown", "/proc", f"{message}: {advice}")
