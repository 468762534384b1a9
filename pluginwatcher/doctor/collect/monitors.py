"""Finds the monitors' pods, and asks each for its /status through the API server.

A pod is heard only about the node that it is on, and only if it may mount that node's files.
"""

import asyncio
import sys
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass

from pluginwatcher.doctor.collect.monitor_status import report_in
from pluginwatcher.doctor.collect.reads import LATE
from pluginwatcher.doctor.evidence.cluster import ClusterObjects
from pluginwatcher.doctor.evidence.consumers import Consumers
from pluginwatcher.doctor.evidence.monitors import MonitorOutcome, MonitorReport, MonitorReports
from pluginwatcher.doctor.evidence.secrets import masked
from pluginwatcher.kube.client import ApiError, Reader
from pluginwatcher.kube.kinds import PODS
from pluginwatcher.model import timings
from pluginwatcher.model.objects import Object, at

MONITOR_LABELS = {"app.kubernetes.io/name": "pluginwatcher"}
MAX_STATUS = 2 << 20
_CONCURRENT = 16
_LARGEST_CLUSTER = 5000


@dataclass(frozen=True, slots=True)
class _MonitorPod:
    node: str
    namespace: str
    name: str
    port: int
    obstacle: MonitorOutcome | None
    """Why it is not to be asked."""


async def read_monitors(
    api: Reader, cluster: ClusterObjects, consumers: Consumers
) -> MonitorReports:
    if "Pods" in cluster.unread:
        return MonitorReports()
    pods, unlisted = await _list_pods(api, cluster)
    if not pods:
        return MonitorReports(unlisted=unlisted)
    reports = {pod: MonitorReport(pod.node, pod.obstacle or "not asked") for pod in pods}
    reasons: dict[str, str] = {}
    forbidden: set[str] = set()
    troubled = {*_troubled_nodes(cluster), *(each.node for each in consumers.pods)}
    to_ask = (pod for pod in pods if not pod.obstacle)
    queue = iter(sorted(to_ask, key=lambda pod: (pod.node not in troubled, pod.node)))

    async def ask_in_turn() -> None:
        for pod in queue:
            if pod.namespace in forbidden:
                continue
            reports[pod], reason = await _ask(api, pod)
            if reason:
                reasons.setdefault(reports[pod].outcome, masked(reason))
            if reports[pod].outcome == "forbidden":
                forbidden.add(pod.namespace)

    with suppress(TimeoutError):
        async with asyncio.timeout(_seconds_to_ask(cluster)), asyncio.TaskGroup() as group:
            for _ in range(_CONCURRENT):
                group.create_task(ask_in_turn())
    for pod, report in reports.items():
        if report.outcome == "not asked" and pod.namespace in forbidden:
            reports[pod] = MonitorReport(pod.node, "forbidden")
    return MonitorReports(tuple(reports.values()), reasons, unlisted)


def _seconds_to_ask(cluster: ClusterObjects) -> float:
    """The larger the cluster, the more of the command's time its lists have already taken."""
    share_left = 1 - len(cluster.nodes) / _LARGEST_CLUSTER
    return max(timings.ASK_MONITORS * share_left, timings.ASK_MONITORS_AT_LEAST)


async def _ask(api: Reader, pod: _MonitorPod) -> tuple[MonitorReport, str]:
    try:
        async with asyncio.timeout(timings.ASK_MONITOR):
            content = await api.proxy(pod.namespace, pod.name, pod.port, "status", MAX_STATUS)
    except TimeoutError:
        return MonitorReport(pod.node, "silent"), f"no reply within {timings.ASK_MONITOR} s"
    except ApiError as error:
        return MonitorReport(pod.node, "forbidden" if error.code == 403 else "silent"), str(error)
    return report_in(content, pod.node)


async def _list_pods(api: Reader, cluster: ClusterObjects) -> tuple[list[_MonitorPod], str]:
    pods = []
    selector = ",".join(f"{key}={value}" for key, value in MONITOR_LABELS.items())
    try:
        async with asyncio.timeout(timings.EVIDENCE):
            async for each in api.items(PODS, labels=selector):
                node = cluster.nodes.get(at(each, "spec").get("nodeName", ""))
                # Nothing that such a node lacks is reported, and its monitor would hardly answer.
                is_away = node and node.state in ("unreachable", "leaving", "virtual")
                if node and not is_away and (pod := _monitor_in(each, node.name)):
                    pods.append(pod)
    except TimeoutError:
        return pods, LATE
    except ApiError as error:
        return pods, masked(str(error))
    return pods, ""


def _monitor_in(pod: Object, node: str) -> _MonitorPod | None:
    metadata, spec, phase = pod["metadata"], pod["spec"], at(pod, "status").get("phase")
    if "deletionTimestamp" in metadata or phase == "Succeeded" or not (port := _port_of(spec)):
        return None
    obstacle: MonitorOutcome | None = None
    # Whoever may make a pod can give it our label and choose its node. But only a pod with a
    # hostPath can see the node's plugins, and few users may make one.
    if not any("hostPath" in each for each in at(spec, "volumes")):
        obstacle = "no host path"
    elif phase != "Running":
        obstacle = "not running"
    return _MonitorPod(node, sys.intern(metadata["namespace"]), metadata["name"], port, obstacle)


def _port_of(spec: Object) -> int | None:
    """The port named http, or else the first. Those of the monitor's own container come first."""
    ports = [
        (
            "monitor" not in (*at(each, "command"), *at(each, "args")),
            port.get("name") != "http",
            port,
        )
        for each in spec["containers"]
        for port in at(each, "ports")
    ]
    return int(min(ports, key=lambda each: each[:2])[2]["containerPort"]) if ports else None


def _troubled_nodes(cluster: ClusterObjects) -> Iterator[str]:
    """The nodes on which the API objects hint at a fault. Some come more than once."""
    drivers = Counter(name for each in cluster.csinodes.values() for name in each.node_ids)
    usual = {name for name, count in drivers.items() if 2 * count > len(cluster.csinodes)}
    for name, node in cluster.nodes.items():
        lacks_devices = any(free < max(total, 1) for total, free in node.resources.values())
        if node.state != "ready" or lacks_devices or not usual <= cluster.drivers_on(name).keys():
            yield name
    for revision in cluster.revisions:
        for pod in revision.pods:
            if pod.phase != "Running" or pod.is_unready or any(c.restarts for c in pod.containers):
                yield pod.node
