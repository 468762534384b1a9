"""Mounts what a node has in its directory, in the mount namespace that its pods start from.

That directory is a shared mount, so what a container mounts under a Bidirectional volume reaches
the node and the other containers. Every other mount is a slave of the machine's.
"""

import os
from contextlib import ExitStack, suppress

from pluginwatcher.host import links
from pluginwatcher.runtime.shim import mounts
from pluginwatcher.runtime.shim.launch import NodeMounts
from pluginwatcher.runtime.shim.mounts import NO_DEVICES, NO_EXEC, NO_SUID, READ_ONLY

_DEVICES = ("null", "zero", "full", "random", "urandom", "tty")
_DEVICE_LINKS = {
    "fd": "/proc/self/fd",
    "stdin": "/proc/self/fd/0",
    "stdout": "/proc/self/fd/1",
    "stderr": "/proc/self/fd/2",
    "ptmx": "pts/ptmx",
}


def prepare(node: NodeMounts, *, locks: bool) -> None:
    """`locks` is false only on a node with no user namespace, whose containers cannot mount."""
    top = node.directory
    mounts.bind(top, top)
    with ExitStack() as stack:  # one directory may cover the source of the next
        for source, each in [(stack.enter_context(mounts.pinned(b.source)), b) for b in node.binds]:
            mounts.bind(source, links.resolve_under(top, each.target))
    for each in node.machine_files:
        mounts.bind_read_only(each.source, links.resolve_under(top, each.target))
    add_devices(links.resolve_under(top, "/dev"))
    with suppress(PermissionError):  # as in a container that masks parts of its own /sys
        _mount_sys(links.resolve_under(top, "/sys"))
    if locks:
        mounts.lock(top)
    mounts.set_propagation(top, "Bidirectional")


def add_devices(directory: str) -> None:
    """Only the harmless devices of this machine."""
    for name in _DEVICES:
        if os.path.exists(f"/dev/{name}") and not os.path.islink(f"{directory}/{name}"):
            mounts.bind_read_only(f"/dev/{name}", f"{directory}/{name}")
    for name, target in _DEVICE_LINKS.items():
        with suppress(FileExistsError):
            os.symlink(target, f"{directory}/{name}")
    with suppress(FileExistsError):
        os.mknod(f"{directory}/termination-log")
        os.chmod(f"{directory}/termination-log", 0o666)
    os.makedirs(f"{directory}/pts", exist_ok=True)
    mounts.mount("devpts", f"{directory}/pts", "newinstance,ptmxmode=666")


def _mount_sys(directory: str) -> None:
    """The machine's, read-only, under whatever the user has laid there."""
    with mounts.pinned(directory) as laid:
        mounts.mount("sysfs", directory, flags=NO_SUID | NO_DEVICES | NO_EXEC | READ_ONLY)
        if os.listdir(laid):
            mounts.lay_over(laid, directory)
