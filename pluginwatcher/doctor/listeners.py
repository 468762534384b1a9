"""Finds plugins that listen where the kubelet cannot reach them, in any namespace."""

import os
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path
from typing import Literal

from pluginwatcher.doctor.kubelet import KubeletStatus, is_watched_by_pluginwatcher
from pluginwatcher.doctor.names import name_in
from pluginwatcher.doctor.registry import SocketScan
from pluginwatcher.host import proc
from pluginwatcher.host.layout import DEVICE_PLUGINS
from pluginwatcher.host.sockets import knock
from pluginwatcher.model.rules import Finding, finding

SocketRole = Literal["registration", "service", "device"]

# Finding a socket's process is costly, so it is done only for names that a plugin might bind.
_PLUGIN_SOCKET_NAME = re.compile(r"plugin|regist|csi|dra|-reg\.sock$|^/mnt/|^[^/@]")
# A socket that was bound under a hidden name and then renamed keeps the first name in /proc.
_TEMPORARY = re.compile(r"^\.[0-9a-f]+\.")


@dataclass(frozen=True)
class LostListener:
    """A process that listens on a socket which has no file in the kubelet's directories."""

    role: SocketRole
    path: str
    pid: int
    """0 if we cannot see its process, in which case the path is as that process saw it."""
    is_elsewhere: bool = False
    """True if its file is in some other directory. False if the file was deleted or replaced."""
    connections: int | None = None

    @property
    def who(self) -> str:
        return proc.describe(self.pid)


def lost_listeners(
    registry: SocketScan, kubelet: KubeletStatus, table: proc.UnixSockets
) -> Iterator[LostListener]:
    if any(gap.rule == "unknown" for gap in registry.gaps):
        return  # their files may be in a directory that we cannot list
    # A socket keeps the name that it was bound to, so connecting shows which listeners have files.
    every = [*registry.sockets, *registry.hidden, *registry.services, *registry.devices]
    reached = Counter(socket.knock.bound_name for socket in every)
    bound = Counter(table.listening.values())
    ignored = {"kubelet.sock"} | {
        os.path.basename(socket.path)
        for socket in every
        if socket.is_unclear or socket.knock.reach == "timed out"
    }
    suspects = {
        inode: name
        for inode, name in table.listening.items()
        if bound[name] > reached[name]
        and _PLUGIN_SOCKET_NAME.search(name)
        and not name.startswith("/proc/")
        and os.path.basename(name) not in ignored
    }
    holders = proc.holders(set(suspects))
    folder_of = cache(partial(_folder, registry, kubelet))  # many sockets share a folder
    still_listening = cache(lambda: proc.unix_sockets().listening)
    for inode, name in suspects.items():
        answering = {each.knock.pid for each in every if each.knock.bound_name == name}
        if not (pids := holders.get(inode)):
            if _is_registrar(name) and not answering and inode in still_listening():
                yield LostListener("registration", name, 0)
        elif answering.isdisjoint(pids):
            pid, (directory, file) = pids[-1], os.path.split(name)
            if not (folder := folder_of(pid, directory, _is_registrar(name))):
                continue
            path = os.path.join(folder.path, _TEMPORARY.sub("", file))
            if folder.is_elsewhere:
                yield replace(folder, path=path)
            elif knock(path).pid not in pids:
                yield replace(folder, path=path, connections=table.connections(pid, name))


def _is_registrar(bound: str) -> bool:
    folders = Path(os.path.normpath(bound)).parts[:-1]
    return bound.endswith("-reg.sock") or "plugins_registry" in folders or "registration" in folders


def _folder(
    registry: SocketScan, kubelet: KubeletStatus, pid: int, folder: str, is_registrar: bool
) -> LostListener | None:
    """Classify a folder in which this process listens. The result's path is the folder's.

    Return None if the folder has nothing to do with this kubelet.
    """
    layout = registry.layout
    view = proc.path_in(pid, folder) if os.path.isabs(folder) else f"/proc/{pid}/cwd/{folder}"
    theirs = proc.place_of(pid, view.removeprefix(f"/proc/{pid}/root"))
    tops: dict[SocketRole, Path] = {
        "registration": layout.registry,
        "device": layout.device_plugins,
        "service": layout.plugins,
    }
    for role, top in tops.items():
        directories = registry.directories if role == "registration" else [str(top)]
        here = next((path for path in directories if proc.is_same(path, view)), None)
        ours = proc.place_of("self", os.path.realpath(top))
        if here is None and ours and theirs and theirs.is_within(ours):
            here = str(top / theirs.path.relative_to(ours.path))
        if here:
            return LostListener(role, here, pid)
    on_host = (theirs and proc.host_path(theirs)) or folder
    names = Path(folder).name, Path(on_host).name
    is_device = kubelet.state == "running" and "device-plugins" in names
    is_plugin = (is_registrar or is_device) and os.path.isdir(view)
    if not is_plugin or _belongs_to_other_watcher(kubelet, pid, view, on_host):
        return None
    return LostListener("device" if is_device else "registration", on_host, pid, is_elsewhere=True)


def _belongs_to_other_watcher(kubelet: KubeletStatus, pid: int, view: str, on_host: str) -> bool:
    """Whether another kubelet or pluginwatcher watches the folder, such as one in a container."""
    above = [view, f"{view}/..", f"{view}/../.."]
    family = [pid, *proc.ancestors(pid)]
    ours = kubelet.process.pid if kubelet.process else 1
    for other in kubelet.others:
        watched = (f"{other.root}/plugins_registry", DEVICE_PLUGINS)
        if any(proc.is_same(a, proc.path_in(other.pid, w)) for a in above for w in watched):
            return True
        # A process in the PID namespace of a nested node, such as kind's, belongs to that node.
        node = f"/proc/{other.pid}/ns/pid"
        if not proc.is_same(node, f"/proc/{ours}/ns/pid") and any(
            proc.is_same(node, f"/proc/{each}/ns/pid") for each in family
        ):
            return True
    roots = [
        path.parent
        for path in [Path(on_host), *Path(on_host).parents]
        if path.name in ("plugins_registry", "device-plugins")
    ]
    # A kubelet's root has a device-plugins only if it is the usual one.
    has_kubelet = knock(f"{view}/kubelet.sock").reach == "listening"
    return (
        has_kubelet
        or any(map(proc.locker_of, above))
        or any(map(is_watched_by_pluginwatcher, roots))
    )


def registrar_findings(lost: list[LostListener], registry: SocketScan) -> Iterator[Finding]:
    for each in lost:
        if each.role != "registration" or is_superseded(each, registry):
            continue
        if not each.pid:
            message = f"something listens on {each.path}, but we cannot see which process, or where"
            yield finding("unknown", each.path, f"{message}: run as root, on the host")
        elif each.is_elsewhere:
            yield wrong_root(each, registry.layout.registry)
        else:
            yield unlinked(each)


def is_superseded(lost: LostListener, registry: SocketScan) -> bool:
    """Whether it is an old instance of a plugin that has a working socket."""
    if (name := name_in(lost.path)) and registry.live(name):
        return True
    return any(e.path == lost.path and e.is_live for e in [*registry.sockets, *registry.devices])


def wrong_root(lost: LostListener, watched: Path) -> Finding:
    where = os.path.dirname(lost.path)
    message = f"{lost.who} listens in {where}, but this kubelet watches {watched}"
    return finding("wrong-root", lost.path, message)


def unlinked(lost: LostListener) -> Finding:
    message = f"{lost.who} still listens on it, but the file was deleted or replaced"
    return finding("socket-unlinked", lost.path, message)


def inotify_findings() -> Iterator[Finding]:
    for sysctl, uid, amount, limit in proc.inotify_use():
        if amount >= 0.8 * limit:
            message = f"user {uid} holds {amount} of the {limit} that {sysctl} allows"
            yield finding("inotify-near-limit", f"{sysctl} (user {uid})", message)
