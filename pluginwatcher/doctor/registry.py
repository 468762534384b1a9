"""The sockets under a kubelet's root, and what their files alone reveal."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

from pluginwatcher.contract import CSI, DRA, Plugin
from pluginwatcher.discovery import MAX_DEPTH
from pluginwatcher.errors import Refusal
from pluginwatcher.layout import DEFAULT_ROOT, Layout
from pluginwatcher.rules import Finding, finding, finding_for
from pluginwatcher.sockets import Knock, knock
from pluginwatcher.validation import check_dialable

_NAMED = re.compile(r"(.+?)(-[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12})?-reg\.sock", re.DOTALL)
_SERVICE_FILE = re.compile(r"(csi|dra)([-_].*)?\.sock")
_DEAD = {
    "missing": "it is a link to a socket that is missing",
    "refused": "nobody listens on it: connection refused",
    "timed out": "connecting timed out: its listener accepts nothing",
}


@dataclass(frozen=True)
class Socket:
    path: str
    knock: Knock
    plugin: Plugin | None = None
    """Its answer to GetInfo, if it was asked."""
    is_stray: bool = False
    """It is some other service's socket."""

    @property
    def name(self) -> str | None:
        return self.plugin.name if self.plugin else name_in(self.path)

    @property
    def is_live(self) -> bool:
        return self.knock.reach == "listening" and not self.is_stray

    @property
    def may_be_live(self) -> bool:
        return self.knock.reach not in _DEAD and not self.is_stray


@dataclass
class Registry:
    layout: Layout
    sockets: list[Socket] = field(default_factory=list)
    hidden: list[Socket] = field(default_factory=list)
    directories: list[str] = field(default_factory=list)
    gaps: list[Finding] = field(default_factory=list)
    """Why the list may be incomplete."""

    def live(self, name: str) -> list[Socket]:
        return [each for each in self.sockets if each.name == name and each.may_be_live]

    def nameless(self) -> list[str]:
        """The sockets that may be live, and whose plugins' names we do not know."""
        return [each.path for each in self.sockets if each.may_be_live and not each.name]

    def has(self, name: str) -> bool:
        """Whether a socket that may be live has this name, or is in a file or folder called so."""
        paths = (Path(path).relative_to(self.layout.registry) for path in self.nameless())
        words = {part.removesuffix(".sock") for path in paths for part in path.parts}
        return bool(self.live(name)) or name in words

    def type_on_disk(self, socket: Socket) -> str | None:
        """CSI or DRA, going by the socket's name and by the driver's folder under plugins/."""
        if (named := _NAMED.fullmatch(os.path.basename(socket.path))) and named[2]:
            return DRA  # only its rolling updates put a pod's UID there
        kinds = {
            found[1] for found in map(_SERVICE_FILE.fullmatch, self.services(socket.name)) if found
        }
        return CSI if "csi" in kinds else DRA if kinds else None

    def services(self, name: str | None) -> list[str]:
        try:
            folder = self.layout.plugins / (name or "\0")
            return [path.name for path in folder.iterdir() if path.is_socket()]
        except (OSError, ValueError):
            return []


def name_in(path: str) -> str | None:
    named = _NAMED.fullmatch(os.path.basename(path))
    return named[1] if named else None


def read_registry(layout: Layout) -> Registry:
    registry = Registry(layout)
    queue = [(str(layout.registry), 0, False)]
    for directory, depth, is_hidden in queue:
        try:
            with os.scandir(directory) as listing:
                entries = sorted(listing, key=lambda entry: entry.name)
        except PermissionError:
            message = f"we may not list {directory}, so its sockets are unknown: run as root"
            registry.gaps.append(finding("unknown", directory, message, "warning"))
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
                socket = Socket(entry.path, knock(entry.path), is_stray=is_service)
                (registry.hidden if hides else registry.sockets).append(socket)
    return registry


def _is_socket_or_dangling(path: str) -> bool:
    return Path(path).is_socket() if os.path.exists(path) else os.path.islink(path)


def socket_findings(registry: Registry) -> Iterator[Finding]:
    yield from registry.gaps
    for socket in registry.hidden:
        if socket.is_live:
            yield finding("socket-ignored", socket.path, "a name in its path starts with a dot")
    for socket in registry.sockets:
        reach, path = socket.knock.reach, socket.path
        if reach in _DEAD:
            has_successor = socket.name and registry.live(socket.name)
            yield finding("stale-socket", path, _DEAD[reach], "warning" if has_successor else None)
        elif reach == "denied":
            message = "permission denied, so it is unknown whether anybody listens"
            denied = finding("stale-socket", path, message, "warning")
            yield replace(denied, fix="Run as root. If you are root, look for an SELinux denial.")
        elif reach == "no descriptors":
            yield finding("descriptors-exhausted", path, "no descriptor is free to connect with")
        elif socket.is_stray:
            message = "this is a service socket, and the kubelet will keep asking it for GetInfo"
            yield finding("not-a-registration-socket", path, message)
        else:
            yield from _undialable(registry.layout, path)


def _undialable(layout: Layout, path: str) -> Iterator[Finding]:
    # The root may be mounted under a prefix here, as in /host/var/lib/kubelet.
    root = str(layout.root)
    prefix = root.removesuffix(DEFAULT_ROOT) if root.endswith(DEFAULT_ROOT) else ""
    try:
        check_dialable(path.removeprefix(prefix))
    except Refusal as refusal:
        yield finding_for(refusal, path)
