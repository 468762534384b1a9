"""What the reaper is asked to start. It travels as one line of JSON.

These are named tuples because importing dataclasses would slow the start of every command.
"""

import json
from collections.abc import Mapping, Sequence
from typing import NamedTuple

PROGRAM_FAULT = "program: "
"""Starts the reaper's reply if the program itself is missing or cannot be executed."""


class Bind(NamedTuple):
    source: str
    target: str
    read_only: bool = False


class Root(NamedTuple):
    """A container's own root directory."""

    stage: str
    """An empty directory in which the root directory is assembled."""
    image: str | None
    """Its unpacked image, or None for this machine's files."""
    host_files: Sequence[str] = ()
    """Paths of this machine to show read-only, over the image and the volumes."""
    device_directories: Sequence[str] = ()
    """Where, besides /dev, the container expects to find null, zero and the like."""
    removed: Sequence[str] = ()
    """Files and directories of this machine that are hidden from the container."""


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
    join: Sequence[str] = ()
    """Namespaces to enter, by their names in /proc."""
    join_pid: int = 0
    """The process whose namespaces are entered."""
    unshare: Sequence[str] = ()
    """Namespaces to make."""
    is_root: bool = False
    """Whether the command is root in a user namespace, if one has to be made."""
    is_confined: bool = False
    """Whether it loses the capabilities with which it could change its mounts or the machine."""
    hidden: Sequence[str] = ()
    """Directories that appear empty."""
    binds: Sequence[Bind] = ()
    root: Root | None = None
    hostname: str = ""
    call: ForkedCall | None = None
    """If the command is a program of ours, this is called in its place."""
    hides_kube_directory: bool = False
    """Whether its HOME is replaced by one that has no .kube."""

    def encode(self) -> bytes:
        return json.dumps(self).encode() + b"\n"

    @classmethod
    def decode(cls, line: bytes) -> "Launch":
        plain = cls(*json.loads(line))
        binds = [Bind(*bind) for bind in plain.binds]
        root, call = plain.root and Root(*plain.root), plain.call and ForkedCall(*plain.call)
        return plain._replace(binds=binds, root=root, call=call)
