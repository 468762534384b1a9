"""Reads the few facts that the rules need of a process. No command line is kept."""

import re
from collections.abc import Iterable

from pluginwatcher.doctor.collect.node.files import NodeFiles
from pluginwatcher.doctor.evidence.machine import PodTrace, SeenProcess
from pluginwatcher.doctor.evidence.pods import SeenPod
from pluginwatcher.doctor.evidence.secrets import masked
from pluginwatcher.host import mount_table, proc
from pluginwatcher.host.layout import POD_LOGS
from pluginwatcher.manifest.command_lines import advertised_by

_CONTAINER_LOGS = "/var/log/containers"

_CGROUP = re.compile(r"pod([0-9a-f_-]{32,36})(?:\.slice)?(?:[/:].*?([0-9a-f]{64}))?")
_TERMINATION_LOG = re.compile(r"/pods/([^/]+)/containers/([^/]+)/[^/]+$")
_CONTAINER_ID = re.compile(r"[0-9a-f]{64}")
_EFFECTIVE_USER = re.compile(r"^Uid:\s+\d+\s+(\d+)", re.MULTILINE)


def read_kubelet_process(pid: int) -> SeenProcess:
    return SeenProcess(pid, proc.program(pid), "suspended" if proc.is_suspended(pid) else "running")


def read_process(files: NodeFiles, pid: int, table: proc.UnixSockets) -> SeenProcess:
    words = proc.command_line(pid)
    return SeenProcess(
        pid,
        proc.program(pid),
        "suspended" if proc.is_suspended(pid) else "frozen" if proc.is_frozen(pid) else "running",
        advertises=masked(advertised_by(words)),
        driver_name=masked(proc.flag(words, "drivername", "driver-name", "csi-driver-name")),
        listeners=len(proc.sockets_of(pid) & table.listening.keys()),
        connections=table.connections(pid),
        pod=_trace(files, pid),
    )


def _trace(files: NodeFiles, pid: int) -> PodTrace | None:
    """Find the pod by the UID in the process's cgroup, or in its termination log's path."""
    sources = (_TERMINATION_LOG.search(each.source) for each in mount_table.all_mounts(pid))
    mounted, cgroup = next(filter(None, sources), None), _CGROUP.search(proc.cgroups(pid))
    if not (found := mounted or cgroup):
        return None
    uid, id_ = found[1].replace("_", "-"), (cgroup and cgroup[2]) or ""
    container = mounted[2] if mounted else ""
    if id_ and not container:
        links = (each for each in files.names_in(_CONTAINER_LOGS) if each.endswith(f"-{id_}.log"))
        container = next(links, "").rpartition("_")[2].removesuffix(f"-{id_}.log")
    logs = next((each for each in files.names_in(POD_LOGS) if each.endswith(f"_{uid}")), "")
    holds_node = uid in proc.cgroups(1).replace("_", "-")
    return PodTrace(uid, "/".join(logs.split("_")[:2]), container, id_, holds_node)


def read_users(pods: Iterable[SeenPod]) -> dict[str, int]:
    """The user of the oldest process in each running container, by NAMESPACE/POD/CONTAINER."""
    wanted = {
        each.id: f"{pod}/{each.name}"
        for pod in pods
        for each in pod.containers
        if each.id and each.running_since
    }
    users: dict[str, int] = {}
    for pid in proc.process_ids() if wanted else ():
        for id_ in wanted.keys() & _CONTAINER_ID.findall(proc.cgroups(pid)):
            if user := _EFFECTIVE_USER.search(proc.read(f"/proc/{pid}/status")):
                users.setdefault(wanted[id_], int(user[1]))
    return users
