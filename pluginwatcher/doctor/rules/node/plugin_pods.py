"""What the machine shows about a plugin's pod: a wrong hostPath, or that it has made no socket."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import PurePath

from pluginwatcher.doctor.rules.cause import spec_mistake
from pluginwatcher.doctor.rules.logs import denied_socket, failed_listen
from pluginwatcher.doctor.rules.node.chain import PluginChain
from pluginwatcher.doctor.rules.node.runtime import runtime_link
from pluginwatcher.doctor.rules.node.view import NodeView
from pluginwatcher.doctor.rules.pod_causes import explain_silence
from pluginwatcher.doctor.rules.pods import PodSummary
from pluginwatcher.doctor.rules.problems import with_sentence
from pluginwatcher.doctor.rules.refusals import find_refusal
from pluginwatcher.host.layout import DEVICE_PLUGINS
from pluginwatcher.model.plugin import CSI, DEVICE, DRA
from pluginwatcher.model.rules import Finding, Severity, finding
from pluginwatcher.model.text import printable, quote

_NO_HARDWARE = re.compile(
    r"(?i)\bno (?:[\w-]+ ){0,3}(?:devices?|gpus?|hardware)\b|waiting indefinitely"
    r"|(?:devices?|gpus?) (?:were |was )?not (?:found|detected)"
)
_SILENCE = {CSI: "not-published", DEVICE: "no-devices", DRA: "not-registered"}
_MAKE_SOCKET = (
    "Read the plugin's log for why it does not listen. It must run as root, or as a user who may "
    "write to {directory}, and mount that directory writable."
)


def with_wrong_roots(found: list[Finding], node: NodeView) -> list[Finding]:
    """Add the pods that mount another root, and name that as the cause of their crash loops."""
    sockets = [PurePath(each.subject) for each in found if each.rule == "wrong-root"]
    for pod in node.objects.pods:
        if not (misplaced := _why_wrong_root(pod, node)):
            continue
        own = finding("wrong-root", str(pod), misplaced).for_type(pod.roles.sure_type)
        found = [
            replace(with_sentence(each, misplaced[0].upper() + misplaced[1:]), fix=own.fix)
            if (each.rule, each.subject) == ("crash-looping", own.subject)
            else each
            for each in found
        ]
        is_reported = any(
            p in each.parents for each in sockets for p in pod.roles.watched_directories
        )
        # One root may be a link to the other. We can rule that out only if we see the node's files.
        if node.machine.kubelet.is_in_view and not is_reported:
            found.append(own)
    return found


def _why_wrong_root(pod: PodSummary, node: NodeView) -> str | None:
    paths = pod.roles.watched_directories
    # A pod may mount both directories, and use either one.
    if not paths or any(str(each) not in node.machine.unwatched_paths for each in paths):
        return None
    watched = node.registry_path if paths[0].name == "plugins_registry" else DEVICE_PLUGINS
    return f"the pod mounts the hostPath {paths[0]}, but this kubelet watches {watched}"


def unfollowed_pods(pods: Iterable[PodSummary], chains: list[PluginChain]) -> Iterator[Finding]:
    """The plugins' pods to which we could trace no socket, and whose spec does not say why."""
    owners = {each.pod for each in chains}
    for pod in pods:
        if pod.roles.type and str(pod) not in owners and pod.roles.why_not_followed:
            message = f"no socket was traced to this pod: {pod.roles.why_not_followed}"
            yield finding("pod-not-followed", str(pod), message)


def silent_pods(chains: list[PluginChain], node: NodeView) -> Iterator[Finding]:
    """The plugins' pods that have started, but listen nowhere."""
    scan = node.sockets
    is_status_old = not node.kubelet.is_up or runtime_link(node.evidence)[0] == "broken"
    if is_status_old or scan.unlisted or scan.registry_error:
        return
    serving = {p.plugin.workload for e in chains if e.has_process and (p := node.pod(e.pod))}
    for pod in node.objects.pods:
        type_ = pod.roles.sure_type
        is_silent = pod.state == "running" and pod.plugin.workload not in serving
        if (
            not (is_silent and type_)
            or _is_accounted_for(pod, chains, node)
            or _why_wrong_root(pod, node)
        ):
            continue
        # A socket that we could trace to no pod may be this one's.
        is_unsure = any(e.has_process and not e.pod and e.type in (type_, None) for e in chains)
        is_unsure |= type_ == DEVICE and not node.machine.kubelet.has_device_directory
        if found := _silence(pod, node, is_unsure=is_unsure):
            yield found


def _is_accounted_for(pod: PodSummary, chains: list[PluginChain], node: NodeView) -> bool:
    """Whether a CSI driver has a CSINode entry or a socket, whose own rules then tell of it."""
    stated = set(pod.plugin.stated_names)
    has_trace = any(each.pod == str(pod) for each in chains) or stated & {*node.objects.published}
    return pod.roles.sure_type == CSI and bool(has_trace)


def _silence(pod: PodSummary, node: NodeView, *, is_unsure: bool) -> Finding | None:
    is_device = pod.roles.sure_type == DEVICE
    directory = node.devices_path if is_device else node.registry_path
    message = f"the pod's containers run, but it listens on no socket in {directory}"

    def found(severity: Severity) -> Finding:
        made = finding(_SILENCE[pod.roles.sure_type or ""], str(pod), message, severity)
        return replace(made, fix=_MAKE_SOCKET.format(directory=printable(directory)))

    logs = node.logs_of(str(pod))
    lines = [line for text in logs.values() for line in text.splitlines()][::-1]
    last = next((each for each in lines if _cannot_listen(each) or _NO_HARDWARE.search(each)), "")
    if _cannot_listen(last):
        explained = explain_silence(found("error"), pod, node.evidence)
        if printable(last.strip(), 200).removesuffix("...") in explained.message:
            return explained
        return with_sentence(found("error"), f"Its log says: {quote(last)}")
    if is_unsure:
        return None
    if last and not pod.roles.registrars:
        sentence = f"The node may have no such hardware, since its log says: {quote(last)}"
        return with_sentence(found("info"), sentence)
    if pod.roles.registrars or any(map(find_refusal, logs.values())):
        return explain_silence(found("error"), pod, node.evidence)
    if pod.roles.why_not_followed:
        return None
    if is_device and not spec_mistake(pod, "non-root-denied", "socket-read-only"):
        sentence = "Many plugins make none on a node without their hardware"
        return with_sentence(found("info"), f"{sentence}. If this one has it, read the pod's log")
    return explain_silence(found("warning"), pod, node.evidence)


def _cannot_listen(line: str) -> bool:
    return bool(failed_listen(line) or (denied_socket(line) and "dial" not in line))
