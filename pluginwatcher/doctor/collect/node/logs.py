"""Reads the ends of the plugins' logs and of the kubelet's, and keeps the lines that rules read."""

import os
import re
import shutil
import subprocess
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from functools import cached_property, lru_cache

from pluginwatcher.doctor.collect.node.files import NodeFiles
from pluginwatcher.doctor.collect.node.kubelet import FoundKubelet
from pluginwatcher.doctor.rules.node.names import mentions
from pluginwatcher.doctor.rules.refusals import telling_lines
from pluginwatcher.host import proc
from pluginwatcher.host.layout import POD_LOGS
from pluginwatcher.model import timings

CONTAINER_LOG_BYTES = 64 << 10
KUBELET_LOG_BYTES = 4 << 20

_KUBELET_FILES = (
    *("/var/log/kubelet.log", "/var/log/services/kubelet.log"),
    *("/var/log/k3s.log", "/var/log/k3s-agent.log", "/var/lib/rancher/rke2/agent/logs/kubelet.log"),
)
_SYSTEM_LOGS = ("/var/log/syslog", "/var/log/messages")
_KUBELET_TAG = re.compile(
    r" (?:kubelet|k3s|k0s|rke2|microk8s\.daemon-kubelite)[\w.-]*(?:\[\d+])?: "
)
_UNITS = ("kubelet*", "k3s*", "k0s*", "rke2*", "snap.microk8s.daemon-kubelite*")
_CRI_PREFIX = re.compile(r"^\S+ std(?:out|err) [FP] ", re.MULTILINE)

_Run = tuple[str, int, int]
"""A log's path, size and time."""


def read_pod_logs(
    files: NodeFiles, uids: Collection[str], names: frozenset[str], *, with_registrars: bool
) -> tuple[dict[str, str], dict[str, frozenset[str]]]:
    """The telling lines of each container of these pods, and which of the names each log has.

    `with_registrars` adds any container that is called a registrar and has one of the names.
    """
    lines, named = {}, {}
    for directory in files.names_in(POD_LOGS):
        pod, _, uid = directory.rpartition("_")
        is_plugin = uid in uids
        containers = (
            files.names_in(f"{POD_LOGS}/{directory}") if is_plugin or with_registrars else ()
        )
        for container in containers:
            if not (is_plugin or "regist" in container):
                continue
            runs = tuple(_last_runs(files, f"{POD_LOGS}/{directory}/{container}"))
            telling, found = _digest(runs, names)
            key = f"{pod.replace('_', '/')}/{container}"
            if telling and (is_plugin or found):
                lines[key] = telling
            if found:
                named[key] = found
    return lines, named


def _last_runs(files: NodeFiles, directory: str) -> Iterator[_Run]:
    numbers = [
        int(each[:-4]) for each in files.names_in(directory) if re.fullmatch(r"[0-9]+\.log", each)
    ]
    for number in sorted(numbers)[-2:]:
        if found := files.stat(path := f"{directory}/{number}.log"):
            yield files.locate(path), found.st_size, found.st_mtime_ns


@lru_cache(maxsize=256)  # `monitor` looks again and again at logs that have not changed
def _digest(runs: tuple[_Run, ...], names: frozenset[str]) -> tuple[str, frozenset[str]]:
    text = _CRI_PREFIX.sub("", "\n".join(_tail(path, CONTAINER_LOG_BYTES) for path, _, _ in runs))
    return telling_lines(text), frozenset(name for name in names if mentions(text, name))


class KubeletLog:
    """The end of the kubelet's log. It is costly, so it is read only once somebody asks."""

    def __init__(self, kubelet: FoundKubelet) -> None:
        self._kubelet = kubelet

    def about(self, keys: Iterable[str]) -> dict[str, str] | None:
        """The telling lines that have each of these names. None if there is no log."""
        found = {}
        for key in keys:
            if not self.lines:
                return None
            found[key] = telling_lines("\n".join(e for e in self.lines if mentions(e, key)))
        return {key: text for key, text in found.items() if text}

    @cached_property
    def lines(self) -> list[str]:
        process = self._kubelet.process
        own = [f"/proc/{process.pid}/fd/2"] if process else []
        paths = [*own, *(path for file in _KUBELET_FILES for path in self._places(file))]
        texts = (_tail(path, KUBELET_LOG_BYTES) for path in paths)
        text = next((each for each in texts if "kubelet" in each or "Register" in each), None)
        return (text or _journal(self._kubelet.files)).splitlines() or self._system_log()

    def _places(self, file: str) -> Iterable[str]:
        """On Talos the kubelet runs in a container, and its log is only in the host's /var/log."""
        kubelet = self._kubelet
        hosts = [proc.path_in(1, file)] if kubelet.process else []
        return dict.fromkeys([kubelet.locate(file), kubelet.files.locate(file), *hosts])

    def _system_log(self) -> list[str]:
        for path in (path for file in _SYSTEM_LOGS for path in self._places(file)):
            lines = _tail(path, KUBELET_LOG_BYTES).splitlines()
            if own := list(filter(_KUBELET_TAG.search, lines)):
                return own
        return []


def _tail(path: str, size: int) -> str:
    with suppress(OSError):
        if os.path.isfile(path):  # reading a pipe would steal lines from its real reader
            with open(path, "rb") as file:
                file.seek(max(os.path.getsize(path) - size, 0))
                return file.read(size).decode(errors="replace")
    return ""


def _journal(files: NodeFiles) -> str:
    """In a debug pod, the node's own journalctl is run in the node's root. Few images have one."""
    words = ["chroot", files.host_root] if files.host_root else []
    words += ["journalctl", "--boot", "--lines=20000", "--output=cat", "--no-pager", "--quiet"]
    words += [f"--unit={unit}" for unit in _UNITS]
    if shutil.which(words[0]):
        with suppress(OSError, subprocess.TimeoutExpired):
            done = subprocess.run(words, capture_output=True, timeout=timings.DOCTOR_JOURNAL)
            return done.stdout.decode(errors="replace")
    return ""
