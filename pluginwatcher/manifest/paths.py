"""Follows a path from a container, through its mounts, to the node or to a volume, and back.

A "place" is where a path really is. A place on the node is an absolute path. Any other place starts
with "volume NAME:" or, if no volume is mounted there, with "container NAME:".
"""

import posixpath
import re
from functools import lru_cache

from pluginwatcher.host.layout import DEFAULT_ROOT, KNOWN_ROOTS
from pluginwatcher.model.podspec import Container, VolumeMount
from pluginwatcher.model.sidecars import socket_path

MICROK8S = KNOWN_ROOTS["MicroK8s"]
"""MicroK8s's root. Its nodes link the default root to it, so both paths lead to one place."""


@lru_cache(maxsize=4096)
def clean_path(path: str) -> str:
    """The path made absolute, with no doubled or trailing slash.

    /var/run becomes /run, since it is a link to /run nearly everywhere.
    """
    return re.sub(r"^/var/run(?=/|$)", "/run", posixpath.normpath("/" + path.lstrip("/")))


def is_windows_path(path: str) -> bool:
    return bool(re.match(r"[A-Za-z]:[\\/]|\\", path))


def is_within(path: str, directory: str) -> bool:
    """Whether the path is the directory or is below it. Both must come from `clean_path`."""
    return path == directory or path.startswith(directory.rstrip("/") + "/")


def mount_of(container: Container, path: str) -> VolumeMount | None:
    """The mount that holds a container's path: the one with the longest mountPath above it."""
    above = [
        each for each in container.mounts if is_within(clean_path(path), clean_path(each.path))
    ]
    return max(above, key=lambda mount: len(clean_path(mount.path)), default=None)


def source_of(mount: VolumeMount) -> str:
    """The place that a mount shows: its volume, and the subPath within that."""
    if mount.volume.host_path is not None:
        return clean_path(f"{mount.volume.host_path}/{mount.sub_path}")
    return f"volume {mount.volume.name}:{clean_path(mount.sub_path)}".rstrip("/")


def place_of(container: Container, path: str) -> str:
    """Where a container's path really is. Only a place on the node starts with a slash."""
    path, mount = clean_path(path), mount_of(container, path)
    if mount is None:
        return f"container {container.name}:{path}"
    rest = path.removeprefix(clean_path(mount.path).rstrip("/"))
    return source_of(mount).rstrip("/") + rest or "/"


def path_to(container: Container, place: str) -> str | None:
    """The path by which a container reaches a place, through the nearest mount."""
    for mount in sorted(container.mounts, key=lambda each: -len(source_of(each))):
        if is_within(place, source := source_of(mount)):
            path = clean_path(f"{mount.path}/{place.removeprefix(source)}")
            if place_of(container, path) == place:
                return path
    return None


def on_node_of(kubelet_path: str, place: str) -> str:
    """Where a place leads on the node whose kubelet uses this path. Only MicroK8s has a link."""
    if is_within(kubelet_path, MICROK8S) and is_within(place, DEFAULT_ROOT):
        return MICROK8S + place.removeprefix(DEFAULT_ROOT)
    return place


def shares_mounts_at(container: Container, node_path: str) -> bool:
    """Whether it has this path of the node at the same path, writable, and with Bidirectional."""
    path, mount = clean_path(node_path), mount_of(container, node_path)
    if mount is None or mount.read_only or mount.propagation != "Bidirectional":
        return False
    return on_node_of(path, place_of(container, path)) == path


def paths_named_by(container: Container) -> list[str]:
    """Whatever looks like a path or a unix: address in its arguments and its environment."""
    text = " ".join([*container.command, *container.args, *container.env.values()])
    words = re.split(r"""[\s=,;"']+""", text)
    return [clean_path(socket_path(word)) for word in words if word.startswith(("/", "unix:"))]
