"""Finds the container runtime's socket in the kubelet's own settings, connects to it and closes.

It never tries the usual sockets, since a machine may have a runtime that no kubelet uses.
"""

import os
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial

from pluginwatcher.doctor.evidence.runtime import SeenRuntime
from pluginwatcher.doctor.evidence.secrets import masked
from pluginwatcher.host import proc
from pluginwatcher.host.kubelets import kubelet_arguments, read_settings
from pluginwatcher.host.sockets import knock

_FLAG = "container-runtime-endpoint"
_DEFAULT = "unix:///run/containerd/containerd.sock"
# The file is YAML or JSON, in which no other field has this name.
_FIELD = re.compile(r"""(?m)^[^#\n]*?\bcontainerRuntimeEndpoint["']?\s*:\s*["']?([^\s"',}]*)""")
_CLOCK_SLACK = 1.0

Locate = Callable[[str], str]


@dataclass(frozen=True)
class Endpoint:
    url: str
    source: str


class UnknownEndpointError(Exception):
    """We cannot tell which endpoint the kubelet uses. The message says why."""


def read_runtime(kubelet_pid: int | None, locate: Locate, kubelet_root: str = "") -> SeenRuntime:
    """`locate` turns a path of the node into ours. `kubelet_root` is as the node spells it."""
    is_kubelets_view = False
    if kubelet_pid and os.path.isdir(f"/proc/{kubelet_pid}/root/"):
        is_kubelets_view, locate = True, partial(proc.path_in, kubelet_pid)
    try:
        if kubelet_pid:
            endpoint = endpoint_of_process(kubelet_pid, locate)
        else:
            endpoint = _endpoint_by_kubeadm(kubelet_root, locate)
    except UnknownEndpointError as error:
        return SeenRuntime(obstacle=masked(str(error)))
    path = endpoint.url.removeprefix("unix://")
    if not path.startswith("/"):
        return SeenRuntime(obstacle=masked(f"the endpoint {endpoint.url} is not a socket's path"))

    seen = SeenRuntime(endpoint=masked(path), source=masked(endpoint.source))
    answer = knock(locate(path))
    if answer.reach == "denied" or answer.reach == "no descriptors":
        return replace(seen, obstacle=f"cannot connect to {seen.endpoint}: {answer.reach}")
    # In a container of ours, a path may be missing only because it is not mounted.
    is_in_view = is_kubelets_view or os.path.isdir(locate(os.path.dirname(path)))
    if answer.reach == "missing" and not is_in_view:
        return replace(seen, obstacle=f"cannot see the directory of {seen.endpoint}")
    seen = replace(seen, state=answer.reach)
    if answer.pid and proc.program(answer.pid):
        seen = replace(seen, process=masked(proc.describe(answer.pid)))
        if proc.is_suspended(answer.pid):
            return replace(seen, state="suspended")
        if proc.is_frozen(answer.pid):
            return replace(seen, state="frozen")
    return seen


def endpoint_of_process(pid: int, locate: Locate) -> Endpoint:
    """As in the kubelet, the flag wins over the drop-ins, and those over the file of --config."""
    arguments = kubelet_arguments(pid)
    if url := proc.flag(arguments, _FLAG):
        return Endpoint(url, f"its --{_FLAG}")
    started = proc.start_time(pid)
    for file in reversed(list(_config_files(pid, arguments, locate))):
        if (text := read_settings(locate(file))) is None:
            raise UnknownEndpointError(f"cannot read {file}, which may name the runtime's socket")
        if started and _modified(locate(file)) > started + _CLOCK_SLACK:
            raise UnknownEndpointError(f"{file} has changed since the kubelet read it")
        if url := _field_in(text):
            return Endpoint(url, file)
    # Without any of these, the kubelet was given its settings in a way that we cannot see.
    if not proc.flag(arguments, "config", "config-dir", "kubeconfig"):
        raise UnknownEndpointError(
            "cannot see the kubelet's settings, which name the runtime's socket"
        )
    return Endpoint(_DEFAULT, "default")


def _config_files(pid: int, arguments: list[str], locate: Locate) -> Iterator[str]:
    """The kubelet's configuration files, in the order in which it merges them."""
    if file := proc.flag(arguments, "config"):
        yield _absolute(pid, file)
    if directory := proc.flag(arguments, "config-dir"):
        yield from _drop_ins(_absolute(pid, directory), locate)


def _absolute(pid: int, path: str) -> str:
    try:
        return path if os.path.isabs(path) else f"{os.readlink(f'/proc/{pid}/cwd')}/{path}"
    except OSError:
        raise UnknownEndpointError(f"cannot tell where the kubelet's {path} is") from None


def _drop_ins(directory: str, locate: Locate) -> Iterator[str]:
    try:
        entries = sorted(os.scandir(locate(directory)), key=lambda each: each.name)
    except OSError:
        message = f"cannot list {directory}, whose files may name the runtime's socket"
        raise UnknownEndpointError(message) from None
    for entry in entries:
        if entry.is_dir(follow_symlinks=False):
            yield from _drop_ins(os.path.join(directory, entry.name), locate)
        elif entry.name.endswith(".conf"):
            yield os.path.join(directory, entry.name)


def _endpoint_by_kubeadm(root: str, locate: Locate) -> Endpoint:
    """The endpoint in the files that kubeadm leaves in the kubelet's root.

    A kubelet exits if the runtime is down as it starts, so there may be no process to ask.
    """
    if root:
        file = f"{root}/kubeadm-flags.env"
        words = re.split(r"""[\s"']+""", read_settings(locate(file)) or "")
        if url := proc.flag(words, _FLAG):
            return Endpoint(url, file)
        for file in (f"{root}/config.yaml", f"{root}/instance-config.yaml"):
            if url := _field_in(read_settings(locate(file)) or ""):
                return Endpoint(url, file)
    raise UnknownEndpointError(
        "no kubelet's process is visible, whose settings would name the runtime's socket"
    )


def _field_in(text: str) -> str:
    found = _FIELD.search(text)
    return found[1] if found and not found[1].endswith(":") and found[1] != "null" else ""


def _modified(path: str) -> float:
    try:
        return os.stat(path).st_mtime
    except OSError:
        return 0
