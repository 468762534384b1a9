"""Finds registrars that listen where the kubelet cannot reach them, in any namespace."""

import os
from collections.abc import Iterator
from pathlib import Path

from pluginwatcher.doctor import proc
from pluginwatcher.doctor.registry import Registry, name_in
from pluginwatcher.layout import Layout, running_kubelets
from pluginwatcher.rules import Finding, finding
from pluginwatcher.sockets import knock


def lost_registrars(registry: Registry) -> Iterator[Finding]:
    if any(gap.rule == "unknown" for gap in registry.gaps):
        return  # their files may be where we cannot look
    # A socket keeps the name that it was bound to, so connecting shows which listeners have files.
    every = [*registry.sockets, *registry.hidden]
    reached = {socket.knock.bound_name for socket in every}
    unsure = {
        os.path.basename(socket.path)
        for socket in every
        if socket.knock.reach in ("denied", "timed out")
    }
    lost = {
        inode: bound
        for inode, bound in proc.listeners().items()
        if bound not in reached and os.path.basename(bound) not in unsure and _is_registrar(bound)
    }
    holders = proc.holders(set(lost))
    for inode, bound in lost.items():
        if (name := name_in(bound)) and registry.live(name):
            continue  # the driver has a working socket; this is an old instance
        if inode in holders:
            yield from _locate(registry, holders[inode], bound)
        else:
            message = (
                f"something listens on {bound}, but we cannot see which process, or where that is"
            )
            yield finding("unknown", bound, f"{message}: run as root, in the host's PID namespace")


def _is_registrar(bound: str) -> bool:
    folders = Path(os.path.normpath(bound)).parts[:-1]
    return bound.endswith("-reg.sock") or "plugins_registry" in folders or "registration" in folders


def _locate(registry: Registry, pid: int, bound: str) -> Iterator[Finding]:
    folder, file = os.path.split(bound)
    view = f"/proc/{pid}/root{folder}" if os.path.isabs(bound) else f"/proc/{pid}/cwd/{folder}"
    who = f"{proc.program(pid)} (pid {pid})"
    ours = proc.place_of("self", os.path.realpath(registry.layout.registry))
    theirs = proc.place_of(pid, folder)
    here = next((path for path in registry.directories if _same(path, view)), None)
    if here is None and ours and theirs and theirs.is_within(ours):
        here = str(registry.layout.registry / theirs.path.relative_to(ours.path))
    if here:
        message = f"{who} still listens on it, but the file was deleted or replaced"
        yield finding("socket-unlinked", os.path.join(here, file), message)
    elif os.path.isdir(view):
        on_host = (theirs and proc.host_path(theirs)) or folder
        if not _is_watched(view, on_host):
            message = (
                f"{who} listens in {on_host}, but this kubelet watches {registry.layout.registry}"
            )
            yield finding("wrong-root", os.path.join(on_host, file), message)


def _is_watched(view: str, on_host: str) -> bool:
    """Whether it is another watcher's business, such as a kubelet in a container."""
    registries = [
        f"/proc/{each.pid}/root{each.root}/plugins_registry" for each in running_kubelets()
    ]
    if any(_same(view, path) for path in registries):
        return True
    roots = [
        path.parent
        for path in [Path(on_host), *Path(on_host).parents]
        if path.name == "plugins_registry"
    ]
    return any(knock(str(Layout.of(root).status_socket)).reach == "listening" for root in roots)


def _same(one: str, other: str) -> bool:
    try:
        return os.path.samefile(one, other)
    except OSError:
        return False


def inotify_findings() -> Iterator[Finding]:
    for sysctl, uid, amount, limit in proc.inotify_use():
        if amount >= 0.8 * limit:
            message = f"user {uid} holds {amount} of the {limit} that {sysctl} allows"
            yield finding("inotify-near-limit", f"{sysctl} (user {uid})", message)
