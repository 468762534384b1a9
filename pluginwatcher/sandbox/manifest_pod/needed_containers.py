"""Which containers a plugin cannot register without, and which would answer a probe.

A manifest says neither, so both are read from the sockets, files and ports that containers name.
"""

import posixpath
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from pluginwatcher.manifest.paths import clean_path, mount_of, paths_named_by, place_of
from pluginwatcher.manifest.plugin_pod import PluginPod
from pluginwatcher.model.podspec import Container, PodSpec
from pluginwatcher.model.sidecars import socket_path

_CSI_ADDRESS = re.compile(r"-csi-address[= ]+[\"']?([^\s\"']+)")


@dataclass(frozen=True)
class Need:
    """One of these containers must run. The likeliest comes first."""

    containers: Sequence[Container]
    role: str


def plugin_needs(pod: PluginPod) -> Iterator[Need]:
    """The driver or plugin, a registrar that no stand-in can play, and each side of a proxy."""
    drivers = pod.likely_drivers
    if not pod.registrars:
        registering = [each for each in drivers if each in pod.registering]
        yield Need(registering or drivers, "is the plugin")
    for registrar, socket in zip(pod.registrars, pod.csi_sockets, strict=True):
        if not registrar.can_be_played:
            yield Need([registrar.container], "registers the driver")
        servers = [each for each in drivers if socket in _sockets(each)]
        # In a broken manifest, the driver may be the one container that cannot reach the socket.
        yield Need(servers or drivers, "serves the socket that the registrar dials")
        if len(servers) == 1:
            onward = _sockets(servers[0]) - {socket}
            behind = [each for each in drivers if each not in servers and onward & _sockets(each)]
            yield Need(behind, f"shares a second socket with {servers[0].name}")
    if not pod.registrars and pod.possible_registrars:
        yield Need(pod.possible_registrars, "may register the driver")
        others = [each for each in drivers if each not in pod.possible_registrars]
        yield Need(list(filter(_sockets, others)), "may be the driver")


def init_needs(pod: PodSpec, running: Sequence[Container]) -> Iterator[Need]:
    """The init containers that must run, since they alone can write a file that another names."""
    for reader in (each for each in running if each.role != "init"):
        for path in paths_named_by(reader):
            mount = mount_of(reader, path)
            if not mount or mount.volume.kind != "emptyDir" or _is_socket(path):
                continue
            writers = [
                each
                for each in pod.containers
                if each.name != reader.name
                and any(m.volume.name == mount.volume.name and not m.read_only for m in each.mounts)
            ]
            if path != clean_path(mount.path) and {each.role for each in writers} == {"init"}:
                yield Need(writers, f"prepares {path} for {reader.name}")


def may_serve(pod: PluginPod, container: Container, port: int) -> bool:
    """Whether it is a stock sidecar that serves this port, or another container that names it."""
    if (role := pod.sidecar_of(container)) and role.can_be_played:
        return role.sidecar.health_address(role.flags).endswith(f":{port}")
    return bool(re.search(rf"(?<![\w.]){port}(?![\w.])", _text(container)))


def is_likely_to_serve(pod: PluginPod, container: Container, port: int) -> bool:
    """Whether it names the port in any way, or seems to be livenessprobe on its default port."""
    is_default = port == 9808 and "liveness" in container.name and not pod.sidecar_of(container)
    return may_serve(pod, container, port) or port in container.ports or is_default


def _text(container: Container) -> str:
    return " ".join((*container.command, *container.args, *container.env.values()))


def _sockets(container: Container) -> set[str]:
    """The places of the sockets that it names, except those that it dials with --csi-address."""
    dialled = {clean_path(socket_path(each)) for each in _CSI_ADDRESS.findall(_text(container))}
    paths = set(filter(_is_socket, paths_named_by(container))) - dialled
    return {place_of(container, path) for path in paths}


def _is_socket(path: str) -> bool:
    return "sock" in posixpath.basename(path)
