"""What a Pod object says about a plugin: whether it is one, and whether it keeps exiting."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime

from pluginwatcher.manifest.plugin_pod import PluginPod
from pluginwatcher.model import timings
from pluginwatcher.model.objects import Object, at
from pluginwatcher.model.text import plural


def name_of(pod: Object) -> str:
    return f"{pod['metadata']['namespace']}/{pod['metadata']['name']}"


def uid_on_node(pod: Object) -> str | None:
    """A static pod's UID on the node is not the one that the API server gave it."""
    mirrored = at(pod, "metadata", "annotations").get("kubernetes.io/config.mirror")
    return mirrored or at(pod, "metadata", "uid") or None


def roles_of(pod: Object) -> PluginPod:
    return PluginPod.of_object(pod, at(pod, "metadata").get("name", ""))


def is_plugin_pod(pod: Object) -> bool:
    """Whether the pod could make a plugin's socket, and has neither finished nor been deleted."""
    is_over = at(pod, "status", "phase") in ("Succeeded", "Failed")
    if is_over or at(pod, "metadata", "deletionTimestamp"):
        return False
    roles = roles_of(pod)
    return bool(roles.type or roles.directories)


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
    """Whether the container has restarted since, so that its log needs `kubectl logs
    --previous`.
    """

    def __str__(self) -> str:
        text = f"the container {self.container} keeps exiting ({plural(self.restarts, 'restart')})"
        if self.exit_code is not None:
            text += f", last with status {self.exit_code}"
        return text if self.reason in ("", "Error", "Completed") else f"{text} ({self.reason})"


def statuses(pod: Object) -> list[Object]:
    return [*at(pod, "status", "initContainerStatuses"), *at(pod, "status", "containerStatuses")]


def crash_loops(pod: Object, now: datetime | None = None) -> Iterator[CrashLoop]:
    """The containers that keep exiting. Between runs, their state may be waiting or terminated."""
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
