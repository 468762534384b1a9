"""The few facts that we keep of the plugins' pods."""

import sys
from dataclasses import dataclass
from datetime import datetime

from pluginwatcher.doctor.evidence.nodes import condition, time_of
from pluginwatcher.doctor.evidence.secrets import masked
from pluginwatcher.model.objects import Object, at, statuses_of


@dataclass(frozen=True, slots=True)
class EndedRun:
    """One run of a container, which has ended."""

    started: datetime | None = None
    finished: datetime | None = None
    exit_code: int | None = None
    reason: str = ""
    """The runtime's word for the exit, such as OOMKilled."""
    message: str = ""
    """The container's termination message."""

    @classmethod
    def of(cls, terminated: Object) -> "EndedRun | None":
        if not terminated:
            return None
        started = time_of(terminated.get("startedAt"))
        return cls(
            # A container that could not be started has the Unix epoch.
            started if started and started.year > 1970 else None,
            time_of(terminated.get("finishedAt")),
            terminated.get("exitCode"),
            terminated.get("reason", ""),
            masked(terminated.get("message")),
        )

    @property
    def seconds(self) -> float:
        return (
            (self.finished - self.started).total_seconds() if self.started and self.finished else 0
        )


@dataclass(frozen=True, slots=True)
class SeenContainer:
    name: str
    id: str = ""
    """The runtime's ID, which is kept only on a node."""
    restarts: int = 0
    user: int | None = None
    """The user that it was started as, if the runtime reports that."""
    running_since: datetime | None = None
    waiting: str = ""
    """The reason for which it waits."""
    message: str = ""
    """The message that goes with that reason."""
    ended: EndedRun | None = None
    """Its present run, if that has ended."""
    previous: EndedRun | None = None

    @classmethod
    def of(cls, status: Object, *, with_id: bool) -> "SeenContainer":
        state = at(status, "state")
        waiting = at(state, "waiting")
        return cls(
            sys.intern(status["name"]),
            status.get("containerID", "").rpartition("/")[2] if with_id else "",
            status.get("restartCount", 0),
            at(status, "user", "linux").get("uid"),
            time_of(at(state, "running").get("startedAt")),
            waiting.get("reason", ""),
            masked(waiting.get("message")),
            EndedRun.of(at(state, "terminated")),
            EndedRun.of(at(status, "lastState", "terminated")),
        )


@dataclass(frozen=True, slots=True)
class SeenPod:
    namespace: str
    name: str
    uid: str = ""
    node: str = ""
    """The node that it is on or is meant for. Empty if there is none."""
    mirror_uid: str = ""
    """A static pod's UID on its node, which is not the one that the API server gave it."""
    is_scheduled: bool = True
    phase: str = ""
    reason: str = ""
    message: str = ""
    """Why it has ended, is not scheduled or is not ready."""
    started: datetime | None = None
    deleted: datetime | None = None
    unready_since: datetime | None = None
    is_unready: bool = False
    is_refused_by_scheduler: bool = False
    containers: tuple[SeenContainer, ...] = ()
    """Init containers come first."""

    @classmethod
    def of(cls, pod: Object, node: str, *, with_ids: bool = False) -> "SeenPod":
        metadata, status = pod["metadata"], at(pod, "status")
        is_scheduled = bool(pod["spec"].get("nodeName"))
        awaited = condition(pod, "Ready" if is_scheduled else "PodScheduled")
        is_unready = is_scheduled and awaited.get("status") == "False"
        return cls(
            sys.intern(metadata["namespace"]),
            metadata["name"],
            metadata.get("uid", ""),
            sys.intern(node),
            at(metadata, "annotations").get("kubernetes.io/config.mirror", ""),
            is_scheduled,
            sys.intern(status.get("phase", "")),
            status.get("reason", ""),
            masked(status.get("message") or awaited.get("message")),
            time_of(status.get("startTime") or metadata.get("creationTimestamp")),
            time_of(metadata.get("deletionTimestamp")),
            time_of(awaited.get("lastTransitionTime")) if is_unready else None,
            is_unready,
            bool(awaited) and not is_scheduled,
            tuple(SeenContainer.of(each, with_id=with_ids) for each in statuses_of(pod)),
        )

    @property
    def uid_on_node(self) -> str:
        return self.mirror_uid or self.uid

    def __str__(self) -> str:
        return f"{self.namespace}/{self.name}"


@dataclass(frozen=True)
class Revision:
    """The pods that one workload has made from one template."""

    workload: str
    """KIND/NAMESPACE/NAME. Pods that have no owner share the name of the first one."""
    spec: Object
    """The spec of the first pod, trimmed and masked."""
    pods: tuple[SeenPod, ...]
    generation: int = 0
    """The DaemonSet's generation from which the pods were made, if they say."""
