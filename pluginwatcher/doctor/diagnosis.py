"""Diagnoses one node once: gathers the evidence, and applies every rule to it."""

import asyncio
import socket
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pluginwatcher.doctor.advice import with_advice_by_type
from pluginwatcher.doctor.chain import PluginChain, row
from pluginwatcher.doctor.cluster import NodeObjects, read_cluster, read_shared_pools
from pluginwatcher.doctor.deprecations import node_deprecations
from pluginwatcher.doctor.devices import device_findings, with_device_plugins
from pluginwatcher.doctor.drivers import DriverMatcher
from pluginwatcher.doctor.kubelet import KubeletStatus, find_kubelet, find_root, kubelet_findings
from pluginwatcher.doctor.listeners import inotify_findings, lost_listeners, registrar_findings
from pluginwatcher.doctor.logs import LogSearch
from pluginwatcher.doctor.node_objects import expectations, node_object_findings, resources
from pluginwatcher.doctor.not_judged import undecided_names, unread_objects, unreadable_files
from pluginwatcher.doctor.owners import pod_findings, unfollowed_pods, with_pods
from pluginwatcher.doctor.registration import api_findings, endpoint_findings
from pluginwatcher.doctor.registry import read_registry, socket_findings
from pluginwatcher.host import proc
from pluginwatcher.host.kubelets import running_kubelets
from pluginwatcher.host.layout import Layout
from pluginwatcher.kube.settings import parse_node_name
from pluginwatcher.model.errors import SetupError, node_extra
from pluginwatcher.model.plugin import DRA
from pluginwatcher.model.rules import Finding, finding
from pluginwatcher.model.text import printable
from pluginwatcher.report.findings import by_severity

if TYPE_CHECKING:
    from pluginwatcher.kube.client import Reader

THOROUGH_RULES = {"inotify-near-limit", "beta-provisioner-annotation", "migrated-driver-missing"}
"""The rules that are costly to judge and slow to change, which `monitor` checks less often."""


@dataclass(frozen=True)
class Target:
    """The node to look at, and what the user asked us to look for."""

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
    chains: list[PluginChain]
    kubelet: KubeletStatus
    cluster: NodeObjects
    unjudged_rules: frozenset[str]
    """The rules whose findings this diagnosis may have missed."""
    not_judged: tuple[str, ...]
    """What was asked for and could not be judged, each with the way to supply it."""

    @property
    def plugins(self) -> list[dict[str, Any]]:
        return [row(each, self.kubelet, self.cluster, self.findings) for each in self.chains]

    @property
    def resources(self) -> dict[str, tuple[str, str]]:
        return resources(self.cluster)

    def to_json(self) -> dict[str, Any]:
        return {
            "schema": 1,
            "root_dir": self.root_dir,
            "node_name": self.node_name,
            "kubelet": {
                "state": self.kubelet.state,
                "pid": self.kubelet.process and self.kubelet.process.pid,
                "release": self.cluster.release.version if self.cluster.node else None,
            },
            "findings": [asdict(each) for each in self.findings],
            "plugins": self.plugins,
        }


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
) -> AsyncIterator[Target]:
    root = root_dir or find_root()
    if not root.is_dir():
        raise SetupError(f"{root} is not a directory that we can see")
    overrides = (each.node_name for each in running_kubelets() if each.has_root(root))
    name = parse_node_name(node_name or next(overrides, None) or socket.gethostname())
    if not (kubeconfig or in_cluster):
        yield Target(Layout.of(root), name, None, expect, get_info, claims)
        return
    with node_extra("--kubeconfig" if kubeconfig else "--in-cluster"):
        from pluginwatcher.kube.client import Reader, connect
    async with connect(kubeconfig, warn) as connection:
        yield Target(Layout.of(root), name, Reader(connection), expect, get_info, claims)


async def diagnose(
    target: Target, *, thorough: bool = True, recent: NodeObjects | None = None
) -> Diagnosis:
    """Without `thorough`, skip THOROUGH_RULES. With `recent`, reuse its costly API lists."""
    # This comes first, so that our own connections are not taken for the kubelet's.
    table = await asyncio.to_thread(proc.unix_sockets)
    kubelet = await asyncio.to_thread(find_kubelet, target.layout.root)
    registry = await asyncio.to_thread(read_registry, kubelet.layout, table)
    lost = await asyncio.to_thread(list, lost_listeners(registry, kubelet, table))
    findings: list[Finding] = []
    if target.get_info:
        from pluginwatcher.doctor import getinfo

        findings += await getinfo.ask_all(registry)
    names = {each.name or "" for each in registry.sockets if each.may_be_live}
    names |= {each.folder for each in registry.services if each.is_live}
    cluster, storage = await _read_api(target, names, thorough, recent)
    if target.get_info:
        findings += getinfo.answer_findings(registry, kubelet, cluster.release)

    def follow_chains() -> list[PluginChain]:
        drivers = DriverMatcher(registry, lost, kubelet, cluster, table).chains()
        return with_pods(with_device_plugins(drivers, registry, lost, cluster), cluster)

    chains = await asyncio.to_thread(follow_chains)
    if target.api and cluster.dra_drivers is not None:
        dra = {each.name for each in chains if each.name and each.type == DRA and each.is_live}
        await read_shared_pools(target.api, cluster, dra - cluster.dra_drivers)

    def judge() -> tuple[list[Finding], list[str]]:
        found = [*kubelet_findings(kubelet, cluster), *findings, *socket_findings(registry)]
        found += registrar_findings(lost, registry)
        found += endpoint_findings(chains, lost, cluster)
        found += device_findings(chains, registry, lost, kubelet, cluster)
        found += list(pod_findings(cluster, kubelet, found))
        found += unfollowed_pods(cluster, chains)
        found += [
            *node_object_findings(cluster),
            *api_findings(chains, registry, kubelet, cluster, table),
        ]
        found = LogSearch(kubelet, cluster, chains).explained(found)
        found = with_advice_by_type(found, chains, cluster)
        expected = list(expectations(target.expect, chains, registry, cluster, found))
        found += with_advice_by_type(expected, chains, cluster)
        found += inotify_findings() if thorough else ()
        if proc.is_partial():
            message = "we cannot see every process, so lost sockets and inotify use may go unseen"
            advice = "run as root, in the host's PID namespace"
            found.append(finding("unknown", "/proc", f"{message}: {advice}"))
        lacking = [*unreadable_files(registry, chains), *undecided_names(expected)]
        if target.api:
            lacking += unread_objects(cluster, chains)
        elif target.claims:
            lacking.append("--claims (give --kubeconfig or --in-cluster)")
        return [*found, *cluster.gaps, *node_deprecations(cluster), *storage], lacking

    found, not_judged = await asyncio.to_thread(judge)
    return Diagnosis(
        printable(str(target.layout.root)),
        target.node_name,
        by_severity(found),
        chains,
        kubelet,
        cluster,
        unjudged_rules=frozenset(cluster.unjudged_rules | (set() if thorough else THOROUGH_RULES)),
        not_judged=tuple(not_judged),
    )


async def _read_api(
    target: Target, names: set[str], thorough: bool, recent: NodeObjects | None
) -> tuple[NodeObjects, list[Finding]]:
    """What the API server says about the node, and the findings of --claims."""
    if not target.api:
        message = "with no API access, what the kubelet has registered is unknown"
        gap = finding("unknown", "API server", f"{message}: give --kubeconfig or --in-cluster")
        return NodeObjects(target.node_name, gaps=[gap]), []
    cluster = await read_cluster(target.api, target.node_name, names, recent)
    if target.claims and thorough and cluster.is_readable:
        from pluginwatcher.doctor.pvcs import storage_findings

        return cluster, await storage_findings(target.api, cluster)
    if target.claims:
        cluster.unjudged_rules.add("beta-provisioner-annotation")
    return cluster, []
