"""Reads the cluster. Each list is paged, and each object is dropped once its facts are noted."""

import asyncio
import json
from collections import Counter, defaultdict
from collections.abc import Awaitable, Iterator
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime

from pluginwatcher.doctor.all_nodes.nodes import CsiNodeSummary, NodeSummary
from pluginwatcher.doctor.all_nodes.placement import NodeConstraints, is_met, requirements
from pluginwatcher.doctor.all_nodes.plugins import WorkloadPlugin, plugin_in
from pluginwatcher.doctor.all_nodes.pods import PodSummary, summarise_pod
from pluginwatcher.kube import kinds
from pluginwatcher.kube.client import ApiError, Reader
from pluginwatcher.model.errors import SetupError
from pluginwatcher.model.objects import Object, at
from pluginwatcher.model.rules import Finding, finding

MAX_PODS_IN_FULL = 10_000
"""With more pods than this, we ask the server to leave out those that cannot be plugins."""

_FIRST_PAGE = 50
_OF_A_DEPLOYMENT = "pod-template-hash"
_NAMING_LABELS = ("app", "k8s-app", "app.kubernetes.io/name", "name")


@dataclass(frozen=True)
class DaemonSet:
    name: str
    """DaemonSet/NAMESPACE/NAME."""
    source: Object
    plugin: WorkloadPlugin | None
    placement: NodeConstraints
    selector: tuple[Object, ...]

    @classmethod
    def of(cls, source: Object) -> "DaemonSet":
        metadata, spec = source["metadata"], source["spec"]
        name = f"DaemonSet/{metadata['namespace']}/{metadata['name']}"
        source["metadata"] = {k: metadata.get(k) for k in ("name", "namespace", "generation")}
        template = spec["template"]
        placement, selector = NodeConstraints.of(template["spec"]), requirements(spec["selector"])
        return cls(name, source, plugin_in(template, name), placement, selector)

    @property
    def is_observed(self) -> bool:
        """Whether its controller has ever acted on it."""
        return any(at(self.source, "status").values())

    @property
    def is_rolling(self) -> bool:
        status = Counter(at(self.source, "status"))
        updated, generation = (
            status["updatedNumberScheduled"],
            self.source["metadata"]["generation"],
        )
        is_behind = (
            status["observedGeneration"] < generation or updated < status["desiredNumberScheduled"]
        )
        return bool(
            (generation > 1 and is_behind) or 0 < updated < status["currentNumberScheduled"]
        )


@dataclass
class Inventory:
    nodes: dict[str, NodeSummary] = field(default_factory=dict)
    csinodes: dict[str, CsiNodeSummary] = field(default_factory=dict)
    attaches: dict[str, bool] = field(default_factory=dict)
    """The attachRequired of each CSIDriver object."""
    slices: dict[str, Counter[str]] = field(default_factory=lambda: defaultdict(Counter))
    """For each DRA driver, its number of devices on each node. "" is for slices with no node."""
    has_dra: bool = True
    """Whether the API server serves ResourceSlices."""
    daemonsets: dict[str, DaemonSet] = field(default_factory=dict)
    pods: list[PodSummary] = field(default_factory=list)
    now: datetime = field(default_factory=lambda: datetime.now(UTC))
    """The time by the API server's clock, to compare with the times in its objects."""
    unread: set[str] = field(default_factory=set)
    """The kinds that we may not list."""
    gaps: list[Finding] = field(default_factory=list)

    async def attempt(
        self, kind: str, reading: Awaitable[None], *, is_required: bool = True
    ) -> None:
        """Await a list. If it is forbidden, add to `gaps`. Other failures stop a required list."""
        try:
            await reading
        except ApiError as error:
            if is_required and error.code not in (403, 404):
                raise SetupError(f"cannot list {kind}: {error}") from None
            self.unread.add(kind)
            self.gaps.append(finding("unknown", kind, f"cannot read them: {error}", "warning"))

    def drivers_on(self, node: str) -> dict[str, str]:
        """The node ID of each CSI driver on this node."""
        return dict(self.csinodes[node].node_ids) if node in self.csinodes else {}

    def plugin_daemonsets(self) -> Iterator[tuple[DaemonSet, WorkloadPlugin]]:
        for each in self.daemonsets.values():
            if each.plugin and each.plugin.type:
                yield each, each.plugin


async def read_inventory(api: Reader) -> Inventory:
    found = Inventory()

    async def nodes() -> None:
        async for each in api.items(kinds.NODES, first_page=_FIRST_PAGE):
            found.nodes[each["metadata"]["name"]] = NodeSummary.of(each)

    async def csinodes() -> None:
        async for each in api.items(kinds.CSINODES):
            found.csinodes[each["metadata"]["name"]] = CsiNodeSummary.of(each)

    async def csidrivers() -> None:
        async for each in api.items(kinds.CSIDRIVERS):
            found.attaches[each["metadata"]["name"]] = each["spec"].get("attachRequired", True)

    async def daemonsets() -> None:
        async for each in api.items(kinds.DAEMONSETS, first_page=_FIRST_PAGE):
            if not each["metadata"].get("deletionTimestamp"):
                daemonset = DaemonSet.of(each)
                found.daemonsets[daemonset.name] = daemonset

    await found.attempt("DaemonSets", daemonsets())
    found.now = api.server_time or found.now
    async with asyncio.TaskGroup() as group:
        for kind, reading in {
            "Pods": _read_pods(api, found),
            "Nodes": nodes(),
            "CSINodes": csinodes(),
            "CSIDrivers": csidrivers(),
            "ResourceSlices": _read_slices(api, found),
        }.items():
            group.create_task(found.attempt(kind, reading))
    if "Nodes" in found.unread:
        names = {*found.csinodes, *(pod.node for pod in found.pods)}.union(*found.slices.values())
        found.nodes = {name: NodeSummary(name) for name in sorted(names - {""})}
    return found


async def _read_slices(api: Reader, found: Inventory) -> None:
    if not (kind := await api.served(kinds.SLICES, prefer=kinds.SLICES.version)):
        found.has_dra = False
        return
    # While a driver replaces a pool, only the slices of its newest generation count.
    pools: dict[tuple[str, str, str], Counter[int]] = defaultdict(Counter)
    async for each in api.items(kind, first_page=_FIRST_PAGE):
        spec = each["spec"]
        pool = pools[spec["driver"], spec.get("nodeName", ""), spec["pool"]["name"]]
        pool[spec["pool"].get("generation", 0)] += len(at(spec, "devices"))
    for (driver, node, _), generations in pools.items():
        found.slices[driver][node] += generations[max(generations)]


async def _read_pods(api: Reader, found: Inventory) -> None:
    count = await api.count(kinds.PODS)
    is_small = count is not None and count <= MAX_PODS_IN_FULL
    labels = "" if is_small else _without_other_workloads(found, await _deployed_plugins(api))
    plugins = _PluginCache(found)
    async for each in api.items(kinds.PODS, labels=labels, first_page=_FIRST_PAGE):
        plugin = plugins.of(each)
        if plugin and (pod := summarise_pod(each, plugin, api.server_time or found.now)):
            found.pods.append(pod)


async def _deployed_plugins(api: Reader) -> list[Object]:
    """The pod labels of each Deployment that is a plugin. If we cannot list them, any may be."""
    try:
        return [
            {**at(each, "spec", "template", "metadata", "labels"), _OF_A_DEPLOYMENT: ""}
            async for each in api.items(kinds.DEPLOYMENTS, first_page=_FIRST_PAGE)
            if plugin_in(each["spec"]["template"], each["metadata"]["name"])
        ]
    except ApiError:
        return [{_OF_A_DEPLOYMENT: ""}]


def _without_other_workloads(found: Inventory, deployed: list[Object]) -> str:
    """A selector that leaves out the pods of Jobs, and of the workloads that are no plugins."""
    ours = deployed + [
        at(each.source, "spec", "template", "metadata", "labels")
        for each in found.daemonsets.values()
        if each.plugin
    ]
    terms = [
        f"!{key}"
        for key in (_OF_A_DEPLOYMENT, "batch.kubernetes.io/job-name")
        if not any(key in labels for labels in ours)
    ]
    for daemonset in found.daemonsets.values():
        theirs = at(daemonset.source, "spec", "selector", "matchLabels")
        terms += [
            f"{key}!={theirs[key]}"
            for key in _NAMING_LABELS
            if key in theirs and not any(labels.get(key) == theirs[key] for labels in ours)
        ][:1]
    return ",".join(dict.fromkeys(terms))


class _PluginCache:
    """Finds the plugin in each pod. Pods of the same revision share one result."""

    def __init__(self, found: Inventory) -> None:
        self._daemonsets = [each for each in found.daemonsets.values() if each.plugin]
        self._by_revision: dict[tuple[str, str], WorkloadPlugin | None] = {}
        self._distinct: dict[WorkloadPlugin, WorkloadPlugin] = {}

    def of(self, pod: Object) -> WorkloadPlugin | None:
        spec = pod["spec"]
        if not any("hostPath" in each for each in at(spec, "volumes")):
            return None
        owner = self._owner(pod["metadata"])
        revision = at(pod, "metadata", "labels").get("controller-revision-hash")
        key = owner, revision or _digest(spec)
        if key not in self._by_revision:
            self._by_revision[key] = self._new(pod, owner)
        return self._by_revision[key]

    def _new(self, pod: Object, owner: str) -> WorkloadPlugin | None:
        if not (plugin := plugin_in(pod, owner)):
            return None
        name = f"{owner}{pod['metadata']['name']}" if owner.endswith("/") else owner
        return self._distinct.setdefault(plugin, replace(plugin, workload=name))

    def _owner(self, metadata: Object) -> str:
        """KIND/NAMESPACE/NAME, with no name for a pod that stands alone."""
        namespace, labels = metadata["namespace"], at(metadata, "labels")
        for owner in at(metadata, "ownerReferences"):
            if owner["kind"] != "Node":  # a static pod is owned by its Node
                return f"{owner['kind']}/{namespace}/{owner['name']}"
        adopting = (
            each.name
            for each in self._daemonsets
            if each.source["metadata"]["namespace"] == namespace
            and all(is_met(requirement, labels) for requirement in each.selector)
        )
        return next(adopting, f"Pod/{namespace}/")


def _digest(spec: Object) -> str:
    """A hash of the spec, for a pod with no revision label.

    It leaves out the service account's volume, whose name differs in each pod.
    """
    containers = [*at(spec, "initContainers"), *spec["containers"]]
    paths = {each["name"]: each["hostPath"] for each in spec["volumes"] if "hostPath" in each}
    parts = [
        [each.get(key) for key in ("name", "image", "command", "args", "env")]
        + [mount for mount in at(each, "volumeMounts") if mount["name"] in paths]
        for each in containers
    ]
    return str(hash(json.dumps([paths, parts])))
