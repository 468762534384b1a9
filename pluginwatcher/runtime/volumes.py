"""A pod's volumes. Each is a directory or a file of the sandbox, and never one of this machine."""

import errno
import os
import stat
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path, PurePath

from pluginwatcher.model.podspec import Container, PodSpec, Volume, VolumeMount
from pluginwatcher.model.security import READ, WRITE, User
from pluginwatcher.runtime.node import Node, is_hardware, make_directory
from pluginwatcher.runtime.shim.launch import Bind
from pluginwatcher.runtime.shim.mounts import is_within

_TYPES: dict[str, tuple[Callable[[int], bool], str]] = {
    "Directory": (stat.S_ISDIR, "directory"),
    "File": (stat.S_ISREG, "file"),
    "Socket": (stat.S_ISSOCK, "socket file"),
    # Only root could make a device, so an empty file stands for one.
    "CharDevice": (stat.S_ISREG, "character device"),
    "BlockDevice": (stat.S_ISREG, "block device"),
}
_KUBELET_FILES = (
    *("checkpoints", "pki", "config.yaml", "kubeconfig", "kubeadm-flags.env"),
    *("cpu_manager_state", "memory_manager_state", "dra_manager_state"),
    *("pod-resources/kubelet.sock", "device-plugins/kubelet_internal_checkpoint"),
)
"""The other files in a real kubelet's root. Each is made when a pod mounts it."""
_READ_ONLY_KINDS = ("configMap", "secret", "downwardAPI", "projected")


class FailedMount(Exception):
    """A kubelet would not start the pod. The message is that of its event."""


class Volumes:
    def __init__(self, spec: PodSpec, node: Node) -> None:
        self._spec, self._node, self._layout = spec, node, node.layout
        self._root = node.kubelet_root
        self._home = f"{self._root}/pods/{spec.uid or spec.name}"
        self._filled: set[str] = set()

    def own(self, name: str) -> Path:
        """A path in the pod's directory, which lies under the kubelet's root as on a node."""
        return Path(self._locate(f"{self._home}/{name}"))

    def set_up(self) -> None:
        """Make what is missing, or raise FailedMount."""
        self._node.make_directories()
        make_directory(str(self.own("")), 0o700)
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

    def binds(self, container: Container, imitated: User | None) -> list[Bind]:
        """A container's mounts, outermost first. This makes what a runtime would make.

        An `imitated` user owns every file here. So what it could not write to on a node is mounted
        read-only, and a file that it could not read or dial is covered.
        """
        paths = (self._path(mount.volume) for mount in container.mounts)
        if container.user.uid and not imitated and is_within(self._root, paths):
            self._layout.root.chmod(0o755)
        binds = [bind for mount in container.mounts for bind in self._binds(mount, imitated)]
        return sorted(binds, key=lambda bind: len(PurePath(bind.target).parts))

    def _locate(self, path: str) -> str:
        # Layout.locate returns a path unchanged if it has a null byte or starts with @. It would
        # then be a path of this machine, so we refuse the first, and put / before the second.
        if "\0" in path:
            raise ValueError("a path has a null byte")
        if (ours := self._layout.locate(os.path.join("/", path))) == os.devnull:
            raise OSError(errno.ELOOP, os.strerror(errno.ELOOP), path)
        return ours

    def _on_node(self, path: str) -> PurePath:
        """The path with its links resolved."""
        return PurePath(self._layout.on_node(f"{PurePath(self._locate(path))}/"))

    def _ours(self, path: PurePath) -> str:
        is_in_sys = path.is_relative_to("/sys")
        return self._node.stands_for(str(path)) if is_in_sys else self._locate(str(path))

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
        make_directory(ours := self._locate(directory), 0o777)
        if (group := self._spec.fs_group) is not None and self._node.has_ids(gids=[group]):
            os.chown(ours, -1, group)
            os.chmod(ours, 0o2777)  # so that its files get that group
        for name, content in volume.files.items():
            file = Path(self._locate(f"{directory}/{name}"))
            make_directory(str(file.parent), os.stat(ours).st_mode & 0o2755)
            file.write_bytes(content)
            file.chmod(self._file_mode(volume, name))
        self._filled.add(volume.name)

    def _check(self, volume: Volume) -> None:
        path, type_ = self._path(volume), volume.host_path_type.removesuffix("OrCreate")
        if type_ not in _TYPES:
            return
        if not os.path.lexists(ours := self._ours(on_node := self._on_node(path))):
            if volume.host_path_type == "DirectoryOrCreate":
                _make(ours, type_)
            elif self._may_be_on_a_node(path):
                _make(ours, type_)
                if type_ == volume.host_path_type:
                    self._node.assumed[str(on_node)] = type_
            elif volume.host_path_type == "FileOrCreate":
                Path(ours).touch(0o644)  # a kubelet does not make its directory
        is_right, noun = _TYPES[type_]
        if not (os.path.exists(ours) and is_right(os.stat(ours).st_mode)):
            raise FailedMount(f"hostPath type check failed: {path} is not a {noun}")

    def _may_be_on_a_node(self, path: str) -> bool:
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

    def _binds(self, mount: VolumeMount, imitated: User | None) -> Iterator[Bind]:
        volume, target = mount.volume, os.path.normpath(f"/{mount.path.lstrip('/')}")
        path = self._path(volume)
        try:
            if "\0" in mount.path:
                raise ValueError("its mountPath has a null byte")
            if target == "/":
                raise ValueError("a runtime refuses the mountPath /")
            on_node = self._on_node(f"{path}/{mount.sub_path}")
            if not on_node.is_relative_to(self._on_node(path)):
                raise ValueError("its subPath leads out of the volume")
            if not os.path.lexists(ours := self._ours(on_node)):
                _make(ours, _likely_type(str(on_node)), like=self._ours(self._on_node(path)))
        except (OSError, ValueError) as error:
            reason = self._layout.on_node(str(error))
            raise FailedMount(f'failed to prepare volumeMount "{volume.name}": {reason}') from None
        if is_hardware(str(on_node)) and not self._node.has(str(on_node)):
            self._node.watch_for_listing(str(on_node), ours)
        source = self._node.mounted(str(on_node))
        if on_node.is_relative_to("/sys") and not ours.startswith("/proc/"):
            source = ours  # nothing can be made in the node's /sys
        is_read_only = mount.read_only or bool(volume.files) or volume.kind in _READ_ONLY_KINDS
        is_closed = is_read_only or bool(imitated and not _may(imitated, WRITE, ours))
        yield Bind(source, target, is_closed, mount.propagation)
        # On a real node these are no mounts of their own, so they are read-only too.
        for each in self._node.kubelet_directories() if is_closed else ():
            if on_node in (place := PurePath(each.target)).parents:
                inside = f"{target}/{place.relative_to(on_node)}"
                yield Bind(self._node.mounted(each.target), inside, True, mount.propagation)
        if imitated and is_closed and not is_read_only:
            for name in _writable_below(ours, imitated):
                yield Bind(f"{source}/{name}", f"{target}/{name}", False, mount.propagation)
        for file in self._closed_files(volume, imitated) if imitated else ():
            if file.is_relative_to(on_node):
                yield Bind(self._unreadable(), str(target / file.relative_to(on_node)), True)

    def _closed_files(self, volume: Volume, user: User) -> Iterator[PurePath]:
        """The projected files that the user may not read, and the sockets that it may not dial."""
        for name in volume.files:
            if not user.access(0, self._spec.fs_group or 0, self._file_mode(volume, name)) & READ:
                yield PurePath(self._path(volume), name)
        for socket in map(str, (self._layout.kubelet_socket, self._layout.pod_resources_socket)):
            if os.path.exists(socket) and not _may(user, WRITE, socket):
                yield PurePath(self._layout.on_node(socket))

    def _file_mode(self, volume: Volume, name: str) -> int:
        mode = volume.modes.get(name, volume.mode) & 0o777
        return mode if self._spec.fs_group is None else mode | 0o440

    def _unreadable(self) -> str:
        if not (file := self.own("unreadable")).exists():
            file.touch(0)
        return str(file)


def _may(user: User, wanted: int, path: str) -> bool:
    """On a node with one id, whatever a volume holds is taken to be root's."""
    return bool(user.access(0, 0, os.lstat(path).st_mode) & wanted)


def _writable_below(directory: str, user: User) -> Iterator[str]:
    """The outermost files and directories in it that the user may write to."""
    for top, directories, files in os.walk(directory):
        for name in [*directories, *files]:
            with suppress(OSError):
                if not os.path.islink(path := f"{top}/{name}") and _may(user, WRITE, path):
                    directories[:] = [each for each in directories if each != name]
                    if os.path.isdir(path) or os.path.isfile(path):
                        yield os.path.relpath(path, directory)


def _likely_type(path: str) -> str:
    """What to make for a missing hostPath: a directory, or a file such as /etc/machine-id."""
    is_file = os.path.exists(path) and not os.path.isdir(path)
    return "File" if is_file and path.startswith(("/etc/", "/dev/", "/usr/")) else "Directory"


def _make(path: str, type_: str, like: str = "") -> None:
    """A directory for a subPath gets the mode of its volume, which is `like`."""
    if type_ == "Directory":
        make_directory(path, os.stat(like).st_mode & 0o7777 if os.path.isdir(like) else 0o755)
    else:
        make_directory(os.path.dirname(path))
        os.mknod(path, stat.S_IFSOCK if type_ == "Socket" else stat.S_IFREG)
        os.chmod(path, 0o644)
