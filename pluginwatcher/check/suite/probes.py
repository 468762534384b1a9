"""Looks for the cause of what the first run showed, with harmless questions and at the sockets."""

import os
from collections.abc import AsyncIterator, Iterator
from contextlib import suppress
from dataclasses import replace
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from pluginwatcher.check.session import Run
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

_HIDDEN = "a name in its path starts with a dot"
_MENDED_BY_TIME = (
    "endpoint-missing",
    "endpoint-dead",
    "nodegetinfo-failed",
    "device-options-failed",
)


def path_faults(run: Run, path: str) -> Iterator[Finding]:
    given = run.as_given(path)
    relative = _below_root(run, given)
    try:
        check_dialable(given)
        check_dialable(f"{run.subject.kubelet_root}/{relative or ''}")
    except Refusal as refusal:
        yield finding_for(refusal, given)
        return
    if relative and not relative.startswith("device-plugins/"):  # that one never moves
        sizes = {name: len(os.fsencode(f"{root}/{relative}")) for name, root in KNOWN_ROOTS.items()}
        if over := [f"{n} bytes under {name}" for name, n in sizes.items() if n > MAX_SOCKET_PATH]:
            message = f"the path would be {' and '.join(over)}; {MAX_SOCKET_PATH} fit"
            # A manifest is written for one root.
            severity: Severity | None = "info" if run.subject.manifest else None
            yield finding("path-too-long-elsewhere", given, message, severity)


def ignored_as_given(run: Run) -> Finding | None:
    """Why a kubelet that started now would not find a running plugin's socket where it lies."""
    if not (path := run.subject.socket):
        return None
    relative = Path(_below_root(run, path) or "")
    if _is_hidden(str(relative)):
        return finding("socket-ignored", path, _HIDDEN)
    directories = list(Path(path).parents)[: len(relative.parts) - 2]
    for link in filter(os.path.islink, directories):
        message = f"{link} is a link to a directory, and a kubelet does not look inside one"
        return finding("socket-ignored", path, message)
    return None


async def ignored_sockets(run: Run) -> AsyncIterator[Finding]:
    """Registration sockets that the kubelet has not looked at, and never will."""
    locate, registry = run.layout.locate, f"{run.layout.registry}/"
    known = {each.socket for each in run.instances}
    accounted = {os.path.realpath(locate(p)) for p in [*known, *(p.endpoint for p in run.seen)]}
    for link in (each for each in run.sandbox.problems if each.rule == "link-before-socket"):
        if link.subject not in known and knock(locate(link.subject)).reach == "listening":
            accounted.add(os.path.realpath(locate(link.subject)))
            yield link
    for path in run.sockets():
        if path.startswith(registry):
            is_hidden = _is_hidden(path.removeprefix(registry)) and path not in known
            if is_hidden and knock(locate(path)).reach == "listening":
                yield finding("socket-ignored", path, _HIDDEN)
        elif os.path.realpath(locate(path)) not in accounted and await _answers_get_info(
            locate(path)
        ):
            found = finding("socket-ignored", path, f"it is not under {run.layout.registry}")
            fix = f"Give its volume the hostPath {run.subject.kubelet_root}/plugins_registry."
            yield replace(found, fix=printable(fix)) if run.subject.manifest else found


async def missed_retries(run: Run) -> AsyncIterator[Finding]:
    """Where the kubelet has given up on a socket, say whether its plugin was merely late."""
    for instance in run.sandbox.kubelet.instances:
        failure = instance.failure
        if not (failure and failure.finding.rule in _MENDED_BY_TIME and instance.retry_at is None):
            continue
        if instance.info.route == "registry" and failure.step == "register":
            method: Method[Any] = NODE_GET_INFO if instance.info.type == CSI else DEVICE_OPTIONS
            with suppress(Refusal):
                async with run.dial(instance.info) as connection:
                    await connection.call(method, None, timings.PROBE)
                message = (
                    f"{method.name} succeeds now, but the kubelet never tries that socket again"
                )
                yield finding("never-retried", failure.finding.subject, message)


def abandoned_register(run: Run) -> Iterator[Finding]:
    """A plugin may exit when its Register times out, before the kubelet has given up dialling."""
    for instance in (each for each in run.instances if each.plugin and not each.calls):
        plugin, began = instance.info, instance.found_at
        waited = next((each.time - began for each in run.exits if each.time > began), 0)
        is_missing = not identify(run.layout.locate(plugin.endpoint))
        if plugin.route == "kubelet.sock" and is_missing and waited > timings.SLOW_DIAL:
            message = (
                f"it calls Register for {plugin.endpoint}, which does not exist, "
                "and exits before the kubelet has given up on dialling"
            )
            yield with_hint(run, finding("endpoint-missing", plugin.name, message))
            return


def with_hint(run: Run, cause: Finding) -> Finding:
    """Add the option, placeholder or socket that was probably meant."""
    subject, hints = run.subject, []
    if subject.socket and cause.rule == "not-a-registration-socket":
        hints.append(
            "a CSI driver's own socket needs --csi-endpoint, and a plugin on kubelet.sock a command"
        )
    elif subject.csi_endpoint and run.stand_in.has_met_other_service:
        hints.append("a registration socket needs --socket")
    elif cause.rule == "endpoint-missing":
        endpoints = [each.endpoint for each in run.seen]
        hints += [f"the likely socket is {path}" for path in _likely_sockets(run, endpoints)[:1]]
        if any(each.route == "kubelet.sock" for each in run.seen):
            fix = f"Listen in {DEVICE_PLUGINS} first, and give Register only the file's name."
            mount = f" Mount the whole directory {DEVICE_PLUGINS}." if subject.manifest else ""
            cause = replace(cause, fix=fix + mount)
        is_fixed = any(path.startswith(DEFAULT_ROOT) for path in endpoints)
        if run.pod and subject.isolation == "none" and is_fixed:
            hints.append(f"if {DEFAULT_ROOT} is fixed in the plugin, use --isolate or --host-paths")
    if cause.rule in ("nothing-appeared", "command-exited"):
        hints += _misspelt_placeholders(run)
    return replace(cause, message=printable("; ".join([cause.message, *hints])))


def _misspelt_placeholders(run: Run) -> Iterator[str]:
    known = Placeholders.of(run.layout, "", has_api=True).values
    for name in sorted(run.subject.placeholders - known.keys()):
        for meant in get_close_matches(name, known, n=1, cutoff=0.8):
            yield f"{{{name}}} is no placeholder, but {{{meant}}} is"


def _likely_sockets(run: Run, endpoints: list[str]) -> list[str]:
    registering = {run.subject.socket or each.socket for each in run.seen}
    found = run.sockets()
    if run.subject.socket:
        near = Path(run.subject.socket).parent
        if near.name == "plugins_registry":
            found = [*sockets_under(near), *sockets_under(near.with_name("plugins"))]
        else:
            found = [str(path) for path in [*near.glob("*.sock"), *near.glob("*/*.sock")]]
    live = [p for p in found if knock(run.layout.locate(p)).reach == "listening"]
    others = [p for p in live if registering.isdisjoint((p, os.path.realpath(p)))]
    names = {os.path.basename(path) for path in endpoints}
    return sorted(others, key=lambda path: os.path.basename(path) not in names)


def _below_root(run: Run, path: str) -> str | None:
    """A socket's path below the kubelet's root, if we can tell."""
    if path == run.subject.socket:
        _, registry, rest = path.rpartition("/plugins_registry/")
        return f"plugins_registry/{rest if registry else os.path.basename(path)}"
    for root in (str(run.layout.root), run.subject.kubelet_root):
        if path.startswith(f"{root}/"):
            return path.removeprefix(f"{root}/")
    return None


def _is_hidden(relative: str) -> bool:
    return any(part.startswith(".") for part in relative.split("/"))


async def _answers_get_info(path: str) -> bool:
    try:
        async with dial_path(path, timings.PROBE, wait=False) as connection:
            await connection.call(GET_INFO, None, timings.PROBE)
    except Refusal:
        return False
    return True
