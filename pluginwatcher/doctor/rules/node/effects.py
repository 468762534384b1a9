"""Makes one finding of one cause. The finding nearest to the cause stays, and names the others."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace

from pluginwatcher.doctor.rules.consumers import has_own_cause
from pluginwatcher.doctor.rules.groups import (
    NO_ENDPOINT,
    NODE_DOWN,
    NOTHING_OFFERED,
    POD_DOWN,
    POD_WAITING,
    UNREGISTERED,
)
from pluginwatcher.doctor.rules.node.chain import PluginChain
from pluginwatcher.doctor.rules.node.view import NodeView
from pluginwatcher.doctor.rules.problems import with_sentence
from pluginwatcher.model.rules import RULES, Finding
from pluginwatcher.model.text import printable

_AFTER_STALE_SOCKET = ("ghost-driver", *NOTHING_OFFERED, *POD_WAITING)
_AFTER_SOCKET_FAULT = (*UNREGISTERED, "stale-socket", *_AFTER_STALE_SOCKET)
_NO_ANSWER = (*NO_ENDPOINT, "getinfo-failed", "getinfo-timeout")

_EFFECTS = {
    **dict.fromkeys(POD_DOWN, ("wrong-root", *_NO_ANSWER, *_AFTER_SOCKET_FAULT)),
    "runtime-down": ("node-not-ready", *POD_WAITING),
    "kubelet-down": ("node-not-ready", "node-missing", *POD_WAITING),
    "kubelet-socket-dead": ("no-devices",),
    **dict.fromkeys(UNREGISTERED, ("stale-socket", *_AFTER_STALE_SOCKET)),
    "endpoint-shared": ("driver-renamed", *_AFTER_SOCKET_FAULT),
    "stale-socket": _AFTER_STALE_SOCKET,
    "ghost-driver": POD_WAITING,
    "nothing-allocatable": POD_WAITING,
    # A kubelet registers the driver's own socket whatever else lies beside it.
    "not-a-registration-socket": (),
}
"""What each rule's fault may cause. Any other fault of a socket may cause _AFTER_SOCKET_FAULT."""
_NEVER_CAUSES = (
    *("no-slices", "volume-not-mounted", *POD_WAITING),
    *("unknown", "descriptors-exhausted", "pod-not-followed"),
)
_MOST_QUOTED = 3


def effects_by_cause(
    found: Iterable[Finding], chains: list[PluginChain], node: NodeView
) -> dict[Finding, list[Finding]]:
    """Each finding that no other one explains, with those that it explains."""
    findings = list(dict.fromkeys(found))
    by_subject = defaultdict(list)
    for each in findings:
        by_subject[each.subject].append(each)
    causes: dict[Finding, Finding] = {}
    for chain in chains:
        subjects = chain.subjects_on(node)
        own = [each for subject in sorted(subjects) for each in by_subject.get(subject, ())]
        own.sort(key=lambda each: -len(_effects_of(each)))
        for effect in own:
            if cause := next((e for e in own if _explains(e, effect, chain, node)), None):
                causes.setdefault(effect, cause)
    for cause in (e for e in findings if e.rule in NODE_DOWN):
        for effect in (e for e in findings if e.rule in _EFFECTS[cause.rule]):
            # The controller attaches volumes with no help from the node.
            if effect.rule != "attach-failing":
                causes.setdefault(effect, cause)
    for cause in (e for e in findings if e.rule == "csinode-owner" and not node.objects.csinode):
        for effect in (e for e in findings if e.rule == "not-published"):
            causes.setdefault(effect, cause)
    effects: dict[Finding, list[Finding]] = {each: [] for each in findings if each not in causes}
    for effect in (each for each in findings if each in causes):
        cause = causes[effect]
        while cause in causes:
            cause = causes[cause]
        effects[cause].append(effect)
    return effects


def _effects_of(cause: Finding) -> tuple[str, ...]:
    return () if cause.rule in _NEVER_CAUSES else _EFFECTS.get(cause.rule, _AFTER_SOCKET_FAULT)


def _explains(cause: Finding, effect: Finding, chain: PluginChain, node: NodeView) -> bool:
    if effect.rule not in _effects_of(cause):
        return False
    is_listening = chain.may_be_live and bool(chain.endpoint and chain.endpoint.may_be_live)
    if cause.severity != "error":
        # A plugin that still works despite a warning has some other reason to fail.
        is_no_worse = effect.severity in (cause.severity, "info")
        if is_listening or not is_no_worse:
            return False
    if chain.name in node.objects.published and has_own_cause(effect):
        return False
    if cause.rule in POD_DOWN and is_listening:
        return _is_of_plugin_container(cause, chain, node)
    return True


def _is_of_plugin_container(found: Finding, chain: PluginChain, node: NodeView) -> bool:
    """Whether the driver or its registrar is failing, and not just a sidecar or another pod."""
    if not (pod := node.pod(chain.pod)) or found.subject != printable(str(pod)):
        return False
    failing = {each.container for each in pod.loops} | {pod.blocked and pod.blocked.name}
    needed = (*pod.roles.registering, *pod.roles.likely_drivers[:1])
    return any(each.name in failing for each in needed)


def naming_effects(cause: Finding, effects: list[Finding]) -> Finding:
    """The cause, with the rules of its effects and with what they say about the pods that wait."""
    rules = dict.fromkeys(each.rule for each in effects if each.rule != cause.rule)
    if not rules:
        return cause
    if cause.rule == "stale-socket" and "ghost-driver" in rules:
        cause = replace(cause, fix=RULES["ghost-driver"].fix)
    cause = with_sentence(cause, f"The same fault shows as {', '.join(rules)}")
    told = (each for each in effects if each.rule in ("ghost-driver", *POD_WAITING))
    for each in list(told)[:_MOST_QUOTED]:
        cause = with_sentence(cause, f"Of {each.subject}: {each.message}")
    return cause
