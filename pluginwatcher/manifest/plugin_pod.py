"""Which containers of a pod are the plugin, as far as their mounts and arguments show."""

import re
from collections.abc import Sequence

from pluginwatcher.manifest.paths import clean_path as clean_path
from pluginwatcher.manifest.paths import path_to, paths_named_by, place_of, source_of
from pluginwatcher.model.podspec import Container, PodSpec
from pluginwatcher.model.sidecars import REGISTRAR, program_of, recognise, socket_path

_CSI_CLIENT = re.compile(
    r"csi-(external-)?(provisioner|attacher|resizer|snapshotter|health-monitor)|csi-?addons"
)
_KUBELET_DIRECTORY = re.compile(r"/(plugins_registry|device-plugins)(/|$)")


def may_be_registrar(image: str, command: Sequence[str], args: Sequence[str]) -> bool:
    """It is node-driver-registrar, or has that program's flag under some other name."""
    has_flag = any("-kubelet-registration-path" in word for word in (*command, *args))
    return has_flag or program_of(image, command) == REGISTRAR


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
