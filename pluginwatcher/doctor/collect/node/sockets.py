"""Lists the sockets under a kubelet's root, and connects to each one without sending anything."""

import os
import re
import stat
from collections import Counter
from collections.abc import Iterable
from dataclasses import replace

from pluginwatcher.doctor.collect.node.files import NodeFiles
from pluginwatcher.doctor.collect.node.kubelet import FoundKubelet
from pluginwatcher.doctor.evidence.machine import SeenSocket, SocketScan
from pluginwatcher.doctor.rules.node.names import service_type
from pluginwatcher.host import proc
from pluginwatcher.host.sockets import Knock, identify, knock
from pluginwatcher.host.watcher import MAX_DEPTH


class Scanner:
    """One look at a root. It keeps what the search for lost listeners needs, too."""

    def __init__(self, kubelet: FoundKubelet, table: proc.UnixSockets) -> None:
        self.kubelet, self.table = kubelet, table
        self.files: NodeFiles = kubelet.files
        self.knocks: dict[str, Knock] = {}
        self.directories: list[str] = []
        """The registry and the folders in it."""
        self._unlisted: list[str] = []
        self._registry_error = ""

    def scan(self) -> SocketScan:
        layout = self.kubelet.layout
        services = self._sockets_in(str(layout.plugins), skip="kubernetes.io")
        devices = self._sockets_in(str(layout.device_plugins), skip="kubelet.sock")
        registry, hidden = self._registry()
        types = filter(None, map(service_type, self.table.listening.values()))
        return SocketScan(
            tuple(registry),
            tuple(hidden),
            services,
            devices,
            folders={
                name: found.st_mtime
                for name in self.files.names_in(layout.plugins)
                if (found := self.files.stat(layout.plugins / name)) and stat.S_ISDIR(found.st_mode)
            },
            unlisted=tuple(self._unlisted),
            registry_error=self._registry_error,
            service_listeners=dict(Counter(types)),
        )

    def endpoints(self, scan: SocketScan, paths: Iterable[str]) -> dict[str, SeenSocket]:
        """What is at each of these endpoints, as the kubelet would find it."""
        services = {
            identify(self.files.locate(each.path)): each for each in reversed(scan.services)
        }
        plugins = f"{self.files.locate(self.kubelet.layout.plugins)}/"
        sees_all = self.kubelet.sees_process_files or self.files.host_root
        found = {}
        for path in paths:
            ours = self.kubelet.locate(path)
            if (identity := identify(ours)) and identity in services:
                found[path] = services[identity]
                continue
            shown = path if self.files.host_root else re.sub(r"^/proc/\d+/root", "", ours)
            socket = self._look_at(shown, ours)
            # If we run in a container, a path outside plugins/ may exist and just not be mounted.
            if sees_all or ours.startswith(plugins) or socket.reach != "missing":
                found[path] = socket
        return found

    def _look_at(self, path: str, ours: str) -> SeenSocket:
        self.knocks[path] = answer = knock(ours)
        clients = self.table.connections(answer.pid, answer.bound_name)
        socket = SeenSocket(path, answer.reach, answer.pid, clients)
        try:
            found = os.stat(ours)
        except (OSError, ValueError):
            return socket
        mode = stat.S_IMODE(found.st_mode)
        return replace(socket, modified=found.st_mtime, owner=found.st_uid, mode=mode)

    def _entries(self, directory: str) -> list[tuple[str, os.DirEntry[str]]] | None:
        """Each entry with its path on the node. None if the directory cannot be listed."""
        try:
            with os.scandir(self.files.locate(directory)) as listing:
                entries = sorted(listing, key=lambda entry: entry.name)
        except PermissionError:
            self._unlisted.append(directory)
            return None
        except OSError as error:
            if directory == str(self.kubelet.layout.registry):
                self._registry_error = error.strerror or "unknown error"
            return None
        return [(f"{directory}/{entry.name}", entry) for entry in entries]

    def _sockets_in(self, directory: str, *, skip: str) -> tuple[SeenSocket, ...]:
        """The sockets here and one folder down. Volumes are mounted deeper, and may hang."""
        top = [each for each in self._entries(directory) or () if each[1].name != skip]
        folders = [path for path, _ in top if self.files.is_directory(path)]
        below = [each for folder in folders for each in self._entries(folder) or ()]
        return tuple(
            self._look_at(path, ours)
            for path, entry in [*top, *below]
            if not (entry.is_dir(follow_symlinks=False) or entry.is_file(follow_symlinks=False))
            and identify(ours := self.files.locate(path))
        )

    def _registry(self) -> tuple[list[SeenSocket], list[SeenSocket]]:
        """The sockets that a kubelet looks at, and those that it ignores."""
        sockets: list[SeenSocket] = []
        hidden: list[SeenSocket] = []
        queue = [(str(self.kubelet.layout.registry), 0, False)]
        for directory, depth, is_hidden in queue:
            if (entries := self._entries(directory)) is None:
                continue
            self.directories.append(directory)
            for path, entry in entries:
                hides, ours = is_hidden or entry.name.startswith("."), self.files.locate(path)
                if entry.is_dir(follow_symlinks=False):
                    if depth < MAX_DEPTH:
                        queue.append((path, depth + 1, hides))
                elif identify(ours) or (entry.is_symlink() and not os.path.exists(ours)):
                    is_service = entry.name in ("csi.sock", "dra.sock")
                    socket = replace(self._look_at(path, ours), is_other_service=is_service)
                    (hidden if hides else sockets).append(socket)
        return sockets, hidden
