"""Which containers a plugin cannot register without, and which would answer a probe.

A manifest says neither, so both are read from the sockets, files and ports that containers name.
"""

import posixpath
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from pluginwatcher.manifest.paths import clean_path, mount_of, paths_named_by, place_of
from pluginwatcher.manifest.plugin_pod import may_be_plugin, plugin_containers
from pluginwatcher.model.podspec import Container, PodSpec
from pluginwatcher.model.sidecars import REGISTRAR, Sidecar, recognise, socket_path

_CLIENT = re.compile(r"liveness|provisioner|attacher|resizer|snapshotter|monitor|metrics|addons")
"""In the name of a container that dials the driver, often from the driver's own image."""
_CSI_ADDRESS = re.compile(r"-csi-address[= ]+[\"']?([^\s\"']+)")


@dataclass(frozen=True)
class Need:
    """One of these containers must run. The likeliest comes first."""

    containers: Sequence[Container]
    role: str


def stock_sidecar(container: Container) -> Sidecar | None:
    return recognise(container.image, container.command, container.args)


def plugin_needs(pod: PodSpec) -> Iterator[Need]:
    """The driver or plugin, a registrar that is not stock, and each side of a proxy."""
    registrars = [each for each in pod.containers if each.role != "init" and _is_registrar(each)]
    others = [
        each
        for each in pod.containers
        if may_be_plugin(each) and not stock_sidecar(each) and each not in registrars
    ]
    others = [each for each in others if not _CLIENT.search(each.name)] or others
    others.sort(key=lambda each: -len(each.mounts))
    if not registrars:
        yield Need(plugin_containers(replace(pod, containers=tuple(others))), "is the plugin")
    for registrar in registrars:
        if not stock_sidecar(registrar):
            yield Need([registrar], "registers the driver")
        socket = place_of(registrar, _csi_address(registrar))
        servers = [each for each in others if socket in _sockets(each)]
        # In a broken manifest, the driver may be the one container that cannot reach the socket.
        yield Need(servers or others, "serves the socket that the registrar dials")
        if len(servers) == 1:
            onward = _sockets(servers[0]) - {socket}
            behind = [each for each in others if each not in servers and onward & _sockets(each)]
            yield Need(behind, f"shares a second socket with {servers[0].name}")


def dialled_sockets(pod: PodSpec) -> list[str]:
    """Where each registrar expects its driver."""
    return [place_of(each, _csi_address(each)) for each in pod.containers if _is_registrar(each)]


def init_needs(pod: PodSpec, running: Sequence[Container]) -> Iterator[Need]:
    """A container names a file in an emptyDir, which only an init container can put there."""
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


def may_serve(container: Container, port: int) -> bool:
    """Whether it is a stock sidecar that serves this port, or another container that names it."""
    if sidecar := stock_sidecar(container):
        return sidecar.health_address(sidecar.parse()).endswith(f":{port}")
    return bool(re.search(rf"(?<![\w.]){port}(?![\w.])", _text(container)))


def is_likely_to_serve(container: Container, port: int) -> bool:
    """It names the port in any way, or seems to be a livenessprobe on its default port."""
    is_default = port == 9808 and "liveness" in container.name and not stock_sidecar(container)
    return may_serve(container, port) or port in container.ports or is_default


def _is_registrar(container: Container) -> bool:
    if sidecar := stock_sidecar(container):
        return sidecar.program == REGISTRAR
    is_client = "-csi-address" in _text(container) or "registrar" in container.name
    return is_client and "-kubelet-registration-path" in _text(container)


def _csi_address(registrar: Container) -> str:
    if sidecar := stock_sidecar(registrar):
        return socket_path(sidecar.parse().text("csi-address"))
    return socket_path("".join(_CSI_ADDRESS.findall(_text(registrar))[-1:]))


def _text(container: Container) -> str:
    return " ".join((*container.command, *container.args, *container.env.values()))


def _sockets(container: Container) -> set[str]:
    """Where its sockets really are, but for those that it dials with the sidecars' own flag."""
    dialled = {clean_path(socket_path(each)) for each in _CSI_ADDRESS.findall(_text(container))}
    paths = set(filter(_is_socket, paths_named_by(container))) - dialled
    return {place_of(container, path) for path in paths}


def _is_socket(path: str) -> bool:
    return "sock" in posixpath.basename(path)
