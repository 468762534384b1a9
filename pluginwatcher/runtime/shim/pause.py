"""The process that holds a pod's namespaces, as the pause container does on a node.

We stay outside the pod's network, so this process also makes the sockets for our probes.
"""

import array  # noqa: F401 (send_fds imports it, when Python's library may be out of reach)
import fcntl
import os
import signal
import socket
import struct

from pluginwatcher.runtime.shim import mounts
from pluginwatcher.runtime.shim.launch import Launch
from pluginwatcher.runtime.shim.namespaces import forbidden

_SIOCSIFFLAGS, _IFF_UP = 0x8914, 1


def prepare(launch: Launch) -> None:
    try:
        socket.sethostname(launch.hostname)
        with socket.socket() as any_socket:
            fcntl.ioctl(any_socket, _SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", _IFF_UP))
    except PermissionError as error:
        raise forbidden(launch.purpose, error) from None
    if root := launch.pause_root:  # a privileged container can follow /proc/1/root
        mounts.bind(root.source, root.target, with_submounts=True)
        mounts.set_propagation(root.target, "HostToContainer")
        # A driver may mount from here, as after nsenter. A root itself cannot be a shared mount.
        for entry in os.scandir(root.source):
            if entry.is_dir(follow_symlinks=False) and entry.name not in ("dev", "sys"):
                mounts.bind(entry.path, f"{root.target}/{entry.name}", with_submounts=True)
        mounts.change_root(root.target)


def serve(fd: int) -> None:
    """Answer each byte with a new TCP socket, until the other end is closed."""
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # as a shared PID 1, it must reap orphans
    with socket.socket(fileno=fd) as channel:
        while channel.recv(1):
            with socket.socket() as new:
                socket.send_fds(channel, [b"."], [new.fileno()])
