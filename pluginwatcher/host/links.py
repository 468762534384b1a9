"""Follows symbolic links inside a root other than ours, such as a container's or an image's.

The shim imports this module, so it must stay quick to import.
"""

import errno
import os
from collections.abc import Callable

MAX_LINKS = 40
"""As many as the kernel follows in one path."""


def resolve(path: str, target_of: Callable[[str], str | None]) -> str:
    """The absolute path with no link, "." or ".." left in it. Nothing leads above "/".

    `target_of` is called for each step in turn, with a path whose parents are already resolved.
    It returns the link's target, or None if no link is there. A loop raises OSError.
    """
    here, ahead, links = "", path.split("/")[::-1], 0
    while ahead:
        if (name := ahead.pop()) in ("", "."):
            continue
        if name == "..":
            here = here.rpartition("/")[0]
        elif (target := target_of(f"{here}/{name}")) is None:
            here = f"{here}/{name}"
        elif (links := links + 1) > MAX_LINKS:
            raise OSError(errno.ELOOP, os.strerror(errno.ELOOP), path)
        else:
            here = "" if target.startswith("/") else here
            ahead += reversed(target.split("/"))
    return here or "/"


def resolve_under(root: str, path: str) -> str:
    """Where a path is on this machine, for a process whose root directory is `root`."""
    return root + resolve(path, lambda step: read_link(root + step))


def locate(root: str, path: str) -> str:
    """As `resolve_under`, but a loop of links gives a path that cannot be opened either."""
    try:
        return resolve_under(root.rstrip("/"), path)
    except OSError:
        return os.path.join(os.devnull, "a loop of links")


def read_link(path: str) -> str | None:
    try:
        return os.readlink(path)
    except (OSError, ValueError):  # it is no link, is missing, or is not ours to read
        return None
