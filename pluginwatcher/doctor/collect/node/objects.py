"""Reads one node's API objects, with requests that a kubelet's own credentials may make."""

import asyncio
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING

from pluginwatcher.doctor.collect.events import read_warnings
from pluginwatcher.doctor.collect.reads import (
    Attempts,
    count_devices,
    read_claims,
    read_in_tree_volumes,
)
from pluginwatcher.doctor.collect.workloads import Workloads
from pluginwatcher.doctor.evidence.cluster import ClusterObjects
from pluginwatcher.doctor.evidence.nodes import CsiNodeSummary, NodeSummary
from pluginwatcher.doctor.evidence.pods import Revision
from pluginwatcher.doctor.rules.pods import summarise_pods
from pluginwatcher.kube import kinds
from pluginwatcher.kube.transport.errors import ApiError
from pluginwatcher.model.objects import at
from pluginwatcher.model.validation import is_subdomain

if TYPE_CHECKING:
    from pluginwatcher.kube.client import Reader


async def read_node_objects(
    api: "Reader",
    node_name: str,
    names: set[str],
    *,
    claims: bool = False,
    recent: ClusterObjects | None = None,
) -> ClusterObjects:
    """Read the node's objects, with the CSIDrivers of `names`, which have sockets here.

    The lists that are costly for the server are reused from `recent`, if it has them.
    """
    attempts = Attempts()
    node, csinode = await asyncio.gather(
        attempts.of("Nodes", api.get(kinds.NODES, node_name)),
        attempts.of("CSINodes", api.get(kinds.CSINODES, node_name)),
    )
    found = ClusterObjects(
        server=api.server,
        now=api.now,
        nodes={node_name: NodeSummary.of(node, node_name)} if node else {},
        csinodes={node_name: CsiNodeSummary.of(csinode)} if csinode else {},
    )
    if attempts.read:
        found = await _with_drivers(api, found, node_name, names, attempts, recent)
        found = await _with_pods(api, found, node_name, attempts, recent)
    if attempts.read and claims:
        groups = await attempts.of("PersistentVolumeClaims", read_claims(api))
        volumes = await attempts.of("PersistentVolumes", read_in_tree_volumes(api))
        found = replace(found, claims=groups or (), in_tree_volumes=volumes or ())
    return replace(found, read=frozenset(attempts.read), unread=attempts.unread)


async def _with_drivers(
    api: "Reader",
    found: ClusterObjects,
    node_name: str,
    names: set[str],
    attempts: Attempts,
    recent: ClusterObjects | None,
) -> ClusterObjects:
    published = found.drivers_on(node_name).keys()

    async def csidrivers() -> dict[str, bool]:
        return {
            name: at(driver, "spec").get("attachRequired", True)
            for name in sorted(filter(is_subdomain, {*names, *published}))
            if (driver := await api.get(kinds.CSIDRIVERS, name))
        }

    slices: dict[str, dict[str, int]] | None = None
    if others := names - published:
        slices = await attempts.of("ResourceSlices", _own_slices(api, node_name))
    attaches = await attempts.of("CSIDrivers", csidrivers()) or {}
    if slices is not None:
        for driver in filter(is_subdomain, sorted(others - attaches.keys())):
            if not slices.get(driver, {}).get(node_name):
                known = recent.slices.get(driver, {}).get("") if recent else None
                shared = await _shared_devices(api, driver, node_name) if known is None else known
                slices.setdefault(driver, {})[""] = shared
    return replace(found, slices=slices or {}, attaches=attaches)


async def _own_slices(api: "Reader", node_name: str) -> dict[str, dict[str, int]]:
    async def counted(kind: kinds.Kind) -> dict[str, dict[str, int]]:
        counts = await count_devices(api.items(kind, f"spec.nodeName={node_name}"))
        return {driver: {node_name: sum(on.values())} for driver, on in counts.items()}

    try:
        return await counted(kinds.SLICES)
    except ApiError as error:
        if error.code != 404:
            raise
    # The server has an older version of DRA, or none.
    return await counted(kind) if (kind := await api.served(kinds.SLICES)) else {}


async def _shared_devices(api: "Reader", driver: str, node_name: str) -> int:
    """The devices of a slice that names no node, as those of devices on the network do."""
    with suppress(ApiError):  # a node's own credentials may list only that node's slices
        if kind := await api.served(kinds.SLICES):
            selector = f"spec.driver={driver},spec.nodeName!={node_name}"
            async for each in api.items(kind, selector, first_page=1):
                if each["spec"].get("nodeName"):
                    break
                if count := len(at(each, "spec", "devices")):
                    return count
    return 0


async def _with_pods(
    api: "Reader",
    found: ClusterObjects,
    node_name: str,
    attempts: Attempts,
    recent: ClusterObjects | None,
) -> ClusterObjects:
    if recent and "Pods" in recent.read:
        attempts.read |= recent.read & {"Pods", "Events"}
        attempts.unread |= {kind: why for kind, why in recent.unread.items() if kind == "Events"}
        return replace(found, revisions=recent.revisions, warnings=recent.warnings)

    async def revisions() -> tuple[Revision, ...]:
        workloads = Workloads(with_ids=True)
        async for pod in api.items(kinds.PODS, f"spec.nodeName={node_name}"):
            workloads.add_pod(pod)
        return workloads.masked()[1]

    found = replace(found, revisions=await attempts.of("Pods", revisions()) or ())
    uids = {f"Pod/{pod}": pod.seen.uid for pod in summarise_pods(found) if pod.may_have_warnings}
    warnings = await attempts.of("Events", read_warnings(api, uids)) if uids else None
    return replace(found, warnings=warnings or {})
