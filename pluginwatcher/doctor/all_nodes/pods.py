"""The few facts that we keep of a plugin's pod: its node, and how far it has started."""

from dataclasses import dataclass
from datetime import datetime
from typing import Literal

from pluginwatcher.doctor.all_nodes.nodes import condition, time_of
from pluginwatcher.doctor.all_nodes.placement import NodeConstraints
from pluginwatcher.doctor.all_nodes.plugins import WorkloadPlugin
from pluginwatcher.doctor.pods import CrashLoop, crash_loops, statuses
from pluginwatcher.model import timings
from pluginwatcher.model.objects import Object, at

PodState = Literal["running", "unready", "changing", "stuck", "unscheduled", "crash-looping"]
""""changing" means that the pod is starting or stopping, and has not yet taken unusually long."""

_USUAL_WAITS = ("", "ContainerCreating", "PodInitializing")


@dataclass(frozen=True, slots=True)
class PodSummary:
    plugin: WorkloadPlugin
    namespace: str
    name: str
    node: str
    """The node that it is on or is meant for. Empty if there is none."""
    state: PodState
    reason: str = ""
    """Why it is in that state, in words that other pods with the same trouble share."""
    message: str = ""
    loops: tuple[CrashLoop, ...] = ()
    placement: NodeConstraints | None = None
    """Only for a pod that is not scheduled."""

    def __str__(self) -> str:
        return f"{self.namespace}/{self.name}"


def summarise_pod(pod: Object, plugin: WorkloadPlugin, now: datetime) -> PodSummary | None:
    """None if the pod has finished and no DaemonSet would replace it."""
    metadata, status = pod["metadata"], at(pod, "status")
    placement = None if pod["spec"].get("nodeName") else NodeConstraints.of(pod["spec"])
    node = placement.target if placement else pod["spec"]["nodeName"]

    def found(
        state: PodState, reason: str = "", message: str = "", loops: tuple[CrashLoop, ...] = ()
    ) -> PodSummary:
        names = metadata["namespace"], metadata["name"]
        return PodSummary(plugin, *names, node, state, reason, message, loops, placement)

    def stuck_since(stamp: str | None, reason: str) -> PodSummary:
        is_usual = is_recent(time_of(stamp), now, timings.POD_CHANGE)
        return found("changing") if is_usual else found("stuck", reason)

    created = status.get("startTime") or metadata.get("creationTimestamp")
    if deleted := metadata.get("deletionTimestamp"):
        return stuck_since(deleted, "is still terminating")
    if status.get("phase") in ("Succeeded", "Failed"):
        if not plugin.workload.startswith("DaemonSet/"):
            return None
        reason = f"has ended ({status.get('reason') or status['phase']})"
        return found("stuck", reason, status.get("message", ""))
    if placement:
        scheduled = condition(pod, "PodScheduled")
        is_new = not scheduled and is_recent(time_of(created), now, timings.PLUGIN_START)
        return found("changing" if is_new else "unscheduled", "", scheduled.get("message", ""))
    if loops := tuple(crash_loops(pod, now)):
        return found("crash-looping", loops=loops)
    for each in statuses(pod):
        waiting = at(each, "state", "waiting")
        if waiting.get("reason", "") not in _USUAL_WAITS:
            # A kubelet alternates between these two reasons, so we report them as one.
            reason = waiting["reason"].replace("ErrImagePull", "ImagePullBackOff")
            reason = f"cannot start its container {each['name']} ({reason})"
            return found("stuck", reason, waiting.get("message", ""))
    if status.get("phase") != "Running":
        return stuck_since(created, "has not started its containers")
    for each in at(status, "containerStatuses"):
        if ended := at(each, "state", "terminated"):
            return stuck_since(ended.get("finishedAt"), f"has lost its container {each['name']}")
    starts = (at(each, "state", "running").get("startedAt") for each in statuses(pod))
    if any(is_recent(time_of(each), now, timings.PLUGIN_START) for each in starts):
        return found("changing")
    ready = condition(pod, "Ready")
    if ready.get("status") == "False":
        is_usual = is_recent(time_of(ready.get("lastTransitionTime")), now, timings.POD_CHANGE)
        return found(
            "changing" if is_usual else "unready", "is not ready", ready.get("message", "")
        )
    return found("running")


def is_recent(moment: datetime | None, now: datetime, seconds: float) -> bool:
    """Whether the moment is within `seconds` of now, either way: a node's clock may be ahead."""
    return moment is not None and abs((now - moment).total_seconds()) < seconds
