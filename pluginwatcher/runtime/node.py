"""A sandbox's node: a directory of its files, and the namespaces that all of its pods share.

One process holds a user namespace and a mount namespace (see shim/node.py). We stay outside both,
so we see what is mounted on the node's files only through that process's entry in /proc.
"""

import asyncio
import os
import shutil
import struct
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from pluginwatcher.host import links
from pluginwatcher.host.layout import DEFAULT_ROOT, DEVICE_PLUGINS, KNOWN_ROOTS, Layout
from pluginwatcher.host.listings import Listings
from pluginwatcher.host.sockets import sockets_under
from pluginwatcher.model.errors import SetupError
from pluginwatcher.runtime.command import kubelet_directories
from pluginwatcher.runtime.node_files import NodeFiles
from pluginwatcher.runtime.process import Process
from pluginwatcher.runtime.shim import id_maps
from pluginwatcher.runtime.shim.launch import Bind, Launch, NodeMounts
from pluginwatcher.runtime.shim.mounts import is_within

PURPOSE = "a container"
HARDWARE = ("/dev", "/sys")
_OWNER, _NAMED_USER, _GROUP, _MASK, _OTHERS = 1, 2, 4, 0x10, 0x20
"""The tags of an access control list."""
_FUSE = "/dev/fuse"
"""Nearly every node has it, and what is mounted through it stays in the node's namespace."""
_DIRECTORIES = ("/dev", "/etc", "/proc", "/run/udev", "/sys", "/var/lib", "/var/log")
_KUBELET_DIRECTORIES = ("plugins", "plugins_registry", "pods", "pod-resources")


def make_directory(path: str, mode: int = 0o755, *, parents: int = 0o755) -> None:
    """Make what is missing of a path, with a node's modes, whatever our umask is."""
    if not os.path.isdir(path):
        make_directory(os.path.dirname(path), parents, parents=parents)
        os.mkdir(path)
        os.chmod(path, mode)


def is_hardware(path: str) -> bool:
    return is_within(path, HARDWARE)


class Node:
    def __init__(self, layout: Layout, files: NodeFiles) -> None:
        """The layout's `other_host_paths` is the node's directory. Its parent must be private."""
        # Without these two, locate() would answer with this machine's own paths.
        assert layout.pod_root and layout.other_host_paths
        self.layout, self.kubelet_root, self._files = layout, layout.pod_root, files
        self.directory = str(layout.other_host_paths)
        self.pid = 0
        self.has_user_namespace = False
        """Without one, a privileged container would have its privileges over this machine."""
        self.assumed: dict[str, str] = {}
        """The hostPaths that a real node must have already, with their types. Ours are empty."""
        self.supplied: set[str] = set()
        """The paths that the user's files have added."""
        self._guests: set[int] = set()
        self._listings = Listings()
        self._uids, self._gids = id_maps.own_ranges("uid"), id_maps.own_ranges("gid")
        self._holder: Process | None = None
        self._starting = asyncio.Lock()

    async def start(self) -> None:
        """Do nothing if it runs already."""
        async with self._starting:
            if not self.pid:
                await self.stop()
                self._holder = Process(self._launch())
                try:
                    self.pid = await self._holder.started()
                except SetupError as error:
                    raise SetupError(self.layout.on_node(str(error))) from None
                ours, its = (f"/proc/{pid}/ns/user" for pid in ("self", self.pid))
                self.has_user_namespace = not os.path.samefile(ours, its)

    async def stop(self) -> None:
        self._listings.close()
        if holder := self._holder:
            self._holder, self.pid = None, 0
            await holder.end()

    async def reboot(self) -> None:
        """Its mounts go, and so does all that is in /run. None of its pods may be running."""
        await self.stop()
        if not os.path.islink(run := self.mounted("/run")):
            shutil.rmtree(run, ignore_errors=True)
        await self.start()

    def has_ids(self, uids: Iterable[int] = (), gids: Iterable[int] = ()) -> bool:
        """Whether processes and files can really have these ids here."""
        pairs = (*((uid, self._uids) for uid in uids), *((gid, self._gids) for gid in gids))
        return all(any(id_ in each for each in ranges) for id_, ranges in pairs)

    def mounted(self, path: str) -> str:
        """Where a path of the node is, for a process in its mount namespace."""
        return f"{self.directory}{path}".rstrip("/")

    def resolve(self, path: str) -> str:
        """The path with no link left in it, as the running node has it. A loop raises OSError."""
        return links.resolve(path, lambda step: links.read_link(self._view + step))

    def seen(self, path: str) -> str:
        """Where we can see a path of the running node, with what is mounted on it."""
        return self._view + self.resolve(path)

    def spare(self, path: str) -> str | None:
        """Nothing can be made in /sys, so a path that it lacks is made here instead."""
        is_missing = is_within(path, ["/sys"]) and not os.path.exists(self.seen(path))
        return f"{os.path.dirname(self.directory)}{path}" if is_missing else None

    def has(self, path: str) -> bool:
        """Whether a path has more than the empty directory or placeholder that we have made."""
        if any(is_within(each, [path]) for each in self.supplied):
            return True
        with suppress(OSError):
            if not os.path.isdir(ours := self.seen(path)):
                return os.path.exists(ours) and path not in self.assumed
            # We do not list /dev, as that would pass for a pod's listing of it.
            return not is_within(path, ["/dev"]) and any(files for _, _, files in os.walk(ours))
        return False

    @property
    def devices(self) -> list[str]:
        """The names in its /dev that a privileged container gets too."""
        paths = {_FUSE, *self.supplied}
        return sorted(os.path.basename(each) for each in paths if os.path.dirname(each) == "/dev")

    def let_in(self, uid: int) -> None:
        """Any user can enter a kubelet's root. Ours is in /tmp, so only those who mount it can."""
        self._guests.add(uid)
        guests = ((_NAMED_USER, 5, each) for each in sorted(self._guests))
        entries = [(_OWNER, 7, 0), *guests, (_GROUP, 0, 0), (_MASK, 5, 0), (_OTHERS, 0, 0)]
        acl = struct.pack("<I", 2) + b"".join(struct.pack("<HHI", *each) for each in entries)
        with suppress(OSError):  # its file system has no ACLs
            os.setxattr(self.layout.root, "system.posix_acl_access", acl)

    @property
    def _view(self) -> str:
        return f"/proc/{self.pid}/root{self.directory}"

    def sockets(self) -> list[str]:
        """Those that pods have made. A look in /dev would pass for a pod's listing of it."""
        found = sockets_under(
            self.directory, self.layout.locate, but=[*map(self.mounted, HARDWARE)]
        )
        given = {*self.assumed, *self.supplied}
        return [each for each in found if self.layout.on_node(each) not in given]

    def watch_for_listing(self, path: str, directory: str) -> None:
        self._listings.watch(directory, path)

    @property
    def listed(self) -> frozenset[str]:
        """The watched paths that a process has listed."""
        return self._listings.listed()

    def make_directories(self) -> None:
        """Those of any node. A pod may have deleted one, or put something else in its place."""
        locate, root = self.layout.locate, self.kubelet_root
        make_directory(self.directory)
        if root == KNOWN_ROOTS["MicroK8s"]:  # whose nodes have this link
            make_directory(f"{self.directory}/var/lib")
            with suppress(OSError):
                os.symlink(root, self.directory + DEFAULT_ROOT)
        modes = dict.fromkeys(_DIRECTORIES, 0o755) | {"/tmp": 0o1777}
        modes |= {f"{root}/{name}": 0o750 for name in _KUBELET_DIRECTORIES}
        for path, mode in modes.items():
            with suppress(OSError):
                make_directory(locate(path), mode)
        with suppress(OSError):
            os.symlink("../run", f"{locate('/var')}/run")

    def kubelet_directories(self) -> list[Bind]:
        """The node's directories that are kept apart here, and so are mounts of their own."""
        directories = kubelet_directories(self.layout)
        if unused := self.layout.false_device_plugins:
            directories.append(Bind(self.layout.locate(unused), unused))
        return directories[:1] if self.kubelet_root == KNOWN_ROOTS["MicroK8s"] else directories

    def _launch(self) -> Launch:
        try:
            self.make_directories()
            self._give_kubelets_modes()
            of_machine = {_FUSE: _FUSE} if os.path.exists(_FUSE) else {}
            of_machine |= self._files.copy(self.layout.locate)
            self.supplied = {
                self.layout.on_node(self.layout.locate(path)) for path, _ in self._files.entries
            }
            for each in self.kubelet_directories():
                make_directory(each.source, 0o750)
        except OSError as error:
            raise SetupError(f"cannot make the node's files: {error.strerror}") from None
        files = [Bind(ours, path) for path, ours in of_machine.items()]
        node = NodeMounts(self.directory, self.kubelet_directories(), files)
        return Launch((), {}, purpose=PURPOSE, unshare=["mnt", "net"], is_root=True, node=node)

    def _give_kubelets_modes(self) -> None:
        """The root itself stays private. See `let_in`."""
        modes = {f"{self.kubelet_root}/{each}": 0o750 for each in _KUBELET_DIRECTORIES}
        modes |= {DEVICE_PLUGINS: 0o755}
        for path, mode in modes.items():
            if (directory := Path(self.layout.locate(path))).is_dir():
                directory.chmod(mode)
