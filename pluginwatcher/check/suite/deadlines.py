"""Each call's time, against the deadline that a kubelet or a registrar really gives it."""

from collections.abc import Iterable
from dataclasses import replace

from pluginwatcher.check.scenario import Skipped, check
from pluginwatcher.check.session import Run
from pluginwatcher.model import timings
from pluginwatcher.model.events import Call
from pluginwatcher.model.rules import Finding, finding
from pluginwatcher.model.timings import Deadlines

_OF_REGISTRAR = {"GetInfo": Deadlines.get_info, "NotifyRegistrationStatus": Deadlines.notify}
_UNLIMITED = ("GetPreferredAllocation", "Allocate")
_OF_SERVICE = {
    "NodeGetInfo": Deadlines.node_get_info,
    "GetDevicePluginOptions": Deadlines.device_call,
    **dict.fromkeys(_UNLIMITED, Deadlines.device_call),
    "PreStartContainer": Deadlines.device_call,
    "GetPluginInfo": timings.GET_PLUGIN_INFO,
    "NodePrepareResources": timings.DRA_CALL,
    "NodeUnprepareResources": timings.DRA_CALL,
}


@check("deadlines", "Calls are well within their deadlines", "slow-call", "first run")
async def deadlines(run: Run) -> list[Finding]:
    if not (calls := slowest_calls(run)):
        raise Skipped("no call was made")
    slow = (c for c in calls if c.seconds > c.deadline / 2 and c.code != "DEADLINE_EXCEEDED")
    return [finding("slow-call", run.name, _lateness(call)) for call in slow]


def stalls(run: Run) -> list[Finding]:
    """A registration that took longer than our deadline, and lived only as a kubelet has none."""
    calls = (call for call in slowest_calls(run) if call.method == "GetDevicePluginOptions")
    return [finding("slow-call", run.name, _lateness(c)) for c in calls if c.seconds > c.deadline]


def slowest_calls(run: Run) -> tuple[Call, ...]:
    """The slowest call of each method in one run."""
    # A stand-in's own answers say nothing about the plugin.
    has_stand_in = run.stand_in.is_playing or run.subject.plays_stock_registrar
    limits = _OF_SERVICE if has_stand_in else _OF_SERVICE | _OF_REGISTRAR
    made = [call for instance in run.instances for call in instance.calls.values()]
    calls = (call for call in [*made, *run.stand_in.calls, *run.calls] if call.method in limits)
    return slowest(replace(call, deadline=limits[call.method]) for call in calls)


def slowest(calls: Iterable[Call]) -> tuple[Call, ...]:
    worst: dict[str, Call] = {}
    for call in calls:
        worst[call.method] = max(worst.get(call.method, call), call, key=lambda each: each.seconds)
    return tuple(worst.values())


def _lateness(call: Call) -> str:
    took = f"{call.method} took {call.seconds:.2f} s"
    if call.method == "GetDevicePluginOptions":
        return f"{took}; a kubelet sets it no deadline, but has none of the devices meanwhile"
    if call.method in _UNLIMITED:
        return f"{took}; a kubelet sets it no deadline, but admits no other pod meanwhile"
    return f"{took} of its {call.deadline:g} s"
