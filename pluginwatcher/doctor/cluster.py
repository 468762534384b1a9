"""Reads this node's API objects. Each read that fails becomes an `unknown` finding."""

import asyncio
from collections.abc import Awaitable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, TypeVar

from pluginwatcher.doctor.pods import is_plugin_pod
from pluginwatcher.kube import kinds
from pluginwatcher.kube.transport.errors import ApiError
from pluginwatcher.model.objects import Object, at
from pluginwatcher.model.release import Release
from pluginwatcher.model.rules import Finding, Severity, finding
from pluginwatcher.model.validation import is_subdomain
from pluginwatcher.model.versions import nearest_release

if TYPE_CHECKING:
    from pluginwatcher.kube.client import Reader

T = TypeVar("T")

_TYPE_RULES = ("not-published", "kubelet-attach-detach", "no-slices", "not-registered")
"""These depend on what type a driver is, and on whether it needs attaching."""
_POD_RULES = ("crash-looping", "pod-not-running", "pod-not-followed")
_NODE_RULES = (
    *("ghost-driver", "csinode-owner", "node-missing", "nothing-allocatable"),
    *("no-devices", "driver-renamed", *_POD_RULES),
    *("kube-proxy-version", "cordon-mismatch", "migrated-driver-missing", *_TYPE_RULES),
)


@dataclass
class NodeObjects:
    """This node's API objects. An object is {} if it does not exist, and None if we do not know."""

    node_name: str
    node: Object | None = None
    csinode: Object | None = None
    csidrivers: dict[str, Object | None] = field(default_factory=dict)
    dra_drivers: set[str] | None = None
    gaps: list[Finding] = field(default_factory=list)
    unjudged_rules: set[str] = field(default_factory=set)
    """The rules whose findings may be missing, because of the gaps."""
    pods: list[Object] | None = None
    """The plugins' pods on this node."""
    has_shared_pool: dict[str, bool] = field(default_factory=dict)
    """For each DRA driver with no slice on this node, whether its slices name no node at all."""

    @property
    def release(self) -> Release:
        return nearest_release(at(self.node, "status", "nodeInfo", "kubeletVersion") or "")

    @property
    def published(self) -> list[str]:
        return [entry["name"] for entry in at(self.csinode, "spec", "drivers")]

    @property
    def is_readable(self) -> bool:
        return self.node is not None or self.csinode is not None

    async def attempt(
        self, what: str, reading: Awaitable[T], *rules: str, severity: Severity = "warning"
    ) -> T | None:
        """Await a read that these rules need. If it fails, add to `gaps` and return None."""
        try:
            return await reading
        except ApiError as error:
            self.gaps.append(finding("unknown", what, f"cannot read it: {error}", severity))
            self.unjudged_rules.update(rules)
            return None


async def read_cluster(
    api: "Reader", node_name: str, names: set[str], recent: NodeObjects | None = None
) -> NodeObjects:
    """Read the node's objects, with the CSIDrivers of `names`, which have sockets here.

    The lists that are costly for the server are reused from `recent`, if it has them.
    """

    cluster = NodeObjects(node_name)

    async def get(kind: kinds.Kind, name: str) -> Object:
        return await api.get(kind, name) or {}

    async def drivers_in(kind: kinds.Kind) -> set[str]:
        slices = api.items(kind, f"spec.nodeName={node_name}")
        return {each["spec"]["driver"] async for each in slices}

    async def dra_drivers() -> set[str]:
        try:
            return await drivers_in(kinds.SLICES)
        except ApiError as error:
            if error.code != 404:
                raise
        # The server has an older version of DRA, or none.
        return await drivers_in(kind) if (kind := await api.served(kinds.SLICES)) else set()

    async def plugin_pods() -> list[Object]:
        pods = api.items(kinds.PODS, f"spec.nodeName={node_name}")
        return [pod async for pod in pods if is_plugin_pod(pod)]

    async def read_csidrivers() -> None:
        for name in cluster.csidrivers:
            cluster.csidrivers[name] = await get(kinds.CSIDRIVERS, name)

    cluster.node, cluster.csinode = await asyncio.gather(
        cluster.attempt(f"Node/{node_name}", get(kinds.NODES, node_name), *_NODE_RULES),
        cluster.attempt(f"CSINode/{node_name}", get(kinds.CSINODES, node_name), *_NODE_RULES),
    )
    if not cluster.is_readable:
        return cluster
    if names - set(cluster.published):
        cluster.dra_drivers = await cluster.attempt("ResourceSlices", dra_drivers(), *_TYPE_RULES)
    cluster.csidrivers = dict.fromkeys(sorted(filter(is_subdomain, {*names, *cluster.published})))
    await cluster.attempt("CSIDrivers", read_csidrivers(), *_TYPE_RULES)
    if recent:
        cluster.pods, cluster.has_shared_pool = recent.pods, recent.has_shared_pool
    if cluster.pods is None:
        # Many roles leave pods out, and everything else can be judged without them.
        cluster.pods = await cluster.attempt("Pods", plugin_pods(), *_POD_RULES, severity="info")
    return cluster


async def read_shared_pools(api: "Reader", cluster: NodeObjects, drivers: set[str]) -> None:
    """Note which of these DRA drivers have slices that name no node, as network devices do."""

    async def is_shared(driver: str) -> bool:
        if kind := await api.served(kinds.SLICES):
            selector = f"spec.driver={driver},spec.nodeName!={cluster.node_name}"
            async for first in api.items(kind, selector, first_page=1):
                return not first["spec"].get("nodeName")
        return False

    for driver in filter(is_subdomain, drivers - cluster.has_shared_pool.keys()):
        # A node's own credentials may list only that node's slices.
        with suppress(ApiError):
            cluster.has_shared_pool[driver] = False
            cluster.has_shared_pool[driver] = await is_shared(driver)
