"""The rules for each socket on its own: whether it is live, in its place, and answers rightly."""

import os
from collections.abc import Iterator
from dataclasses import replace

from pluginwatcher.doctor.evidence.machine import FailedCall, LostListener, PluginInfo, SeenSocket
from pluginwatcher.doctor.rules.node.view import NodeView
from pluginwatcher.host.layout import DEFAULT_ROOT
from pluginwatcher.model import validation
from pluginwatcher.model.errors import Refusal
from pluginwatcher.model.plugin import CSI, DEVICE, DRA
from pluginwatcher.model.release import Release
from pluginwatcher.model.rules import RULES, Finding, finding, finding_for
from pluginwatcher.model.text import quote

_DEAD = {
    "missing": "this is a link to a socket that is missing",
    "refused": "nobody listens on this socket: connection refused",
    "timed out": "connecting timed out: its listener accepts nothing",
}


def socket_findings(node: NodeView) -> Iterator[Finding]:
    scan = node.sockets
    if scan.registry_error:
        question = f"is {node.machine.kubelet.root} the kubelet's root?"
        message = f"cannot list the registry ({scan.registry_error}): {question}"
        yield finding("registry-unwatchable", node.registry_path, message)
    for path in scan.unlisted:
        message = f"pluginwatcher may not list {path}, so its sockets are unknown: run as root"
        yield finding(
            "unknown", path, message, "warning" if path in node.unlisted_registry else None
        )
    for socket in scan.hidden:
        if socket.is_live:
            yield finding("socket-ignored", socket.path, "a name in its path starts with a dot")
    for socket in scan.registry:
        yield from _answer_findings(socket, node.objects.release)
        yield from _reach_findings(socket, node)
    for each in scan.lost:
        if each.role != "registration" or node.is_superseded(each):
            continue
        if not each.pid:
            message = (
                f"something listens on {each.path}, but its process and folder are not visible"
            )
            yield finding("unknown", each.path, f"{message}: run as root, on the host")
        elif each.is_elsewhere:
            yield wrong_root(each, node.registry_path, node)
        else:
            yield unlinked(each, node)


def _reach_findings(socket: SeenSocket, node: NodeView) -> Iterator[Finding]:
    reach, path = socket.reach, socket.path
    if reach in _DEAD:
        is_replaced = node.has_live(node.name_of(socket))
        yield finding("stale-socket", path, _DEAD[reach], "warning" if is_replaced else None)
    elif reach == "denied":
        message = "permission denied, so it is unknown whether anybody listens"
        denied = finding("stale-socket", path, message, "warning")
        yield replace(denied, fix="Run as root. If you are root, look for an SELinux denial.")
    elif reach == "no descriptors":
        yield finding("descriptors-exhausted", path, "no descriptor is free to connect with")
    elif socket.is_other_service:
        message = "this is a service socket, and the kubelet will keep asking it for GetInfo"
        yield finding("not-a-registration-socket", path, message)
    else:
        yield from undialable(path, node)


def undialable(path: str, node: NodeView) -> Iterator[Finding]:
    # --root-dir may have a prefix that the kubelet does not see, as in /host/var/lib/kubelet.
    root = node.machine.kubelet.root
    prefix = root.removesuffix(DEFAULT_ROOT) if root.endswith(DEFAULT_ROOT) else ""
    try:
        validation.check_dialable(path.removeprefix(prefix))
    except Refusal as refusal:
        yield finding_for(refusal, path)


def _answer_findings(socket: SeenSocket, release: Release) -> Iterator[Finding]:
    """The first thing about its answer to GetInfo that this kubelet release would refuse."""
    try:
        if socket.plugin:
            _check(socket.plugin, release)
    except Refusal as refusal:
        yield finding_for(refusal, socket.path)
        return
    error: FailedCall | None = (
        socket.plugin.endpoint_error if socket.plugin else socket.getinfo_error
    )
    if error:
        # Evidence from another release may name a rule that this one lacks.
        rule = error.rule if error.rule in RULES else "getinfo-failed"
        yield finding(rule, socket.path, error.message)


def _check(plugin: PluginInfo, release: Release) -> None:
    if plugin.type == CSI:
        validation.csi_version(plugin.versions)
        validation.check_csi_name(plugin.name)
    elif plugin.type == DEVICE:
        validation.check_device_plugin(plugin.name, plugin.versions, "registry")
    elif plugin.type == DRA:
        validation.check_dra_versions(plugin.versions, release)
    else:
        raise Refusal(f"the type is {quote(plugin.type)}", rule="unknown-plugin-type")


def wrong_root(lost: LostListener, watched: str, node: NodeView) -> Finding:
    where = os.path.dirname(lost.path)
    message = f"{node.process(lost.pid)} listens in {where}, but this kubelet watches {watched}"
    return finding("wrong-root", lost.path, message)


def unlinked(lost: LostListener, node: NodeView) -> Finding:
    who = node.process(lost.pid)
    message = f"{who} still listens, but the socket's file was deleted or replaced"
    return finding("socket-unlinked", lost.path, message)
