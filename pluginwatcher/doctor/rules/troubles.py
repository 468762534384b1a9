"""What holds up each pod that uses a plugin, by its status and its events."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import datetime

from pluginwatcher.doctor.evidence import Evidence
from pluginwatcher.doctor.evidence.consumers import AwaitedVolume, Consumer
from pluginwatcher.doctor.evidence.events import WarningEvent
from pluginwatcher.doctor.rules import serving_errors as errors
from pluginwatcher.doctor.rules.driver_starts import DriverStarts
from pluginwatcher.doctor.rules.pods import is_recent
from pluginwatcher.model import timings
from pluginwatcher.model.broken_releases import DRA_IDLE_DEADLOCK
from pluginwatcher.model.rules import Severity

UNNAMED_CSI, UNNAMED_DRA = "a CSI driver", "a DRA driver"
"""The subjects for a driver whose name we could not read."""
_MOUNT, _ATTACH = "mount-failing", "attach-failing"
_ALLOCATE, _PREPARE = "allocation-failing", "prepare-failing"

_REMOUNT = (
    "Replace the pod, so that the volume is mounted again. Then find why the mount died: a FUSE "
    "daemon in the driver's container ends with each restart of the driver."
)
_STEPS = {
    _MOUNT: "a volume cannot be mounted",
    _ATTACH: "a volume cannot be attached",
    _ALLOCATE: "devices cannot be provided",
    _PREPARE: "a claim cannot be prepared",
}


@dataclass(frozen=True)
class Trouble:
    """What holds up one pod."""

    pod: Consumer
    rule: str
    plugins: tuple[str, ...]
    """With several, the evidence does not say which of them it is."""
    what: str
    severity: Severity = "error"
    error: str = ""
    fix: str = ""


def troubles_of_pods(evidence: Evidence) -> Iterator[Trouble]:
    now = evidence.cluster.now
    starts = DriverStarts(evidence.cluster)
    mounted: dict[str, set[str]] = defaultdict(set)
    for each in evidence.machine.volumes.targets if evidence.machine else ():
        if each.content in ("volume", "link"):
            mounted[each.pod_uid].add(each.volume)
    for pod in evidence.consumers.pods:
        node = evidence.cluster.nodes.get(pod.node)
        if node and node.state not in ("ready", "unknown"):
            continue  # the node is itself the finding
        if name := errors.dead_volume_in(pod.container_error):
            driver = next((each.driver for each in pod.volumes if each.source == name), "")
            what = "a container cannot start, because the mount of a volume has died"
            yield Trouble(
                pod, _MOUNT, (driver or UNNAMED_CSI,), what, error=pod.container_error, fix=_REMOUNT
            )
        elif pod.container_error:
            plugins = _named(pod.container_error, (*pod.resources, *dra_drivers(pod)))
            yield _failure(pod, _ALLOCATE, plugins, pod.container_error)
        elif pod.awaits_sandbox:
            version = node.kubelet_version if node else ""
            for trouble in _waiting(pod, now, mounted[pod.uid], version):
                is_early = starts.excuses(pod, trouble.plugins[0], trouble.error)
                what = "the driver had not yet registered"
                yield _first_try(trouble, what) if is_early else trouble
        elif not pod.is_replaced:
            yield from _rejected(pod, now)


def _rejected(pod: Consumer, now: datetime) -> Iterator[Trouble]:
    events = [each for each in pod.events if each.reason == errors.REJECTED]
    error = pod.rejection or next((each.message for each in events), "")
    times = (pod.rejected, *(each.last_seen for each in events))
    is_now = any(is_recent(each, now, timings.FAILING_NOW) for each in times)
    if is_now and errors.is_of_device_plugin(error):
        yield _failure(pod, _ALLOCATE, _named(error, pod.resources), error)


def _waiting(
    pod: Consumer, now: datetime, mounted: set[str], kubelet_version: str
) -> Iterator[Trouble]:
    """`mounted` names the pod's volumes that we have seen in place on its node."""
    events: Sequence[WarningEvent] = [each for each in pod.events if not _is_undone(each, pod)]
    if events and events[-1].reason in errors.PROGRESS:
        return
    events = _since_progress(events)
    outstanding = _outstanding(events)
    current = [each for each in outstanding if _is_current(each, pod, now, mounted)]
    for event in current:
        about = errors.volume_in(event.message)
        same = (each for each in events if each.reason == event.reason)
        tries = sum(each.count for each in same if errors.volume_in(each.message) == about)
        # A mount is tried again at once, but a claim only after a minute or more.
        is_retried = event.reason != errors.PREPARE_FAILED
        is_first = is_retried and tries == 1 and is_recent(pod.started, now, timings.FIRST_TRY)
        for trouble in _troubles_in(pod, event, current):
            if is_first:
                yield _first_try(trouble)
            elif trouble.severity == "info" and _is_old(event, now):
                yield replace(trouble, severity="warning")  # it has not passed by itself
            else:
                yield trouble
    # An error about something else, such as a ConfigMap, explains the wait too.
    is_long = pod.started and (now - pod.started).total_seconds() >= timings.POD_CHANGE
    has_all = not pod.claim_drivers and all(each.source in mounted for each in pod.volumes)
    if is_long and not (current or has_all):
        yield _unexplained(pod, kubelet_version, has_failed_before=bool(outstanding))


def _is_undone(event: WarningEvent, pod: Consumer) -> bool:
    """Whether it tells of progress that the pod has lost since, as in a reboot."""
    is_earlier = event.last_seen and pod.started and event.last_seen < pod.started
    return event.reason in errors.PROGRESS and bool(is_earlier)


def _is_old(event: WarningEvent, now: datetime) -> bool:
    return bool(event.last_seen) and not is_recent(event.last_seen, now, timings.FAILING_NOW)


def _since_progress(events: Sequence[WarningEvent]) -> Sequence[WarningEvent]:
    last = max((n for n, each in enumerate(events) if each.reason in errors.PROGRESS), default=-1)
    # A claim is prepared only once the volumes are mounted.
    if events and events[-1].reason == errors.PREPARE_FAILED:
        return [each for each in events[last + 1 :] if each.reason == errors.PREPARE_FAILED]
    return events[last + 1 :]


def _outstanding(events: Sequence[WarningEvent]) -> list[WarningEvent]:
    """The last event about each volume and about the claims, unless it reports a success."""
    last: dict[object, WarningEvent] = {}
    for each in events:
        key = errors.volume_in(each.message) or each.reason
        # A driver says Aborted while an earlier call still runs, whose own error tells more.
        earlier = last.pop(key, each)
        is_of_call = earlier.reason == each.reason and "rpc error" in earlier.message
        if "code = Aborted" in each.message and is_of_call:
            each = replace(each, message=earlier.message)
        last[key] = each
    return [each for each in last.values() if each.reason != errors.ATTACHED]


def _is_current(event: WarningEvent, pod: Consumer, now: datetime, mounted: set[str]) -> bool:
    # A wait for another node is reported only once.
    if "Multi-Attach" in event.message or not event.last_seen:
        return True
    if not pod.has_unread_events:
        return not _is_old(event, now)
    # A logged error has the time of the next try. If that has mounted the volume, it is over.
    is_past = (now - event.last_seen).total_seconds() > timings.NEXT_TRY
    is_over = is_past and errors.volume_in(event.message) in mounted
    return not is_over and is_recent(event.last_seen, now, timings.LOGGED_FAILING_NOW)


def _troubles_in(
    pod: Consumer, event: WarningEvent, current: Sequence[WarningEvent]
) -> Iterator[Trouble]:
    """What one of the pod's current events says against its plugins."""
    error = event.message
    if event.reason == errors.PREPARE_FAILED:
        named = errors.driver_in(error) if "" in pod.claim_drivers else ""
        if plugins := (named,) if named else _named(error, dra_drivers(pod)):
            yield _failure(pod, _PREPARE, plugins, error)
    elif (unmounted := errors.timed_out(error)) is not None:
        explained = {_volume_of(pod, each.message) for each in current}
        for each in pod.volumes:
            if each.name in unmounted and each not in explained:
                trouble = _failure(pod, _MOUNT, (each.driver or UNNAMED_CSI,), error)
                # A volume that we could not read may be no CSI driver's.
                unsure = replace(trouble, rule="pod-waiting", severity="warning")
                yield trouble if each.driver else unsure
    elif volume := _volume_of(pod, error):
        waits = (errors.timed_out(each.message) for each in current[current.index(event) :])
        is_mounted_since = any(each is not None and volume.name not in each for each in waits)
        if not (volume.source and is_mounted_since):
            rule = _ATTACH if event.reason == errors.ATTACH_FAILED else _MOUNT
            yield _failure(
                pod, rule, (volume.driver or errors.driver_in(error) or UNNAMED_CSI,), error
            )


def _volume_of(pod: Consumer, error: str) -> AwaitedVolume | None:
    """The CSI volume that an error is about."""
    if not (name := errors.volume_in(error)):
        return None
    for each in pod.volumes:
        is_renamed = each.is_in_tree and name.startswith(each.driver)
        if each.driver and (each.source == name or is_renamed):
            return each
    unread = (each for each in pod.volumes if not each.driver and each.source in ("", name))
    return next(unread, None) if errors.is_of_csi(error) else None


def _failure(pod: Consumer, rule: str, plugins: tuple[str, ...], error: str) -> Trouble:
    if not (cause := errors.known_error(error)):
        return Trouble(pod, rule, plugins, _STEPS[rule], error=error)
    what = f"{_STEPS[rule]}: {cause.says}"
    rule = rule if cause.severity == "error" else "pod-waiting"
    return Trouble(pod, rule, plugins, what, cause.severity, error, cause.fix)


def _first_try(trouble: Trouble, what: str = "the first try has failed") -> Trouble:
    if trouble.severity != "error":
        return trouble
    fix = "Look again in a minute, since it is being retried."
    return replace(trouble, rule="pod-waiting", severity="info", what=what, fix=fix)


def _unexplained(pod: Consumer, kubelet_version: str, *, has_failed_before: bool) -> Trouble:
    plugins = (*csi_drivers(pod), *dra_drivers(pod))
    what = f"the wait for a volume or claim has lasted over {timings.POD_CHANGE // 60} minutes"
    if pod.claim_drivers and (known := DRA_IDLE_DEADLOCK.of_kubelet(kubelet_version)):
        fix = "Restart the kubelet, and upgrade it, or the hang will come back."
        if not (pod.has_unread_events or has_failed_before):
            what += f", with no error. {known}"
            return Trouble(pod, _PREPARE, dra_drivers(pod), what, fix=fix)
        what += f" ({known})"
    if pod.has_unread_events:
        fix = "Grant the right to list events, or run `kubectl describe pod`."
        what += ", and the events that would say why cannot be read"
        return Trouble(pod, "unknown", plugins, what, "warning", fix=fix)
    if has_failed_before:
        what += f", but nothing has failed in the last {timings.FAILING_NOW // 60}"
        return Trouble(pod, "pod-waiting", plugins, what, "info")
    return Trouble(pod, "pod-waiting", plugins, f"{what}, and no event says why", "warning")


def csi_drivers(pod: Consumer) -> tuple[str, ...]:
    return tuple(sorted({each.driver or UNNAMED_CSI for each in pod.volumes}))


def dra_drivers(pod: Consumer) -> tuple[str, ...]:
    return tuple(each or UNNAMED_DRA for each in pod.claim_drivers)


def _named(error: str, plugins: Sequence[str]) -> tuple[str, ...]:
    """Those of a pod's plugins that the error names, or else all of them."""
    return tuple(each for each in plugins if errors.names_plugin(error, each)) or tuple(plugins)
