"""What the API server says about this node. Each thing that cannot be read is an unknown."""

import asyncio
from collections.abc import Awaitable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, TypeVar

from pluginwatcher.kube.objects import Object, at
from pluginwatcher.rules import Finding, finding
from pluginwatcher.validation import is_subdomain

if TYPE_CHECKING:
    from pluginwatcher.kube.client import Reader

T = TypeVar("T")


@dataclass
class Cluster:
    """An object is {} if it does not exist, and None if we do not know."""

    node_name: str
    node: Object | None = None
    csinode: Object | None = None
    csidrivers: dict[str, Object | None] = field(default_factory=dict)
    dra_drivers: set[str] | None = None
    claims: list[Object] = field(default_factory=list)
    volumes: list[Object] = field(default_factory=list)
    gaps: list[Finding] = field(default_factory=list)

    @property
    def published(self) -> list[str]:
        return [entry["name"] for entry in at(self.csinode, "spec", "drivers")]


async def read_cluster(api: "Reader", node_name: str, names: set[str], *, claims: bool) -> Cluster:
    """`names` are the plugins that have sockets here; only their CSIDrivers are read."""
    from pluginwatcher.kube import client

    cluster = Cluster(node_name)

    async def attempt(what: str, reading: Awaitable[T]) -> T | None:
        try:
            return await reading
        except client.ApiError as error:
            cluster.gaps.append(finding("unknown", what, f"cannot read it: {error}", "warning"))
            return None

    async def get(kind: client.Kind, name: str) -> Object:
        return await api.get(kind, name) or {}

    async def items(kind: client.Kind, selector: str = "") -> list[Object]:
        return [item async for item in api.items(kind, selector)]

    async def slice_drivers() -> set[str]:
        try:
            slices = await items(client.SLICES, f"spec.nodeName={node_name}")
        except client.ApiError as error:
            if error.code != 404:  # a server without DRA has none
                raise
            slices = []
        return {each["spec"]["driver"] for each in slices}

    cluster.node, cluster.csinode = await asyncio.gather(
        attempt(f"Node/{node_name}", get(client.NODES, node_name)),
        attempt(f"CSINode/{node_name}", get(client.CSINODES, node_name)),
    )
    if cluster.node is None and cluster.csinode is None:
        return cluster
    if names - set(cluster.published):
        cluster.dra_drivers = await attempt("ResourceSlices", slice_drivers())
    for name in sorted(filter(is_subdomain, {*names, *cluster.published})):
        cluster.csidrivers[name] = await attempt("CSIDrivers", get(client.CSIDRIVERS, name))
    if claims:
        cluster.claims = await attempt("PersistentVolumeClaims", items(client.CLAIMS)) or []
        cluster.volumes = await attempt("PersistentVolumes", items(client.VOLUMES)) or []
    return cluster
