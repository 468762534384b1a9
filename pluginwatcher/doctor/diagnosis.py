"""One look at a node: gathers the evidence, and applies every rule to it."""

import asyncio
import os
import socket
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pluginwatcher.doctor import proc
from pluginwatcher.doctor.cluster import Cluster, read_cluster
from pluginwatcher.doctor.deprecations import node_deprecations, storage_deprecations
from pluginwatcher.doctor.drift import drift, expectations, resources, type_of
from pluginwatcher.doctor.registrars import inotify_findings, lost_registrars
from pluginwatcher.doctor.registry import read_registry, socket_findings
from pluginwatcher.errors import SetupError, node_extra
from pluginwatcher.kube.settings import parse_node_name
from pluginwatcher.layout import KNOWN_ROOTS, Layout, running_kubelets
from pluginwatcher.report import by_severity
from pluginwatcher.rules import Finding, finding
from pluginwatcher.text import printable

if TYPE_CHECKING:
    from pluginwatcher.kube.client import Reader


@dataclass(frozen=True)
class Patient:
    layout: Layout
    node_name: str
    api: "Reader | None"
    expect: tuple[str, ...]
    get_info: bool
    claims: bool


@dataclass(frozen=True)
class Diagnosis:
    root_dir: str
    node_name: str
    findings: tuple[Finding, ...]
    plugins: list[dict[str, Any]]
    resources: dict[str, tuple[str, str]]
    has_api_gaps: bool

    def to_json(self) -> dict[str, Any]:
        return {
            "schema": 1,
            "root_dir": self.root_dir,
            "node_name": self.node_name,
            "findings": [asdict(each) for each in self.findings],
            "plugins": self.plugins,
        }


@asynccontextmanager
async def admit(
    *,
    root_dir: Path | None,
    node_name: str | None,
    kubeconfig: Path | None,
    in_cluster: bool,
    expect: tuple[str, ...],
    get_info: bool,
    claims: bool,
) -> AsyncIterator[Patient]:
    root = root_dir or find_root()
    if not root.is_dir():
        raise SetupError(f"{root} is not a directory that we can see")
    overrides = (each.node_name for each in running_kubelets() if each.has_root(root))
    name = parse_node_name(node_name or next(overrides, None) or socket.gethostname())
    if not (kubeconfig or in_cluster):
        yield Patient(Layout.of(root), name, None, expect, get_info, claims)
        return
    with node_extra("--kubeconfig" if kubeconfig else "--in-cluster"):
        from pluginwatcher.kube.client import Reader, connect
    async with connect(kubeconfig) as http:
        yield Patient(Layout.of(root), name, Reader(http), expect, get_info, claims)


def find_root() -> Path:
    kubelets = list(running_kubelets())
    # A kubelet in a container has a root of the same name, but another directory.
    for candidates in (
        [Path(each.root) for each in kubelets if each.has_root(Path(each.root))],
        [Path(each.root) for each in kubelets],
        [Path(root) for root in KNOWN_ROOTS.values() if os.path.isdir(f"{root}/plugins_registry")],
    ):
        if roots := list(dict.fromkeys(map(os.path.realpath, candidates))):
            if len(roots) > 1:
                raise SetupError(f"the root may be {' or '.join(roots)}: choose with --root-dir")
            return candidates[0]
    known = ", ".join(KNOWN_ROOTS.values())
    raise SetupError(f"no kubelet is running, and none has used {known}: give --root-dir")


async def diagnose(patient: Patient, *, thorough: bool = True) -> Diagnosis:
    """Without `thorough`, the costly and slow-changing rules are left out: claims and inotify."""
    registry = await asyncio.to_thread(read_registry, patient.layout)
    findings: list[Finding] = []
    if patient.get_info:
        from pluginwatcher.doctor.getinfo import ask_all

        findings += await ask_all(registry)
    findings += socket_findings(registry)
    findings += await asyncio.to_thread(list, lost_registrars(registry))
    if thorough:
        findings += await asyncio.to_thread(list, inotify_findings())
    if proc.is_partial():
        message = "we cannot see every process, so lost registrars and inotify use may go unseen"
        findings.append(
            finding("unknown", "/proc", f"{message}: run as root, in the host's PID namespace")
        )

    cluster = Cluster(patient.node_name)
    if patient.api:
        names = {each.name for each in registry.sockets if each.name and each.may_be_live}
        claims = patient.claims and thorough
        cluster = await read_cluster(patient.api, patient.node_name, names, claims=claims)
    else:
        message = "with no API access, what the kubelet has registered is unknown"
        findings.append(
            finding("unknown", "API server", f"{message}: give --kubeconfig or --in-cluster")
        )
    findings += [
        *cluster.gaps,
        *drift(registry, cluster),
        *expectations(patient.expect, registry, cluster, findings),
    ]
    findings += [*node_deprecations(cluster), *storage_deprecations(cluster)]

    plugins = [
        {
            "name": each.name and printable(each.name),
            "type": printable(type_of(each, registry, cluster) or "") or None,
            "socket": printable(each.path),
            "reach": each.knock.reach,
            "in_csinode": None if cluster.csinode is None else each.name in cluster.published,
        }
        for each in registry.sockets
    ]
    return Diagnosis(
        printable(str(patient.layout.root)),
        patient.node_name,
        by_severity(findings),
        plugins,
        resources(cluster),
        bool(cluster.gaps),
    )
