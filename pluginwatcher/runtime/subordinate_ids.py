"""Lets an ordinary user's containers have real users, by the ranges in /etc/subuid and /etc/subgid.

The whole process becomes root of a user namespace, as in `podman unshare`. Our kubelet must dial
the sockets of every user of the node and delete their files, as a real kubelet does as root.
"""

import os
import pwd
import subprocess
from contextlib import suppress
from pathlib import Path

from pluginwatcher.runtime.shim.namespaces import NewUserNamespace, join


def take_subordinate_ids() -> None:
    """Do nothing if the user has none, or if newuidmap is missing. No thread may be running."""
    if os.geteuid() == 0:
        return
    with suppress(OSError, KeyError, subprocess.CalledProcessError):
        maps = {"uid": _map("uid", os.geteuid()), "gid": _map("gid", os.getegid())}
        if not all(maps.values()):
            return
        with NewUserNamespace() as pid:
            for kind, words in maps.items():
                command = [f"new{kind}map", str(pid), *map(str, words)]
                subprocess.run(command, check=True, capture_output=True)
            join([("user", pid)])


def _map(kind: str, own: int) -> list[int]:
    """Our own id is root, and the first range has the ids from 1 on."""
    names = (str(os.geteuid()), pwd.getpwuid(os.geteuid()).pw_name)
    for line in Path(f"/etc/sub{kind}").read_text(encoding="utf-8", errors="replace").split():
        name, *numbers = line.split(":")
        if name in names and len(numbers) == 2 and all(map(str.isdecimal, numbers)):
            return [0, own, 1, 1, *map(int, numbers)]
    return []
