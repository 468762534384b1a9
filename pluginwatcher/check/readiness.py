"""Reads off the manager's instances whether the plugin works, and waits until that is decided."""

from collections.abc import Collection
from dataclasses import dataclass, field, replace

from pluginwatcher.check.crashes import exit_finding, main_container
from pluginwatcher.check.session import Run
from pluginwatcher.host.sockets import identify
from pluginwatcher.model import timings
from pluginwatcher.model.errors import SetupError
from pluginwatcher.model.instance import Failure, Instance
from pluginwatcher.model.plugin import DEVICE
from pluginwatcher.model.rules import Finding, finding

# These may pass: the service may be late, or its pod may be restarted. Any other is final.
_PASSING = {
    *("stale-socket", "getinfo-timeout", "getinfo-failed", "not-a-registration-socket"),
    *("endpoint-missing", "endpoint-dead", "nodegetinfo-failed", "getplugininfo-failed"),
    *("device-options-failed", "device-stream-failed", "command-exited", "notify-failed"),
    *("dropped-by-name", "device-endpoint-taken", "csi-entry-immutable", "probe-failed"),
    *("mount-failed", "poststart-failed"),
}
_OF_POD = ("command-exited", "probe-failed", "poststart-failed")
_STRAY = "not-a-registration-socket"
_ON_PURPOSE = "handler-refused"
"""A check has no handlers of a user's, so only its own guard refuses under this rule."""
_OURS = ("limit-exceeded", "descriptors-exhausted", "inotify-exhausted", "handler-failed")
_CRASH_LOOP = 3


@dataclass
class Standing:
    working: list[Instance] = field(default_factory=list)
    faults: list[Failure] = field(default_factory=list)
    """Why it does not work now."""
    earlier_failures: list[Failure] = field(default_factory=list)
    """What went wrong on the way, in order."""
    is_busy: bool = False
    """A call is under way, within its deadline."""
    busy_since: float = float("inf")
    """When the oldest instance with such a call was found."""
    is_listless: bool = False
    has_registered: bool = False
    """Whether or not that has lasted."""
    is_ok: bool = False
    keeps_registering: bool = False
    """It works, but no registration has lasted before the next one came."""

    @property
    def why(self) -> str:
        """The first fault, as the end of a sentence."""
        return "".join(f": {each.finding.rule}: {each.finding.message}" for each in self.faults[:1])


def standing(run: Run, since: float = 0, names: Collection[str] = ()) -> Standing:
    """How things stand. Only a registration after `since` counts; each of the names needs one."""
    _require_sound_sandbox(run)
    now = Standing(earlier_failures=_setbacks(run, since))
    registered = {each.name for each in run.instances if (each.registered_at or 0) > since}
    now.has_registered = bool(registered) and registered >= set(names)
    for instance in run.sandbox.kubelet.instances:
        if faults := _faults(run, instance):
            now.faults += faults
        elif instance.is_working and not instance.is_leaving:
            now.working += [instance] if (instance.registered_at or 0) >= since else []
        elif instance.state == "registered":
            now.is_listless = True
        elif instance.state != "rejected" and not _was_passing_name(run, instance):
            now.is_busy, now.busy_since = True, min(now.busy_since, instance.found_at)
    if run.stand_in.problem:
        now.faults.append(Failure(run.stand_in.problem, None, since))
    now.faults += [] if now.working else _why_pending(run)

    # A service socket in the registry only annoys, provided that something else registers.
    others = [each for each in now.faults if each.finding.rule != _STRAY]
    if now.working or now.is_busy or now.is_listless or others:
        now.faults = others
    if names:  # an earlier instance's dead socket does not undo its successor
        now.is_ok = {each.name for each in now.working} >= set(names)
    else:
        now.is_ok = bool(now.working) and not (now.faults or now.is_busy or now.is_listless)
    return now


async def settle(
    run: Run,
    since: float,
    names: Collection[str] = (),
    *,
    hold: float = timings.HOLD,
    patience: float | None = None,
) -> Standing:
    """Wait until it has worked for `hold` seconds, or until it is clear that it will not.

    The usual patience is for what the plugin must do by itself. So it does not run while the
    kubelet waits for a call, and it begins anew whenever the plugin works.
    """
    now, looked_at = Standing(), run.now()
    give_up = since + run.plan.patience if patience is None else max(since, looked_at) + patience
    # A plugin that abandons each attempt for a new one would otherwise be waited for without end.
    last_attempt = give_up
    first_ok = ok_since = trouble_since = float("inf")

    def is_decided() -> bool:
        nonlocal now, looked_at, give_up, last_attempt, first_ok, ok_since, trouble_since
        before, now, time = now, standing(run, since, names), run.now()
        passed, looked_at = time - looked_at, time
        if now.is_ok:
            first_ok = min(first_ok, time)
            ok_since = ok_since if before.is_ok and before.working == now.working else time
            has_held = time - ok_since >= hold
            is_overdue = time - first_ok > hold + run.plan.patience
            now.keeps_registering = is_overdue and not (has_held or _is_crash_looping(run, since))
            return has_held or now.keeps_registering
        troubles = _troubles(run, now, since, names)
        if troubles:
            trouble_since = min(trouble_since, time)
        elif patience is None and before.is_ok:
            give_up = last_attempt = time + run.plan.patience
        elif patience is None and before.busy_since <= last_attempt:
            give_up += passed
        faults = (each.finding for each in now.faults)
        own = (each for each in faults if each in troubles and (not names or each.subject in names))
        is_final = any(each.rule not in _PASSING for each in own)
        is_waiting = now.busy_since <= last_attempt and not troubles and patience is None
        return (
            is_final or time - trouble_since > _leeway(run) or (time > give_up and not is_waiting)
        )

    await run.sandbox.until(is_decided, None, polls=True)
    if not now.is_ok:
        now.faults = [
            replace(f, finding=replace(f.finding, severity="error")) for f in _causes(now)
        ]
    return now


def _troubles(run: Run, now: Standing, since: float, names: Collection[str]) -> list[Finding]:
    # After a restart, the old socket's death is expected; only what has failed since counts.
    troubles = [each.finding for each in [*([] if names else now.faults), *now.earlier_failures]]
    if _is_crash_looping(run, since):
        return troubles
    # An exit is how many plugins ask for a restart, and how a sidecar waits for its driver.
    return [each for each in troubles if each.rule not in _OF_POD]


def _causes(now: Standing) -> list[Failure]:
    # A refused registrar leaves a dead socket, or none: the refusal is the cause.
    causes = [each for each in now.faults if each.finding.rule != "stale-socket"]
    # If nothing was refused, a dead endpoint or stream is only the effect of an exit.
    if not causes or (now.earlier_failures and now.earlier_failures[0].finding.rule in _OF_POD):
        causes = now.earlier_failures[:1]
    return causes or now.faults


def _faults(run: Run, instance: Instance) -> list[Failure]:
    if failure := instance.failure:
        # A dial that is merely slow has not failed yet.
        has_failed = failure.step != "dial" or bool(instance.earlier_failures)
        is_real = failure.finding.rule != _ON_PURPOSE and not _was_passing_name(run, instance)
        if not (has_failed and is_real):
            return []
        # A retry can fail otherwise only because of what the first failure left behind.
        return [
            next((f for f in instance.earlier_failures.values() if f.step == "register"), failure)
        ]
    lost = dict.fromkeys([*instance.lost.values(), *filter(None, [instance.stream_end])])
    return [Failure(each, None, instance.found_at) for each in lost]


def _setbacks(run: Run, since: float) -> list[Failure]:
    attempts = [
        failure
        for instance in run.instances
        for failure in instance.earlier_failures.values()
        if failure.time >= since and failure.finding.rule != _ON_PURPOSE
        if not _was_passing_name(run, instance)
    ]
    attempts.sort(key=lambda each: each.time)
    exits = [each for each in run.exits if each.time >= since]
    # The others may exit only because the first container did.
    first = [each for each in exits if each.container == _driver(run)] or exits
    return attempts + [Failure(exit_finding(run, each), None, each.time) for each in first[-1:]]


def _why_pending(run: Run) -> list[Failure]:
    rules = {"FailedMount": "mount-failed", "Failed": "container-not-created"}
    return [
        Failure(finding(rules[e.reason], e.container or run.name, e.message), None, e.time)
        for e in (run.pod.events if run.pod and not run.pod.is_ready else [])
        if e.reason in rules
    ]


def _was_passing_name(run: Run, instance: Instance) -> bool:
    """A socket that was renamed at once stays on a kubelet's list, but that harms nothing."""
    return not (instance.plugin or instance.is_gone or identify(run.layout.locate(instance.socket)))


def _driver(run: Run) -> str | None:
    return main_container(run.pod) if run.pod else None


def _is_crash_looping(run: Run, since: float) -> bool:
    exits = (each for each in run.exits if each.time >= since)
    return (
        sum(each.container == _driver(run) or each.cause != "itself" for each in exits)
        >= _CRASH_LOOP
    )


def _leeway(run: Run) -> float:
    """Time for a few retries or container restarts. Nobody will restart a running subject."""
    if not run.pod:
        return timings.LEEWAY_OF_RUNNING_PLUGIN
    return max(timings.LEEWAY, run.plan.patience / 3) + run.startup


def _require_sound_sandbox(run: Run) -> None:
    """Where a limit or a want of ours has stopped the manager, there is no verdict to give."""
    causes = [*run.sandbox.kubelet.problems]
    longest_wait = timings.Deadlines.dial + (run.plan.timeout or timings.OPTIONS_WAIT)
    for instance in run.instances:
        causes += [each.finding for each in instance.earlier_failures.values()]
        causes += filter(None, [instance.stream_end])
        is_waited_for = instance.awaits_verdict and not (
            instance.is_gone or instance.earlier_failures
        )
        if (
            is_waited_for
            and instance.info.type == DEVICE
            and run.now() - instance.found_at > longest_wait
        ):
            raise SetupError(
                f"cannot judge {run.name}: GetDevicePluginOptions has not answered in "
                f"{longest_wait:g} s, and a kubelet would go on waiting. Raise --timeout"
            )
    for cause in causes:
        if cause.rule in _OURS:
            raise SetupError(f"cannot judge {run.name}, for a reason of ours: {cause}")
