"""Each call's time, against the deadline that a kubelet or a registrar really gives it."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from pluginwatcher.conformance.probes import DRA_DEADLINE
from pluginwatcher.conformance.stage import Stage
from pluginwatcher.contract import Deadlines
from pluginwatcher.events import Call
from pluginwatcher.harness import registrar
from pluginwatcher.rules import Finding, finding

_OF_REGISTRAR = {"GetInfo": Deadlines.get_info, "NotifyRegistrationStatus": Deadlines.notify}
_OF_SERVICE = {
    "NodeGetInfo": Deadlines.node_get_info,
    "GetDevicePluginOptions": Deadlines.device_call,
    "GetPluginInfo": registrar.DEADLINE,
    "NodePrepareResources": DRA_DEADLINE,
}


def slowest_calls(stage: Stage) -> tuple[Call, ...]:
    # The stand-in's own answers say nothing about the plugin.
    deadlines = _OF_SERVICE if stage.is_standing_in else _OF_SERVICE | _OF_REGISTRAR
    slowest: dict[str, Call] = {}
    for call in (event.call for event in stage.events):
        if call and call.method in deadlines:
            worst = max(slowest.get(call.method, call), call, key=lambda each: each.seconds)
            slowest[call.method] = replace(worst, deadline=deadlines[call.method])
    return tuple(slowest.values())


def slow_calls(calls: Iterable[Call], subject: str) -> Iterator[Finding]:
    for call in calls:
        if call.seconds > call.deadline / 2 and call.code != "DEADLINE_EXCEEDED":
            message = f"{call.method} took {call.seconds:.2f} s of its {call.deadline:g} s"
            yield finding("slow-call", subject, message)
