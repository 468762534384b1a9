"""Finds the kubelets that run on this machine, also where one is built into another program."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from pluginwatcher.host import proc
from pluginwatcher.host.layout import DEFAULT_ROOT

_DISTRIBUTION = re.compile(r"(k3s|rke2|k0s|kubelite|microk8s|hyperkube)\b")
_POD_RESOURCES = re.compile(r"(/.*)/pod-resources/[^/]+")


@dataclass(frozen=True)
class RunningKubelet:
    pid: int
    root: str
    """As the kubelet sees it, in its own mount namespace."""
    node_name: str | None

    def has_root(self, directory: Path) -> bool:
        # We cannot see into another user's kubelet, but then we cannot write to its root either.
        return proc.is_same(directory, proc.path_in(self.pid, self.root))


def running_kubelets() -> Iterator[RunningKubelet]:
    explained = set()
    for pid in proc.process_ids():
        with suppress(OSError):  # it has just exited
            if kubelet := _by_program(pid):
                explained |= proc.sockets_of(pid)
                yield kubelet
    # A kubelet with an unknown program name is recognised by its pod resources socket and files.
    served = _served_roots(os.getpid()).items()
    roots = {inode: root for inode, root in served if os.path.exists(f"{root}/cpu_manager_state")}
    for inode, (pid, *_) in proc.holders(roots.keys() - explained).items():
        if not proc.locker_of(roots[inode]):  # pluginwatcher serves that socket too
            name = proc.flag(proc.command_line(pid), "hostname-override")
            yield RunningKubelet(pid, roots[inode], name)


def _served_roots(pid: int) -> dict[int, str]:
    """The root of each pod resources socket in a process's network namespace, by inode."""
    names = proc.unix_sockets([pid]).listening.items()
    return {inode: found[1] for inode, name in names if (found := _POD_RESOURCES.fullmatch(name))}


def _by_program(pid: int) -> RunningKubelet | None:
    words = proc.command_line(pid)
    # k3s overwrites its arguments with one title, such as "/usr/local/bin/k3s server".
    first, *arguments = (words[0].split() or [""]) if len(words) == 1 else words
    program = os.path.basename(first)
    if program != "kubelet":
        if not _DISTRIBUTION.match(program):
            return None
        arguments += _embedded_arguments(pid, program, arguments)
        served = _served_roots(pid)
        arguments += [f"--root-dir={served[each]}" for each in proc.sockets_of(pid) & served.keys()]
        if not (proc.flag(arguments, "root-dir") or _embeds_kubelet(program, arguments)):
            return None
    root = proc.flag(arguments, "root-dir") or DEFAULT_ROOT
    if not os.path.isabs(root):
        root = os.path.join(os.readlink(f"/proc/{pid}/cwd"), root)
    name = proc.flag(arguments, "hostname-override") or proc.flag(arguments, "node-name")
    return RunningKubelet(pid, os.path.normpath(root), name)


def _embeds_kubelet(program: str, arguments: list[str]) -> bool:
    """Whether the kubelet is built into this program. RKE2 and k0s start a separate one."""
    if program.startswith("k3s"):
        roles = {program.removeprefix("k3s-"), *arguments[:1]}
        return bool(roles & {"server", "agent"}) and "--disable-agent" not in arguments
    return program == "kubelite"


def _embedded_arguments(pid: int, program: str, arguments: list[str]) -> list[str]:
    """The kubelet's flags, from where k3s and MicroK8s keep them."""
    if file := proc.flag(arguments, "kubelet-args-file"):
        # A value may hold the snap's variables, which are the same on every machine.
        text = re.sub(r"\$\{?SNAP_COMMON\}?", "/var/snap/microk8s/common", _text(pid, file))
        return re.sub(r"""(?m)^\s*#.*|["']""", "", text).split()
    if not _embeds_kubelet(program, arguments):
        return []
    config = _text(pid, proc.flag(arguments, "config", "c") or "/etc/rancher/k3s/config.yaml")
    names = re.findall(r"""(?m)^node-name: *["']?([\w.-]+)""", config)
    passed = re.findall(r"--kubelet-arg[= ]-*(\S+)", " ".join(arguments))
    is_named = proc.flag(arguments, "node-name")
    return [f"--node-name={name}" for name in names if not is_named] + [f"--{e}" for e in passed]


def _text(pid: int, path: str) -> str:
    with suppress(OSError):
        if (file := Path(proc.path_in(pid, path))).is_file():
            return file.read_text(errors="replace")
    return ""
