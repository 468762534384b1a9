"""Compares each call's time with the deadline that a kubelet or a registrar gives it."""

from collections.abc import Iterable

from pluginwatcher.check.scenario import Skipped, check
from pluginwatcher.check.session import Session
from pluginwatcher.model.events import Call
from pluginwatcher.model.rules import Finding, finding


@check("deadlines", "Calls are well within their deadlines", "slow-call", "register")
async def deadlines(session: Session) -> list[Finding]:
    if not (calls := session.timed_calls()):
        raise Skipped("the plugin itself has answered no call", "not reached")
    return slow_calls(session.observe().name, calls)


def slow_calls(name: str, calls: Iterable[Call]) -> list[Finding]:
    """A call that has missed its deadline is left out, since another rule covers that."""
    slow = (c for c in calls if c.seconds > c.deadline / 2 and c.code != "DEADLINE_EXCEEDED")
    return [finding("slow-call", name, _lateness(call)) for call in slow]


def stalled_options(name: str, calls: Iterable[Call]) -> list[Finding]:
    """A registration that has succeeded only because a kubelet sets this call no deadline."""
    options = (each for each in calls if each.method == "GetDevicePluginOptions")
    return slow_calls(name, (each for each in options if each.seconds > each.deadline))


def _lateness(call: Call) -> str:
    took = f"{call.method} took {call.seconds:.2f} s"
    if call.method == "GetDevicePluginOptions":
        return f"{took}; a kubelet sets it no deadline, but has none of the devices meanwhile"
    if call.method in ("GetPreferredAllocation", "Allocate"):
        return f"{took}; a kubelet sets it no deadline, but admits no other pod meanwhile"
    return f"{took} of its {call.deadline:g} s"
