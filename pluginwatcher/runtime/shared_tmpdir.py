"""A temporary directory that a command of this machine shares with a CSI driver in a pod.

A tool such as csi-sanity makes directories in TMPDIR, and asks the driver to mount volumes there.
Every driver has the kubelet's pods directory at the node's own path, so the directory lies in that.
The command gets it at the same path, and sees the driver's mounts. The pod is not changed, and none
of the command's mounts reaches the pod or the machine.
"""

import os

from pluginwatcher.model.errors import SetupError
from pluginwatcher.runtime.node import Node, make_directory
from pluginwatcher.runtime.shim.launch import Bind, Launch


def with_shared_tmpdir(launch: Launch, node: Node) -> Launch:
    """The command gets no more of the kubelet's root: a manifest could put that over /usr."""
    path = f"{node.kubelet_root}/pods/then"
    try:
        make_directory(node.seen(path))
        shared = Bind(node.mounted(node.resolve(path)), path)
    except OSError as error:
        raise SetupError(f"cannot make {path} on the node: {error.strerror}") from None
    return launch._replace(
        env={**launch.env, "TMPDIR": path},
        cwd=_working_directory(),
        purpose="sharing a directory with the driver",
        visited_node=node.pid,
        unshare=["mnt"],
        binds=[*launch.binds, shared],
    )


def _working_directory() -> str:
    """In another mount namespace only its path leads there. If that does not, the root must do."""
    try:
        cwd = os.getcwd()
    except OSError:
        return "/"
    return cwd if os.access(cwd, os.X_OK) else "/"
