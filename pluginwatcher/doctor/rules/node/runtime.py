"""Whether the container runtime of a node's kubelet is down."""

from collections.abc import Iterator
from typing import Literal

from pluginwatcher.doctor.evidence import Evidence
from pluginwatcher.doctor.evidence.runtime import RuntimeState, SeenRuntime
from pluginwatcher.model.rules import Finding, finding

SUBJECT = "container runtime"

LinkState = Literal["ok", "broken", "unknown"]

_FAULTS: dict[RuntimeState, str] = {
    "missing": "{socket} does not exist",
    "refused": "nothing listens on {socket}",
    "timed out": "{process} accepts no connections on {socket}",
    "suspended": "{process}, which listens on {socket}, is suspended by a signal",
    "frozen": "{process}, which listens on {socket}, is frozen",
}


def runtime_findings(evidence: Evidence) -> Iterator[Finding]:
    state, detail = runtime_link(evidence)
    if state == "broken":
        yield finding("runtime-down", SUBJECT, detail)


def runtime_link(evidence: Evidence) -> tuple[LinkState, str]:
    runtime = evidence.machine.runtime if evidence.machine else SeenRuntime()
    if runtime.state == "unknown":
        return "unknown", runtime.obstacle or "not looked at"
    process = runtime.process or "the runtime"
    if runtime.state == "listening":
        return "ok", f"{process} listens on {runtime.endpoint}"
    fault = _FAULTS[runtime.state].format(socket=runtime.endpoint, process=process)
    return "broken", f"{fault}. That is the kubelet's endpoint, by {runtime.source}"
