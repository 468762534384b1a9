"""Gathers evidence after the first start, from the socket files and with harmless calls."""

import asyncio
import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from pluginwatcher.check.session import Session
from pluginwatcher.check.suite.causes import SocketFiles
from pluginwatcher.host.layout import DEFAULT_ROOT, DEVICE_PLUGINS, KNOWN_ROOTS
from pluginwatcher.host.sockets import identify, knock, sockets_under
from pluginwatcher.model import timings
from pluginwatcher.model.errors import Refusal
from pluginwatcher.model.plugin import CSI
from pluginwatcher.model.rules import Finding, Severity, finding, finding_for
from pluginwatcher.model.text import printable
from pluginwatcher.model.validation import MAX_SOCKET_PATH, check_dialable
from pluginwatcher.rpc.connection import DEVICE_OPTIONS, GET_INFO, NODE_GET_INFO, Method
from pluginwatcher.rpc.dialing import dial_path
from pluginwatcher.runtime.command import Placeholders
from pluginwatcher.sandbox.registration_server import GET_PLUGIN_INFO

_HIDDEN = "a name in its path starts with a dot"
_MOST_PROBED = 8


def path_faults(session: Session, path: str) -> Iterator[Finding]:
    given = session.as_given(path)
    relative = _below_root(session, given)
    try:
        check_dialable(given)
        check_dialable(f"{session.subject.kubelet_root}/{relative or ''}")
    except Refusal as refusal:
        yield finding_for(refusal, given)
        return
    # The directory device-plugins has the same path whatever the kubelet's root is.
    if relative and not relative.startswith("device-plugins/"):
        sizes = {name: len(os.fsencode(f"{root}/{relative}")) for name, root in KNOWN_ROOTS.items()}
        if over := [f"{n} bytes under {name}" for name, n in sizes.items() if n > MAX_SOCKET_PATH]:
            message = f"the path would be {' and '.join(over)}; {MAX_SOCKET_PATH} fit"
            # A manifest is written for one root, so the others hardly matter to it.
            severity: Severity | None = "info" if session.subject.manifest else None
            yield finding("path-too-long-elsewhere", given, message, severity)


def ignored_as_given(session: Session) -> Finding | None:
    """Why a kubelet that started now would not find a running plugin's socket where it lies."""
    if not (path := session.subject.socket):
        return None
    relative = Path(_below_root(session, path) or "")
    if _is_hidden(str(relative)):
        return finding("socket-ignored", path, _HIDDEN)
    directories = list(Path(path).parents)[: len(relative.parts) - 2]
    for link in filter(os.path.islink, directories):
        message = f"{link} is a link to a directory, and a kubelet does not look inside one"
        return finding("socket-ignored", path, message)
    return None


async def ignored_sockets(session: Session) -> list[Finding]:
    """Registration sockets that the kubelet has not looked at, and never will."""
    seen, layout, findings = session.observe(), session.layout, []
    locate, registry = layout.locate, f"{layout.registry}/"
    known = {each.socket for each in seen.instances}
    accounted = {os.path.realpath(locate(p)) for p in [*known, *(p.endpoint for p in seen.plugins)]}
    for link in (each for each in session.sandbox.problems if each.rule == "link-before-socket"):
        if link.subject not in known and knock(locate(link.subject)).reach == "listening":
            accounted.add(os.path.realpath(locate(link.subject)))
            findings.append(link)
    for path in session.sockets():
        located = locate(path)
        if path.startswith(registry):
            is_hidden = _is_hidden(path.removeprefix(registry)) and path not in known
            if is_hidden and knock(located).reach == "listening":
                findings.append(finding("socket-ignored", path, _HIDDEN))
        elif os.path.realpath(located) not in accounted and await _answers(located, GET_INFO):
            found = finding("socket-ignored", path, f"it is not under {layout.registry}")
            fix = f"Give its volume the hostPath {session.subject.kubelet_root}/plugins_registry."
            findings.append(
                replace(found, fix=printable(fix)) if session.subject.manifest else found
            )
    return findings


async def missed_retries(session: Session) -> list[Finding]:
    """Where the kubelet has given up on a socket, say whether its plugin was merely late."""
    findings = []
    for instance in session.observe().current:
        failure = instance.failure
        if not (failure and failure.finding.has("service-late")) or instance.will_be_retried:
            continue
        if instance.info.route == "registry" and failure.step == "register":
            method: Method[Any] = NODE_GET_INFO if instance.info.type == CSI else DEVICE_OPTIONS
            with suppress(Refusal):
                async with session.dial(instance.info) as connection:
                    await connection.call(method, None, timings.PROBE)
                message = (
                    f"{method.name} succeeds now, but the kubelet never tries that socket again"
                )
                findings.append(finding("never-retried", failure.finding.subject, message))
    return findings


async def socket_files(session: Session) -> SocketFiles:
    layout, manifest, sockets = session.layout, session.subject.manifest, session.sockets()
    dialled = (p for p in (manifest.dialled_sockets if manifest else ()) if p.startswith("/"))
    expected = (*dialled, *(each.endpoint for each in session.observe().plugins))
    asked = (_answers(layout.locate(path), GET_PLUGIN_INFO) for path in sockets[:_MOST_PROBED])
    return SocketFiles(
        root=session.as_given(str(layout.root)),
        sockets=tuple(map(session.as_given, sockets)),
        missing=frozenset(path for path in expected if not identify(layout.locate(path))),
        serves_csi=any(await asyncio.gather(*asked)),
        device_plugins=session.as_given(f"{layout.device_plugins}/").removesuffix("/"),
        false_device_plugins=layout.false_device_plugins,
        why_no_stand_in=session.why_no_stand_in,
        output=tuple(session.last_output()),
    )


def with_hint(session: Session, cause: Finding) -> Finding:
    """Add to a finding the option, placeholder or socket that was probably meant."""
    subject, hints = session.subject, []
    if subject.socket and cause.rule == "not-a-registration-socket":
        hints.append(
            "a CSI driver's own socket needs --csi-endpoint, and a plugin on kubelet.sock a command"
        )
    elif subject.csi_endpoint and session.stand_in.has_met_other_service:
        hints.append("a registration socket needs --socket")
    elif cause.rule == "endpoint-missing":
        endpoints = [each.endpoint for each in session.observe().plugins]
        hints += [
            f"the likely socket is {path}" for path in _likely_sockets(session, endpoints)[:1]
        ]
        if any(each.route == "kubelet.sock" for each in session.observe().plugins):
            fix = f"Listen in {DEVICE_PLUGINS} first, and give Register only the file's name."
            mount = f" Mount the whole directory {DEVICE_PLUGINS}." if subject.manifest else ""
            cause = replace(cause, fix=fix + mount)
        is_fixed = any(path.startswith(DEFAULT_ROOT) for path in endpoints)
        if subject.make_pod and subject.isolation == "none" and is_fixed:
            hints.append(f"if {DEFAULT_ROOT} is fixed in the plugin, use --isolate or --host-paths")
    if cause.rule in ("nothing-appeared", "command-exited"):
        hints += _misspelt_placeholders(session)
    return replace(cause, message=printable("; ".join([cause.message, *hints])))


def _misspelt_placeholders(session: Session) -> Iterator[str]:
    known = Placeholders.of(session.layout, "", has_api=True).values
    for name in sorted(session.subject.placeholders - known.keys()):
        for meant in get_close_matches(name, known, n=1, cutoff=0.8):
            yield f"{{{name}}} is no placeholder, but {{{meant}}} is"


def _likely_sockets(session: Session, endpoints: list[str]) -> list[str]:
    registering = {session.subject.socket or each.socket for each in session.observe().plugins}
    found = session.sockets()
    if session.subject.socket:
        near = Path(session.subject.socket).parent
        if near.name == "plugins_registry":
            found = [*sockets_under(near), *sockets_under(near.with_name("plugins"))]
        else:
            found = [str(path) for path in [*near.glob("*.sock"), *near.glob("*/*.sock")]]
    live = [p for p in found if knock(session.layout.locate(p)).reach == "listening"]
    others = [p for p in live if registering.isdisjoint((p, os.path.realpath(p)))]
    names = {os.path.basename(path) for path in endpoints}
    return sorted(others, key=lambda path: os.path.basename(path) not in names)


def _below_root(session: Session, path: str) -> str | None:
    """A socket's path below the kubelet's root, if we can tell."""
    if path == session.subject.socket:
        _, registry, rest = path.rpartition("/plugins_registry/")
        return f"plugins_registry/{rest if registry else os.path.basename(path)}"
    for root in (str(session.layout.root), session.subject.kubelet_root):
        if path.startswith(f"{root}/"):
            return path.removeprefix(f"{root}/")
    return None


def _is_hidden(relative: str) -> bool:
    return any(part.startswith(".") for part in relative.split("/"))


async def _answers(path: str, method: Method[Any]) -> bool:
    try:
        async with dial_path(path, timings.PROBE, wait=False) as connection:
            await connection.call(method, None, timings.PROBE)
    except Refusal:
        return False
    return True
