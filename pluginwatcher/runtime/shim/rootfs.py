"""Puts together a container's root directory, and moves into it.

An image, or each of this machine's directories, is the lower layer of an overlay whose upper layer
is in memory. So no write reaches the original. Neither does a connection, because Linux refuses to
connect to a socket file of a lower layer.
"""

import os
import re
import stat
from collections.abc import Iterable
from contextlib import suppress

from pluginwatcher.host import O_PATH, links
from pluginwatcher.model.errors import SetupError
from pluginwatcher.runtime.shim import mounts
from pluginwatcher.runtime.shim.launch import Launch, Root
from pluginwatcher.runtime.shim.mounts import is_within
from pluginwatcher.runtime.shim.namespaces import forbidden, libc

_DEVICES = ("null", "zero", "full", "random", "urandom", "tty")
_DEVICE_LINKS = {
    "fd": "/proc/self/fd",
    "stdin": "/proc/self/fd/0",
    "stdout": "/proc/self/fd/1",
    "stderr": "/proc/self/fd/2",
    "ptmx": "pts/ptmx",
}
_NEVER_SHOWN = ("/proc", "/sys", "/dev", "/run")
_WRITABLE = ("/tmp", "/var", "/etc", "/root")
"""Where programs expect to write in their image. The rest of the machine is read-only."""
_USUAL_DIRECTORIES = ("/var/cache", "/var/lib", "/var/log", "/var/tmp")
_KERNEL_SETTINGS = ("sys", "sysrq-trigger", "irq", "bus", "fs", "acpi", "scsi")
_NO_SUID_OR_DEVICES = mounts.NO_SUID | mounts.NO_DEVICES
_MNT_DETACH = 2


def enter(launch: Launch, root: Root) -> None:
    builder = _RootBuilder(launch, root)
    try:
        builder.build()
    except OSError as error:
        path = str(error.filename).removeprefix(builder.top) or "/"
        raise SetupError(f"cannot mount {path} in the container: {error.strerror}") from None
    os.chdir(builder.top)
    libc("pivot_root", b".", b".")
    libc("umount2", b".", _MNT_DETACH)
    os.chdir("/")


def _mount_points() -> dict[str, str]:
    """The type of each of this machine's mounts, by its path."""
    with open("/proc/self/mounts", "rb") as table:
        rows = [os.fsdecode(line).split(" ") for line in table]
    return {re.sub(r"\\([0-7]{3})", lambda n: chr(int(n[1], 8)), row[1]): row[2] for row in rows}


class _RootBuilder:
    def __init__(self, launch: Launch, root: Root) -> None:
        self.top = f"{os.path.realpath(root.stage)}/root"
        self._launch, self._root = launch, root
        self._mount_points = _mount_points()
        self._layers = 0
        self._read_only: list[int] = []
        # A user cannot add to a directory of root's, even in an overlay, unless the upper layer
        # has that directory too.
        parents = (os.path.dirname(bind.target) for bind in launch.binds)
        cwd = [launch.cwd] if launch.cwd and not os.path.exists(launch.cwd) else []
        self._writable_directories = [
            os.path.realpath(path) for path in (*_USUAL_DIRECTORIES, *parents, *cwd)
        ]

    def build(self) -> None:
        mounts.mount("tmpfs", self._root.stage)
        os.mkdir(self.top)
        if self._root.image:
            self._overlay(self._root.image, self.top)
        else:
            mounts.mount("tmpfs", self.top, "mode=755", _NO_SUID_OR_DEVICES)
            self._show("/", self.top)
            for directory in filter(os.path.isdir, map(self._inside, self._launch.hidden)):
                mounts.mount("tmpfs", directory, "mode=755", _NO_SUID_OR_DEVICES)
            for path in ("/run/lock", "/root", "/tmp"):
                self._directory(path)
        self._mount_proc()
        self._mount_sys()
        self._mount_dev()
        for source, target, is_read_only in self._launch.binds:
            self._bind(source, self._inside(target), is_read_only)
        for directory in self._root.device_directories:
            self._add_devices(directory)
        for path in self._root.host_files:
            self._show(os.path.realpath(path), self._inside(path))
        self._directory(self._launch.cwd or "/")
        # Mounts are made read-only last, since we had to make mount points in them.
        for fd in self._read_only:
            mounts.make_read_only(f"/proc/self/fd/{fd}")
            os.close(fd)

    def _inside(self, path: str) -> str:
        """Where a path of the container is on this machine, before the root is changed."""
        return links.resolve_under(self.top, path)

    def _directory(self, path: str) -> str:
        os.makedirs(inside := self._inside(path), exist_ok=True)
        return inside

    def _bind(self, source: str, target: str, is_read_only: bool = True) -> None:
        mounts.bind(source, target)
        if is_read_only and os.path.isdir(target):
            self._read_only.append(os.open(target, O_PATH))
        elif is_read_only:
            mounts.make_read_only(target)

    def _show(self, path: str, target: str) -> None:
        """Show a path of this machine, unless it is a socket, a pipe or a device."""
        if path in self._root.removed:
            return
        try:
            mode = os.lstat(path).st_mode
        except OSError:  # it has just gone, or is another user's mount
            return
        if stat.S_ISLNK(mode):
            os.symlink(os.readlink(path), target)
        elif stat.S_ISREG(mode):
            with suppress(FileNotFoundError):
                self._bind(path, target)
        elif stat.S_ISDIR(mode):
            os.makedirs(target, exist_ok=True)
            is_left_empty = (
                path in (*_NEVER_SHOWN, *self._launch.hidden)
                or self._mount_points.get(path) == "autofs"
                or not os.access(path, os.X_OK)
            )
            if not is_left_empty:
                self._show_directory(path, target)

    def _show_directory(self, path: str, target: str) -> None:
        if any(point != path and is_within(point, [path]) for point in self._mount_points):
            # An overlay would not show the mounts below, so each entry needs one of its own.
            for name in os.listdir(path) if os.access(path, os.R_OK) else ():
                self._show(os.path.join(path, name), os.path.join(target, name))
            return
        ours = [
            os.path.relpath(each, path)
            for each in self._writable_directories
            if is_within(each, [path])
        ]
        removed = [os.path.relpath(e, path) for e in self._root.removed if is_within(e, [path])]
        try:
            self._overlay(path, target, ours, removed)
        except (OSError, SetupError):
            # Some file systems, such as FAT, cannot be a layer. We skip them, except for /usr/bin.
            if is_within(os.path.realpath("/usr/bin"), [path]):
                raise
            return
        if not is_within(path, _WRITABLE) or path in self._root.host_files:
            self._read_only.append(os.open(target, O_PATH))

    def _overlay(
        self, source: str, target: str, directories: Iterable[str] = (), removed: Iterable[str] = ()
    ) -> None:
        self._layers += 1
        layer = f"{self._root.stage}/{self._layers}"
        for name in ("work", "upper", *(f"upper/{each}" for each in directories)):
            os.makedirs(f"{layer}/{name}", exist_ok=True)
        for path in (f"{layer}/upper/{name}" for name in removed):
            if os.path.isdir(path):  # a volume is mounted below it, so it must exist, but empty
                os.setxattr(path, "user.overlay.opaque", b"y")
            else:  # this device is how an overlay records that an entry is deleted
                os.makedirs(os.path.dirname(path), exist_ok=True)
                os.mknod(path, stat.S_IFCHR, os.makedev(0, 0))
        os.chmod(f"{layer}/upper", stat.S_IMODE(os.stat(source).st_mode) | stat.S_IRWXU)
        with mounts.pinned(source) as lower, mounts.pinned(layer) as ours:
            options = f"lowerdir={lower},upperdir={ours}/upper,workdir={ours}/work,userxattr"
            try:
                mounts.mount("overlay", target, options, _NO_SUID_OR_DEVICES)
            except OSError as error:
                raise SetupError(
                    f"cannot mount an overlay of {source}: {error.strerror}. "
                    "Containers need overlayfs, and Linux 5.11 or later"
                ) from None

    def _mount_proc(self) -> None:
        proc = self._directory("/proc")
        try:
            mounts.mount("proc", proc, flags=_NO_SUID_OR_DEVICES | mounts.NO_EXEC)
        except PermissionError as error:  # as in a container that masks parts of its own /proc
            raise forbidden(self._launch.purpose, error) from None
        for path in filter(os.path.exists, (f"{proc}/{name}" for name in _KERNEL_SETTINGS)):
            self._bind(path, path)

    def _mount_sys(self) -> None:
        """/sys is empty if it lacks a volume's mount point, or the machine's is partly masked."""
        directory = self._directory("/sys")
        targets = [bind.target for bind in self._launch.binds if is_within(bind.target, ["/sys"])]
        with suppress(PermissionError):
            mounts.mount(
                "sysfs", directory, flags=_NO_SUID_OR_DEVICES | mounts.NO_EXEC | mounts.READ_ONLY
            )
            if not all(os.path.exists(self._inside(target)) for target in targets):
                mounts.mount("tmpfs", directory, "mode=755", _NO_SUID_OR_DEVICES)

    def _mount_dev(self) -> None:
        mounts.mount("tmpfs", self._directory("/dev"), "mode=755", _NO_SUID_OR_DEVICES)
        self._add_devices("/dev")

    def _add_devices(self, directory: str) -> None:
        for name in _DEVICES:
            if os.path.exists(f"/dev/{name}"):
                self._bind(f"/dev/{name}", self._inside(f"{directory}/{name}"))
        for name, target in _DEVICE_LINKS.items():
            with suppress(FileExistsError):
                os.symlink(target, f"{self._inside(directory)}/{name}")
        mounts.mount("devpts", self._directory(f"{directory}/pts"), "newinstance,ptmxmode=666")
