"""Tells whether a plugin has failed for want of something that a real node has. This is pure.

That takes evidence: the plugin must have complained of the thing, or have looked for it.
"""

import re
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, replace

from pluginwatcher.check.complaints import Complaint
from pluginwatcher.manifest.paths import clean_path, is_within, mount_of, place_of, source_of
from pluginwatcher.model.podspec import Container
from pluginwatcher.model.text import printable, quote
from pluginwatcher.runtime.node import HARDWARE, is_hardware

_PATH = re.compile(r"(?:(?<![\w./-])|(?<=unix://))/[\w@+.-][\w@+.:/-]*")
_FAILURE = re.compile(
    r"(?i)\b(no|not|cannot|unable|missing|empty|refused|ENOENT|waiting)\b|n't\b|fail|error"
)
_OWN_MISTAKE = re.compile(
    r"(?i)flag provided|usage:|\b(unknown|unrecognized|invalid|unexpected|missing|required|no such)"
    r" (shorthand )?(flag|option|argument|command|value)s?\b(?<!invalid argument)|is required"
)
_MAKES_A_SOCKET = re.compile(r"(?i)\b(bind|listen)\b")
_DIALS = re.compile(r"(?i)dial|connect|\.sock")
_HARDWARE = r"(\w+[ -]){0,3}(device|gpu|accelerator|card|nic|adapter|hardware)s?"
_NO_HARDWARE = re.compile(
    rf"(?i)\bno {_HARDWARE} (\w+ )?(found|detected|discovered|available|present)"
    rf"|\b(found|detected|discovered) (no|0) {_HARDWARE}\b"
    r"|\bNVML\b.*(not|fail)|(fail|not).*\bNVML\b"
)
_FINDS_NOTHING = re.compile(r"(?i)\b(no|none|nothing|empty|zero)\b|not (found|find)|n't find")
_NO_PRIVILEGE = re.compile(
    r"(?i)operation not permitted|\bEPERM\b|no such device\b(?! or)|unknown filesystem type"
    r"|\b(mount|losetup)\b.*(permission denied|superuser)|/(sys|proc)/.*read-only file system"
    r"|read-only file system.*/(sys|proc)/"
)
_CHANGES_IDS = re.compile(
    r"(?i)chown|chgrp|ownership|\bset\w*(uid|gid|groups)|set (\w+ )?(groups|id)|switching to"
)
_ID_REFUSED = re.compile(r"(?i)invalid argument|not permitted|\bE(INVAL|PERM)\b")
_ONLY_OVER_A_MACHINE = {
    *("SYS_ADMIN", "SYS_MODULE", "SYS_RAWIO", "SYS_TIME", "SYS_RESOURCE", "SYS_NICE", "SYSLOG"),
    *("BPF", "PERFMON", "IPC_LOCK"),
}
"""The capabilities that lose some of their power in a user namespace."""
_OF_THE_SYSTEM = (
    *("/dev", "/sys", "/proc", "/run", "/etc", "/boot", "/opt", "/usr", "/bin", "/sbin", "/lib"),
    *("/lib64", "/var/lib/containerd", "/var/lib/docker"),
)
_SUPPLY = "Supply it with --node-files DIR, which is laid over the node's files"
_REAL_NODE = "Only a real node can judge that"
REAL_IDS = "Real users take root, or ranges in /etc/subuid and /etc/subgid with newuidmap"


@dataclass(frozen=True, kw_only=True)
class NodeFacts:
    has: Callable[[str], bool]
    """Whether a path of the node has more than the empty directory or placeholder that we made."""
    assumed: Collection[str] = ()
    """The hostPaths that a real node must have already."""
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
    """A plugin that `made_nothing` runs, but offers nothing."""
    empty = printable(" and ".join(sorted(each for each in node.listed if not node.has(each))))
    look = Lack(f"hardware in {empty}", _SUPPLY, "it looked there") if empty else None
    if made_nothing and look:
        return look
    for complaint in (each for each in complaints if each.is_final or made_nothing):
        for line in reversed(complaint.lines):
            said = f"the container {printable(complaint.container.name)} said {quote(line.strip())}"
            if _OWN_MISTAKE.search(line):
                return None
            if found := _lack_in(line, complaint.container, node):
                return replace(found, evidence=said)
            if complaint.is_final and _PATH.search(line) and _FAILURE.search(line):
                return None  # a later complaint of another file outweighs an earlier one
            if look and line is complaint.lines[-1] and _FINDS_NOTHING.search(line):
                return replace(look, evidence=f"it looked there, and {said}")
    return None


def _lack_in(line: str, container: Container, node: NodeFacts) -> Lack | None:
    capabilities = container.security.capabilities if container.user.uid == 0 else frozenset()
    changes_ids = _CHANGES_IDS.search(line) and _ID_REFUSED.search(line)
    if changes_ids and node.has_one_id and capabilities & {"CHOWN", "SETUID", "SETGID"}:
        return Lack("a second user or group", REAL_IDS)
    makes_device = "MKNOD" in capabilities and "mknod" in line
    if (makes_device or capabilities & _ONLY_OVER_A_MACHINE) and _NO_PRIVILEGE.search(line):
        return Lack("privileges over this machine's kernel", _REAL_NODE)
    if _FAILURE.search(line) and not _MAKES_A_SOCKET.search(line):
        for path in (each.rstrip(".:") for each in _PATH.findall(line)):
            if (place := _of_a_real_node(path, line, container, node)) and not node.has(place):
                way_out = _REAL_NODE if is_within(place, "/proc") else _SUPPLY
                return Lack(f"the node's {printable(place)}", way_out)
    if _NO_HARDWARE.search(line):
        paths = sorted(filter(is_hardware, set(map(source_of, container.mounts)))) or HARDWARE
        if not any(is_within(each, path) for each in node.supplied for path in paths):
            return Lack(f"hardware in {printable(' or '.join(paths))}", _SUPPLY)
    return None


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
    if is_made and not (is_hardware(place) or _DIALS.search(line)):
        return None
    return place if any(is_within(place, each) for each in _OF_THE_SYSTEM) else None
