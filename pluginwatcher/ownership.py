"""One watcher for each directory: a second would unregister or divert the first one's plugins.

Locks are held on the directories themselves, so claiming writes nothing and a killed owner
leaves nothing behind.
"""

import fcntl
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from pluginwatcher.errors import SetupError
from pluginwatcher.layout import Layout, running_kubelets
from pluginwatcher.sockets import knock


def live_owner(root: Path) -> str | None:
    """The evidence that a kubelet or a pluginwatcher runs in this root, if there is any."""
    layout = Layout.of(root)
    if knock(str(layout.status_socket)).reach == "listening":
        return f"another pluginwatcher listens on {layout.status_socket}"
    for path in (layout.kubelet_socket, root / "pod-resources/kubelet.sock"):
        if evidence := _listener(path):
            return evidence
    # Every kubelet makes its registry, so a root without one needs no search of /proc.
    for kubelet in running_kubelets() if os.path.exists(layout.registry) else ():
        if kubelet.has_root(root):
            return f"a kubelet (pid {kubelet.pid}) has it as its root"
    return None


def owner_above(socket: str, but: Path | None = None) -> str | None:
    """The evidence that a socket lies in some running watcher's root, other than this one."""
    ways = (os.path.abspath(socket), os.path.realpath(socket))
    roots = dict.fromkeys(root for way in ways for root in Path(way).parents)
    ours = but and (but, Path(os.path.realpath(but)))
    return next(
        filter(None, (live_owner(root) for root in roots if root not in (ours or ()))), None
    )


def _listener(path: Path) -> str | None:
    reach = knock(str(path)).reach
    if reach in ("listening", "timed out"):
        return f"a kubelet or another pluginwatcher listens on {path}"
    if reach == "denied":
        return f"a kubelet may listen on {path}, and we lack the permission to find out"
    return None


@contextmanager
def claim(layout: Layout) -> Iterator[None]:
    """Own a root: refuse one that is in use, before changing anything, then make its folders."""
    directories = (layout.root, layout.registry, layout.plugins, layout.device_plugins)
    real_registry = Path(os.path.realpath(layout.registry))
    if Path(os.path.realpath(layout.device_plugins)).is_relative_to(real_registry):
        raise SetupError("the device plugin directory, whose sockets we delete, is in the registry")
    # A registry may be a link into another root, and a root may lie inside another's registry.
    hosts = [
        p.parent for p in (real_registry, *real_registry.parents) if p.name == "plugins_registry"
    ]
    for root in dict.fromkeys([layout.root, *hosts]):
        if evidence := live_owner(root):
            raise SetupError(f"{root} is in use: {evidence}. Use `doctor` to inspect a live node")
    if evidence := _listener(layout.kubelet_socket):
        raise SetupError(f"{layout.device_plugins} is in use: {evidence}")
    with ExitStack() as locks:
        try:
            # Existing directories come first, so that a refusal precedes any mkdir.
            real = dict.fromkeys(os.path.realpath(directory) for directory in directories)
            for directory in sorted(real, key=lambda path: not os.path.isdir(path)):
                os.makedirs(directory, 0o750, exist_ok=True)
                locks.enter_context(_lock(directory))
        except BlockingIOError:
            raise SetupError(f"{directory} is in use by another pluginwatcher") from None
        except OSError as error:
            raise SetupError(f"cannot use {directory} as a directory: {error.strerror}") from None
        yield


@contextmanager
def _lock(directory: str) -> Iterator[None]:
    with ExitStack() as stack:
        fd = os.open(directory, os.O_RDONLY | os.O_DIRECTORY)
        stack.callback(os.close, fd)
        fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
        # Closing is not enough: a child that is being spawned shares the lock for a moment.
        stack.callback(fcntl.flock, fd, fcntl.LOCK_UN)
        yield
