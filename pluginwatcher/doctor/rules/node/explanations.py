"""Says why a plugin is not registered: a socket that its registrar may not open, or a refusal."""

import os
import stat
from collections.abc import Iterator
from dataclasses import replace

from pluginwatcher.doctor.rules.cause import user_of
from pluginwatcher.doctor.rules.groups import (
    UNREGISTERED,
)
from pluginwatcher.doctor.rules.node.chain import PluginChain
from pluginwatcher.doctor.rules.node.view import NodeView
from pluginwatcher.doctor.rules.pod_causes import explain_silence
from pluginwatcher.doctor.rules.pods import PodSummary
from pluginwatcher.doctor.rules.problems import with_sentence
from pluginwatcher.doctor.rules.refusals import find_refusal
from pluginwatcher.model.plugin import CSI
from pluginwatcher.model.rules import RULES, Finding
from pluginwatcher.model.text import printable

MAY_BE_REFUSED = (*UNREGISTERED, "crash-looping")
"""The rules whose cause may be a refusal by the kubelet, which a log would have."""

_RUN_AS_OWNER = (
    "Run the registrar as the socket's owner (securityContext.runAsUser: {owner}), or have the "
    "driver make its socket writable for the registrar's user."
)


def log_keys(chain: PluginChain) -> list[str]:
    """What the kubelet's log calls the plugin.

    It names the socket in every refusal, except in its reply to Register.
    """
    usual = chain.name and f"{chain.name}-reg.sock"
    file = os.path.basename(chain.socket.path) if chain.socket else usual
    return list(filter(None, (file, chain.name if chain.route == "kubelet.sock" else None)))


def with_refusal_or_denial(found: Finding, chain: PluginChain, node: NodeView) -> Finding:
    """A finding of one of the MAY_BE_REFUSED rules, with its cause if the evidence has one."""
    pod = node.pod(chain.pod)
    is_about_pod = found.subject == printable(chain.pod or "")
    is_explained = is_about_pod and found.fix != RULES[found.rule].fix
    if pod and (denied := _with_denial(found, chain, pod, node)):
        return denied
    if is_explained or found.severity == "info":
        return found
    unexplained = None
    # The rules about pods have read a failing pod's own logs.
    own = () if is_about_pod else _container_logs(chain, node)
    for where, text in (*own, *_kubelet_log(chain, node)):
        if not (refusal := find_refusal(text)):
            continue
        if found.rule == "not-published":  # only a node plugin can be refused
            found = replace(found, severity="error")
        if refusal.rule:
            return refusal.explain(found, printable(where), chain.type)
        unexplained = unexplained or refusal.explain(found, printable(where), chain.type)
    if is_about_pod:
        return found
    if unexplained:
        return unexplained
    if pod:
        found = explain_silence(found, pod, node.evidence)
    if chain.pod and printable(chain.pod) not in found.message:
        found = with_sentence(found, f"Its pod is {chain.pod}")
    if node.machine.kubelet_log is None:
        return with_sentence(found, "The kubelet's log may have the reason, but was not found")
    return found


def _container_logs(chain: PluginChain, node: NodeView) -> Iterator[tuple[str, str]]:
    for key, text in node.evidence.logs.items():
        pod, _, container = key.rpartition("/")
        if pod == chain.pod or (not chain.pod and chain.name in node.machine.mentions.get(key, ())):
            yield f"The log of {pod}, container {container},", text


def _kubelet_log(chain: PluginChain, node: NodeView) -> Iterator[tuple[str, str]]:
    log = node.machine.kubelet_log or {}
    return (("The kubelet's log", log[key]) for key in log_keys(chain) if key in log)


def _with_denial(
    found: Finding, chain: PluginChain, pod: PodSummary, node: NodeView
) -> Finding | None:
    """The finding with its cause, if the registrar may not connect to the driver's socket."""
    socket = chain.endpoint
    if not (chain.type == CSI and socket and socket.is_live) or chain.is_live or pod.blocked:
        return None
    if socket.owner is None or socket.mode is None or socket.mode & stat.S_IWOTH:
        return None
    for name in (each.container.name for each in pod.roles.registrars):
        user = user_of(pod, name, node.evidence)
        is_logged = "permission denied" in node.logs_of(str(pod)).get(name, "")
        # We do not know its groups, so only its log can show that it is not in the socket's.
        is_barred = user not in (None, 0) and not socket.mode & stat.S_IWGRP
        if user == socket.owner or not (is_barred or is_logged):
            continue
        facts = f"{socket.path} belongs to user {socket.owner} and has the mode {socket.mode:o}"
        if "(sidecar-denied)" in found.message:
            return with_sentence(found, facts)
        who = f"the container {name}" + ("" if user is None else f", which runs as user {user},")
        found = with_sentence(found, f"{facts}, so {who} may not connect to it (sidecar-denied)")
        if any(each.container != name for each in pod.loops):
            return found
        return replace(found, severity="error", fix=_RUN_AS_OWNER.format(owner=socket.owner))
    return None
