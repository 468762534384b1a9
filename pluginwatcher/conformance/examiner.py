"""Takes one plugin through the checks, in order, and writes the report."""

import time
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import replace
from functools import partial
from pathlib import Path

from pluginwatcher.conformance import plan as checks
from pluginwatcher.conformance import probes
from pluginwatcher.conformance.csispec import csi_spec
from pluginwatcher.conformance.lifecycles import Lifecycles, Skipped
from pluginwatcher.conformance.plan import Check, Plan
from pluginwatcher.conformance.referee import MADE_UP_REFUSAL
from pluginwatcher.conformance.result import Outcome, Report, Status
from pluginwatcher.conformance.stage import Stage
from pluginwatcher.conformance.verdict import Verdict, judge, settle
from pluginwatcher.contract import DEVICE, DRA, Deadlines, Plugin
from pluginwatcher.events import Call
from pluginwatcher.kube import offline
from pluginwatcher.report import exit_code
from pluginwatcher.rules import Finding, finding
from pluginwatcher.text import printable

Progress = Callable[[str], None]

_FIRST_CHECKS = (checks.SOCKET, checks.GET_INFO, checks.REGISTRATION, checks.DEVICES)
_NO_HANDSHAKE = "the plugin does not work, so this was not reached"
# Only the deadlines that a kubelet or a registrar really has.
_DEADLINES = {
    "GetInfo": Deadlines.get_info,
    "NotifyRegistrationStatus": Deadlines.notify,
    "NodeGetInfo": Deadlines.node_get_info,
    "GetDevicePluginOptions": Deadlines.device_call,
    "GetPluginInfo": 1,
    "NodePrepareResources": probes.DRA_DEADLINE,
}


async def examine(plan: Plan, root: Path, progress: Progress) -> Report:
    async with Stage(plan, root).playing() as stage:
        return await _Examiner(stage, progress).run()


class _Examiner:
    def __init__(self, stage: Stage, progress: Progress) -> None:
        self._stage = stage
        self._plan = stage.plan
        self._progress = progress
        self._outcomes: dict[Check, Outcome] = {}
        self._output: list[str] = []
        self._blockers: list[Finding] = []
        """Why the plugin does not work at all. --only does not hide these."""

    async def run(self) -> Report:
        stage, state = self._stage, self._stage.kubelet.state
        verdict = await self._first_registration()
        # The given Node's other drivers are none of our business, so they are all "awaited".
        snapshot = replace(state.snapshot(), awaited=None)
        node = offline.node_with(self._plan.node, snapshot, state.labels)
        working = verdict.working if verdict.is_ok else []
        played_registrar = stage.is_standing_in

        async def csi() -> list[Finding]:
            drivers = [(p, snapshot.drivers[p.name]) for p in working if p.name in snapshot.drivers]
            return [f for plugin, driver in drivers async for f in csi_spec(stage, plugin, driver)]

        async def dra() -> list[Finding]:
            return [f for p in working if p.type == DRA async for f in probes.dra_service(stage, p)]

        await self._run(checks.CSI_SPEC, csi, working)
        await self._run(checks.DRA_SERVICE, dra, working)
        lifecycles = Lifecycles(stage, working)
        for check in checks.LIFECYCLES:
            if self._plan.command:
                await self._run(check, partial(lifecycles.run, check.id), working)
            else:
                self._skip(check, "it needs the plugin's process: give the command after --")
        if working and (late := self._late_refusals(working)):
            earlier = self._outcomes.get(checks.REGISTRATION)
            self._blockers += late
            self._record(checks.REGISTRATION, [*(earlier.findings if earlier else ()), *late])
        calls = self._slowest_calls()
        if calls:
            self._record(checks.DEADLINES, _slow(calls, self._subject()))
        else:
            self._skip(checks.DEADLINES, "no call was made")
        return Report(
            tuple(self._outcomes[check] for check in checks.CHECKS if check in self._outcomes),
            tuple(map(self._presentable, working)),
            calls,
            node,
            offline.csinode_with(node, snapshot),
            tuple(self._output),
            played_registrar,
            self._plan.strict,
        )

    async def _first_registration(self) -> Verdict:
        """Makes the first four checks, which are the steps of one registration."""
        stage, started = self._stage, time.monotonic()
        self._progress("Waiting for the plugin to register")
        verdict = await self._settle_or_find_ignored()
        findings = [probes.with_hint(stage, cause) for cause in verdict.faults]
        findings += self._remarks(verdict)
        seen = list(dict.fromkeys(event.plugin for event in stage.events if event.plugin))
        paths = [event.socket for event in stage.events if event.kind == "discovered"]
        paths += [plugin.endpoint for plugin in verdict.working]
        for path in dict.fromkeys(map(stage.as_given, paths)):
            known = {each.rule for each in verdict.faults}
            findings += [f for f in probes.path_faults(stage, path) if f.rule not in known]
        for plugin in verdict.working:
            if plugin.route == "registry" and not stage.is_standing_in:
                findings += [f async for f in probes.authority(stage, plugin)]
        if not verdict.is_ok and not verdict.faults:
            findings.append(self._silence(seen))
        if not verdict.is_ok:
            self._blockers = [each for each in findings if each.severity == "error"]

        is_accepted = any(e.kind == "registered" or e.step == "notify" for e in stage.events)
        is_reached = {
            checks.SOCKET: True,
            checks.GET_INFO: bool(seen),
            checks.REGISTRATION: verdict.is_ok or is_accepted,
            checks.DEVICES: verdict.is_ok,
        }
        for check in _FIRST_CHECKS:
            own = [each for each in findings if _first_check_of(each) is check]
            if check is checks.GET_INFO and stage.is_standing_in and not own:
                self._skip(check, "we played the registrar")
            elif own or (is_reached[check] and _applies(check, seen)):
                self._record(
                    check, own, time.monotonic() - started if check is checks.SOCKET else 0
                )
            elif _applies(check, seen):
                self._skip(check, _NO_HANDSHAKE)
        return verdict

    async def _settle_or_find_ignored(self) -> Verdict:
        stage, socket = self._stage, self._plan.socket
        if socket and probes.is_hidden(probes.below_root(stage, socket) or ""):
            cause = finding("socket-ignored", socket, "a name in its path starts with a dot")
            return Verdict(faults=[cause])
        # Look early for a misplaced socket, rather than wait out the whole timeout for nothing.
        started = time.monotonic()
        await stage.until(
            lambda: stage.events or stage.pod.exits or stage.sockets(), self._plan.patience
        )
        await stage.until(lambda: stage.events or stage.pod.exits, min(0.8, self._plan.patience))
        if not stage.events and (ignored := [f async for f in probes.ignored_sockets(stage)]):
            return Verdict(faults=ignored)
        verdict = await settle(stage, 0, hold=self._plan.settle, spent=time.monotonic() - started)
        if verdict.is_ok and not stage.is_standing_in:
            return verdict
        ignored = [f async for f in probes.ignored_sockets(stage)]
        return Verdict(faults=[*verdict.faults, *ignored]) if ignored else verdict

    def _late_refusals(self, working: list[Plugin]) -> list[Finding]:
        """Of further plugins that the command brought only after its first had settled."""
        events = [each for each in self._stage.events if each.plugin]
        accepted = {
            each.plugin.name for each in events if each.plugin and each.kind == "registered"
        }
        accepted |= {plugin.name for plugin in working}
        return [
            each.finding
            for each in events
            if each.kind == "rejected" and each.finding and each.finding.message != MADE_UP_REFUSAL
            if each.plugin and each.plugin.name not in accepted
        ]

    def _remarks(self, verdict: Verdict) -> list[Finding]:
        """What a kubelet puts up with."""
        events = self._stage.events
        remarks = [event.finding for event in events if event.kind == "problem" and event.finding]
        if not verdict.is_ok:
            return remarks
        tolerated = ("not-a-registration-socket", "notify-failed")
        remarks += [each for each in verdict.setbacks if each.rule in tolerated]
        if first := next((each for each in verdict.setbacks if each.rule not in tolerated), None):
            message = f"it worked only after a failure: {first.rule}: {first.message}"
            remarks.append(finding("registered-late", self._subject(), message))
        return remarks

    def _silence(self, seen: list[Plugin]) -> Finding:
        stage, seconds = self._stage, f"{self._plan.patience:g} s"
        if any(plugin.type == DEVICE for plugin in seen) and not judge(stage, 0).is_busy:
            message = f"ListAndWatch sent no list within {seconds}"
            return finding("device-stream-failed", self._subject(), message)
        sockets = ", ".join(stage.sockets()[:5])
        message = f"nothing registered within {seconds}; " + (
            f"its sockets are {sockets}"
            if sockets
            else f"it made no socket under {stage.layout.root}"
        )
        if sockets and stage.why_no_stand_in:
            message += f"; we did not play the registrar, because {stage.why_no_stand_in}"
        return finding("nothing-appeared", self._subject(), message)

    async def _run(
        self, check: Check, make: Callable[[], Awaitable[list[Finding]]], working: list[Plugin]
    ) -> None:
        seen = [event.plugin for event in self._stage.events if event.plugin]
        if not (self._plan.selection.wants(check) and _applies(check, seen)):
            return
        if not working:
            self._skip(check, _NO_HANDSHAKE)
            return
        self._progress(check.title)
        started = time.monotonic()
        try:
            self._record(check, await make(), time.monotonic() - started)
        except Skipped as skipped:
            self._skip(check, str(skipped))

    def _record(self, check: Check, findings: list[Finding], seconds: float = 0) -> None:
        selection, as_given = self._plan.selection, self._stage.as_given
        blockers = [each for each in findings if each in self._blockers]
        unwaived = [each for each in blockers if not selection.waives(check, each.rule)]
        if blockers and not unwaived:
            self._skip(check, f"it fails with {blockers[0].rule}, which --skip leaves out")
        if not (unwaived if blockers else selection.wants(check)):
            return
        kept = tuple(
            replace(
                each,
                subject=printable(as_given(each.subject)),
                message=printable(as_given(each.message)),
            )
            for each in dict.fromkeys(findings)
            if selection.keeps(check, each.rule) or each in unwaived
        )
        is_failed = exit_code(kept, strict=self._plan.strict)
        status: Status = "failed" if is_failed else "warned" if kept else "passed"
        self._outcomes[check] = Outcome(check.id, check.title, status, kept, seconds=seconds)
        if is_failed and not self._output:
            self._output = self._stage.pod.last_output()

    def _skip(self, check: Check, reason: str) -> None:
        if self._plan.selection.wants(check):
            self._outcomes[check] = Outcome(check.id, check.title, "skipped", reason=reason)

    def _subject(self) -> str:
        names = dict.fromkeys(event.plugin.name for event in self._stage.events if event.plugin)
        plan = self._plan
        return ", ".join(names) or plan.socket or plan.csi_endpoint or plan.command[0]

    def _presentable(self, plugin: Plugin) -> Plugin:
        socket, endpoint = (
            printable(self._stage.as_given(p)) for p in (plugin.socket, plugin.endpoint)
        )
        return replace(plugin, name=printable(plugin.name), socket=socket, endpoint=endpoint)

    def _slowest_calls(self) -> tuple[Call, ...]:
        slowest: dict[str, Call] = {}
        for event in self._stage.events:
            call = event.call
            if call and call.method in _DEADLINES:
                # The stand-in's own answers say nothing about the plugin.
                is_ours = self._stage.is_standing_in and call.method in (
                    "GetInfo",
                    "NotifyRegistrationStatus",
                )
                if (
                    not is_ours
                    and call.seconds > slowest.get(call.method, replace(call, seconds=0)).seconds
                ):
                    slowest[call.method] = replace(call, deadline=_DEADLINES[call.method])
        return tuple(slowest.values())


def _applies(check: Check, plugins: list[Plugin]) -> bool:
    if check is checks.GET_INFO and plugins:
        return any(plugin.route == "registry" for plugin in plugins)
    return check.type is None or any(plugin.type == check.type for plugin in plugins)


def _first_check_of(cause: Finding) -> Check:
    """A bad reply belongs to the step whose call it answered."""
    if cause.rule.startswith("reply-") and "GetInfo" not in cause.message.replace(
        "NodeGetInfo", ""
    ):
        return checks.DEVICES if "ListAndWatch" in cause.message else checks.REGISTRATION
    return next(
        (check for check in _FIRST_CHECKS if cause.rule in check.rules), checks.REGISTRATION
    )


def _slow(calls: Iterable[Call], subject: str) -> list[Finding]:
    return [
        finding(
            "slow-call",
            subject,
            f"{call.method} took {call.seconds:.2f} s of its {call.deadline:g} s",
        )
        for call in calls
        if call.seconds > call.deadline / 2 and call.code != "DEADLINE_EXCEEDED"
    ]
