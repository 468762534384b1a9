"""Which containers of a pod are the plugin, as far as their mounts and arguments show."""

import posixpath
import re
from collections.abc import Sequence
from functools import lru_cache

from pluginwatcher.model.podspec import Container, PodSpec, VolumeMount
from pluginwatcher.model.sidecars import REGISTRAR, program_of, recognise, socket_path

_CSI_CLIENT = re.compile(
    r"csi-(external-)?(provisioner|attacher|resizer|snapshotter|health-monitor)|csi-?addons"
)
_KUBELET_DIRECTORY = re.compile(r"/(plugins_registry|device-plugins)(/|$)")


@lru_cache(maxsize=4096)
def clean_path(path: str) -> str:
    """Absolute, with no doubled or trailing slash. /var/run is a link to /run nearly everywhere."""
    return re.sub(r"^/var/run(?=/|$)", "/run", posixpath.normpath("/" + path.lstrip("/")))


def is_windows_path(path: str) -> bool:
    return bool(re.match(r"[A-Za-z]:[\\/]|\\", path))


def may_be_registrar(image: str, command: Sequence[str], args: Sequence[str]) -> bool:
    """It is node-driver-registrar, or has that program's flag under some other name."""
    has_flag = any("-kubelet-registration-path" in word for word in (*command, *args))
    return has_flag or program_of(image, command) == REGISTRAR


def is_within(path: str, directory: str) -> bool:
    """Both are clean."""
    return path == directory or path.startswith(directory.rstrip("/") + "/")


def mount_of(container: Container, path: str) -> VolumeMount | None:
    """A path belongs to the longest mountPath above it."""
    above = [
        each for each in container.mounts if is_within(clean_path(path), clean_path(each.path))
    ]
    return max(above, key=lambda mount: len(clean_path(mount.path)), default=None)


def source_of(mount: VolumeMount) -> str:
    """What is mounted: a path on the node, or a path after the name of one of the pod's volumes."""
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


def may_be_plugin(container: Container) -> bool:
    """It keeps running, and is none of the sidecars that Kubernetes publishes for CSI."""
    program = (container.command or [container.image])[0].rpartition("/")[2]
    is_stock = program_of(container.image, container.command) or _CSI_CLIENT.search(program)
    return container.role != "init" and not is_stock


def plugin_containers(pod: PodSpec) -> list[Container]:
    """Those that may serve the registrar's socket or, with no registrar, that may register.

    Those that name the socket, or mount the very directory, are preferred to the others.
    """
    candidates = [each for each in pod.containers if may_be_plugin(each)]
    sockets = [
        place_of(each, socket_path(sidecar.parse().text("csi-address")))
        for each in pod.containers
        if (sidecar := recognise(each.image, each.command, each.args))
        and sidecar.program == REGISTRAR
    ]
    if not sockets:
        return [
            each
            for each in candidates
            if any(_KUBELET_DIRECTORY.search(source_of(mount)) for mount in each.mounts)
        ] or candidates
    reaching = [each for each in candidates if any(path_to(each, place) for place in sockets)]
    naming = [
        each
        for each in reaching
        if any(place_of(each, path) in sockets for path in paths_named_by(each))
    ]
    return naming or reaching or candidates


def paths_named_by(container: Container) -> list[str]:
    """Whatever looks like a path or a unix: address in its arguments and its environment."""
    text = " ".join([*container.command, *container.args, *container.env.values()])
    words = re.split(r"""[\s=,;"']+""", text)
    return [clean_path(socket_path(word)) for word in words if word.startswith(("/", "unix:"))]
