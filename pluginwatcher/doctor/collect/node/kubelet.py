"""Finds the kubelet's root and the kubelet that uses it, and connects to that kubelet's sockets."""

import os
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from pluginwatcher.doctor.collect.node.files import NodeFiles
from pluginwatcher.doctor.collect.node.processes import read_kubelet_process
from pluginwatcher.doctor.evidence.machine import OtherKubelet, SeenKubelet, SeenSocket
from pluginwatcher.host import proc
from pluginwatcher.host.kubelets import RunningKubelet, running_kubelets
from pluginwatcher.host.layout import DEVICE_PLUGINS, KNOWN_ROOTS, Layout
from pluginwatcher.host.sockets import changed_at, is_abstract, knock
from pluginwatcher.model.errors import SetupError

_POD_RESOURCES = "pod-resources/kubelet.sock"


@dataclass(frozen=True)
class FoundKubelet:
    files: NodeFiles
    layout: Layout
    """The kubelet's directories, with device-plugins where this kubelet really keeps it."""
    process: RunningKubelet | None
    others: tuple[RunningKubelet, ...]
    is_pluginwatcher: bool = False

    @cached_property
    def sees_process_files(self) -> bool:
        return bool(self.process and _is_in_view(self.process))

    def locate(self, path: str) -> str:
        """Our path to a path of the kubelet's. Either process may run in a container."""
        ours = self.files.locate(path)
        if is_abstract(path):
            return path
        if self.process and self.sees_process_files:
            theirs = proc.path_in(self.process.pid, path)
            return ours if proc.is_same(Path(theirs).parent, Path(ours).parent) else theirs
        if self.files.host_root or os.path.lexists(path):
            return ours
        return (_prefix(self.layout.root) or "") + path

    def read(self) -> SeenKubelet:
        files, path = self.files, self.layout.kubelet_socket
        answer = knock(files.locate(path))
        is_found = self.process or self.is_pluginwatcher
        return SeenKubelet(
            str(self.layout.root),
            read_kubelet_process(self.process.pid) if self.process else None,
            is_in_view=self.sees_process_files or bool(files.host_root),
            is_pluginwatcher=self.is_pluginwatcher,
            pod_resources=(
                "missing" if is_found else knock(_pod_resources(files, self.layout.root)).reach
            ),
            socket=SeenSocket(str(path), answer.reach, answer.pid),
            has_device_directory=files.is_directory(path.parent),
            others=tuple(OtherKubelet(e.pid, e.root, _is_in_view(e)) for e in self.others),
        )


def find_root(files: NodeFiles) -> Path:
    kubelets = list(running_kubelets())
    known = [Path(root) for root in KNOWN_ROOTS.values()]
    for candidates in (
        # A kubelet in a container has a root of the same name, but another directory.
        [Path(each.root) for each in kubelets if _watches(files, each, Path(each.root))],
        _last_used(files, known),
        [Path(each.root) for each in kubelets],
        [root for root in known if files.is_directory(root / "plugins_registry")],
    ):
        if roots := {os.path.realpath(files.locate(each)): str(each) for each in candidates}:
            if len(roots) > 1:
                either = " or ".join(roots.values())
                raise SetupError(f"the root may be {either}: choose with --root-dir")
            return candidates[0]
    tried = ", ".join(KNOWN_ROOTS.values())
    raise SetupError(f"no kubelet is running, and none has used {tried}: give --root-dir")


def _last_used(files: NodeFiles, roots: list[Path]) -> list[Path]:
    """The roots that a kubelet uses now, or else the one that it used last.

    Only a kubelet makes the pod-resources socket. A mere hostPath can create plugins_registry.
    """
    sockets = {root: files.locate(root / _POD_RESOURCES) for root in roots}
    made = {root: time for root in roots if (time := changed_at(sockets[root]))}
    live = [root for root in made if knock(sockets[root]).reach == "listening"]
    return live or sorted(made, key=made.__getitem__)[-1:]


def is_watched_by_pluginwatcher(files: NodeFiles, root: str | Path) -> bool:
    layout = Layout.of(root)
    is_daemon = knock(files.locate(layout.status_socket)).reach == "listening"
    return is_daemon or bool(proc.locker_of(files.locate(layout.registry)))


def find_kubelet(files: NodeFiles, root: Path) -> FoundKubelet:
    kubelets = {each: _watches(files, each, root) for each in running_kubelets()}
    ours = next((each for each in kubelets if kubelets[each]), None)
    others = tuple(each for each in kubelets if not kubelets[each])
    if not ours and is_watched_by_pluginwatcher(files, root):
        return FoundKubelet(files, Layout.of(root), None, others, is_pluginwatcher=True)
    return FoundKubelet(files, Layout.of(root, _device_plugins(files, root, ours)), ours, others)


def _pod_resources(files: NodeFiles, root: Path) -> str:
    """Our path to the pod-resources socket. If that is not mounted, we go through PID 1's root."""
    own, hosts = files.locate(root / _POD_RESOURCES), proc.path_in(1, str(root))
    registry = files.locate(root / "plugins_registry")
    is_same_root = proc.is_same(f"{hosts}/plugins_registry", registry)
    return f"{hosts}/{_POD_RESOURCES}" if is_same_root and not os.path.exists(own) else own


def _is_in_view(kubelet: RunningKubelet) -> bool:
    return os.path.isdir(proc.path_in(kubelet.pid, kubelet.root))


def _watches(files: NodeFiles, kubelet: RunningKubelet, root: Path) -> bool:
    if not _is_in_view(kubelet):
        # Without SYS_PTRACE we cannot see its files, but a socket tells us who listens on it.
        return knock(files.locate(root / _POD_RESOURCES)).pid == kubelet.pid
    # If we run in a container, it may mount the registry and not the whole root.
    theirs = proc.path_in(kubelet.pid, f"{kubelet.root}/plugins_registry")
    is_same_registry = proc.is_same(theirs, files.locate(root / "plugins_registry"))
    return is_same_registry or kubelet.has_root(Path(files.locate(root)))


def _prefix(root: Path) -> str | None:
    """The prefix before a well-known root, such as /host in /host/var/lib/kubelet."""
    known = sorted(KNOWN_ROOTS.values(), key=len, reverse=True)
    return next((str(root).removesuffix(each) for each in known if str(root).endswith(each)), None)


def _device_plugins(files: NodeFiles, root: Path, kubelet: RunningKubelet | None) -> str:
    own, usual = f"{root}/device-plugins", (_prefix(root) or "") + DEVICE_PLUGINS
    if kubelet and _is_in_view(kubelet):
        theirs = proc.path_in(kubelet.pid, DEVICE_PLUGINS)
        return next((p for p in (own, usual) if proc.is_same(files.locate(p), theirs)), theirs)
    is_kubelet_root = kubelet or _prefix(root) is not None or files.stat(root / "cpu_manager_state")
    return usual if is_kubelet_root and not files.stat(f"{own}/kubelet.sock") else own
