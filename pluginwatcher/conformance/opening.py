"""The first four checks, which are the steps of the plugin's first registration."""

import time

from pluginwatcher.conformance import probes
from pluginwatcher.conformance.plan import DEVICES, GET_INFO, REGISTRATION, SOCKET, Check
from pluginwatcher.conformance.referee import MADE_UP_REFUSAL
from pluginwatcher.conformance.scoreboard import NOT_REACHED, Scoreboard
from pluginwatcher.conformance.stage import Stage
from pluginwatcher.conformance.verdict import Verdict, judge, settle
from pluginwatcher.contract import DEVICE, Plugin
from pluginwatcher.rules import Finding, finding

_STEPS = (SOCKET, GET_INFO, REGISTRATION, DEVICES)


async def check_opening(stage: Stage, board: Scoreboard) -> Verdict:
    started = time.monotonic()
    verdict = await _settle_or_find_ignored(stage)
    findings = await _findings(stage, verdict)
    if not verdict.is_ok:
        board.blockers = [each for each in findings if each.severity == "error"]

    seen = stage.seen
    is_accepted = any(e.kind == "registered" or e.step == "notify" for e in stage.events)
    is_reached = {
        SOCKET: True,
        GET_INFO: bool(seen),
        REGISTRATION: verdict.is_ok or is_accepted,
        DEVICES: verdict.is_ok,
    }
    for check in _STEPS:
        own = [each for each in findings if _step_of(each) is check]
        if check is GET_INFO and stage.is_standing_in and not own:
            board.skip(check, "we played the registrar")
        elif own or (is_reached[check] and check.applies_to(seen)):
            board.record(check, own, time.monotonic() - started if check is SOCKET else 0)
        elif check.applies_to(seen):
            board.skip(check, NOT_REACHED)
    return verdict


def check_latecomers(stage: Stage, board: Scoreboard, working: list[Plugin]) -> None:
    """Add the refusals of plugins that the command brought only after its first had settled."""
    accepted = {e.plugin.name for e in stage.events if e.plugin and e.kind == "registered"}
    accepted |= {plugin.name for plugin in working}
    refusals = [
        each.finding
        for each in stage.events
        if each.kind == "rejected" and each.finding and each.finding.message != MADE_UP_REFUSAL
        if each.plugin and each.plugin.name not in accepted
    ]
    if refusals:
        board.blockers += refusals
        board.record(REGISTRATION, [*board.findings_of(REGISTRATION), *refusals])


async def _settle_or_find_ignored(stage: Stage) -> Verdict:
    plan = stage.plan
    if plan.socket and probes.is_hidden(probes.below_root(stage, plan.socket) or ""):
        cause = finding("socket-ignored", plan.socket, "a name in its path starts with a dot")
        return Verdict(faults=[cause])
    # Look early for a misplaced socket, rather than wait out the whole timeout for nothing.
    started = time.monotonic()
    await stage.until(lambda: stage.events or stage.pod.exits or stage.sockets(), plan.patience)
    await stage.until(lambda: stage.events or stage.pod.exits, min(0.8, plan.patience))
    if not stage.events and (ignored := [f async for f in probes.ignored_sockets(stage)]):
        return Verdict(faults=ignored)
    verdict = await settle(stage, 0, hold=plan.settle, spent=time.monotonic() - started)
    if verdict.is_ok and not stage.is_standing_in:
        return verdict
    ignored = [f async for f in probes.ignored_sockets(stage)]
    return Verdict(faults=[*verdict.faults, *ignored]) if ignored else verdict


async def _findings(stage: Stage, verdict: Verdict) -> list[Finding]:
    findings = [probes.with_hint(stage, cause) for cause in verdict.faults]
    findings += _remarks(stage, verdict)
    paths = [event.socket for event in stage.events if event.kind == "discovered"]
    paths += [plugin.endpoint for plugin in verdict.working]
    known = {each.rule for each in verdict.faults}
    for path in dict.fromkeys(map(stage.as_given, paths)):
        findings += [f for f in probes.path_faults(stage, path) if f.rule not in known]
    for plugin in verdict.working:
        if plugin.route == "registry" and not stage.is_standing_in:
            findings += [f async for f in probes.authority(stage, plugin)]
    if not verdict.is_ok and not verdict.faults:
        findings.append(_silence(stage))
    return findings


def _remarks(stage: Stage, verdict: Verdict) -> list[Finding]:
    """What a kubelet puts up with."""
    remarks = [event.finding for event in stage.events if event.kind == "problem" and event.finding]
    if not verdict.is_ok:
        return remarks
    tolerated = ("not-a-registration-socket", "notify-failed")
    remarks += [each for each in verdict.setbacks if each.rule in tolerated]
    if first := next((each for each in verdict.setbacks if each.rule not in tolerated), None):
        message = f"it worked only after a failure: {first.rule}: {first.message}"
        remarks.append(finding("registered-late", stage.subject, message))
    return remarks


def _silence(stage: Stage) -> Finding:
    seconds = f"{stage.plan.patience:g} s"
    if any(plugin.type == DEVICE for plugin in stage.seen) and not judge(stage, 0).is_busy:
        message = f"ListAndWatch sent no list within {seconds}"
        return finding("device-stream-failed", stage.subject, message)
    sockets = ", ".join(stage.sockets()[:5])
    message = f"nothing registered within {seconds}; " + (
        f"its sockets are {sockets}" if sockets else f"it made no socket under {stage.layout.root}"
    )
    if sockets and stage.why_no_stand_in:
        message += f"; we did not play the registrar, because {stage.why_no_stand_in}"
    return finding("nothing-appeared", stage.subject, message)


def _step_of(cause: Finding) -> Check:
    """A bad reply belongs to the step whose call it answered."""
    is_of_get_info = "GetInfo" in cause.message.replace("NodeGetInfo", "")
    if cause.rule.startswith("reply-") and not is_of_get_info:
        return DEVICES if "ListAndWatch" in cause.message else REGISTRATION
    return next((check for check in _STEPS if cause.rule in check.rules), REGISTRATION)
