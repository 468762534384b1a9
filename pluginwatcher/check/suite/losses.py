"""The findings of a plugin that does not come through a restart or an upgrade. This is pure."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from pluginwatcher.check.crashes import because_of
from pluginwatcher.check.observation import Observation
from pluginwatcher.check.readiness import Readiness
from pluginwatcher.model.node import Driver
from pluginwatcher.model.plugin import DEVICE
from pluginwatcher.model.rules import Finding, finding
from pluginwatcher.model.signals import SIGTERM
from pluginwatcher.sandbox.container import Overrun

_PID_1 = "as PID 1, a program ignores each signal that it has no handler for"


def lost(name: str, state: Readiness, rule: str, when: str) -> list[Finding]:
    """Nothing if the plugin works again. `when` says what it had to come through."""
    if state.is_ready:
        return []
    if state.awaits_device_list and not state.faults:
        what = "it registered again, but ListAndWatch sent no list"
    elif state.has_registered:
        what = "it registered again, but did not go on working"
    else:
        what = "it was not registered again"
    return [because_of(finding(rule, name, f"{when}, {what}{state.why}"), state.cause)]


def unstable_node_info(before: Readiness, after: Readiness) -> list[Finding]:
    first = {each.info.name: each.driver for each in before.working}
    changes = {
        each.info.name: _changes(first.get(each.info.name), each.driver) for each in after.working
    }
    return [finding("node-info-unstable", name, text) for name, text in changes.items() if text]


def ignored_sigterm(name: str, killed: Mapping[str, Overrun], *, is_pid_1: bool) -> Finding:
    """`killed` has each container that needed SIGKILL."""
    reasons = {
        "caught": "it has a handler for that signal, which did not end it in time",
        "ignored": "it has set that signal to be ignored",
        "default": _PID_1 if is_pid_1 else "",
    }
    parts = []
    for container, how in killed.items():
        late = f"{container} still ran {how.seconds:g} s after {how.signal}"
        late += "" if how.signal == SIGTERM else ", the STOPSIGNAL of its image"
        parts.append("; ".join(filter(None, (late, reasons[how.disposition]))))
    found = finding("sigterm-ignored", name, ". And ".join(parts))
    signals = " and ".join(dict.fromkeys(str(how.signal) for how in killed.values()))
    fix = (
        "Find what its handler waits for. A graceful stop of a gRPC server waits for open streams."
        if all(how.disposition == "caught" for how in killed.values())
        else found.fix.replace("SIGTERM", signals)
    )
    return replace(found, fix=fix)


def lost_in_overlap(
    seen: Observation, overlap: Readiness, state: Readiness, deleted: Sequence[str]
) -> Finding:
    """`overlap` is the state while both pods ran, and `deleted` the new one's sockets that went."""
    if deleted:
        message = f"as it stopped, the old instance deleted its successor's {', '.join(deleted)}"
        return finding("upgrade-loses-socket", seen.name, message)
    has_devices = any(each.type == DEVICE for each in seen.plugins)
    if not overlap.is_ready:
        message = f"the kubelet refused the new instance, and did not take it later{overlap.why}"
    elif has_devices:
        message = (
            "when the old instance stopped, the kubelet closed the new one's stream: "
            "allocatable fell to 0, and stayed there"
        )
    else:
        message = f"when the old instance stopped, the kubelet dropped the new one{state.why}"
    rule = "upgrade-loses-devices" if has_devices else "upgrade-loses-socket"
    return finding(rule, seen.name, message)


def _changes(first: Driver | None, second: Driver | None) -> str:
    if not (first and second):
        return ""
    pairs = {
        "node_id": (first.node_id, second.node_id),
        "max_volumes_per_node": (first.max_volumes, second.max_volumes),
        "topology": (first.topology, second.topology),
    }
    return "; ".join(f"{name} was {a!r}, then {b!r}" for name, (a, b) in pairs.items() if a != b)
