"""The ids that this process can give to a user namespace."""

import os

_SET_GID_AND_UID = 0b11000000


def own_ranges(kind: str) -> list[range]:
    """Our namespace's ids, if we may use them all. `kind` is "uid" or "gid"."""
    with open("/proc/self/status", "rb") as status:
        effective = next(int(line.split()[1], 16) for line in status if line.startswith(b"CapEff"))
    with open("/proc/self/setgroups", "rb") as setgroups:
        may_set_groups = setgroups.read().startswith(b"allow")
    if os.geteuid() or not may_set_groups or ~effective & _SET_GID_AND_UID:
        return []
    with open(f"/proc/self/{kind}_map", "rb") as table:
        rows = [[int(word) for word in line.split()] for line in table]
    return [range(first, first + count) for first, _, count in rows]


def write(pid: int | str, **files: str) -> None:
    for name, text in files.items():
        with open(f"/proc/{pid}/{name}", "wb", buffering=0) as file:
            file.write(text.encode())


def identity(ranges: list[range]) -> str:
    """A map in which each id stands for itself."""
    return "".join(f"{each.start} {each.start} {each.stop - each.start}\n" for each in ranges)
