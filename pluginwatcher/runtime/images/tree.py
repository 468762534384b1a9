"""Applies an image's layers one over another, and writes the result as a directory.

The tree is built in memory, where no link leads above the root. Each file that is written is a hard
link to its layer's content, so an image needs room only for its directories.
"""

import errno
import os
import posixpath
import shutil
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

from pluginwatcher.host import links
from pluginwatcher.model.text import quote
from pluginwatcher.runtime.images.errors import (
    ImageError,
    require_count_within_limit,
    require_size_within_limit,
)
from pluginwatcher.runtime.images.layers import Layer
from pluginwatcher.runtime.images.tar_stream import Member

MAX_DEPTH = 200
_WHITEOUT, _OPAQUE = ".wh.", ".wh..wh..opq"


@dataclass(slots=True)
class _TreeEntry:
    """A directory, unless it has content or a link."""

    layer: int
    """The last layer that wrote it or, for a directory, anything under it."""
    mode: int = 0o755
    uid: int = 0
    gid: int = 0
    capabilities: str = ""
    children: dict[str, "_TreeEntry"] = field(default_factory=dict)
    content: str | None = None
    link: str | None = None

    @property
    def is_directory(self) -> bool:
        return self.content is None and self.link is None


class Tree:
    def __init__(self) -> None:
        self.size = 0
        """The bytes of the layers so far."""
        self._root = _TreeEntry(0)
        self._layer = self._entries = 0
        self._located: dict[str, _TreeEntry] = {}
        """Where this layer's paths have led. It holds until something is replaced or hidden."""

    def apply(self, layer: Layer) -> None:
        self._layer += 1
        self._located.clear()
        self.size += layer.size
        require_size_within_limit(self.size)
        for number, member in enumerate(layer.members):
            self._count()
            self._add(member, f"{layer.folder}/{number}")

    def write(self, path: Path) -> None:
        """`path` must be on the file system of the layers."""
        _write(self._root, str(path), {})

    def owners(self) -> list[tuple[str, int, int, int, str]]:
        """The files that not everybody may just read, or that are not root's, parents first."""
        return [
            (path, each.uid, each.gid, each.mode, each.capabilities)
            for path, each in _walk(self._root)
            if each.uid or each.gid or each.capabilities or each.mode not in _plain_modes(each)
        ]

    def _count(self) -> None:
        self._entries += 1
        require_count_within_limit(self._entries)

    def _add(self, member: Member, content: str) -> None:
        parent, name = self._locate(member.name)
        if not name:
            return
        is_replacing = name in parent.children
        if name.startswith(_WHITEOUT):
            for hidden in [*parent.children] if name == _OPAQUE else [name.removeprefix(_WHITEOUT)]:
                self._hide(parent, hidden)
        elif member.kind == "file":
            parent.children[name] = _take_owner(_TreeEntry(self._layer, content=content), member)
        elif member.kind == "directory":
            _take_owner(self._directory(parent, name), member)
        elif member.kind == "symlink":
            parent.children[name] = _TreeEntry(self._layer, link=member.link)
        elif member.kind == "hard link":
            directory, target = self._locate(member.link)
            if not (original := directory.children.get(target)) or original.is_directory:
                link = f"{quote(member.name)} is a hard link to {quote(member.link)}"
                raise ImageError(f"{link}, which is no file of the image")
            parent.children[name] = replace(original, layer=self._layer)
            is_replacing = True  # the search for its target may have made a directory of this name
        else:
            # Only root can make a device node, and a container gets its own /dev in any case.
            parent.children.pop(name, None)
        if is_replacing or name.startswith(_WHITEOUT):
            self._located.clear()

    def _locate(self, path: str) -> tuple[_TreeEntry, str]:
        """A path's directory, made if missing, and its last part. Links stay inside the tree."""
        if "\0" in path:
            raise ImageError(f"the path {quote(path)} has a null byte")
        parent, _, name = posixpath.normpath(f"/{path}").rpartition("/")
        is_whiteout = name.startswith(_WHITEOUT)
        try:
            if is_whiteout or parent not in self._located:
                self._located[parent] = self._follow(parent, path, is_whiteout=is_whiteout)
        except NotADirectoryError:
            # Some builders replace a directory, and then white out what it used to hold.
            return self._root, ""
        except OSError:
            raise ImageError(f"{quote(path)} lies behind a loop of links") from None
        return self._located[parent], name

    def _follow(self, parent: str, path: str, *, is_whiteout: bool) -> _TreeEntry:
        directories = {"": self._root}

        def enter(step: str) -> str | None:
            above, _, part = step.rpartition("/")
            entry = directories[above].children.get(part)
            if is_whiteout and entry and entry.layer == self._layer and not entry.is_directory:
                raise NotADirectoryError
            if entry and entry.link is not None:
                return entry.link
            if entry is None:
                self._count()
            if step.count("/") >= MAX_DEPTH:
                raise ImageError(f"{quote(path)} is past the limit of {MAX_DEPTH} levels")
            directories[step] = self._directory(directories[above], part)
            return None

        return directories[links.resolve(parent, enter).rstrip("/")]

    def _directory(self, parent: _TreeEntry, name: str) -> _TreeEntry:
        entry = parent.children.get(name)
        if entry is None or not entry.is_directory:
            entry = parent.children[name] = _TreeEntry(self._layer)
        entry.layer = self._layer
        return entry

    def _hide(self, parent: _TreeEntry, name: str) -> None:
        """Remove what earlier layers put there. A whiteout never hides its own layer's files."""
        if entry := parent.children.get(name):
            if entry.layer < self._layer:
                del parent.children[name]
            else:
                for child in [*entry.children]:
                    self._hide(entry, child)


def _take_owner(entry: _TreeEntry, member: Member) -> _TreeEntry:
    if not (0 <= member.uid < 2**32 - 1 and 0 <= member.gid < 2**32 - 1):
        raise ImageError(f"{quote(member.name)} has an owner that Linux cannot have")
    entry.uid, entry.gid, entry.mode = member.uid, member.gid, member.mode
    entry.capabilities = member.capabilities
    return entry


def _plain_modes(entry: _TreeEntry) -> tuple[int, ...]:
    return (0o755,) if entry.is_directory else (0o755, 0o644, 0o555, 0o444)


def _walk(directory: _TreeEntry, path: str = "") -> Iterator[tuple[str, _TreeEntry]]:
    for name, entry in directory.children.items():
        yield f"{path}/{name}", entry
        if entry.children:
            yield from _walk(entry, f"{path}/{name}")


def _write(entry: _TreeEntry, path: str, copies: dict[str, str]) -> None:
    # Each of these calls fails if the path exists, so none follows a link.
    if entry.link is not None:
        os.symlink(entry.link, path)
    elif entry.content:
        try:
            os.link(copies.get(entry.content, entry.content), path)
        except OSError as error:
            if error.errno != errno.EMLINK:
                raise
            # ext4 gives a file 65,000 names, and BusyBox takes 400 of them in each image.
            copies[entry.content] = shutil.copy2(entry.content, path)
    else:
        os.mkdir(path)
        os.chmod(path, entry.mode & 0o1777 | 0o700)
        for name, child in entry.children.items():
            _write(child, f"{path}/{name}", copies)
