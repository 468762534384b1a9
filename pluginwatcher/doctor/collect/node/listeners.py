"""Finds plugins that listen where the kubelet cannot reach them, in any namespace."""

import os
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

from pluginwatcher.doctor.collect.node.kubelet import FoundKubelet, is_watched_by_pluginwatcher
from pluginwatcher.doctor.collect.node.sockets import Scanner
from pluginwatcher.doctor.evidence.machine import LostListener, SocketRole, SocketScan
from pluginwatcher.host import mount_table, proc
from pluginwatcher.host.layout import DEVICE_PLUGINS
from pluginwatcher.host.sockets import knock

# Finding a socket's process is costly, so it is done only for names that a plugin might bind.
_PLUGIN_SOCKET_NAME = re.compile(r"plugin|regist|csi|dra|-reg\.sock$|^/mnt/|^[^/@]")
# A socket that was bound under a hidden name and then renamed keeps the first name in /proc.
_TEMPORARY = re.compile(r"^\.[0-9a-f]+\.")


def lost_listeners(
    scanner: Scanner, scan: SocketScan, *, has_kubelet: bool
) -> Iterator[LostListener]:
    """`has_kubelet` is whether a real kubelet runs, which looks in no other device-plugins."""
    table, files = scanner.table, scanner.files
    if any(Path(each).is_relative_to(scanner.kubelet.layout.registry) for each in scan.unlisted):
        return  # their files may be in a directory that we cannot list
    # A socket keeps the name that it was bound to, so connecting shows which listeners have files.
    every = [*scan.registry, *scan.hidden, *scan.services, *scan.devices]
    knocks = [scanner.knocks[socket.path] for socket in every]
    reached = Counter(each.bound_name for each in knocks)
    bound = Counter(table.listening.values())
    ignored = {"kubelet.sock"} | {
        os.path.basename(socket.path)
        for socket in every
        if socket.is_unclear or socket.reach == "timed out"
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
    folder_of = cache(partial(_folder, scanner, has_kubelet))  # many sockets share a folder
    still_listening = cache(lambda: proc.unix_sockets().listening)
    for inode, name in suspects.items():
        answering = {each.pid for each in knocks if each.bound_name == name}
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
            elif knock(files.locate(path)).pid not in pids:
                clients, is_replaced = table.connections(pid, name), bool(files.stat(path))
                yield replace(folder, path=path, connections=clients, is_replaced=is_replaced)


def _is_registrar(bound: str) -> bool:
    folders = Path(os.path.normpath(bound)).parts[:-1]
    return bound.endswith("-reg.sock") or "plugins_registry" in folders or "registration" in folders


def _folder(
    scanner: Scanner, has_kubelet: bool, pid: int, folder: str, is_registrar: bool
) -> LostListener | None:
    """Classify a folder in which this process listens. The result's path is the folder's.

    Return None if the folder has nothing to do with this kubelet.
    """
    kubelet, layout, locate = scanner.kubelet, scanner.kubelet.layout, scanner.files.locate
    view = proc.path_in(pid, folder) if os.path.isabs(folder) else f"/proc/{pid}/cwd/{folder}"
    theirs = mount_table.place_of(pid, view.removeprefix(f"/proc/{pid}/root"))
    tops: dict[SocketRole, Path] = {
        "registration": layout.registry,
        "device": layout.device_plugins,
        "service": layout.plugins,
    }
    for role, top in tops.items():
        directories = scanner.directories if role == "registration" else [str(top)]
        here = next((path for path in directories if proc.is_same(locate(path), view)), None)
        ours = mount_table.place_of("self", os.path.realpath(locate(top)))
        if here is None and ours and theirs and theirs.is_within(ours):
            here = str(top / theirs.path.relative_to(ours.path))
        if here:
            return LostListener(role, here, pid)
    on_host = (theirs and mount_table.host_path(theirs)) or folder
    names = Path(folder).name, Path(on_host).name
    is_device = has_kubelet and "device-plugins" in names
    is_plugin = (is_registrar or is_device) and os.path.isdir(view)
    if not is_plugin or _belongs_to_other_watcher(kubelet, pid, view, on_host):
        return None
    return LostListener("device" if is_device else "registration", on_host, pid, is_elsewhere=True)


def _belongs_to_other_watcher(kubelet: FoundKubelet, pid: int, view: str, on_host: str) -> bool:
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
        or any(is_watched_by_pluginwatcher(kubelet.files, root) for root in roots)
    )
