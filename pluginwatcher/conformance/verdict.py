"""Watches a registration play out, and judges it as kubelet 1.34 would.

Our engine retries every failure. That kubelet retries only the steps before a handler's register,
so a success that it would never have seen does not count.
"""

import time
from collections.abc import Collection
from dataclasses import dataclass, field, replace

from pluginwatcher.conformance.referee import MADE_UP_REFUSAL
from pluginwatcher.conformance.stage import Stage
from pluginwatcher.contract import DEVICE, Plugin
from pluginwatcher.events import Event
from pluginwatcher.rules import Finding, finding

# These may pass: the service may be late, or its pod may be restarted. Any other is final.
_PASSING = {
    *("stale-socket", "getinfo-timeout", "getinfo-failed", "not-a-registration-socket"),
    *("endpoint-missing", "endpoint-dead", "nodegetinfo-failed", "getplugininfo-failed"),
    *("device-options-failed", "device-stream-failed", "command-exited", "never-retried"),
}
_STRAY = "not-a-registration-socket"


@dataclass
class Verdict:
    working: list[Plugin] = field(default_factory=list)
    faults: list[Finding] = field(default_factory=list)
    """Why it does not work now."""
    setbacks: list[Finding] = field(default_factory=list)
    """What went wrong on the way."""
    is_busy: bool = False
    """A call is under way, within its deadline."""
    is_ok: bool = False


@dataclass
class _Instance:
    """One incarnation of one socket."""

    plugin: Plugin | None = None
    is_accepted: bool = False
    is_new: bool = False
    fault: Finding | None = None
    lost: dict[str | None, Finding | None] = field(default_factory=dict)
    stuck_on: Finding | None = None
    has_list: bool = False
    is_gone: bool = False

    def see(self, event: Event, *, is_new: bool) -> None:
        self.plugin = event.plugin or self.plugin
        cause = event.finding
        if event.kind == "registered" or event.step == "notify":
            self.is_accepted, self.is_new = True, self.is_new or is_new
            self.fault = None
        elif event.kind in ("rejected", "failed") and cause and cause.message != MADE_UP_REFUSAL:
            is_after_exit = event.step == "dial" and self.fault
            self.fault = self.fault if is_after_exit else cause
            if event.step == "register" and self.plugin and self.plugin.route == "registry":
                self.stuck_on = self.stuck_on or cause
        elif event.kind == "unreachable" and event.step is None:
            self.lost[event.peer] = cause
        elif event.kind == "reachable":
            self.lost.pop(event.peer, None)
        elif event.kind == "devices":
            self.has_list = True
        elif event.kind == "removed":
            self.is_gone = True

    @property
    def faults(self) -> list[Finding]:
        if not self.stuck_on:
            return list(filter(None, [self.fault, *self.lost.values()]))
        if not self.is_accepted:
            return [self.stuck_on]
        message = "a retry on the same socket succeeded, but kubelet 1.34 would never make it"
        return [self.stuck_on, finding("never-retried", self.stuck_on.subject, message)]


def judge(stage: Stage, since: float, names: Collection[str] = ()) -> Verdict:
    """How things stand. Only a registration after `since` counts; each of the names needs one."""
    instances: dict[str, _Instance] = {}
    verdict = Verdict()
    for event in stage.events:
        if event.kind == "discovered":
            instances[event.key] = _Instance()
        if event.key in instances:
            instances[event.key].see(event, is_new=event.time >= since)
        if event.time >= since and event.kind in ("rejected", "failed") and event.finding:
            verdict.setbacks.append(event.finding)
    is_listless = False
    for key, instance in instances.items():
        if instance.is_gone or key not in stage.kubelet.roster:
            continue
        if faults := instance.faults:
            verdict.faults += faults
        elif not (instance.plugin and instance.is_accepted):
            verdict.is_busy = verdict.is_busy or stage.kubelet.roster[key].state != "rejected"
        elif instance.plugin.type == DEVICE and not instance.has_list:
            is_listless = True
        elif instance.is_new:
            verdict.working.append(instance.plugin)
    if stage.stand_in.problem and not stage.stand_in.is_displaced:
        verdict.faults.append(stage.stand_in.problem)
    if exits := [each for each in stage.pod.exits if each.time >= since]:
        message = f"{exits[-1].program} exited with status {exits[-1].code}"
        verdict.setbacks.append(finding("command-exited", exits[-1].program, message))

    # A service socket in the registry only annoys, provided that something else registers.
    if (
        verdict.working
        or verdict.is_busy
        or is_listless
        or any(f.rule != _STRAY for f in verdict.faults)
    ):
        verdict.faults = [each for each in verdict.faults if each.rule != _STRAY]
    if names:  # an earlier instance's dead socket does not undo its successor
        verdict.is_ok = {plugin.name for plugin in verdict.working} >= set(names)
    else:
        is_clean = not (verdict.faults or verdict.is_busy or is_listless)
        verdict.is_ok = bool(verdict.working) and is_clean
    return verdict


async def settle(
    stage: Stage,
    since: float,
    names: Collection[str] = (),
    *,
    hold: float = 0.15,
    patience: float | None = None,
    spent: float = 0,
) -> Verdict:
    """Wait until it has worked for `hold` seconds, or until it is clear that it will not."""
    give_up = time.time() + (stage.plan.patience if patience is None else patience) - spent
    verdict = Verdict()
    ok_since = trouble_since = float("inf")

    def is_decided() -> bool:
        nonlocal verdict, ok_since, trouble_since
        before, verdict, now = verdict, judge(stage, since, names), time.time()
        if verdict.is_ok:
            is_unchanged = before.is_ok and before.working == verdict.working
            ok_since = ok_since if is_unchanged else now
            return now - ok_since >= hold
        # After a restart, the old socket's death is expected; only what has failed since counts.
        troubles = verdict.setbacks if names else [*verdict.faults, *verdict.setbacks]
        troubles = [each for each in troubles if each.message != MADE_UP_REFUSAL]
        # An exit is how many plugins ask for a restart, and how a sidecar waits for its driver.
        if not stage.pod.is_crash_looping(since):
            troubles = [each for each in troubles if each.rule != "command-exited"]
        if troubles:
            trouble_since = min(trouble_since, now)
        ours = [each for each in verdict.faults if not names or each.subject in names]
        is_final = any(each.rule not in _PASSING for each in ours if each in troubles)
        is_waiting = verdict.is_busy and not troubles and patience is None
        return is_final or now - trouble_since > stage.leeway or (now > give_up and not is_waiting)

    await stage.until(is_decided, float("inf"))
    if not verdict.is_ok:
        # A refused registrar leaves a dead socket, or none: the refusal is the cause.
        causes = [each for each in verdict.faults if each.rule != "stale-socket"]
        setbacks = [each for each in verdict.setbacks if each.message != MADE_UP_REFUSAL]
        # If nothing was refused, a dead endpoint or stream is only the effect of an exit.
        if not causes or (setbacks and setbacks[0].rule == "command-exited"):
            causes = setbacks[:1]
        verdict.faults = [replace(each, severity="error") for each in causes or verdict.faults]
    return verdict
