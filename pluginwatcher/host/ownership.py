"""Makes sure that only one kubelet or pluginwatcher uses a root directory.

A second one would unregister the first one's plugins, or take their registrations.

The locks are held on the directories themselves, so no lock file is written or left behind.
"""

import fcntl
import os
import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from pluginwatcher.host.kubelets import running_kubelets
from pluginwatcher.host.layout import KNOWN_ROOTS, Layout
from pluginwatcher.host.sockets import knock
from pluginwatcher.model.errors import SetupError


def live_owner(root: Path) -> str | None:
    """The evidence that a kubelet or a pluginwatcher runs in this root, if there is any."""
    layout = Layout.of(root)
    if knock(str(layout.status_socket)).reach == "listening":
        return f"another pluginwatcher listens on {layout.status_socket}"
    for path in (layout.kubelet_socket, layout.pod_resources_socket):
        if evidence := _listener(path):
            return evidence
    # Every kubelet makes its registry, so a root without one needs no search of /proc.
    for kubelet in running_kubelets() if os.path.exists(layout.registry) else ():
        if kubelet.has_root(root):
            return f"a kubelet (pid {kubelet.pid}) has it as its root"
    return None


def owner_above(socket: str, but: Path | None = None) -> str | None:
    """The evidence that a socket is in a root that is in use, other than the root `but`."""
    ways = (os.path.abspath(socket), os.path.realpath(socket))
    roots = dict.fromkeys(root for way in ways for root in Path(way).parents)
    ours = but and (but, Path(os.path.realpath(but)))
    return next(
        filter(None, (live_owner(root) for root in roots if root not in (ours or ()))), None
    )


def live_directories(but: Layout) -> list[str]:
    """The directories in which a plugin could disturb another kubelet or pluginwatcher."""
    roots = {*KNOWN_ROOTS.values(), *_roots_with_pod_resources()}
    roots |= {kubelet.root for kubelet in running_kubelets()}
    live = [root for root in roots if os.path.isdir(root) and live_owner(Path(root))]
    live += filter(_may_start_again, KNOWN_ROOTS.values())
    # Each of these directories may be a link. A kubelet with another root also counts as running
    # in the default root, since it keeps device-plugins there.
    parts = ("", "plugins_registry", "plugins", "device-plugins", "pod-resources")
    paths = {Path(root, part) for root in live for part in parts}
    real = {Path(os.path.realpath(path)) for path in paths if os.path.isdir(path)}
    for ours in (Path(os.path.realpath(path)) for path in (but.root, but.device_plugins)):
        real = {path for path in real if not (path.is_relative_to(ours) or path in ours.parents)}
    return sorted(str(path) for path in real if real.isdisjoint(path.parents))


def _may_start_again(root: str) -> bool:
    """Whether a kubelet has run here, and we could replace the sockets that it will look for."""
    has_checkpoint = os.path.exists(os.path.join(root, "cpu_manager_state"))
    return has_checkpoint and os.access(Layout.of(root).registry, os.W_OK)


def _roots_with_pod_resources() -> list[str]:
    """This finds a kubelet at any root, even one whose process we cannot see."""
    with suppress(FileNotFoundError):
        sockets = os.fsdecode(Path("/proc/net/unix").read_bytes())
        return re.findall(r" (/.*)/pod-resources/[^/\n]+$", sockets, re.MULTILINE)
    return []


def _listener(path: Path) -> str | None:
    reach = knock(str(path)).reach
    if reach in ("listening", "timed out"):
        return f"a kubelet or another pluginwatcher listens on {path}"
    if reach == "denied":
        return f"a kubelet may listen on {path}, and pluginwatcher lacks the permission to find out"
    return None


@contextmanager
def lock_root(layout: Layout) -> Iterator[None]:
    """Lock a root and make its directories. One that is in use is refused, and left unchanged."""
    directories = (layout.root, layout.registry, layout.plugins, layout.device_plugins)
    real_registry = Path(os.path.realpath(layout.registry))
    if Path(os.path.realpath(layout.device_plugins)).is_relative_to(real_registry):
        raise SetupError(
            "the device plugin directory, whose sockets get deleted, is in the registry"
        )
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
            # Lock the existing directories first, so that nothing is made if one is in use.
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
