"""Lists the sockets under a kubelet's root, and judges what needs no API server and no RPC."""

import os
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

from pluginwatcher.doctor import names
from pluginwatcher.host import proc
from pluginwatcher.host.layout import DEFAULT_ROOT, Layout
from pluginwatcher.host.sockets import Knock, identify, knock
from pluginwatcher.host.watcher import MAX_DEPTH
from pluginwatcher.model.errors import Refusal
from pluginwatcher.model.plugin import CSI, DRA, Plugin
from pluginwatcher.model.rules import Finding, finding, finding_for
from pluginwatcher.model.validation import check_dialable

_DEAD = {
    "missing": "it is a link to a socket that is missing",
    "refused": "nobody listens on it: connection refused",
    "timed out": "connecting timed out: its listener accepts nothing",
}


@dataclass(frozen=True)
class SeenSocket:
    """A socket's file, and what happened when we connected to it."""

    path: str
    knock: Knock
    plugin: Plugin | None = None
    """Its answer to GetInfo, if it was asked."""
    is_other_service: bool = False
    """It is in the registry, but serves something other than Registration."""
    file_name: str | None = None
    """Its plugin's name, as far as the names of the files show it."""
    connections: int | None = None
    """How many clients it had just before we looked, if we may see its process."""

    @property
    def name(self) -> str | None:
        return self.plugin.name if self.plugin else self.file_name

    @property
    def folder(self) -> str:
        return Path(self.path).parent.name

    @property
    def is_live(self) -> bool:
        return self.knock.reach == "listening" and not self.is_other_service

    @property
    def is_unclear(self) -> bool:
        """We could not try to connect, so we do not know whether anybody listens."""
        return self.knock.reach in ("denied", "no descriptors")

    @property
    def may_be_live(self) -> bool:
        return self.knock.reach not in _DEAD and not self.is_other_service


@dataclass
class SocketScan:
    """The sockets under a root. `hidden` are those in the registry that a kubelet ignores."""

    layout: Layout
    sockets: list[SeenSocket] = field(default_factory=list)
    hidden: list[SeenSocket] = field(default_factory=list)
    services: list[SeenSocket] = field(default_factory=list)
    """The sockets in plugins/ and in its folders."""
    devices: list[SeenSocket] = field(default_factory=list)
    """The sockets in device-plugins, except kubelet.sock."""
    directories: list[str] = field(default_factory=list)
    gaps: list[Finding] = field(default_factory=list)
    """Findings that say why `sockets` may be incomplete."""
    unlisted: list[Finding] = field(default_factory=list)
    """Findings that say why `services` or `devices` may be incomplete."""

    def live(self, name: str) -> list[SeenSocket]:
        return [each for each in self.sockets if each.name == name and each.may_be_live]

    def nameless(self) -> list[str]:
        """The sockets that may be live, and whose plugins' names we do not know."""
        return [each.path for each in self.sockets if each.may_be_live and not each.name]

    def has(self, name: str) -> bool:
        """Whether a socket that may be live has this name, or is in a file or folder called so."""
        paths = (Path(path).relative_to(self.layout.registry) for path in self.nameless())
        words = {part.removesuffix(".sock") for path in paths for part in path.parts}
        return bool(self.live(name)) or name in words

    def type_on_disk(self, socket: SeenSocket) -> str | None:
        """CSI or DRA, going by the socket's name and by the driver's folder under plugins/."""
        if names.has_per_pod_name(socket.path, socket.name):
            return DRA
        types = {names.service_type(each.path) for each in self.services_of(socket.name)}
        return next((each for each in (CSI, DRA) if each in types), None)

    def services_of(self, name: str | None) -> list[SeenSocket]:
        """The sockets in the driver's own folder that are named as service sockets are."""
        return [e for e in self.services if e.folder == name and names.service_type(e.path)]


def look_at(path: str, table: proc.UnixSockets) -> SeenSocket:
    answer = knock(path)
    return SeenSocket(path, answer, connections=table.connections(answer.pid, answer.bound_name))


def _entries(directory: str | Path, registry: SocketScan) -> list[os.DirEntry[str]]:
    try:
        with os.scandir(directory) as listing:
            return sorted(listing, key=lambda entry: entry.name)
    except PermissionError:
        registry.unlisted.append(_unlisted(str(directory)))
    except OSError:
        pass
    return []


def _unlisted(directory: str) -> Finding:
    message = f"we may not list {directory}, so its sockets are unknown: run as root"
    return finding("unknown", directory, message)


def _sockets_in(directory: str | Path, registry: SocketScan, *, skip: str) -> list[str]:
    """The sockets here and one folder down. Volumes are mounted deeper, and a mount may hang."""
    top = [entry for entry in _entries(directory, registry) if entry.name != skip]
    folders = [entry.path for entry in top if os.path.isdir(entry)]
    below = [each for folder in folders for each in _entries(folder, registry)]
    return [
        entry.path
        for entry in [*top, *below]
        if not (entry.is_dir(follow_symlinks=False) or entry.is_file(follow_symlinks=False))
        and identify(entry.path)
    ]


def read_registry(layout: Layout, table: proc.UnixSockets) -> SocketScan:
    registry = SocketScan(layout)
    for path in _sockets_in(layout.plugins, registry, skip="kubernetes.io"):
        registry.services.append(look_at(path, table))
    for path in _sockets_in(layout.device_plugins, registry, skip="kubelet.sock"):
        registry.devices.append(look_at(path, table))
    services = [each.path for each in registry.services]
    queue = [(str(layout.registry), 0, False)]
    for directory, depth, is_hidden in queue:
        try:
            with os.scandir(directory) as listing:
                entries = sorted(listing, key=lambda entry: entry.name)
        except PermissionError:
            registry.gaps.append(replace(_unlisted(directory), severity="warning"))
            continue
        except OSError as error:
            if depth == 0:
                message = f"cannot list it ({error.strerror}): is {layout.root} the kubelet's root?"
                registry.gaps.append(finding("registry-unwatchable", directory, message))
            continue
        registry.directories.append(directory)
        for entry in entries:
            hides = is_hidden or entry.name.startswith(".")
            if entry.is_dir(follow_symlinks=False):
                if depth < MAX_DEPTH:
                    queue.append((entry.path, depth + 1, hides))
            elif _is_socket_or_dangling(entry.path):
                is_service = entry.name in ("csi.sock", "dra.sock")
                socket = replace(
                    look_at(entry.path, table),
                    is_other_service=is_service,
                    file_name=names.name_in(entry.path, services),
                )
                (registry.hidden if hides else registry.sockets).append(socket)
    return registry


def _is_socket_or_dangling(path: str) -> bool:
    return Path(path).is_socket() if os.path.exists(path) else os.path.islink(path)


def socket_findings(registry: SocketScan) -> Iterator[Finding]:
    yield from registry.gaps + registry.unlisted
    for socket in registry.hidden:
        if socket.is_live:
            yield finding("socket-ignored", socket.path, "a name in its path starts with a dot")
    for socket in registry.sockets:
        reach, path = socket.knock.reach, socket.path
        if reach in _DEAD:
            is_replaced = socket.name and registry.live(socket.name)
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
            yield from undialable(registry.layout, path)


def undialable(layout: Layout, path: str) -> Iterator[Finding]:
    # The root may be mounted under a prefix here, as in /host/var/lib/kubelet.
    root = str(layout.root)
    prefix = root.removesuffix(DEFAULT_ROOT) if root.endswith(DEFAULT_ROOT) else ""
    try:
        check_dialable(path.removeprefix(prefix))
    except Refusal as refusal:
        yield finding_for(refusal, path)
