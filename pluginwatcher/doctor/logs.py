"""Searches the containers' logs and the kubelet's for a refusal, and quotes it in the finding."""

import glob
import os
import re
import shutil
import subprocess
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from pluginwatcher.doctor.chain import PluginChain
from pluginwatcher.doctor.cluster import NodeObjects
from pluginwatcher.doctor.kubelet import KubeletStatus
from pluginwatcher.doctor.pods import crash_loops, name_of, uid_on_node
from pluginwatcher.doctor.refusals import find_refusal
from pluginwatcher.model import timings
from pluginwatcher.model.rules import Finding
from pluginwatcher.model.text import printable, quote

POD_LOGS = Path("/var/log/pods")
CONTAINER_LOGS = Path("/var/log/containers")
CONTAINER_LOG_BYTES = 64 << 10
KUBELET_LOG_BYTES = 4 << 20

_KUBELET_FILES = (
    *("/var/log/kubelet.log", "/var/log/k3s.log", "/var/log/k3s-agent.log"),
    "/var/lib/rancher/rke2/agent/logs/kubelet.log",
)
_UNITS = ("kubelet*", "k3s*", "k0s*", "rke2*", "snap.microk8s.daemon-kubelite*")
_CRI_PREFIX = re.compile(r"^\S+ std(?:out|err) [FP] ", re.MULTILINE)
_UNREGISTERED = ("not-published", "not-registered", "no-devices", "crash-looping")


def mentions(text: str, name: str) -> bool:
    """Whether the text has this whole name. "second.a.io" does not mention "a.io"."""
    return bool(re.search(rf"(?<![\w.-]){re.escape(name)}(?:-reg\.sock|(?![\w-]|\.\w))", text))


class LogSearch:
    def __init__(
        self, kubelet: KubeletStatus, cluster: NodeObjects, chains: list[PluginChain]
    ) -> None:
        self._kubelet, self._chains = kubelet, chains
        self._pods = {name_of(pod): pod for pod in cluster.pods or ()}

    def explained(self, findings: list[Finding]) -> list[Finding]:
        findings = [self._explain(e) if e.rule in _UNREGISTERED else e for e in findings]
        # A refused registrar leaves a dead socket, and the usual fix for one would not help.
        fixes = {
            chain.socket.path: each.fix
            for each in findings
            for chain in self._chains
            if each.rule == "not-published" and chain.socket and chain.name == each.subject
        }
        return [
            replace(each, fix=fixes.get(each.subject, each.fix))
            if each.rule == "stale-socket"
            else each
            for each in findings
        ]

    def _explain(self, found: Finding) -> Finding:
        chain = next((each for each in self._chains if found.subject in each.subjects), None)
        if not chain:
            return found
        refusals = ((find_refusal(text), where) for where, text in self._logs_about(chain))
        unexplained = None
        for refusal, where in refusals:
            if refusal and found.rule == "not-published":  # only a node plugin can be refused
                found = replace(found, severity="error")
            if refusal and refusal.rule:
                return refusal.explain(found, printable(where), chain.type)
            unexplained = unexplained or (
                refusal and refusal.explain(found, printable(where), chain.type)
            )
        if unexplained:
            return unexplained
        if found.rule == "crash-looping":
            return replace(found, message=found.message + self._last_line(found.subject))
        owner = f". Its pod is {chain.pod}" if chain.pod else ""
        return replace(found, message=found.message + printable(owner))

    def _last_line(self, pod: str) -> str:
        loop = next(crash_loops(self._pods[pod]), None)
        own = [text for path, text in self._of_pod(pod) if loop and path.name == loop.container]
        lines = "\n".join([*own, loop.message if loop else ""]).strip().splitlines()
        return f". Its last line is {quote(lines[-1])}" if lines else ""

    def _logs_about(self, chain: PluginChain) -> Iterator[tuple[str, str]]:
        """Each log that may hold the plugin's refusal, with the most reliable first."""
        if chain.pod:
            for path, text in self._of_pod(chain.pod):
                yield f"The log of {chain.pod}, container {path.name},", text
            for loop in crash_loops(self._pods.get(chain.pod, {})):
                yield f"The termination message of {loop.container}", loop.message
        elif chain.name:
            likely = [path for pod in self._pods for path in self._containers(pod)]
            for path in dict.fromkeys([*likely, *POD_LOGS.glob("*/*regist*")]):
                if mentions(text := _container_log(path), chain.name):
                    pod = "/".join(path.parent.name.split("_")[:2])
                    yield f"The log of {pod}, container {path.name},", text
        # The kubelet's log names the socket in every refusal, except in its reply to Register.
        file = os.path.basename(chain.socket.path) if chain.socket else f"{chain.name}-reg.sock"
        keys = [file, chain.name if chain.route == "kubelet.sock" else None]
        lines = [
            line
            for line in self._of_kubelet
            if any(key and key in line and mentions(line, key) for key in keys)
        ]
        yield "The kubelet's log", "\n".join(lines)

    def _containers(self, pod: str) -> list[Path]:
        """The log directories of the pod's containers, but not those of an older pod of
        that name.
        """
        stem = glob.escape(pod.replace("/", "_"))
        uid = uid_on_node(self._pods.get(pod, {}))
        return sorted(POD_LOGS.glob(f"{stem}_{glob.escape(uid) if uid else '*'}/*"))

    def _of_pod(self, pod: str) -> list[tuple[Path, str]]:
        return [(path, _container_log(path)) for path in self._containers(pod)]

    @cached_property
    def _of_kubelet(self) -> list[str]:
        if self._kubelet.state != "running":
            return []
        process = self._kubelet.process
        own = [f"/proc/{process.pid}/fd/2"] if process else []
        paths = [*own, *map(self._kubelet.locate, _KUBELET_FILES)]
        texts = (_tail(Path(path), KUBELET_LOG_BYTES) for path in paths)
        text = next((each for each in texts if "kubelet" in each or "Register" in each), None)
        return (text or _journal()).splitlines()


def _container_log(directory: Path) -> str:
    """The end of the log of each of a container's last two runs."""
    runs = [path for path in directory.glob("*.log") if path.stem.isdecimal()]
    last = sorted(runs, key=lambda path: int(path.stem))[-2:]
    return _CRI_PREFIX.sub("", "\n".join(_tail(path, CONTAINER_LOG_BYTES) for path in last))


def _tail(path: Path, size: int) -> str:
    with suppress(OSError):
        if path.is_file():  # reading a pipe would steal lines from its real reader
            with path.open("rb") as file:
                file.seek(max(path.stat().st_size - size, 0))
                return file.read(size).decode(errors="replace")
    return ""


def _journal() -> str:
    if program := shutil.which("journalctl"):
        words = [program, "--boot", "--lines=20000", "--output=cat", "--no-pager"]
        words += [f"--unit={unit}" for unit in _UNITS]
        with suppress(OSError, subprocess.TimeoutExpired):
            done = subprocess.run(words, capture_output=True, timeout=timings.DOCTOR_JOURNAL)
            return done.stdout.decode(errors="replace")
    return ""
