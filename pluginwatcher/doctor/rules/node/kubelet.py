"""Whether a kubelet is up in the root, and listens on kubelet.sock."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from pluginwatcher.doctor.evidence.machine import Machine, SeenProcess
from pluginwatcher.model.rules import Finding, finding

SUBJECT = "kubelet"


@dataclass(frozen=True)
class KubeletStatus:
    state: Literal["running", "pluginwatcher", "down", "unknown"]
    evidence: str

    @property
    def is_up(self) -> bool:
        return self.state in ("running", "pluginwatcher")


def kubelet_status(machine: Machine) -> KubeletStatus:
    seen = machine.kubelet
    if seen.is_pluginwatcher:
        return KubeletStatus("pluginwatcher", "pluginwatcher watches this root")
    if seen.process and seen.process.state == "suspended":
        return KubeletStatus("down", f"{seen.process} is suspended by a signal")
    if seen.process:
        return KubeletStatus("running", f"{seen.process} runs")

    # The kubelet's sockets show whether it runs, even if we cannot see its process.
    own = f"{seen.root}/pod-resources/kubelet.sock"
    if seen.pod_resources == "listening":
        return KubeletStatus("running", f"the kubelet listens on {own}")
    if seen.pod_resources == "refused":
        return KubeletStatus("down", f"no kubelet with this root was found, and {own} is dead")
    # Kubelets of every root keep kubelet.sock in one place, so it may be another's.
    is_other_kubelets = any(e.pid == seen.socket.pid and e.is_in_view for e in seen.others)
    if seen.socket.is_live and not is_other_kubelets:
        return KubeletStatus("running", f"the kubelet listens on {seen.socket.path}")
    if not (machine.sees_every_process or is_other_kubelets):
        evidence = "no kubelet with this root was found, but not every process is visible"
        return KubeletStatus("unknown", evidence)
    others = "".join(f"; pid {each.pid} has {each.root}" for each in seen.others)
    return KubeletStatus("down", f"no kubelet has the root {seen.root}{others}")


def kubelet_findings(machine: Machine) -> Iterator[Finding]:
    seen, status = machine.kubelet, kubelet_status(machine)
    if status.state == "down":
        yield finding("kubelet-down", SUBJECT, status.evidence)
        return
    if status.state == "unknown":
        yield finding("unknown", SUBJECT, f"{status.evidence}: run as root, on the host")

    socket, process = seen.socket, seen.process
    # pluginwatcher may have been given another directory, and a container may lack this one.
    is_visible = seen.has_device_directory or (process and seen.is_in_view)
    if socket.reach in ("refused", "timed out"):
        fault = "nothing accepts connections on this socket"
    elif socket.reach == "missing" and status.state == "running" and is_visible:
        fault = "this socket does not exist"
    elif process and socket.pid not in (0, process.pid, *(each.pid for each in seen.others)):
        holders = (each for each in machine.processes if each.pid == socket.pid)
        fault = f"{next(holders, SeenProcess(0))} listens on this socket, and not the kubelet"
    else:
        return
    yield finding("kubelet-socket-dead", socket.path, f"{fault}, so no device plugin can register")
