"""What a Pod object says about a plugin: whether it is one, and whether it keeps exiting."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime

from pluginwatcher.manifest.paths import clean_path
from pluginwatcher.model import timings
from pluginwatcher.model.objects import Object, at
from pluginwatcher.model.text import plural

_PLUGIN_DIRECTORY = re.compile(
    r"/(plugins_registry|device-plugins)(/|$)|/kubelet/plugins/(?!kubernetes\.io|volume(/|$))"
)


def name_of(pod: Object) -> str:
    return f"{pod['metadata']['namespace']}/{pod['metadata']['name']}"


def uid_on_node(pod: Object) -> str | None:
    """A static pod's UID on the node is not the one that the API server gave it."""
    mirrored = at(pod, "metadata", "annotations").get("kubernetes.io/config.mirror")
    return mirrored or at(pod, "metadata", "uid") or None


def plugin_directories(pod: Object) -> list[str]:
    """The host paths in which the pod could make a plugin's socket.

    Backup and logging agents mount the kubelet's whole root too, so a path above a plugin
    directory counts only if the container's arguments or environment lead down into one.
    """
    containers = [*at(pod, "spec", "initContainers"), *at(pod, "spec", "containers")]
    paths = []
    for volume in at(pod, "spec", "volumes"):
        if not (host := at(volume, "hostPath", "path")):
            continue
        mounts = [
            (container, mount)
            for container in containers
            for mount in at(container, "volumeMounts")
            if mount["name"] == volume["name"]
        ]
        paths += [] if mounts else [host]
        for container, mount in mounts:
            if not mount.get("readOnly"):
                source = f"{host}/{mount.get('subPath', '')}"
                is_direct = _PLUGIN_DIRECTORY.search(clean_path(source))
                below = [""] if is_direct else _named_below(container, mount["mountPath"])
                paths += [f"{source}/{rest}" for rest in below]
    return [
        path for path in dict.fromkeys(map(clean_path, paths)) if _PLUGIN_DIRECTORY.search(path)
    ]


def _named_below(container: Object, directory: str) -> list[str]:
    values = (each.get("value", "") for each in at(container, "env"))
    text = " ".join([*at(container, "command"), *at(container, "args"), *values])
    return re.findall(rf"""{re.escape(directory.rstrip("/"))}/([^\s,;"']+)""", text)


def is_plugin_pod(pod: Object) -> bool:
    """It mounts a plugin directory, and has neither finished nor been deleted."""
    is_over = at(pod, "status", "phase") in ("Succeeded", "Failed")
    return not (is_over or at(pod, "metadata", "deletionTimestamp")) and bool(
        plugin_directories(pod)
    )


@dataclass(frozen=True)
class CrashLoop:
    container: str
    restarts: int
    exit_code: int | None
    reason: str
    """The runtime's word for the last exit, such as OOMKilled."""
    message: str
    """The container's termination message."""
    has_restarted: bool
    """The run that exited is the previous one, as `kubectl logs --previous` counts."""

    def __str__(self) -> str:
        text = f"the container {self.container} keeps exiting ({plural(self.restarts, 'restart')})"
        if self.exit_code is not None:
            text += f", last with status {self.exit_code}"
        return text if self.reason in ("", "Error", "Completed") else f"{text} ({self.reason})"


def statuses(pod: Object) -> list[Object]:
    return [*at(pod, "status", "initContainerStatuses"), *at(pod, "status", "containerStatuses")]


def crash_loops(pod: Object, now: datetime | None = None) -> Iterator[CrashLoop]:
    """Between its runs, a kubelet shows such a container as waiting or as terminated."""
    may_finish = {
        each["name"]
        for each in at(pod, "spec", "initContainers")
        if each.get("restartPolicy") != "Always"
    }
    for status in statuses(pod):
        ended = at(status, "state", "terminated")
        last = ended or at(status, "lastState", "terminated")
        restarts = status.get("restartCount", 0)
        is_one_off = status["name"] in may_finish or at(pod, "spec", "restartPolicy") == "OnFailure"
        if ended and is_one_off and not ended.get("exitCode"):
            continue
        lasted = _seconds(last.get("startedAt"), last.get("finishedAt"))
        is_brief = bool(last) and lasted < timings.CRASH_LOOP_RUN
        if since := at(status, "state", "running", "startedAt"):
            # The timestamps are another machine's, so here only the wall clock will do.
            age = _seconds(since, (now or datetime.now(UTC)).isoformat())
            is_looping = is_brief and restarts >= 2 and age < lasted + timings.CRASH_LOOP_MARGIN
        elif ended:
            is_looping = is_brief and restarts >= 1
        else:
            is_looping = at(status, "state", "waiting", "reason") == "CrashLoopBackOff"
        if is_looping:
            reason, message = last.get("reason", ""), last.get("message", "")
            yield CrashLoop(
                status["name"], restarts, last.get("exitCode"), reason, message, not ended
            )


def _seconds(start: str | None, end: str | None) -> float:
    if not (start and end):
        return 0
    return (datetime.fromisoformat(end) - datetime.fromisoformat(start)).total_seconds()
