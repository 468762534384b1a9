"""Reads from an observation whether the plugin works and, if it does not, why. This is pure."""

from collections.abc import Collection
from dataclasses import dataclass, replace

from pluginwatcher.check.crashes import exit_finding
from pluginwatcher.check.observation import Observation, ObservedInstance
from pluginwatcher.check.outcome import ExitFinding
from pluginwatcher.model.instance import Failure
from pluginwatcher.model.plugin import DEVICE
from pluginwatcher.model.rules import Finding, finding

NEVER = float("inf")
_REFUSED_ON_PURPOSE = "handler-refused"
"""`check` has no handlers of a user's, so only a refusal that we stage ourselves has this rule."""
_RULE_OF_EVENT = {
    "FailedMount": "mount-failed",
    "Failed": "container-not-created",
    "OOMKilled": "memory-limit-too-low",
}
_PROGRAM_FIX = "Build the image with that program, its execute bit and its interpreter or loader."
_COMMAND_FIX = "Give the image an ENTRYPOINT, or set command in the manifest."
_USER_FIX = "Give the image a numeric USER, or set runAsUser. Root cannot have runAsNonRoot."


@dataclass(frozen=True, kw_only=True)
class Readiness:
    is_ready: bool = False
    working: tuple[ObservedInstance, ...] = ()
    faults: tuple[Failure, ...] = ()
    """Why it does not work now."""
    earlier_failures: tuple[Failure, ...] = ()
    """The attempts that have failed on the way, in order, and then the last exit."""
    handshake_since: float = NEVER
    """When the kubelet found the oldest instance whose handshake is still under way."""
    awaits_device_list: bool = False
    """A device plugin is registered, but has not sent its first list."""
    has_registered: bool = False
    """The kubelet has accepted it, whether or not that has lasted."""
    keeps_registering: bool = False
    """It works, but each registration has soon been replaced by another."""

    @property
    def is_in_handshake(self) -> bool:
        return self.handshake_since != NEVER

    @property
    def cause(self) -> Finding | None:
        return self.faults[0].finding if self.faults else None

    @property
    def why(self) -> str:
        """The first fault as the end of a sentence, or nothing if there is none."""
        return f": {self.cause.rule}: {self.cause.message}" if self.cause else ""


def readiness(seen: Observation, since: float = 0, names: Collection[str] = ()) -> Readiness:
    """Only what has happened from `since` on counts.

    With `names`, the plugin is ready when an instance of each name works. Without them, it is
    ready when some instance works and none is failing or undecided.
    """
    working, faults = [], []
    handshake_since, awaits_device_list, is_leaving = NEVER, False, False
    for instance in seen.current:
        if own := _faults(instance):
            faults += own
        elif instance.is_working and not instance.is_leaving:
            working += [instance] if (instance.registered_at or 0) >= since else []
        elif instance.state == "registered":
            is_leaving |= instance.is_leaving
            awaits_device_list |= instance.info.type == DEVICE and not instance.is_leaving
        elif instance.state != "rejected" and not instance.has_vanished:
            handshake_since = min(handshake_since, instance.found_at)
    if seen.registrar_problem:
        faults.append(Failure(seen.registrar_problem, None, since))
    faults += [] if working else _why_pending(seen)

    is_undecided = handshake_since != NEVER or awaits_device_list or is_leaving
    # A service socket in the registry is only a nuisance, provided that another socket registers.
    others = [each for each in faults if each.finding.rule != "not-a-registration-socket"]
    if working or is_undecided or others:
        faults = others
    if names:  # the dead socket of an earlier instance does not count against its successor
        is_ready = {each.info.name for each in working} >= set(names)
    else:
        is_ready = bool(working) and not (faults or is_undecided)
    registered = {each.info.name for each in seen.instances if (each.registered_at or 0) > since}
    return Readiness(
        is_ready=is_ready,
        working=tuple(working),
        faults=tuple(faults),
        earlier_failures=_earlier_failures(seen, since),
        handshake_since=handshake_since,
        awaits_device_list=awaits_device_list,
        has_registered=bool(registered) and registered >= set(names),
    )


def causes(state: Readiness) -> tuple[Failure, ...]:
    """Why a plugin that we have given up on does not work. Each cause is an error."""
    # A registrar that was refused leaves a dead socket, or none. The refusal is the cause of that.
    found = tuple(each for each in state.faults if each.finding.rule != "stale-socket")
    first = state.earlier_failures[:1]
    # If no attempt failed before an exit, a dead endpoint or stream is only an effect of that exit.
    if not found or any(isinstance(each.finding, ExitFinding) for each in first):
        found = first
    return tuple(
        replace(each, finding=replace(each.finding, severity="error"))
        for each in found or state.faults
    )


def _faults(instance: ObservedInstance) -> list[Failure]:
    if failure := instance.failure:
        is_only_slow = failure.step == "dial" and not instance.earlier_failures
        if is_only_slow or instance.has_vanished or failure.finding.rule == _REFUSED_ON_PURPOSE:
            return []
        # A retry may fail in another way only because of what the first failure left behind.
        return [next((f for f in instance.earlier_failures if f.step == "register"), failure)]
    lost = dict.fromkeys(filter(None, (*instance.lost, instance.stream_end)))
    return [Failure(each, None, instance.found_at) for each in lost]


def _earlier_failures(seen: Observation, since: float) -> tuple[Failure, ...]:
    attempts = [
        failure
        for instance in seen.instances
        for failure in instance.earlier_failures
        if failure.time >= since and failure.finding.rule != _REFUSED_ON_PURPOSE
        if not instance.has_vanished
    ]
    attempts.sort(key=lambda each: each.time)
    if not (seen.pod and (exits := [each for each in seen.exits if each.time >= since])):
        return tuple(attempts)
    # The sidecars may exit only because the driver did.
    last = ([each for each in exits if each.container == seen.pod.driver] or exits)[-1]
    return *attempts, Failure(exit_finding(seen, last), None, last.time)


def _why_pending(seen: Observation) -> list[Failure]:
    """The events that keep a kubelet from starting the pod's containers."""
    if not seen.pod or seen.pod.is_ready:
        return []
    refused = {each.name: each for each in seen.pod.containers if each.refusal}
    failures = []
    for event in (each for each in seen.pod.events if each.reason in _RULE_OF_EVENT):
        found = finding(_RULE_OF_EVENT[event.reason], event.container or seen.name, event.message)
        if event.is_from_runtime:
            found = replace(found, fix=_PROGRAM_FIX, kubelet_error="RunContainerError")
        elif event.reason == "Failed" and event.container in refused:
            found = replace(
                found, fix=_USER_FIX if refused[event.container].command else _COMMAND_FIX
            )
        failures.append(Failure(found, None, event.time))
    return failures
