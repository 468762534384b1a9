"""Reads a whole cluster. Lists are paged, and each object is dropped once its facts are noted."""

import asyncio
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from pluginwatcher.doctor.collect.consumers import read_consumers
from pluginwatcher.doctor.collect.events import read_warnings
from pluginwatcher.doctor.collect.monitors import read_monitors
from pluginwatcher.doctor.collect.reads import (
    FIRST_PAGE,
    LATE,
    Attempts,
    count_devices,
    read_claims,
    read_in_tree_volumes,
)
from pluginwatcher.doctor.collect.workloads import Workloads
from pluginwatcher.doctor.evidence import Evidence
from pluginwatcher.doctor.evidence.cluster import ClusterObjects
from pluginwatcher.doctor.evidence.consumers import Consumers
from pluginwatcher.doctor.evidence.events import WarningEvent
from pluginwatcher.doctor.evidence.nodes import CsiNodeSummary, NodeSummary
from pluginwatcher.doctor.evidence.secrets import masked
from pluginwatcher.doctor.rules.cluster.inventory import Inventory
from pluginwatcher.doctor.rules.cluster.plugin_rules import PluginRules
from pluginwatcher.doctor.rules.plugins import is_plugin, roles_of
from pluginwatcher.doctor.rules.pods import PodSummary
from pluginwatcher.doctor.rules.refusals import telling_lines
from pluginwatcher.doctor.rules.symptoms import wanted_events, wanted_logs
from pluginwatcher.kube import kinds
from pluginwatcher.kube.client import ApiError, Reader
from pluginwatcher.model import timings
from pluginwatcher.model.objects import Object, at

MAX_PODS_IN_FULL = 10_000
"""With more pods than this, we ask the server to leave out those that cannot be plugins."""

_CONCURRENT_LOGS = 8
_OF_A_DEPLOYMENT = "pod-template-hash"
_NAMING_LABELS = ("app", "k8s-app", "app.kubernetes.io/name", "name")
_GONE = "unable to retrieve container logs"
"""What a kubelet sends as the log of a run that it has just deleted, for a newer one has ended."""


async def collect_cluster(
    api: Reader, expect: Sequence[str] = (), *, claims: bool = False, context: str = ""
) -> Evidence:
    """Claims and volumes are always read. With `claims`, failing to read them gives exit 2."""
    cluster, consumers = await _read_lists(api)
    evidence = Evidence(cluster, expect=tuple(dict.fromkeys(expect)), needs_claims=claims)
    # Logs and events are costly, so they are read only where the lists show a symptom.
    symptoms, attempts = list(PluginRules(Inventory(evidence)).symptoms()), Attempts()
    async with asyncio.TaskGroup() as group:
        monitors = group.create_task(read_monitors(api, cluster, consumers))
        logs = group.create_task(_read_logs(api, wanted_logs(symptoms), attempts))
        warnings = await _read_warnings(api, wanted_events(symptoms, cluster), attempts)
    read, unread = cluster.read | attempts.read, {**cluster.unread, **attempts.unread}
    return replace(
        evidence,
        cluster=replace(cluster, context=context, read=read, unread=unread, warnings=warnings),
        consumers=consumers,
        monitors=monitors.result(),
        logs=logs.result(),
    )


async def _read_lists(api: Reader) -> tuple[ClusterObjects, Consumers]:
    attempts, workloads = Attempts(), Workloads()

    async def daemonsets() -> None:
        async for each in api.items(kinds.DAEMONSETS, first_page=FIRST_PAGE):
            if not each["metadata"].get("deletionTimestamp"):
                workloads.add_daemonset(each)

    async def nodes() -> dict[str, NodeSummary]:
        listed = api.items(kinds.NODES, first_page=FIRST_PAGE)
        return {_name(each): NodeSummary.of(each, _name(each)) async for each in listed}

    async def csinodes() -> dict[str, CsiNodeSummary]:
        return {_name(each): CsiNodeSummary.of(each) async for each in api.items(kinds.CSINODES)}

    async def csidrivers() -> dict[str, bool]:
        listed = api.items(kinds.CSIDRIVERS)
        return {_name(each): each["spec"].get("attachRequired", True) async for each in listed}

    async def slices() -> dict[str, dict[str, int]] | None:
        kind = await api.served(kinds.SLICES, prefer=kinds.SLICES.version)
        return await count_devices(api.items(kind, first_page=FIRST_PAGE)) if kind else None

    await attempts.of("DaemonSets", daemonsets(), is_vital=True)
    async with asyncio.TaskGroup() as group:
        group.create_task(attempts.of("Pods", _read_pods(api, workloads), is_vital=True))
        # The server scans for the consumers' events while we parse the other lists.
        consumers = group.create_task(read_consumers(api))
        of_nodes = group.create_task(attempts.of("Nodes", nodes(), is_vital=True))
        of_csinodes = group.create_task(attempts.of("CSINodes", csinodes(), is_vital=True))
        attaches = group.create_task(attempts.of("CSIDrivers", csidrivers(), is_vital=True))
        devices = group.create_task(attempts.of("ResourceSlices", slices(), is_vital=True))
    claims = await attempts.of("PersistentVolumeClaims", read_claims(api))
    volumes = await attempts.of("PersistentVolumes", read_in_tree_volumes(api))
    kept_daemonsets, revisions = workloads.masked()
    found = ClusterObjects(
        server=api.server,
        now=api.now,
        read=frozenset(attempts.read),
        unread=attempts.unread,
        nodes=of_nodes.result() or {},
        csinodes=of_csinodes.result() or {},
        attaches=attaches.result() or {},
        slices=devices.result() or {},
        has_dra=devices.result() is not None or "ResourceSlices" in attempts.unread,
        daemonsets=kept_daemonsets,
        revisions=revisions,
        claims=claims or (),
        in_tree_volumes=volumes or (),
    )
    if "Nodes" not in found.read:
        with_pods = (pod.node for each in revisions for pod in each.pods)
        names = {*found.csinodes, *with_pods}.union(*found.slices.values())
        found = replace(found, nodes={name: NodeSummary(name) for name in sorted(names - {""})})
    return found, consumers.result()


def _name(source: Object) -> str:
    return str(source["metadata"]["name"])


async def _read_pods(api: Reader, workloads: Workloads) -> None:
    count = await api.count(kinds.PODS)
    is_small = count is not None and count <= MAX_PODS_IN_FULL
    labels = "" if is_small else _without_other_workloads(workloads, await _deployed_plugins(api))
    async for each in api.items(kinds.PODS, labels=labels, first_page=FIRST_PAGE):
        workloads.add_pod(each)


async def _deployed_plugins(api: Reader) -> list[Object]:
    """The pod labels of each Deployment that is a plugin. If we cannot list them, any may be."""
    try:
        return [
            {**at(each, "spec", "template", "metadata", "labels"), _OF_A_DEPLOYMENT: ""}
            async for each in api.items(kinds.DEPLOYMENTS, first_page=FIRST_PAGE)
            if is_plugin(roles_of(at(each, "spec", "template", "spec"), _name(each)))
        ]
    except ApiError:
        return [{_OF_A_DEPLOYMENT: ""}]


def _without_other_workloads(workloads: Workloads, deployed: list[Object]) -> str:
    """A selector that leaves out the pods of Jobs, and of the workloads that are no plugins."""
    ours = deployed + workloads.plugin_labels
    terms = [
        f"!{key}"
        for key in (_OF_A_DEPLOYMENT, "batch.kubernetes.io/job-name")
        if not any(key in labels for labels in ours)
    ]
    for theirs in workloads.selectors:
        terms += [
            f"{key}!={theirs[key]}"
            for key in _NAMING_LABELS
            if key in theirs and not any(labels.get(key) == theirs[key] for labels in ours)
        ][:1]
    return ",".join(dict.fromkeys(terms))


async def _read_warnings(
    api: Reader, uids: dict[str, str], attempts: Attempts
) -> dict[str, tuple[WarningEvent, ...]]:
    try:
        async with asyncio.timeout(timings.EVIDENCE):
            return (await attempts.of("Events", read_warnings(api, uids)) if uids else None) or {}
    except TimeoutError:
        attempts.unread["Events"] = LATE
        return {}


async def _read_logs(
    api: Reader, wanted: list[tuple[PodSummary, str]], attempts: Attempts
) -> dict[str, str]:
    """A node's kubelet may be slow to send a log, so all share a deadline."""
    logs = {}
    concurrency = asyncio.Semaphore(_CONCURRENT_LOGS)

    async def read(pod: PodSummary, container: str) -> None:
        previous = any(each.container == container and each.has_restarted for each in pod.loops)
        try:
            async with concurrency:
                log = partial(api.log, pod.seen.namespace, pod.seen.name, container)
                text = await log(previous=previous)
                if text.startswith(_GONE):
                    text = await log(previous=not previous)
        except ApiError as error:
            attempts.unread.setdefault("pod logs", masked(str(error)))
        else:
            logs[f"{pod}/{container}"] = "" if text.startswith(_GONE) else telling_lines(text)

    try:
        async with asyncio.timeout(timings.EVIDENCE), asyncio.TaskGroup() as group:
            for each in wanted:
                group.create_task(read(*each))
    except TimeoutError:
        attempts.unread.setdefault("pod logs", LATE)
    return logs
