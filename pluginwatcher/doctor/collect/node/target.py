"""Settles which node to look at: its files, its kubelet's root, its name and its API server."""

import os
import socket
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from pluginwatcher.doctor.collect.node.files import NodeFiles
from pluginwatcher.doctor.collect.node.kubelet import find_kubelet, find_root
from pluginwatcher.host import proc
from pluginwatcher.host.kubelets import read_settings
from pluginwatcher.host.layout import Layout
from pluginwatcher.kube.settings import parse_node_name
from pluginwatcher.model.errors import SetupError, node_extra

if TYPE_CHECKING:
    from pluginwatcher.kube.client import Reader


@dataclass(frozen=True)
class Target:
    """The node to look at, and what the user asked us to look for."""

    files: NodeFiles
    layout: Layout
    """As the node spells it. `files` turns its paths into ours."""
    node_name: str
    api: "Reader | None"
    expect: tuple[str, ...]
    get_info: bool
    claims: bool


@asynccontextmanager
async def open_target(
    *,
    root_dir: Path | None,
    node_name: str | None,
    kubeconfig: Path | None,
    in_cluster: bool,
    expect: tuple[str, ...],
    get_info: bool,
    claims: bool,
    warn: Callable[[str], None],
    host_root: Path | None = None,
) -> AsyncIterator[Target]:
    files = _files_under(host_root)
    root = files.on_node(root_dir) if root_dir else find_root(files)
    if not files.is_directory(root):
        raise SetupError(
            f"{root} is not a directory that pluginwatcher can see{_where(files, root)}"
        )
    name = parse_node_name(node_name or _node_name(files, root))
    if not (kubeconfig or in_cluster):
        yield Target(files, Layout.of(root), name, None, expect, get_info, claims)
        return
    with node_extra("--kubeconfig" if kubeconfig else "--in-cluster"):
        from pluginwatcher.kube.client import Reader, connect
    host = Path(files.host_root) if files.host_root else None
    async with connect(kubeconfig, warn, host_root=host) as connection:
        yield Target(files, Layout.of(root), name, Reader(connection), expect, get_info, claims)


def _files_under(host_root: Path | None) -> NodeFiles:
    if not host_root:
        return NodeFiles()
    if not os.path.isdir(host_root):
        raise SetupError(f"--host-root {host_root} is not a directory that pluginwatcher can see")
    return NodeFiles(os.path.abspath(host_root).rstrip("/"))


def _where(files: NodeFiles, root: Path) -> str:
    if files.host_root:
        return f" under {files.host_root}"
    return ": in a debug pod, give --host-root /host" if os.path.isdir(f"/host{root}") else ""


def _node_name(files: NodeFiles, root: Path) -> str:
    process = find_kubelet(files, root).process
    if process and process.node_name:
        return process.node_name
    if files.host_root and not _has_host_network(process.pid if process else 1):
        # Such a pod has a host name of its own.
        names = (read_settings(files.locate("/etc/hostname")) or "").split()
        return names[0] if names else socket.gethostname()
    return socket.gethostname()


def _has_host_network(pid: int) -> bool:
    """Whether we share our network with this process, and it is the node's and not our pod's."""
    is_ours = proc.is_same("/proc/self/ns/mnt", f"/proc/{pid}/ns/mnt")
    return not is_ours and proc.is_same("/proc/self/net/unix", f"/proc/{pid}/net/unix")
