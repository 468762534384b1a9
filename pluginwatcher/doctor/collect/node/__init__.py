"""Collects the evidence of one node. It lists, stats, connects and reads, and changes nothing."""

import asyncio
from dataclasses import replace
from pathlib import PurePosixPath

from pluginwatcher.doctor.collect.node.kubelet import FoundKubelet, find_kubelet
from pluginwatcher.doctor.collect.node.listeners import lost_listeners
from pluginwatcher.doctor.collect.node.logs import KubeletLog, read_pod_logs
from pluginwatcher.doctor.collect.node.processes import read_process, read_users
from pluginwatcher.doctor.collect.node.runtime import read_runtime
from pluginwatcher.doctor.collect.node.sockets import Scanner
from pluginwatcher.doctor.collect.node.target import Target, open_target
from pluginwatcher.doctor.collect.node.volumes import read_volumes
from pluginwatcher.doctor.evidence import Evidence
from pluginwatcher.doctor.evidence.cluster import ClusterObjects
from pluginwatcher.doctor.evidence.machine import Machine
from pluginwatcher.doctor.rules.node.diagnosis import wanted_logs
from pluginwatcher.doctor.rules.node.kubelet import kubelet_status
from pluginwatcher.doctor.rules.node.view import NodeView, driver_names
from pluginwatcher.doctor.rules.pods import is_recent
from pluginwatcher.host import proc
from pluginwatcher.model import timings

__all__ = ["Target", "collect_node", "open_target"]


async def collect_node(
    target: Target, *, thorough: bool = True, recent: Evidence | None = None
) -> Evidence:
    """Without `thorough`, skip inotify and --claims. With `recent`, reuse its costly API lists."""
    scanner, machine = await asyncio.to_thread(_read_sockets, target)
    kubelet = scanner.kubelet
    if target.get_info:
        from pluginwatcher.doctor.collect.node.getinfo import ask_all

        answered = await ask_all(machine.sockets.registry, kubelet)
        machine = replace(machine, sockets=replace(machine.sockets, registry=answered))
    machine = await asyncio.to_thread(_with_details, machine, scanner, thorough)
    evidence = Evidence(ClusterObjects(), machine, expect=target.expect, needs_claims=target.claims)
    log = KubeletLog(kubelet)
    if target.api:
        # These need the extra `node`, and are slow to import.
        from pluginwatcher.doctor.collect.consumers import read_consumers
        from pluginwatcher.doctor.collect.node.objects import read_node_objects

        cluster = await read_node_objects(
            target.api,
            target.node_name,
            driver_names(machine.sockets),
            claims=target.claims and thorough,
            recent=recent.cluster if recent else None,
        )
        evidence = replace(evidence, cluster=cluster)
        if "Pods" in cluster.read and recent and _are_consumers_settled(recent):
            evidence = replace(evidence, consumers=recent.consumers)
        elif "Pods" in cluster.read:
            consumers = await read_consumers(target.api, target.node_name, lambda: log.lines)
            evidence = replace(evidence, consumers=consumers)
    return await asyncio.to_thread(_with_pods_and_logs, evidence, kubelet, log)


def _are_consumers_settled(recent: Evidence) -> bool:
    """A pod that has only just begun to wait must not be taken to wait on, unless we look."""
    waiting = (each.started for each in recent.consumers.pods if each.awaits_sandbox)
    is_new = any(is_recent(each, recent.cluster.now, timings.POD_CHANGE) for each in waiting)
    return recent.consumers.is_read and not is_new


def _read_sockets(target: Target) -> tuple[Scanner, Machine]:
    # This comes first, so that our own connections are not taken for the kubelet's.
    table = proc.unix_sockets()
    kubelet = find_kubelet(target.files, target.layout.root)
    machine = Machine(
        target.node_name, kubelet=kubelet.read(), sees_every_process=not proc.is_partial()
    )
    scanner = Scanner(kubelet, table)
    scan = scanner.scan()
    lost = lost_listeners(scanner, scan, has_kubelet=kubelet_status(machine).state == "running")
    return scanner, replace(machine, sockets=replace(scan, lost=tuple(lost)))


def _with_details(machine: Machine, scanner: Scanner, thorough: bool) -> Machine:
    """Add the sockets' processes and endpoints, the runtime, the volumes and inotify's use."""
    scan, kubelet, files = machine.sockets, scanner.kubelet, scanner.files
    registrars = {each.pid for each in scan.registry} | {each.pid for each in scan.lost}
    pids = registrars | {e.pid for e in (*scan.services, *scan.devices, machine.kubelet.socket)}
    processes = {pid: read_process(files, pid, scanner.table) for pid in sorted(pids) if pid}
    paths = {each.advertises for pid, each in processes.items() if pid in registrars}
    paths |= {each.plugin.endpoint for each in scan.registry if each.plugin}
    advertised = scanner.endpoints(scan, sorted(filter(None, paths)))
    for pid in {each.pid for each in advertised.values()} - {0, *processes}:
        processes[pid] = read_process(files, pid, scanner.table)
    root, process = machine.kubelet.root, kubelet.process
    kubelet_pid, own_root = (process.pid, process.root) if process else (None, root)
    if not kubelet.is_pluginwatcher:
        machine = replace(
            machine,
            runtime=read_runtime(kubelet_pid, kubelet.locate, own_root),
            volumes=read_volumes(files.locate(root), kubelet_pid, own_root),
        )
    return replace(
        machine,
        sockets=replace(scan, advertised=advertised),
        processes=tuple(processes.values()),
        inotify=tuple(proc.inotify_use()) if thorough else None,
    )


def _with_pods_and_logs(evidence: Evidence, kubelet: FoundKubelet, log: KubeletLog) -> Evidence:
    node = NodeView(evidence)
    pods = node.objects.pods
    uids = {pod.seen.uid_on_node for pod in pods}
    uids |= {
        each.pod.uid for each in node.machine.processes if each.pod and not each.pod.holds_node
    }
    logs, mentions = read_pod_logs(
        kubelet.files,
        uids,
        node.known_names,
        with_registrars=not node.objects.has_read("Pods"),
    )
    paths = {path for pod in pods for path in pod.roles.watched_directories}
    machine = replace(
        node.machine,
        users=read_users(pod.seen for pod in pods),
        unwatched_paths=frozenset(str(path) for path in paths if _is_unwatched(path, kubelet)),
        mentions=mentions,
    )
    logs, keys = wanted_logs(replace(evidence, machine=machine, logs=logs))
    return replace(evidence, machine=replace(machine, kubelet_log=log.about(keys)), logs=logs)


def _is_unwatched(path: PurePosixPath, kubelet: FoundKubelet) -> bool:
    layout, files = kubelet.layout, kubelet.files
    right = layout.registry if path.name == "plugins_registry" else layout.device_plugins
    is_same = proc.is_same(kubelet.locate(str(path)), files.locate(right))
    return files.is_directory(right) and not is_same
