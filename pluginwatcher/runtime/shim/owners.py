"""Gives an image's files their owners and modes, in a container's overlay and not in the cache."""

import json
import os
from contextlib import suppress

from pluginwatcher.runtime.shim import mounts
from pluginwatcher.runtime.shim.credentials import DAC_READ_SEARCH, is_almighty
from pluginwatcher.runtime.shim.launch import Credentials

_Row = tuple[str, int, int, int, str]
"""A path, its owner, group and mode, and its capabilities in hexadecimal."""
_WRITE = 2


def read(file: str) -> list[_Row]:
    with open(file, "rb") as table:
        rows: list[_Row] = json.load(table)
    return rows


def restore(top: str, rows: list[_Row]) -> None:
    """Each change copies the file into memory, so we make only those that are needed."""
    for name, uid, gid, mode, capabilities in rows:
        path = top + name
        with suppress(OSError):  # the node lacks that id
            if uid or gid:
                os.chown(path, uid, gid)
            if os.stat(path).st_mode & 0o7777 != mode:
                os.chmod(path, mode)
            if capabilities:
                os.setxattr(path, "security.capability", bytes.fromhex(capabilities))


def imitate(top: str, rows: list[_Row], user: Credentials, *, may_write: bool) -> None:
    """With only one id the process owns every file, so the owner's bits become this user's.

    The true owner's bits move to the group. The caller makes the root read-only for a user other
    than root. So whatever that user may write to becomes a mount of its own.
    """
    if is_almighty(user):
        return
    writable: list[str] = []
    for name, uid, gid, mode, _ in rows:
        bits = mode >> (6 if uid == user.uid else 3 if gid in user.groups else 0) & 7
        if user.uid == 0 and user.has(DAC_READ_SEARCH):
            bits |= 5 if os.path.isdir(top + name) else 4
        if os.stat(top + name).st_mode >> 6 & 7 != bits:
            os.chmod(top + name, mode & 0o1007 | bits << 6 | mode >> 3 & 0o070)
        if user.uid and may_write and bits & _WRITE and not mounts.is_within(name, writable[-1:]):
            writable.append(name)
    for name in writable:
        mounts.bind(top + name, top + name)
