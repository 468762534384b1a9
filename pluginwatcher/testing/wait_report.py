"""Describes the state of a test's node, for the message of a wait that has failed."""

import os
from collections.abc import Iterable

from pluginwatcher.host.sockets import knock
from pluginwatcher.model.rules import pointer
from pluginwatcher.model.text import at_line_start, printable
from pluginwatcher.sandbox.pod import Pod
from pluginwatcher.sandbox.registrar import StandIn
from pluginwatcher.sandbox.sandbox import Sandbox
from pluginwatcher.testing.process import PluginProcess


def describe_node(
    sandbox: Sandbox, stand_in: StandIn, processes: Iterable[PluginProcess], pods: Iterable[Pod]
) -> str:
    kubelet, layout = sandbox.kubelet, sandbox.layout
    causes = [event.finding for event in sandbox.events if event.finding]
    causes += filter(None, [stand_in.problem])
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
    return "\n".join([*map(printable, lines), *outputs(processes, pods)])


def outputs(processes: Iterable[PluginProcess], pods: Iterable[Pod]) -> list[str]:
    lines = []
    for process in processes:
        state = "running" if process.returncode is None else f"exited with {process.returncode}"
        lines.append(f"output of {printable(process.args[0])} ({state}):")
        program = printable(os.path.basename(process.args[0]))
        lines += [f"    [{program}] {line}" for line in process.last_lines()]
    for pod in pods:
        lines.append(f"output of the pod {printable(pod.spec.name)}:")
        lines += [f"    {each.reason}: {each.message}" for each in pod.events]
        lines += [f"    [{printable(e.container)}] exited with {e.code}" for e in pod.exits[-3:]]
        lines += [f"    {line}" for line in pod.last_output()]
    return lines
