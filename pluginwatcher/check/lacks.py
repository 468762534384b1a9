"""Tells whether a plugin has failed for want of something that a real node has. This is pure.

That takes evidence: the plugin must have complained of the thing, or have looked for it.
"""

import re
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace

from pluginwatcher.check import wordings
from pluginwatcher.check.complaints import Complaint
from pluginwatcher.manifest.paths import (
    clean_path,
    is_within,
    mount_of,
    paths_named_by,
    place_of,
    source_of,
)
from pluginwatcher.model.podspec import Container
from pluginwatcher.model.text import printable, quote
from pluginwatcher.runtime.node import HARDWARE, is_hardware

_KERNEL_CAPABILITIES = {
    *("SYS_ADMIN", "SYS_MODULE", "SYS_RAWIO", "SYS_TIME", "SYS_RESOURCE", "SYS_NICE", "SYSLOG"),
    *("BPF", "PERFMON", "IPC_LOCK"),
}
"""The capabilities that lose some of their power in a user namespace."""
_SYSTEM_DIRECTORIES = (
    *("/dev", "/sys", "/proc", "/run", "/etc", "/boot", "/opt", "/usr", "/bin", "/sbin", "/lib"),
    *("/lib64", "/var/lib/containerd", "/var/lib/docker"),
)
_SOCKET_AND_DEVICE_TYPES = ("Socket", "CharDevice", "BlockDevice")
_SUPPLY = "Supply it with --node-files DIR, which is laid over the node's files"
_REAL_NODE = "Only a real node can judge that"
REAL_IDS = "Real users take root, or ranges in /etc/subuid and /etc/subgid with newuidmap"


@dataclass(frozen=True, kw_only=True)
class NodeFacts:
    has: Callable[[str], bool]
    """Whether a path of the node has more than the empty directory or placeholder that we made."""
    assumed: Mapping[str, str] = field(default_factory=dict)
    """The hostPaths that a real node must have already, with their types."""
    supplied: Collection[str] = ()
    """The paths of --node-files."""
    listed: Collection[str] = ()
    """The empty paths in /dev and /sys that a process has listed."""
    own_sockets: Collection[str] = ()
    """The sockets that the pod itself should serve."""
    has_one_id: bool = False


@dataclass(frozen=True)
class Lack:
    what: str
    way_out: str
    evidence: str = ""


def lack(complaints: Iterable[Complaint], node: NodeFacts, *, made_nothing: bool) -> Lack | None:
    """What it lacks, if anything. `made_nothing` means that it runs, but offers nothing."""
    empty = printable(" and ".join(sorted(each for each in node.listed if not node.has(each))))
    empty_listing = (
        Lack(f"hardware in {empty}", _SUPPLY, "it has listed that, which is empty here")
        if empty
        else None
    )
    for complaint in (each for each in complaints if each.is_final or made_nothing):
        for line in reversed(complaint.lines):
            said = f"the container {printable(complaint.container.name)} said {quote(line.strip())}"
            is_last = line is complaint.lines[-1]
            if wordings.OWN_MISTAKE.search(line):
                return None
            if complaint.is_final and not is_last and wordings.SURVIVED.search(line):
                continue
            if found := _lack_in(line, complaint.container, node):
                return (made_nothing and empty_listing) or replace(found, evidence=said)
            if wordings.PATH.search(line) and wordings.FAILURE.search(line):
                return None  # a later complaint of another file outweighs an earlier one
            if empty_listing and is_last and wordings.FINDS_NOTHING.search(line):
                return replace(empty_listing, evidence=f"{empty_listing.evidence}, and {said}")
        if complaint.is_final:
            return None  # the other containers may have ended only because this one did
    return empty_listing if made_nothing else None


def _lack_in(line: str, container: Container, node: NodeFacts) -> Lack | None:
    capabilities = container.security.capabilities if container.user.uid == 0 else frozenset()
    needs_ids = capabilities & {"CHOWN", "SETUID", "SETGID"} and wordings.CHANGES_IDS.search(line)
    if node.has_one_id and (needs_ids or wordings.INSPECTS_IDS.search(line)):
        return Lack("a second user or group", REAL_IDS)
    is_privileged = capabilities & _KERNEL_CAPABILITIES or (
        "MKNOD" in capabilities and "mknod" in line
    )
    if is_privileged and wordings.NO_PRIVILEGE.search(line):
        return Lack("privileges over this machine's kernel", _REAL_NODE)
    sources = set(map(source_of, container.mounts))
    if wordings.RUNS_ON_THE_NODE.search(line) and ("/" in sources or "SYS_ADMIN" in capabilities):
        return Lack("the node's own programs", _SUPPLY)
    for path in _absent_paths(line, container, node):
        if (place := _of_a_real_node(path, line, container, node)) and not node.has(place):
            way_out = _REAL_NODE if is_within(place, "/proc") else _SUPPLY
            return Lack(f"the node's {printable(place)}", way_out)
    if wordings.NO_HARDWARE.search(line):
        paths = sorted(filter(is_hardware, sources)) or HARDWARE
        if not any(is_within(each, path) for each in node.supplied for path in paths):
            return Lack(f"hardware in {printable(' or '.join(paths))}", _SUPPLY)
    return None


def _absent_paths(line: str, container: Container, node: NodeFacts) -> list[str]:
    """The paths that the line misses. If it names none, it may mean a socket or a device."""
    if any(w.search(line) for w in (wordings.DENIED, wordings.READ_ONLY, wordings.MAKES_A_SOCKET)):
        return []
    if named := wordings.PATH.findall(line):
        return [each.rstrip(".:") for each in named if wordings.ABSENT.search(line)]
    if not wordings.NOT_REAL.search(line):
        return []
    files = (
        m.path
        for m in container.mounts
        if node.assumed.get(source_of(m)) in _SOCKET_AND_DEVICE_TYPES
    )
    return [*files, *(each for each in paths_named_by(container) if each.endswith(".sock"))]


def _of_a_real_node(path: str, line: str, container: Container, node: NodeFacts) -> str | None:
    """The path on the node, if a real node may have it before the pod starts."""
    path, mount = clean_path(path), mount_of(container, path)
    if not mount:
        is_device = is_within(path, "/dev") and container.security.privileged
        is_kernels = is_within(path, "/sys") or re.match(r"/proc/(driver|sys|bus|fs|spl)/", path)
        return path if is_device or is_kernels else None
    place = place_of(container, path)
    if not place.startswith("/") or place in node.own_sockets:
        return None
    if any(is_within(place, each) for each in node.assumed):
        return place
    # A directory that is made for the pod starts empty on a real node too, but for a socket.
    is_made = mount.volume.host_path_type.endswith("OrCreate") or is_within(place, "/run/cdi")
    if is_made and not (is_hardware(place) or wordings.DIALS.search(f"{line} {path}")):
        return None
    return place if any(is_within(place, each) for each in _SYSTEM_DIRECTORIES) else None
