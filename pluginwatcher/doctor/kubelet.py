"""Finds the kubelet that uses a root, and checks that it is up and listens on kubelet.sock."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from pluginwatcher.doctor.cluster import NodeObjects
from pluginwatcher.host import proc
from pluginwatcher.host.kubelets import RunningKubelet, running_kubelets
from pluginwatcher.host.layout import DEVICE_PLUGINS, KNOWN_ROOTS, Layout
from pluginwatcher.host.sockets import changed_at, is_abstract, knock
from pluginwatcher.model.errors import SetupError
from pluginwatcher.model.objects import at
from pluginwatcher.model.rules import Finding, finding

SUBJECT = "kubelet"
_POD_RESOURCES = "pod-resources/kubelet.sock"


@dataclass(frozen=True)
class KubeletStatus:
    layout: Layout
    """The kubelet's directories, with device-plugins where this kubelet really keeps it."""
    state: Literal["running", "pluginwatcher", "down", "unknown"]
    evidence: str
    process: RunningKubelet | None = None
    others: tuple[RunningKubelet, ...] = ()

    @property
    def is_up(self) -> bool:
        return self.state in ("running", "pluginwatcher")

    def locate(self, path: str) -> str:
        """The path by which we can reach a path of the node, since we may run in a container."""
        if is_abstract(path):
            return path
        if self.process:
            theirs = proc.path_in(self.process.pid, path)
            return path if proc.is_same(Path(theirs).parent, Path(path).parent) else theirs
        prefix = _prefix(self.layout.root) or ""
        return path if os.path.lexists(path) else prefix + path


def find_root() -> Path:
    kubelets = list(running_kubelets())
    known = [Path(root) for root in KNOWN_ROOTS.values()]
    for candidates in (
        # A kubelet in a container has a root of the same name, but another directory.
        [Path(each.root) for each in kubelets if each.has_root(Path(each.root))],
        _last_used(known),
        [Path(each.root) for each in kubelets],
        [root for root in known if os.path.isdir(root / "plugins_registry")],
    ):
        if roots := list(dict.fromkeys(map(os.path.realpath, candidates))):
            if len(roots) > 1:
                raise SetupError(f"the root may be {' or '.join(roots)}: choose with --root-dir")
            return candidates[0]
    tried = ", ".join(KNOWN_ROOTS.values())
    raise SetupError(f"no kubelet is running, and none has used {tried}: give --root-dir")


def _last_used(roots: list[Path]) -> list[Path]:
    """The roots that a kubelet uses now, or else the one that it used last.

    Only a kubelet makes the pod-resources socket. A mere hostPath can create plugins_registry.
    """
    made = {root: time for root in roots if (time := changed_at(str(root / _POD_RESOURCES)))}
    live = [root for root in made if knock(str(root / _POD_RESOURCES)).reach == "listening"]
    return live or sorted(made, key=made.__getitem__)[-1:]


def is_watched_by_pluginwatcher(root: str | Path) -> bool:
    layout = Layout.of(root)
    is_daemon = knock(str(layout.status_socket)).reach == "listening"
    return is_daemon or bool(proc.locker_of(layout.registry))


def find_kubelet(root: Path) -> KubeletStatus:
    kubelets = list(running_kubelets())
    # If we run in a container, it may mount the registry and not the whole root.
    ours = next((each for each in kubelets if _watches(each, root)), None)
    others = tuple(each for each in kubelets if not _watches(each, root))
    if not ours and is_watched_by_pluginwatcher(root):
        evidence = "pluginwatcher watches this root"
        return KubeletStatus(Layout.of(root), "pluginwatcher", evidence, None, others)
    layout = Layout.of(root, _device_plugins(root, ours))
    if ours:
        who = proc.describe(ours.pid)
        if proc.is_suspended(ours.pid):
            return KubeletStatus(layout, "down", f"{who} is suspended by a signal", ours, others)
        return KubeletStatus(layout, "running", f"{who} runs", ours, others)

    # The kubelet's sockets show whether it runs, even if we cannot see its process.
    own = knock(_pod_resources(root)).reach
    if own == "listening":
        return KubeletStatus(
            layout, "running", f"it listens on {root / _POD_RESOURCES}", None, others
        )
    if own == "refused":
        evidence = f"we see no kubelet with this root, and {root / _POD_RESOURCES} is dead"
        return KubeletStatus(layout, "down", evidence, None, others)
    # Kubelets of every root keep kubelet.sock in one place, so it may be another's.
    answer = knock(str(layout.kubelet_socket))
    is_other_kubelets = any(each.pid == answer.pid and _is_in_view(each) for each in others)
    if answer.reach == "listening" and not is_other_kubelets:
        return KubeletStatus(
            layout, "running", f"it listens on {layout.kubelet_socket}", None, others
        )
    if proc.is_partial() and not is_other_kubelets:
        evidence = "we see no kubelet with this root, but we cannot see every process"
        return KubeletStatus(layout, "unknown", evidence, None, others)
    evidence = f"no kubelet has the root {root}"
    evidence += "".join(f"; pid {each.pid} has {each.root}" for each in others)
    return KubeletStatus(layout, "down", evidence, None, others)


def _pod_resources(root: Path) -> str:
    """Our path to the pod-resources socket. If that is not mounted, we go through PID 1's root."""
    own, hosts = str(root / _POD_RESOURCES), proc.path_in(1, str(root))
    is_same_root = proc.is_same(f"{hosts}/plugins_registry", root / "plugins_registry")
    return f"{hosts}/{_POD_RESOURCES}" if is_same_root and not os.path.exists(own) else own


def _is_in_view(kubelet: RunningKubelet) -> bool:
    return os.path.isdir(proc.path_in(kubelet.pid, kubelet.root))


def _watches(kubelet: RunningKubelet, root: Path) -> bool:
    registry = proc.path_in(kubelet.pid, f"{kubelet.root}/plugins_registry")
    return kubelet.has_root(root) or proc.is_same(registry, root / "plugins_registry")


def _prefix(root: Path) -> str | None:
    """The prefix before a well-known root, such as /host in /host/var/lib/kubelet."""
    known = sorted(KNOWN_ROOTS.values(), key=len, reverse=True)
    return next((str(root).removesuffix(each) for each in known if str(root).endswith(each)), None)


def _device_plugins(root: Path, kubelet: RunningKubelet | None) -> str:
    own, usual = f"{root}/device-plugins", (_prefix(root) or "") + DEVICE_PLUGINS
    if kubelet:
        theirs = proc.path_in(kubelet.pid, DEVICE_PLUGINS)
        return next((path for path in (own, usual) if proc.is_same(path, theirs)), theirs)
    is_kubelet_root = _prefix(root) is not None or os.path.exists(root / "cpu_manager_state")
    return usual if is_kubelet_root and not os.path.exists(f"{own}/kubelet.sock") else own


def kubelet_findings(kubelet: KubeletStatus, cluster: NodeObjects) -> Iterator[Finding]:
    conditions = {each["type"]: each["status"] for each in at(cluster.node, "status", "conditions")}
    if kubelet.state == "down":
        yield finding("kubelet-down", SUBJECT, kubelet.evidence)
        return
    if conditions.get("Ready") == "Unknown" and kubelet.state != "pluginwatcher":
        message = f"it has stopped posting the Node's status ({kubelet.evidence})"
        yield finding("kubelet-down", SUBJECT, message)
    elif kubelet.state == "unknown":
        yield finding("unknown", SUBJECT, f"{kubelet.evidence}: run as root, on the host")

    path = kubelet.layout.kubelet_socket
    answer, process = knock(str(path)), kubelet.process
    # pluginwatcher may have been given another directory, and a container may lack this one.
    must_exist = kubelet.state == "running" and (process or os.path.isdir(path.parent))
    if answer.reach in ("refused", "timed out"):
        fault = "nothing accepts connections on it"
    elif answer.reach == "missing" and must_exist:
        fault = "it does not exist"
    elif process and answer.pid not in (0, process.pid, *(each.pid for each in kubelet.others)):
        fault = f"{proc.describe(answer.pid)} listens on it, and not the kubelet"
    else:
        return
    yield finding("kubelet-socket-dead", str(path), f"{fault}, so no device plugin can register")
