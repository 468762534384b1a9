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
from pluginwatcher.runtime.shim import mounts, node, owners
from pluginwatcher.runtime.shim.credentials import SYS_ADMIN
from pluginwatcher.runtime.shim.launch import PROGRAM_FAULT, Bind, Credentials, Launch, Root
from pluginwatcher.runtime.shim.mounts import is_within
from pluginwatcher.runtime.shim.namespaces import forbidden

_NEVER_SHOWN = ("/proc", "/sys", "/dev", "/run")
_WRITABLE = ("/tmp", "/var", "/etc", "/root")
"""Where programs expect to write in their image. The rest of the machine is read-only."""
_USUAL_DIRECTORIES = ("/var/cache", "/var/lib", "/var/log", "/var/tmp")
_KERNEL_SETTINGS = (
    *("sys", "sysrq-trigger", "irq", "bus", "fs", "acpi", "scsi", "asound", "driver"),
    "dynamic_debug",
)
_NO_SUID_OR_DEVICES = mounts.NO_SUID | mounts.NO_DEVICES


def enter(launch: Launch, root: Root) -> None:
    assert launch.credentials
    builder = _RootBuilder(launch, root, launch.credentials)
    try:
        builder.build()
    except OSError as error:
        path = str(error.filename).removeprefix(builder.top) or "/"
        raise SetupError(f"cannot mount {path} in the container: {error.strerror}") from None
    mounts.change_root(builder.top)


def _mount_points() -> dict[str, str]:
    """The type of each of this machine's mounts, by its path."""
    with open("/proc/self/mounts", "rb") as table:
        rows = [os.fsdecode(line).split(" ") for line in table]
    return {re.sub(r"\\([0-7]{3})", lambda n: chr(int(n[1], 8)), row[1]): row[2] for row in rows}


class _RootBuilder:
    def __init__(self, launch: Launch, root: Root, user: Credentials) -> None:
        self._stage = os.path.realpath(root.stage)
        self.top = f"{self._stage}/root"
        self._launch, self._root, self._user = launch, root, user
        of_node = [os.path.realpath(root.node)]
        self._mount_points = {p: t for p, t in _mount_points().items() if not is_within(p, of_node)}
        self._layers = 0
        # Locked flags would fail the remount that follows a bind in Kubernetes' mount library. A
        # root that can mount gains nothing without them, and a user namespace's mounts are nodev.
        can_mount = root.is_locked and user.uid == 0 and user.has(SYS_ADMIN)
        self._flags = 0 if can_mount else _NO_SUID_OR_DEVICES
        self._read_only: list[str] = []
        # A user cannot add to a directory of root's, even in an overlay, unless the upper layer
        # has that directory too.
        parents = (os.path.dirname(bind.target) for bind in launch.binds)
        cwd = [launch.cwd] if launch.cwd and not os.path.exists(launch.cwd) else []
        self._writable_directories = [
            os.path.realpath(path) for path in (*_USUAL_DIRECTORIES, *parents, *cwd)
        ]

    def build(self) -> None:
        self._stage_all_of_the_machine()
        if self._root.is_locked:
            mounts.lock(self._stage)
            mounts.bind(self.top, self.top, with_submounts=True)  # a locked mount cannot be a root
        # Mounts are made read-only last, since we have to make mount points in them.
        read_only = [os.open(path, O_PATH) for path in self._read_only]
        for bind in self._launch.binds:
            target = self._mount_volume(bind)
            read_only += [os.open(target, O_PATH)] if bind.read_only else []
        for number, path in enumerate(self._root.host_files):
            if os.path.lexists(staged := f"{self._stage}/file-{number}"):
                mounts.bind(staged, self._inside(path), with_submounts=True)
        self._make_working_directory(self._launch.cwd or "/")
        for fd in read_only:
            mounts.make_read_only(f"/proc/self/fd/{fd}")
            os.close(fd)

    def _stage_all_of_the_machine(self) -> None:
        """Mount whatever could lead to this machine, so that it can be locked before the rest."""
        mounts.mount("tmpfs", self._stage)
        os.mkdir(self.top)
        if self._root.image:
            self._mount_image(self._root.image)
        else:
            self._mount_machine()
        self._mount_proc()
        self._mount_sys()
        self._mount_dev()
        of_root, self._read_only = self._read_only, []
        for number, path in enumerate(self._root.host_files):
            self._show(os.path.realpath(path), staged := f"{self._stage}/file-{number}")
            if os.path.ismount(staged):
                mounts.make_read_only(staged)
        self._read_only = of_root

    def _mount_image(self, image: str) -> None:
        root, user = self._root, self._user
        self._overlay(image, self.top, flags=self._flags & mounts.NO_DEVICES)
        rows = owners.read(root.owners) if root.owners else []
        if user.is_real:
            owners.restore(self.top, rows)
        else:
            owners.imitate(self.top, rows, user, may_write=not root.read_only)
        if root.read_only or (user.uid and not user.is_real):
            self._read_only.append(self.top)

    def _mount_machine(self) -> None:
        self._mount_empty(self.top)
        self._read_only += [self.top] if self._root.read_only else []
        self._show("/", self.top)
        for directory in filter(os.path.isdir, map(self._inside, self._launch.hidden)):
            self._mount_empty(directory)
            self._read_only = [p for p in self._read_only if not is_within(p, [directory])]
        for path in ("/run/lock", "/root", "/tmp"):
            os.makedirs(self._inside(path), exist_ok=True)
        for path in map(self._inside, self._root.opened):
            with suppress(OSError):  # it is hidden, or its owner is not one of the node's users
                if (mode := stat.S_IMODE(os.stat(path).st_mode)) & 0o005 != mode >> 6 & 0o005:
                    os.chmod(path, mode | (mode >> 6 & 0o005) * 0o011)
        # We cannot know where its image lets it write, so it may wherever root could.
        if self._user.uid and self._user.is_real:
            for path in ("/", "/run", "/run/lock", *_WRITABLE, *_USUAL_DIRECTORIES):
                with suppress(OSError):
                    os.chown(self._inside(path), self._user.uid, -1)

    def _mount_empty(self, directory: str) -> None:
        mounts.mount("tmpfs", directory, "mode=755", self._flags)

    def _inside(self, path: str) -> str:
        """Where a path of the container is on this machine, before the root is changed."""
        return links.resolve_under(self.top, path)

    def _on_node(self, path: str) -> str:
        """A link that a container has put there must not lead to this machine's files."""
        return links.resolve_under(self._root.node, path)

    def _directory(self, path: str) -> str:
        os.makedirs(inside := self._inside(path), exist_ok=True)
        return inside

    def _make_working_directory(self, path: str) -> None:
        try:
            self._directory(path)
        except (FileExistsError, NotADirectoryError):
            raise SetupError(f"{PROGRAM_FAULT}its working directory {path} is a file") from None

    def _mount_volume(self, bind: Bind) -> str:
        source = bind.source
        if is_within(source, [self._root.node]):
            source = self._on_node(source.removeprefix(self._root.node))
        mounts.bind(source, target := self._inside(bind.target), with_submounts=True)
        if bind.propagation != "Bidirectional":  # the node's mounts are shared already
            mounts.set_propagation(target, bind.propagation)
        return target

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
                mounts.bind_read_only(path, target)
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
            self._overlay(path, target, ours, removed, flags=self._flags)
        except (OSError, SetupError):
            # Some file systems, such as FAT, cannot be a layer. We skip them, except for /usr/bin.
            if is_within(os.path.realpath("/usr/bin"), [path]):
                raise
            return
        if self._root.read_only or not is_within(path, _WRITABLE):
            self._read_only.append(target)

    def _overlay(
        self,
        source: str,
        target: str,
        directories: Iterable[str] = (),
        removed: Iterable[str] = (),
        *,
        flags: int,
    ) -> None:
        self._layers += 1
        layer = f"{self._stage}/{self._layers}"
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
                mounts.mount("overlay", target, options, flags)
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
            mounts.bind_read_only(path, path)

    def _mount_sys(self) -> None:
        """The node's, with a mount point for each volume at a path that this machine lacks."""
        mounts.bind(
            self._on_node("/sys"), directory := self._directory("/sys"), with_submounts=True
        )
        mounts.set_propagation(directory, "None")
        mounts.make_read_only(directory)
        missing = f"{self._stage}/sys"
        for bind in (each for each in self._launch.binds if is_within(each.target, ["/sys"])):
            if not os.path.exists(target := self._inside(bind.target)):
                mounts.make_mount_point(missing + target.removeprefix(directory), like=bind.source)
        if os.path.exists(missing):
            mounts.lay_over(missing, directory)

    def _mount_dev(self) -> None:
        self._mount_empty(directory := self._directory("/dev"))
        node.add_devices(directory)
        for name in self._root.devices:
            source, target = self._on_node(f"/dev/{name}"), f"{directory}/{name}"
            if os.path.exists(source) and not os.path.lexists(target):
                mounts.bind(source, target, with_submounts=True)
                mounts.set_propagation(target, "None")
