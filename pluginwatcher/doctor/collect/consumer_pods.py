"""Reads from one Pod whether it waits for a plugin, and for what."""

import re
from dataclasses import dataclass, replace
from datetime import datetime

from pluginwatcher.doctor.evidence.consumers import AwaitedVolume, Consumer, RunningPod
from pluginwatcher.doctor.evidence.nodes import condition, time_of
from pluginwatcher.doctor.evidence.secrets import masked
from pluginwatcher.doctor.rules.pods import is_recent
from pluginwatcher.doctor.rules.serving_errors import HOOK_FAILED, dead_volume_in
from pluginwatcher.kube.objects import MIGRATED_PLUGINS
from pluginwatcher.model import timings
from pluginwatcher.model.objects import Object, at, containers_of, statuses_of
from pluginwatcher.model.validation import is_resource_name

_BEFORE_SANDBOX = ("", "ContainerCreating", "PodInitializing")
_DEVICE_ERROR = re.compile(
    r"PreStartContainer|pre-?start container|endpoint not found in cache for a registered resource"
    r"|CDI (host )?device|not a (valid )?device|error gathering device information"
    rf"|(generate spec|OCI options): lstat |stat /dev/\S+: no such|{HOOK_FAILED}"
)
"""How a kubelet, containerd, CRI-O and Docker say that a container cannot have its devices."""


@dataclass(frozen=True)
class Candidate:
    """A consumer, with what we need to look up the rest of its facts."""

    consumer: Consumer
    volume_claims: tuple[tuple[str, str], ...] = ()
    """The name of each volume that has a claim, and that of the claim."""
    resource_claims: tuple[str, ...] = ()
    owner: str = ""
    labels: str = ""
    """A selector for the pods that could replace a rejected one."""

    @property
    def key(self) -> str:
        return f"Pod/{self.consumer}"


def candidate_of(pod: Object, now: datetime) -> Candidate | None:
    """None for a pod that no plugin can be holding up."""
    metadata, spec, status = pod["metadata"], pod["spec"], at(pod, "status")
    if not spec.get("nodeName") or "deletionTimestamp" in metadata:
        return None
    if status.get("phase") in ("Succeeded", "Failed"):
        return _rejected(pod, now) if status.get("reason") == "UnexpectedAdmissionError" else None
    claims = _resource_claims(pod)
    inline, volume_claims = _inline_volumes(pod), tuple(_volume_claims(pod).items())
    for each in statuses_of(pod):
        if error := _container_error(each):
            resources = resources_of(pod, each["name"])
            blocked = replace(_consumer(pod), container_error=masked(error), resources=resources)
            if dead_volume_in(error):
                return Candidate(replace(blocked, volumes=inline), volume_claims)
            return Candidate(blocked, (), claims) if resources or claims else None
    if not ((inline or volume_claims or claims) and _awaits_sandbox(pod)):
        return None
    waiting = replace(_consumer(pod), awaits_sandbox=True, volumes=inline)
    return Candidate(waiting, volume_claims, claims)


def long_unscheduled(pod: Object, now: datetime) -> dict[str, str]:
    """The pod's name, by each resource that it waits for. An autoscaler is given its time."""
    scheduled = condition(pod, "PodScheduled")
    since = time_of(scheduled.get("lastTransitionTime") or pod["metadata"].get("creationTimestamp"))
    if scheduled.get("status") != "False" or is_recent(since, now, timings.FAILING_NOW):
        return {}
    lacking = (
        each for each in resources_of(pod) if f"Insufficient {each}" in scheduled.get("message", "")
    )
    return dict.fromkeys(lacking, "{namespace}/{name}".format_map(pod["metadata"]))


def is_running(pod: Object) -> bool:
    return (
        at(pod, "status").get("phase") == "Running"
        and "deletionTimestamp" not in pod["metadata"]
        and (
            not statuses_of(pod) or any("running" in at(each, "state") for each in statuses_of(pod))
        )
    )


def running_pod_of(pod: Object) -> RunningPod | None:
    """None for a pod that can have no CSI volume."""
    claims = _volume_claims(pod)
    if not (claims or _inline_volumes(pod)):
        return None
    writable = {
        each["name"]
        for each in pod["spec"]["volumes"]
        if each["name"] in claims and not at(each, "persistentVolumeClaim", "readOnly")
    }
    mounts = (mount for each in containers_of(pod["spec"]) for mount in at(each, "volumeMounts"))
    writes = any(each["name"] in writable and not each.get("readOnly") for each in mounts)
    return RunningPod(str(_consumer(pod)), not writes)


def driver_of(source: Object) -> str | None:
    """The CSI driver of a PersistentVolume's spec or of a pod's volume, if it has one."""
    migrated = (driver for key, driver in MIGRATED_PLUGINS.values() if key in source)
    return at(source, "csi").get("driver") or next(migrated, None)


def resources_of(pod: Object, container: str = "") -> tuple[str, ...]:
    chosen = (each for each in containers_of(pod["spec"]) if container in ("", each["name"]))
    names = {name for each in chosen for name in at(each, "resources", "limits")}
    return tuple(sorted(filter(is_resource_name, names)))


def owner_of(pod: Object) -> str:
    """Pods that can replace each other have the same value. A DaemonSet's must share a node."""
    for each in at(pod, "metadata", "ownerReferences"):
        is_daemon = each["kind"] == "DaemonSet"
        return f"{each['uid']}/{pod['spec'].get('nodeName') if is_daemon else ''}"
    return ""


def started_of(pod: Object) -> datetime | None:
    return time_of(at(pod, "status").get("startTime") or pod["metadata"].get("creationTimestamp"))


def _consumer(pod: Object) -> Consumer:
    metadata, status = pod["metadata"], at(pod, "status")
    started = status.get("startTime")
    if started and status.get("phase") == "Running":
        # It has lost its sandbox, as in a reboot, and has waited only since then.
        started = condition(pod, "PodReadyToStartContainers").get("lastTransitionTime", started)
    node, uid = pod["spec"]["nodeName"], metadata.get("uid", "")
    return Consumer(metadata["namespace"], metadata["name"], node, time_of(started), uid=uid)


def _rejected(pod: Object, now: datetime) -> Candidate | None:
    metadata, status = pod["metadata"], pod["status"]
    stamps = [each.get("lastTransitionTime") for each in at(status, "conditions")]
    stamps += [at(each, "state", "terminated").get("finishedAt") for each in statuses_of(pod)]
    rejected = max(filter(None, (started_of(pod), *map(time_of, stamps))), default=None)
    # A status does not say when the pod was rejected. Only a lately written one is worth its event.
    writes = (each for each in at(metadata, "managedFields") if each.get("subresource") == "status")
    times = (rejected, *(time_of(each.get("time")) for each in writes))
    if not any(is_recent(each, now, timings.FAILING_NOW) for each in times):
        return None
    if not (resources := resources_of(pod)):
        return None
    message = masked(status.get("message"))
    consumer = replace(_consumer(pod), resources=resources, rejection=message, rejected=rejected)
    labels = ",".join(f"{key}={value}" for key, value in at(metadata, "labels").items())
    return Candidate(consumer, owner=owner_of(pod), labels=labels)


def _awaits_sandbox(pod: Object) -> bool:
    states = [at(each, "state") for each in statuses_of(pod)]
    has_sandbox = condition(pod, "PodReadyToStartContainers").get("status")
    if has_sandbox == "True" or any("running" in each for each in states):
        return False
    if at(pod, "status").get("phase") == "Running":
        return has_sandbox == "False"
    reasons = (at(each, "waiting").get("reason", "") for each in states)
    has_ended = any("terminated" in each for each in states) and has_sandbox != "False"
    return not has_ended and all(each in _BEFORE_SANDBOX for each in reasons)


def _container_error(status: Object) -> str:
    waiting = at(status, "state", "waiting")
    is_between_runs = waiting.get("reason") == "CrashLoopBackOff"
    ended = at(status, "lastState" if is_between_runs else "state", "terminated")
    # The message of any other end is the container's own.
    said = ended if ended.get("reason") == "StartError" else waiting
    message: str = said.get("message", "")
    return message if _DEVICE_ERROR.search(message) or dead_volume_in(message) else ""


def _inline_volumes(pod: Object) -> tuple[AwaitedVolume, ...]:
    return tuple(
        AwaitedVolume(each["name"], each["name"], driver, is_in_tree="csi" not in each)
        for each in at(pod, "spec", "volumes")
        if (driver := driver_of(each))
    )


def _volume_claims(pod: Object) -> dict[str, str]:
    """The name of the PersistentVolumeClaim of each volume that has one."""
    return {
        each["name"]: at(each, "persistentVolumeClaim").get("claimName")
        or f"{pod['metadata']['name']}-{each['name']}"
        for each in at(pod, "spec", "volumes")
        if "persistentVolumeClaim" in each or "ephemeral" in each
    }


def _resource_claims(pod: Object) -> tuple[str, ...]:
    """A claim that is made from a template, or for an extended resource, is named in the status."""
    status = at(pod, "status")
    entries = (
        *at(pod, "spec", "resourceClaims"),
        *at(status, "resourceClaimStatuses"),
        at(status, "extendedResourceClaimStatus"),
    )
    return tuple(sorted({name for each in entries if (name := each.get("resourceClaimName"))}))
