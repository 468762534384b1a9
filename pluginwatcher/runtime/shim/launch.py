"""What the reaper is asked to start. It travels as one line of JSON.

These are named tuples because importing dataclasses would slow the start of every command.
"""

import json
from collections.abc import Mapping, Sequence
from typing import NamedTuple

PROGRAM_FAULT = "program: "
"""Starts the reaper's reply if the program itself is missing or cannot be executed."""
PAUSE = 0
"""Stands for the ID of the pod's pause process, which is not known until that has started."""


class Bind(NamedTuple):
    source: str
    target: str
    read_only: bool = False
    propagation: str = "None"


class Credentials(NamedTuple):
    """Who a container's process is, and what it may do."""

    uid: int
    gid: int
    groups: Sequence[int]
    capabilities: int
    """A bit for each."""
    allows_escalation: bool
    is_real: bool
    """Whether the node has these ids. If not, the process is the node's root under another name."""

    def has(self, capability: int) -> bool:
        return bool(self.capabilities >> capability & 1)


class NodeMounts(NamedTuple):
    """What is mounted in a node's directory, besides /dev and /sys. Targets are node paths."""

    directory: str
    binds: Sequence[Bind]
    """The kubelet's directories."""
    machine_files: Sequence[Bind]
    """Devices and sockets of this machine, which are shown read-only."""


class Root(NamedTuple):
    """A container's own root directory."""

    stage: str
    """An empty directory in which the root directory is assembled."""
    node: str
    """The node's directory."""
    image: str | None
    """Its unpacked image, or None for this machine's files."""
    owners: str | None = None
    """The file that lists the owners and modes that the unpacked image could not keep."""
    host_files: Sequence[str] = ()
    """Paths of this machine to show read-only, over the image and the volumes."""
    removed: Sequence[str] = ()
    """Files and directories of this machine that are hidden from the container."""
    opened: Sequence[str] = ()
    """Its program and the directories that lead to it, which any user must be able to use."""
    read_only: bool = False
    devices: Sequence[str] = ()
    """The names in the node's /dev that its own has too."""
    is_locked: bool = False
    """Whether a container of its pod can mount, and so could undo a read-only mount."""


class ForkedCall(NamedTuple):
    """A program of ours that can run in a forked interpreter, which saves its imports."""

    modules: Sequence[str]
    """The modules to import. The first one has the function `main`."""
    search_path: Sequence[str]
    arguments: Sequence[str]


class Launch(NamedTuple):
    command: Sequence[str]
    env: Mapping[str, str]
    cwd: str | None = None
    purpose: str = ""
    """What the namespaces are for. The error names this if they are forbidden on this machine."""
    join: Sequence[tuple[str, int]] = ()
    """Namespaces to enter: the name of each in /proc, and a process that is in it."""
    unshare: Sequence[str] = ()
    """Namespaces to make."""
    is_root: bool = False
    """Whether the command is root in a user namespace, if one has to be made."""
    credentials: Credentials | None = None
    hidden: Sequence[str] = ()
    """Directories that appear empty."""
    binds: Sequence[Bind] = ()
    root: Root | None = None
    node: NodeMounts | None = None
    """With this there is no command: the process only holds a node's namespaces."""
    hostname: str = ""
    pause_root: Bind | None = None
    """The root directory of a pause process that its pod can see, and where to put it together."""
    call: ForkedCall | None = None
    """If the command is a program of ours, this is called in its place."""
    hides_kube_directory: bool = False
    """Whether its HOME is replaced by one that has no .kube."""
    files_root: str = ""
    """With this there is no command: the process works on the files below it (see files.py)."""

    def encode(self) -> bytes:
        return json.dumps(self).encode() + b"\n"

    @classmethod
    def decode(cls, line: bytes) -> "Launch":
        plain = cls(*json.loads(line))
        return plain._replace(
            binds=_binds(plain.binds),
            credentials=plain.credentials and Credentials(*plain.credentials),
            root=plain.root and Root(*plain.root),
            node=plain.node and NodeMounts(plain.node[0], *map(_binds, plain.node[1:])),
            pause_root=plain.pause_root and Bind(*plain.pause_root),
            call=plain.call and ForkedCall(*plain.call),
        )


def _binds(plain: Sequence[Bind]) -> list[Bind]:
    return [Bind(*each) for each in plain]
