"""The pod and container behind each socket, and what is wrong with the plugins' pods."""

import json
import os
import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import PurePath

from pluginwatcher.doctor import names
from pluginwatcher.doctor.chain import PluginChain
from pluginwatcher.doctor.cluster import NodeObjects
from pluginwatcher.doctor.kubelet import KubeletStatus
from pluginwatcher.doctor.logs import CONTAINER_LOGS, POD_LOGS, mentions
from pluginwatcher.doctor.pods import (
    crash_loops,
    name_of,
    roles_of,
    statuses,
    uid_on_node,
)
from pluginwatcher.host import proc
from pluginwatcher.host.layout import DEVICE_PLUGINS
from pluginwatcher.model.objects import Object, at
from pluginwatcher.model.plugin import DEVICE
from pluginwatcher.model.rules import Finding, finding

_CGROUP = re.compile(r"pod([0-9a-f_-]{32,36})(?:\.slice)?(?:[/:].*?([0-9a-f]{64}))?")
_TERMINATION_LOG = re.compile(r"/pods/([^/]+)/containers/([^/]+)/[^/]+$")
_WILL_NOT_START = (
    *("ErrImagePull", "ImagePullBackOff", "ErrImageNeverPull", "InvalidImageName"),
    *("CreateContainerConfigError", "CreateContainerError", "RunContainerError"),
)


def with_pods(chains: list[PluginChain], cluster: NodeObjects) -> list[PluginChain]:
    """Add its pod to each chain. A failing pod that has no socket gets a chain of its own."""
    pods = cluster.pods or []
    chains = [_by_process(each, pods) or _by_spec(each, pods) or each for each in chains]
    owners = {each.pod for each in chains}
    return chains + [
        PluginChain(None, None, pod=name_of(pod))
        for pod in pods
        if name_of(pod) not in owners and (any(crash_loops(pod)) or any(_start_failures(pod)))
    ]


def _by_process(chain: PluginChain, pods: list[Object]) -> PluginChain | None:
    """Find the pod by the UID in the process's cgroup, or in its termination log's path."""
    pid = chain.pid or (chain.endpoint.knock.pid if chain.endpoint else 0)
    files = (_TERMINATION_LOG.search(str(source.path)) for source, _ in proc.mounts(pid))
    mounted, cgroup = next(filter(None, files), None), _CGROUP.search(proc.cgroups(pid))
    if not (found := mounted or cgroup):
        return None
    uid, container = found[1].replace("_", "-"), mounted and mounted[2]
    id_ = (cgroup and cgroup[2]) or "no ID"
    for pod in pods:
        if uid in (pod["metadata"]["uid"], uid_on_node(pod)):
            own = (each["name"] for each in statuses(pod) if id_ in each.get("containerID", ""))
            container = container or next(own, None)
            return replace(chain, pod=name_of(pod), container=container if chain.pid else None)
    if not container and (link := next(CONTAINER_LOGS.glob(f"*-{id_}.log"), None)):
        container = link.name.rpartition("_")[2].removesuffix(f"-{id_}.log")
    if logs := next(POD_LOGS.glob(f"*_*_{uid}"), None):
        uid = "/".join(logs.name.split("_")[:2])
    # A whole node may run in some other cluster's pod, which is not the plugin's.
    elif pods or uid in proc.cgroups(1).replace("_", "-"):
        return None
    return replace(chain, pod=uid, container=container if chain.pid else None)


def _by_spec(chain: PluginChain, pods: list[Object]) -> PluginChain | None:
    """Find the only pod whose UID is in the socket's name, or that mounts or names the driver."""
    name, socket = chain.name or "", chain.socket.path if chain.socket else ""
    folders = {name, chain.endpoint.folder if chain.endpoint else name}

    def mounts_folder(pod: Object) -> bool:
        paths = map(PurePath, roles_of(pod).directories)
        return any(path.parent.name == "plugins" and path.name in folders for path in paths)

    for candidates in (
        [pod for pod in pods if names.is_made_from(socket, name, pod["metadata"]["uid"])],
        [pod for pod in pods if chain.type != DEVICE and mounts_folder(pod)],
        [pod for pod in pods if name and mentions(_settings(pod), name)],
    ):
        if len(candidates) == 1:
            return replace(chain, pod=name_of(candidates[0]), container=_container(candidates[0]))
    return None


def _settings(pod: Object) -> str:
    containers = at(pod, "spec", "containers")
    return json.dumps([each.get(key) for each in containers for key in ("command", "args", "env")])


def _container(pod: Object) -> str | None:
    """The one container that can make a registration socket."""
    able = roles_of(pod).registering
    return able[0].name if len(able) == 1 else None


def _start_failures(pod: Object) -> Iterator[str]:
    for status in statuses(pod):
        if (waiting := at(status, "state", "waiting")).get("reason") in _WILL_NOT_START:
            reason = f"{waiting['reason']}: {waiting.get('message', '')}".rstrip(": ")
            yield f"the container {status['name']} cannot start ({reason})"


def pod_findings(
    cluster: NodeObjects, kubelet: KubeletStatus, others: list[Finding]
) -> Iterator[Finding]:
    for pod in cluster.pods or ():
        misplaced = _why_wrong_root(pod, kubelet)
        if loops := list(crash_loops(pod)):
            found = finding("crash-looping", name_of(pod), "; ".join(map(str, loops)))
            if misplaced:
                found = finding(found.rule, found.subject, f"{found.message}; {misplaced}")
                advice = finding("wrong-root", "", "").for_type(roles_of(pod).sure_type)
                found = replace(found, fix=advice.fix)
            yield found
        if blocked := list(_start_failures(pod)):
            yield finding("pod-not-running", name_of(pod), "; ".join(blocked))
        sockets = [PurePath(each.subject) for each in others if each.rule == "wrong-root"]
        is_reported = any(
            path in socket.parents
            for socket in sockets
            for path in roles_of(pod).watched_directories
        )
        # One root may be a link to the other. We can rule that out only if we see the kubelet's
        # files.
        if misplaced and kubelet.process and not is_reported:
            yield finding("wrong-root", name_of(pod), misplaced)


def unfollowed_pods(cluster: NodeObjects, chains: list[PluginChain]) -> Iterator[Finding]:
    """The plugins' pods to which we could trace no socket, and whose spec does not say why."""
    owners = {each.pod for each in chains}
    for pod in cluster.pods or ():
        roles = roles_of(pod)
        if roles.type and name_of(pod) not in owners and roles.why_not_followed:
            message = f"no socket was traced to this pod: {roles.why_not_followed}"
            yield finding("pod-not-followed", name_of(pod), message)


def _why_wrong_root(pod: Object, kubelet: KubeletStatus) -> str | None:
    layout, paths = kubelet.layout, roles_of(pod).watched_directories
    right = {"plugins_registry": layout.registry, "device-plugins": layout.device_plugins}
    wrong = [p for p in paths if not proc.is_same(kubelet.locate(f"{p}"), right[p.name])]
    # A pod may mount both directories, and use either one.
    if not wrong or len(wrong) < len(paths) or not os.path.isdir(right[wrong[0].name]):
        return None
    watched = layout.registry if wrong[0].name == "plugins_registry" else DEVICE_PLUGINS
    return f"the pod mounts the hostPath {wrong[0]}, but this kubelet watches {watched}"
