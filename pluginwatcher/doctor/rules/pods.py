"""How far a plugin's pod has started, and which of its containers keep exiting."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from typing import TYPE_CHECKING, Literal

from pluginwatcher.doctor.evidence.cluster import ClusterObjects
from pluginwatcher.doctor.evidence.pods import EndedRun, Revision, SeenContainer, SeenPod
from pluginwatcher.doctor.rules.plugins import WorkloadPlugin, plugin_of, roles_of
from pluginwatcher.manifest.plugin_pod import PluginPod
from pluginwatcher.model import timings
from pluginwatcher.model.objects import Object, at, containers_of
from pluginwatcher.model.rules import Severity
from pluginwatcher.model.text import plural

if TYPE_CHECKING:
    from pluginwatcher.model.manifest_finding import ManifestFinding

PodState = Literal["running", "unready", "changing", "stuck", "unscheduled", "crash-looping"]
"""A pod is "changing" while it starts or stops, until that has taken unusually long."""

_USUAL_WAITS = ("", "ContainerCreating", "PodInitializing", "CrashLoopBackOff")


@dataclass(frozen=True, eq=False)
class PluginRevision:
    """A revision, with what its spec says of the plugin."""

    seen: Revision

    @cached_property
    def roles(self) -> PluginPod:
        return roles_of(self.seen.spec, self.seen.workload)

    @cached_property
    def plugin(self) -> WorkloadPlugin:
        return plugin_of(self.roles, self.seen.spec, self.seen.workload)

    def container(self, name: str) -> Object:
        """The container's part of the spec."""
        every = containers_of(self.seen.spec)
        return next((each for each in every if each.get("name") == name), {})

    def container_at(self, field: str) -> str:
        """The name of the container that holds a field, such as spec.containers[1].image."""
        found = re.search(r"(initContainers|containers)\[(\d+)\]", field)
        return str(self.seen.spec[found[1]][int(found[2])]["name"]) if found else ""

    def user_of(self, container: str) -> int | None:
        """Its runAsUser. Without one, its image decides."""
        contexts = (
            at(each, "securityContext") for each in (self.container(container), self.seen.spec)
        )
        return next((each["runAsUser"] for each in contexts if "runAsUser" in each), None)

    @cached_property
    def mistakes(self) -> "list[ManifestFinding]":
        """What `lint` finds in the spec."""
        from pluginwatcher.doctor.rules.specs import lint_pod  # it is slow to import

        return lint_pod(self.seen.workload, self.seen.spec)


@dataclass(frozen=True)
class CrashLoop:
    container: str
    restarts: int
    run: EndedRun
    """The last one that has ended."""
    has_restarted: bool
    """Whether the log of that run needs `kubectl logs --previous`."""

    def __str__(self) -> str:
        text = f"the container {self.container} keeps exiting ({plural(self.restarts, 'restart')})"
        if self.run.exit_code is not None:
            text += f", last with status {self.run.exit_code}"
        is_usual = self.run.reason in ("", "Error", "Completed")
        return text if is_usual else f"{text} ({self.run.reason})"


@dataclass(frozen=True, slots=True, eq=False)
class PodSummary:
    seen: SeenPod
    revision: PluginRevision
    state: PodState
    reason: str = ""
    """Why it is in that state, in words that other pods with the same trouble share."""
    loops: tuple[CrashLoop, ...] = ()
    blocked: SeenContainer | None = None
    """The first container that cannot be started."""

    @property
    def plugin(self) -> WorkloadPlugin:
        return self.revision.plugin

    @property
    def roles(self) -> PluginPod:
        return self.revision.roles

    @property
    def node(self) -> str:
        return self.seen.node

    @property
    def is_over(self) -> bool:
        return bool(self.seen.deleted) or self.seen.phase in ("Succeeded", "Failed")

    @property
    def running_containers(self) -> list[str]:
        """Their names, with the one that would log a refusal first."""
        names = (self.plugin.container, *(each.name for each in self.roles.running))
        return list(dict.fromkeys(names))

    @property
    def initialising(self) -> str:
        """The init container that has long kept the others from starting, if there is one."""
        if self.state != "stuck" or self.blocked or self.is_over:
            return ""
        running = (each for each in self.seen.containers if each.running_since)
        is_pending = self.seen.phase == "Pending"
        return next((e.name for e in running if is_pending and _may_finish(e, self.revision)), "")

    @property
    def telling_containers(self) -> list[str]:
        """The containers whose logs may say why the pod fails."""
        if self.initialising:
            return [self.initialising]
        if self.state not in ("crash-looping", "running", "unready"):
            return []
        drivers = [each.name for each in self.roles.likely_drivers[:1]]
        probers = [each.container.name for each in self.roles.sidecars if not each.is_registrar]
        own = [each.container for each in self.loops] or [self.plugin.container]
        started = {each.name for each in self.seen.containers if each.running_since}
        others = drivers + probers if self.loops else drivers
        return list(dict.fromkeys([*own, *(each for each in others if each in started)]))

    @property
    def may_have_warnings(self) -> bool:
        """Whether the pod's events may say more than its status does."""
        if self.state == "crash-looping":
            specs = (self.revision.container(each.container) for each in self.loops)
            return any("livenessProbe" in each or "startupProbe" in each for each in specs)
        if self.state == "changing":
            has_run = any(each.running_since or each.ended for each in self.seen.containers)
            is_pending = self.seen.phase == "Pending" and self.seen.is_scheduled
            return is_pending and not (has_run or self.is_over)
        return self.state in ("stuck", "unready") and not self.blocked

    def severity_beside(self, pods: "Iterable[PodSummary]") -> Severity:
        """In an update with a surge, the old pod serves until the new one is ready."""
        workload = self.plugin.workload
        is_served = any(p.state == "running" and p.plugin.workload == workload for p in pods)
        return "warning" if is_served or self.state == "unready" else "error"

    def __str__(self) -> str:
        return str(self.seen)


def summarise_pods(cluster: ClusterObjects) -> list[PodSummary]:
    """The plugins' pods, except those that have finished and that no DaemonSet would replace."""
    return [
        _summarise(pod, revision, cluster.now)
        for revision in map(PluginRevision, cluster.revisions)
        for pod in revision.seen.pods
        if pod.phase not in ("Succeeded", "Failed")
        or revision.seen.workload.startswith("DaemonSet/")
    ]


def _summarise(pod: SeenPod, revision: PluginRevision, now: datetime) -> PodSummary:
    def stuck_since(moment: datetime | None, reason: str, state: PodState = "stuck") -> PodSummary:
        if is_recent(moment, now, timings.POD_CHANGE):
            return PodSummary(pod, revision, "changing")
        return PodSummary(pod, revision, state, reason)

    if pod.deleted:
        return stuck_since(pod.deleted, "is still terminating")
    if pod.phase in ("Succeeded", "Failed"):
        return PodSummary(pod, revision, "stuck", f"has ended ({pod.reason or pod.phase})")
    if not pod.is_scheduled:
        is_new = is_recent(pod.started, now, timings.PLUGIN_START)
        is_waiting = is_new and not pod.is_refused_by_scheduler
        return PodSummary(pod, revision, "changing" if is_waiting else "unscheduled")
    loops = tuple(crash_loops(pod, revision, now))
    # A container that has never run is the cause of the exits of those that wait for it.
    if blocked := next((each for each in pod.containers if each.waiting not in _USUAL_WAITS), None):
        # A kubelet alternates between these two reasons, so we report them as one.
        waiting = blocked.waiting.replace("ErrImagePull", "ImagePullBackOff")
        reason = f"cannot start its container {blocked.name} ({waiting})"
        return PodSummary(pod, revision, "stuck", reason, loops, blocked)
    if loops:
        # The others may have exited too seldom to count, and still have failed first.
        lately = tuple(crash_loops(pod, revision, now, restarts=0))
        return PodSummary(pod, revision, "crash-looping", loops=lately)
    if pod.phase != "Running":
        return stuck_since(pod.started, "has not started its containers")
    for each in pod.containers:
        if each.ended and not _may_finish(each, revision):
            return stuck_since(each.ended.finished, f"has lost its container {each.name}")
    if any(is_recent(each.running_since, now, timings.PLUGIN_START) for each in pod.containers):
        return PodSummary(pod, revision, "changing")
    if pod.is_unready:
        return stuck_since(pod.unready_since, "is not ready", "unready")
    return PodSummary(pod, revision, "running")


def crash_loops(
    pod: SeenPod, revision: PluginRevision, now: datetime, restarts: int = 1
) -> Iterator[CrashLoop]:
    """The containers that keep exiting. Between runs, their state may be waiting or terminated."""
    for each in pod.containers:
        if each.ended and not each.ended.exit_code and _may_finish(each, revision):
            continue
        last = each.ended or each.previous
        lasted = last.seconds if last else timings.CRASH_LOOP_RUN
        # A run that a reboot has ended has this reason.
        is_brief = lasted < timings.CRASH_LOOP_RUN and not (last and last.reason == "Unknown")
        if each.running_since:
            age = (now - each.running_since).total_seconds()
            is_young = age < lasted + timings.CRASH_LOOP_MARGIN
            is_looping = is_brief and each.restarts > restarts and is_young
        elif each.ended:
            is_looping = is_brief and each.restarts >= restarts
        else:
            is_looping = each.waiting == "CrashLoopBackOff"
        if is_looping:
            yield CrashLoop(each.name, each.restarts, last or EndedRun(), not each.ended)


def _may_finish(container: SeenContainer, revision: PluginRevision) -> bool:
    spec = revision.seen.spec
    return spec.get("restartPolicy") == "OnFailure" or any(
        each.get("name") == container.name and each.get("restartPolicy") != "Always"
        for each in at(spec, "initContainers")
    )


def is_recent(moment: datetime | None, now: datetime, seconds: float) -> bool:
    """Whether the moment is within `seconds` of now, either way: a node's clock may be ahead."""
    return moment is not None and abs((now - moment).total_seconds()) < seconds
