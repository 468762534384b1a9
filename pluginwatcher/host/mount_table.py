"""What the mount tables of processes tell: what is mounted, and where a path really leads."""

import re
from collections import defaultdict
from dataclasses import dataclass
from functools import lru_cache
from pathlib import PurePath
from typing import NamedTuple

from pluginwatcher.host import proc


@dataclass(frozen=True)
class Place:
    """A path within a file system: the same from every mount namespace."""

    device: str
    path: PurePath

    def is_within(self, other: "Place") -> bool:
        return self.device == other.device and self.path.is_relative_to(other.path)


class Mount(NamedTuple):
    id: str
    parent: str
    """The ID of the mount that holds its mount point."""
    device: str
    source: str
    """The mounted directory's path within its own file system."""
    point: str
    is_read_only: bool
    type: str

    @property
    def place(self) -> Place:
        return Place(self.device, PurePath(self.source))


def all_mounts(pid: int | str) -> tuple[Mount, ...]:
    return _parse(_read(pid))


def visible_mounts(pid: int | str) -> tuple[Mount, ...]:
    """A table still lists a mount that a later one over a directory above it has covered.

    Those are left out here. Mounts that are stacked at one point all stay, the topmost last.
    """
    return _visible(_read(pid))


def _read(pid: int | str) -> str:
    return proc.read(f"/proc/{pid}/mountinfo")


@lru_cache(maxsize=8)  # many processes have the same table, and on a node it is long
def _parse(table: str) -> tuple[Mount, ...]:
    rows = (line.split(" ") for line in table.split("\n") if line)
    return tuple(
        Mount(
            id=row[0],
            parent=row[1],
            device=row[2],
            source=_unescaped(row[3]),
            point=_unescaped(row[4]),
            is_read_only=row[5].startswith("ro"),
            type=row[row.index("-") + 1],
        )
        for row in rows
    )


def _unescaped(path: str) -> str:
    plain = re.sub(r"\\([0-7]{3})", lambda octal: chr(int(octal[1], 8)), path)
    return plain.removesuffix("//deleted")


@lru_cache(maxsize=8)
def _visible(table: str) -> tuple[Mount, ...]:
    mounts = _parse(table)
    ids = {each.id for each in mounts}
    children: dict[str | None, list[Mount]] = defaultdict(list)
    for each in mounts:
        if each.parent not in ids or each.parent == each.id:
            children[None].append(each)
        elif each.point != "/":  # a process keeps its root, whatever is mounted over that
            children[each.parent].append(each)
    visible = _uncovered(children.pop(None, []))
    for each in visible:
        visible += _uncovered(children.pop(each.id, []))
    return tuple(visible)


def _uncovered(siblings: list[Mount]) -> list[Mount]:
    """Of the mounts that have one parent, those that do not lie below another of them."""
    found: list[Mount] = []
    for each in sorted(siblings, key=lambda mount: f"{mount.point}/"):
        if not (found and each.point.startswith(f"{found[-1].point}/")):
            found.append(each)
    return found


def count_mounts(pid: int, path: str) -> int:
    point = str(PurePath(path))
    return sum(each.point == point for each in visible_mounts(pid))


def covered_points(pid: int) -> dict[str, str]:
    """Each mount point whose mounts are all covered, with the point of the mount that covers it."""
    table = _read(pid)
    visible = {each.point for each in _visible(table)}

    def cover_of(point: str) -> str:
        above = map(str, PurePath(point).parents[:-1])
        return next((each for each in above if each in visible), "")

    return {each.point: cover_of(each.point) for each in _parse(table) if each.point not in visible}


def filesystem_types(pid: int) -> dict[str, str]:
    """The type of each file system that a process has mounted, by its device."""
    return {each.device: each.type for each in all_mounts(pid)}


def place_of(pid: int | str, path: str) -> Place | None:
    """Where a process's path really is, even if its directory has been deleted."""
    points = {str(PurePath(path)), *map(str, PurePath(path).parents)}
    for each in reversed(visible_mounts(pid)):
        if each.point in points:
            return Place(each.device, each.source / PurePath(path).relative_to(each.point))
    return None


def host_path(place: Place) -> str | None:
    """The path at which PID 1 sees the place. On a node, that is the path on the host."""
    paths = (
        str(each.point / place.path.relative_to(each.source))
        for each in all_mounts(1)
        if place.is_within(each.place)
    )
    return next((path for path in paths if place_of(1, path) == place), None)
