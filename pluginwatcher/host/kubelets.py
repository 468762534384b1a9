"""Finds the kubelets that run on this machine, also where one is built into another program."""

import glob
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from pluginwatcher.host import links, proc
from pluginwatcher.host.layout import DEFAULT_ROOT

_DISTRIBUTION = re.compile(r"(k3s|rke2|k0s|kubelite|microk8s|hyperkube)\b")
_POD_RESOURCES = re.compile(r"(/.*)/pod-resources/[^/]+")
_K3S_DATA = "/var/lib/rancher/k3s"
_K3S_PROGRAM = re.compile(r"(/.*)/data/[^/]+/bin/k3s")
_LONGEST_SETTINGS = 1 << 20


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


def kubelet_arguments(pid: int) -> list[str]:
    """The flags of the kubelet in this process, as far as we can see them."""
    program, arguments = _command(pid)
    if not _DISTRIBUTION.match(program):
        return arguments
    embedded = _embedded_arguments(pid, program, arguments)
    # The flags of k3s are not the kubelet's, though both have a --config.
    return embedded if program.startswith("k3s") else arguments + embedded


def _command(pid: int) -> tuple[str, list[str]]:
    words = proc.command_line(pid)
    # k3s overwrites its arguments with one title, such as "/usr/local/bin/k3s server".
    first, *arguments = (words[0].split() or [""]) if len(words) == 1 else words
    return os.path.basename(first), arguments


def _by_program(pid: int) -> RunningKubelet | None:
    program, arguments = _command(pid)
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
    return _k3s_arguments(pid, arguments)


def _k3s_arguments(pid: int, arguments: list[str]) -> list[str]:
    """k3s erases its arguments, so the files that it writes at each start are the best evidence."""
    path = proc.flag(arguments, "config", "c") or "/etc/rancher/k3s/config.yaml"
    drop_ins = sorted(glob.glob("*.y*ml", root_dir=proc.path_in(pid, f"{path}.d")))
    config = "\n".join(_text(pid, each) for each in (path, *(f"{path}.d/{e}" for e in drop_ins)))

    def setting(name: str) -> str | None:
        values = re.findall(rf"""(?m)^["']?{name}["']?: *["']?([^\s"']+)""", config)
        return proc.flag(arguments, name) or (values[-1] if values else None)

    # k3s unpacks itself into its data directory, and runs from there.
    unpacked = _K3S_PROGRAM.match(links.read_link(f"/proc/{pid}/exe") or "")
    agent = f"{unpacked[1] if unpacked else setting('data-dir') or _K3S_DATA}/agent"
    endpoints = re.findall(r"(?m)^runtime-endpoint: *(\S+)", _text(pid, f"{agent}/etc/crictl.yaml"))
    flags = [f"container-runtime-endpoint={each}" for each in endpoints]
    flags += re.findall(r"""(?m)^[^#\n]*?\b(container-runtime-endpoint=[^\s"',\]]+)""", config)
    if name := _node_of(_text(pid, f"{agent}/client-kubelet.crt")) or setting("node-name"):
        flags.append(f"hostname-override={name}")
    flags += re.findall(r"--kubelet-arg[= ]-*(\S+)", " ".join(arguments))
    return [f"--{each}" for each in flags]


def _node_of(pem: str) -> str | None:
    """The node to which a kubelet's client certificate was issued."""
    if not pem:
        return None
    from cryptography import x509

    try:
        subject = x509.load_pem_x509_certificate(pem.encode()).subject
    except ValueError:
        return None
    users = (str(each.value) for each in subject.get_attributes_for_oid(x509.NameOID.COMMON_NAME))
    return next((e.removeprefix("system:node:") for e in users if "system:node:" in e), None)


def read_settings(path: str) -> str | None:
    """A small file of settings, or None if we cannot read it."""
    with suppress(OSError, ValueError):
        if os.path.isfile(path):
            with open(path, errors="replace") as file:
                return file.read(_LONGEST_SETTINGS)
    return None


def _text(pid: int, path: str) -> str:
    return read_settings(proc.path_in(pid, path)) or ""
