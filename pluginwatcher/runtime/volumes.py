"""A pod's volumes. Each is a directory or a file of the sandbox, and never one of this machine."""

import errno
import os
import stat
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path, PurePath

from pluginwatcher.host.layout import Layout
from pluginwatcher.model.podspec import Container, PodSpec, Volume, VolumeMount
from pluginwatcher.runtime.command import kubelet_directories
from pluginwatcher.runtime.shim.launch import Bind

_TYPES: dict[str, tuple[Callable[[int], bool], str]] = {
    "Directory": (stat.S_ISDIR, "directory"),
    "File": (stat.S_ISREG, "file"),
    "Socket": (stat.S_ISSOCK, "socket file"),
    # Only root could make a device, so an empty file stands for one.
    "CharDevice": (stat.S_ISREG, "character device"),
    "BlockDevice": (stat.S_ISREG, "block device"),
}
_KUBELET_DIRECTORIES = ("plugins", "plugins_registry", "pods", "pod-resources")
_KUBELET_FILES = (
    *("checkpoints", "pki", "config.yaml", "kubeconfig", "kubeadm-flags.env"),
    *("cpu_manager_state", "memory_manager_state", "dra_manager_state"),
    *("pod-resources/kubelet.sock", "device-plugins/kubelet_internal_checkpoint"),
)
"""The other files in a real kubelet's root. Each is made when a pod mounts it."""
_READ_ONLY_KINDS = ("configMap", "secret", "downwardAPI", "projected")
_NODE_DIRECTORIES = ("/dev", "/etc", "/proc", "/run/udev", "/sys", "/tmp", "/var/lib", "/var/log")


class FailedMount(Exception):
    """A kubelet would not start the pod. The message is that of its event."""


class Volumes:
    def __init__(self, spec: PodSpec, layout: Layout) -> None:
        # Without these two, locate() would answer with this machine's own paths.
        assert layout.pod_root and layout.other_host_paths
        self._spec, self._layout = spec, layout
        self._root = layout.pod_root
        self._home = f"{self._root}/pods/{spec.uid or spec.name}"
        self._filled: set[str] = set()

    def own(self, name: str) -> Path:
        """A path in the pod's directory, which lies under the kubelet's root as on a node."""
        return Path(self._locate(f"{self._home}/{name}"))

    def set_up(self) -> None:
        """Make what is missing, or raise FailedMount."""
        self._make_node_directories()
        mounts = [mount for container in self._spec.containers for mount in container.mounts]
        volumes = {mount.volume.name: mount.volume for mount in mounts}.values()
        # A kubelet retries, so one volume may rely on a directory that another creates.
        for volume in sorted(volumes, key=lambda v: not v.host_path_type.endswith("OrCreate")):
            try:
                (self._fill if volume.host_path is None else self._check)(volume)
            except (OSError, ValueError, FailedMount) as error:
                reason = self._layout.on_node(str(error))
                raise FailedMount(
                    f'MountVolume.SetUp failed for volume "{volume.name}" : {reason}'
                ) from None

    def binds(self, container: Container) -> list[Bind]:
        """A container's mounts, outermost first. This makes what a runtime would make."""
        binds = [bind for mount in container.mounts for bind in self._binds(mount)]
        return sorted(binds, key=lambda bind: len(PurePath(bind.target).parts))

    def device_directories(self, binds: list[Bind]) -> list[str]:
        """The paths in a container at which these mounts show the node's /dev."""
        dev = PurePath(self._locate("/dev"))
        return [
            os.path.join(target, dev.relative_to(source))
            for source, target, _ in binds
            if dev.is_relative_to(source)
        ]

    def _locate(self, path: str) -> str:
        # Layout.locate returns a path unchanged if it has a null byte or starts with @. It would
        # then be a path of this machine, so we refuse the first, and put / before the second.
        if "\0" in path:
            raise ValueError("a path has a null byte")
        if (ours := self._layout.locate(os.path.join("/", path))) == os.devnull:
            raise OSError(errno.ELOOP, os.strerror(errno.ELOOP), path)
        return ours

    def _on_node(self, ours: str) -> PurePath:
        return PurePath(self._layout.on_node(f"{PurePath(ours)}/"))

    def _make_node_directories(self) -> None:
        ours = (f"{self._root}/{name}" for name in _KUBELET_DIRECTORIES)
        for path in (*_NODE_DIRECTORIES, *ours):
            with suppress(OSError):  # a pod has put something else there
                os.makedirs(self._locate(path), exist_ok=True)
        with suppress(OSError):
            os.symlink("../run", f"{self._locate('/var')}/run")
        for _, path, _ in self._directories():
            with suppress(OSError):
                os.makedirs(self._locate(os.path.dirname(path)), exist_ok=True)

    def _directories(self) -> list[Bind]:
        """The node's directories that are kept apart here, and so need mounts of their own."""
        directories = kubelet_directories(self._layout)
        if unused := self._layout.false_device_plugins:
            directories.append(Bind(self._locate(unused), unused))
        return directories

    def _path(self, volume: Volume) -> str:
        """Where a volume is on the node."""
        if volume.host_path is not None:
            return volume.host_path
        kind = {"configMap": "configmap", "downwardAPI": "downward-api", "emptyDir": "empty-dir"}
        plugin = kind.get(volume.kind, volume.kind or "empty-dir")
        return f"{self._home}/volumes/kubernetes.io~{plugin}/{volume.name}"

    def _fill(self, volume: Volume) -> None:
        if volume.name in self._filled:
            return
        directory = self._path(volume)
        os.makedirs(self._locate(directory), exist_ok=True)
        os.chmod(self._locate(directory), 0o777)
        for name, content in volume.files.items():
            file = Path(self._locate(f"{directory}/{name}"))
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_bytes(content)
            file.chmod(volume.modes.get(name, volume.mode) & 0o777)
        self._filled.add(volume.name)

    def _check(self, volume: Volume) -> None:
        path, type_ = self._path(volume), volume.host_path_type.removesuffix("OrCreate")
        if type_ not in _TYPES:
            return
        ours = self._locate(path)
        if not os.path.lexists(ours):
            if self._is_on_any_node(path) or volume.host_path_type == "DirectoryOrCreate":
                _make(ours, type_)
            elif volume.host_path_type == "FileOrCreate":
                Path(ours).touch(0o644)  # a kubelet does not make its directory
        is_right, noun = _TYPES[type_]
        if not (os.path.exists(ours) and is_right(os.stat(ours).st_mode)):
            raise FailedMount(f"hostPath type check failed: {path} is not a {noun}")

    def _is_on_any_node(self, path: str) -> bool:
        """Assume that a node has any hostPath, except in a kubelet's root, whose files we know."""
        path = os.path.normpath(path)
        if path.endswith(tuple(f"/{name}" for name in _KUBELET_FILES)):
            return path.startswith((f"{self._root}/", "/var/lib/kubelet/device-plugins/", "/etc/"))
        is_a_kubelets = PurePath(path).is_relative_to(self._root) or any(
            part.startswith("kubelet") or part in ("plugins_registry", "device-plugins")
            for part in path.split("/")
        )
        # These are the kubelet's settings and its FlexVolume drivers, which lie outside its root.
        return not is_a_kubelets or path.startswith(("/etc/", "/usr/"))

    def _binds(self, mount: VolumeMount) -> Iterator[Bind]:
        volume, target = mount.volume, os.path.normpath(f"/{mount.path.lstrip('/')}")
        path = self._path(volume)
        try:
            if "\0" in mount.path:
                raise ValueError("its mountPath has a null byte")
            if target == "/":
                raise ValueError("a runtime refuses the mountPath /")
            source = self._locate(f"{path}/{mount.sub_path}")
            on_node = self._on_node(source)
            if not on_node.is_relative_to(self._on_node(self._locate(path))):
                raise ValueError("its subPath leads out of the volume")
            if not os.path.lexists(source):
                _make(source, _likely_type(str(on_node)))
        except (OSError, ValueError) as error:
            reason = self._layout.on_node(str(error))
            raise FailedMount(f'failed to prepare volumeMount "{volume.name}": {reason}') from None
        is_read_only = mount.read_only or bool(volume.files) or volume.kind in _READ_ONLY_KINDS
        yield Bind(source, target, is_read_only)
        for ours, place, _ in self._directories():
            if on_node in PurePath(place).parents:
                with suppress(OSError):
                    os.makedirs(ours, exist_ok=True)
                yield Bind(ours, f"{target}/{PurePath(place).relative_to(on_node)}", is_read_only)


def _likely_type(path: str) -> str:
    """What to make for a missing hostPath: a directory, or a file such as /etc/machine-id."""
    is_file = os.path.exists(path) and not os.path.isdir(path)
    return "File" if is_file and path.startswith(("/etc/", "/dev/", "/usr/")) else "Directory"


def _make(path: str, type_: str) -> None:
    os.makedirs(path if type_ == "Directory" else os.path.dirname(path), exist_ok=True)
    if type_ != "Directory":
        os.mknod(path, 0o644 | (stat.S_IFSOCK if type_ == "Socket" else stat.S_IFREG))
