"""Checks that ask a registered plugin harmless questions, or only look at its sockets."""

import os
from collections.abc import AsyncIterator, Iterator
from dataclasses import replace
from pathlib import Path
from urllib.parse import quote as percent_encode

from pluginwatcher import rpc, validation
from pluginwatcher._proto import dra
from pluginwatcher.conformance.stage import Stage
from pluginwatcher.contract import Plugin
from pluginwatcher.dialing import dial_path, endpoint_path
from pluginwatcher.errors import Refusal
from pluginwatcher.layout import DEFAULT_ROOT, KNOWN_ROOTS
from pluginwatcher.rules import Finding, finding, finding_for
from pluginwatcher.sockets import knock, sockets_under
from pluginwatcher.validation import MAX_SOCKET_PATH, check_dialable

DRA_DEADLINE = 45


def below_root(stage: Stage, path: str) -> str | None:
    """A socket's path below the kubelet's root, if we can tell."""
    if path == stage.plan.socket:
        _, registry, rest = path.rpartition("/plugins_registry/")
        return f"plugins_registry/{rest if registry else os.path.basename(path)}"
    for root in (str(stage.layout.root), DEFAULT_ROOT):
        if path.startswith(f"{root}/"):
            return path.removeprefix(f"{root}/")
    return None


def is_hidden(relative: str) -> bool:
    return any(part.startswith(".") for part in relative.split("/"))


def path_faults(stage: Stage, path: str) -> Iterator[Finding]:
    relative = below_root(stage, path)
    try:
        check_dialable(path)
        check_dialable(f"{DEFAULT_ROOT}/{relative or ''}")
    except Refusal as refusal:
        yield finding_for(refusal, path)
        return
    if relative and not relative.startswith("device-plugins/"):  # that one never moves
        sizes = {name: len(os.fsencode(f"{root}/{relative}")) for name, root in KNOWN_ROOTS.items()}
        if over := [f"{n} bytes under {name}" for name, n in sizes.items() if n > MAX_SOCKET_PATH]:
            message = f"the path would be {' and '.join(over)}; {MAX_SOCKET_PATH} fit"
            yield finding("path-too-long-elsewhere", path, message)


async def ignored_sockets(stage: Stage) -> AsyncIterator[Finding]:
    """Registration sockets that a kubelet would never look at."""
    known = {event.socket for event in stage.events}
    known |= {event.plugin.endpoint for event in stage.events if event.plugin}
    for path in stage.sockets():
        relative = below_root(stage, path) or ""
        if relative.startswith("plugins_registry/"):
            if is_hidden(relative) and knock(path).reach == "listening":
                yield finding("socket-ignored", path, "a name in its path starts with a dot")
        elif path not in known and await _answers_get_info(path):
            yield finding("socket-ignored", path, "it is not under plugins_registry")


async def _answers_get_info(path: str) -> bool:
    try:
        async with dial_path(path, 1, wait=False) as connection:
            await connection.call(rpc.GET_INFO, None, 1)
    except Refusal:
        return False
    return True


async def authority(stage: Stage, plugin: Plugin) -> AsyncIterator[Finding]:
    """The engine sends localhost, which every server takes. The kubelet does not."""
    path = f"{DEFAULT_ROOT}/plugins_registry/{os.path.basename(plugin.socket)}"
    encoded = percent_encode(os.fsencode(path), safe="")
    failure = None
    for name in ("localhost", encoded, encoded):
        try:
            async with dial_path(plugin.socket, 1, wait=False, authority=name) as connection:
                await connection.call(rpc.GET_INFO, None, 1)
        except Refusal as refusal:
            if name != encoded:
                return  # it fails for some other reason
            failure = str(refusal)
        else:
            if name == encoded:
                return
    yield finding("authority-rejected", plugin.name, f"with :authority {encoded}, {failure}")


async def dra_service(stage: Stage, plugin: Plugin) -> AsyncIterator[Finding]:
    runtime, chosen = stage.kubelet.runtime, validation.dra_service(plugin.versions)
    deadline = min(DRA_DEADLINE, stage.plan.timeout or DRA_DEADLINE)
    for name in dict.fromkeys(each for each in plugin.versions if each in validation.DRA_SERVICES):
        path = f"/k8s.io.kubelet.pkg.apis.dra.{name}/NodePrepareResources"
        method = rpc.Method(path, dra.NodePrepareResourcesResponse, "dra-service-missing")
        try:
            async with dial_path(endpoint_path(plugin.endpoint), 5, wait=True) as connection:
                await runtime.call(connection, plugin, method, deadline)
        except Refusal as refusal:
            # A kubelet never sends an empty request, so a driver may well object to ours.
            code = refusal.code if isinstance(refusal, rpc.CallError) else ""
            is_fatal = name == chosen and code not in ("INVALID_ARGUMENT", "FAILED_PRECONDITION")
            message = f"it advertises {name}, but with no claims, {refusal}"
            yield finding(
                "dra-service-missing", plugin.name, message, "error" if is_fatal else "warning"
            )


def with_hint(stage: Stage, cause: Finding) -> Finding:
    """Add the option, or for a missing endpoint the socket, that was probably meant."""
    if stage.plan.socket and cause.rule == "not-a-registration-socket":
        hint = (
            "a CSI driver's own socket needs --csi-endpoint, and a plugin on kubelet.sock a command"
        )
        return replace(cause, message=f"{cause.message}; {hint}")
    if stage.plan.csi_endpoint and "UNIMPLEMENTED" in cause.message:
        return replace(cause, message=f"{cause.message}; a registration socket needs --socket")
    if cause.rule != "endpoint-missing":
        return cause
    registering = {stage.as_given(event.socket) for event in stage.events if event.plugin}
    found = stage.sockets()
    if stage.plan.socket:
        near = Path(stage.plan.socket).parent
        if near.name == "plugins_registry":
            found = [*sockets_under(near), *sockets_under(near.with_name("plugins"))]
        else:
            found = [str(path) for path in [*near.glob("*.sock"), *near.glob("*/*.sock")]]
    live = [p for p in found if p not in registering and knock(p).reach == "listening"]
    live = [p for p in live if os.path.realpath(p) not in registering]
    live.sort(key=lambda path: os.path.basename(path) not in cause.message)
    hint = f"; the likely socket is {live[0]}" if live else ""
    if stage.plan.command and not stage.plan.host_paths and DEFAULT_ROOT in cause.message:
        hint += f"; if {DEFAULT_ROOT} is fixed in the plugin, use --host-paths"
    return replace(cause, message=finding(cause.rule, "", cause.message + hint).message)
