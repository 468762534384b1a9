"""Describes the state of a test's node, for a wait or a test that has failed."""

import os

from pluginwatcher.host.sockets import knock
from pluginwatcher.model.rules import pointer
from pluginwatcher.model.text import at_line_start, printable
from pluginwatcher.testing.node import FixtureNode


def describe_node(node: FixtureNode) -> str:
    sandbox = node.sandbox
    kubelet, layout = sandbox.kubelet, sandbox.layout
    causes = [event.finding for event in sandbox.events if event.finding]
    causes += filter(None, [node.stand_in.problem])
    lines = [
        f"{at_line_start(cause.subject)}: {cause} More: {pointer(cause.rule)}"
        for cause in list(dict.fromkeys(causes))[-5:]
    ]
    states = {each.socket: f"{each.state} {each.name or ''}" for each in kubelet.instances}
    sockets = sandbox.sockets()
    lines.append("Sockets:" if sockets else f"No plugin has a socket under {layout.root}.")
    lines += [
        f"    {path}: {knock(layout.locate(path)).reach}, {states.get(path, 'not watched')}"
        for path in sockets
    ]
    counts = kubelet.state.resources.items()
    lines += [f"{name}: capacity {r.capacity}, allocatable {r.allocatable}" for name, r in counts]
    lines += [f"Denied: {each}. {each.advice}" for each in sandbox.api.denials.standing[-5:]]
    lines += [f"The API server refused {each}" for each in sandbox.api.refused[-3:]]
    lines += [f"The API server could not serve {each}" for each in sandbox.api.unserved[-3:]]
    return "\n".join([*map(printable, lines), *_outputs(node)])


def timeline(node: FixtureNode) -> str:
    events = list(node.sandbox.events)
    lines = [f"{event.time - events[0].time:8.3f} s  {event}" for event in events[-200:]]
    return "\n".join([*lines, *_outputs(node)])


def _outputs(node: FixtureNode) -> list[str]:
    lines = []
    for process in node.processes:
        state = "running" if process.returncode is None else f"exited with {process.returncode}"
        lines.append(f"output of {printable(process.args[0])} ({state}):")
        program = printable(os.path.basename(process.args[0]))
        lines += [f"    [{program}] {line}" for line in process.last_lines()]
    for pod in node.applied_pods:
        lines.append(f"output of the pod {printable(pod.spec.name)}:")
        lines += [f"    {each.reason}: {each.message}" for each in pod.events]
        lines += [f"    [{printable(e.container)}] exited with {e.code}" for e in pod.exits[-3:]]
        lines += [f"    {line}" for line in pod.last_output()]
    return lines
