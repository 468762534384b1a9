"""Applies an image's layers one over another, and writes the result as a directory.

The tree is built in memory, and contents are kept in numbered files until the last layer is read.
So no name or link from a layer is ever resolved by the kernel, and none can lead outside.
"""

import hashlib
import io
import os
import posixpath
import shutil
import tarfile
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import IO

from pluginwatcher.host import links
from pluginwatcher.model.text import quote

MAX_BYTES = 16 * 2**30
MAX_ENTRIES = 500_000
MAX_DEPTH = 200
MAX_HEADER_BYTES = 4 * 2**20
_WHITEOUT, _OPAQUE = ".wh.", ".wh..wh..opq"
_CAPABILITIES = "SCHILY.xattr.security.capability"
_PLAIN_MODES = (0o755, 0o644, 0o555, 0o444)


class ImageError(Exception):
    """What is wrong with an archive. The message is shown after "cannot use the image NAME:"."""


def require_size_within_limit(size: int) -> None:
    if size > MAX_BYTES:
        raise ImageError(f"it unpacks to more than the limit of {MAX_BYTES / 2**30:g} GiB")


def require_count_within_limit(entries: int) -> None:
    if entries > MAX_ENTRIES:
        raise ImageError(f"it has more than the limit of {MAX_ENTRIES:,} files")


@dataclass
class _TreeEntry:
    """A directory, unless it has content or a link."""

    layer: int
    """The last layer that wrote it or, for a directory, anything under it."""
    mode: int = 0o755
    uid: int = 0
    gid: int = 0
    capabilities: bytes = b""
    children: dict[str, "_TreeEntry"] = field(default_factory=dict)
    content: Path | None = None
    link: str | None = None

    @property
    def is_directory(self) -> bool:
        return self.content is None and self.link is None


class _LayerReader(io.RawIOBase):
    """Digests a layer as it is read, and keeps tarfile from reading a huge header into memory."""

    def __init__(self, stream: IO[bytes], algorithm: str) -> None:
        self.hash = hashlib.new(algorithm)
        self.size = 0
        self._stream = stream
        self._end = MAX_HEADER_BYTES
        # Go reads a layer that lacks its closing blocks, so some builders leave them out.
        self._padding = io.BytesIO(bytes(3 * tarfile.BLOCKSIZE))

    def expect(self, size: int) -> None:
        self._end = self.size + size + MAX_HEADER_BYTES

    def read(self, size: int = -1) -> bytes:
        data = self._stream.read(size)
        self.hash.update(data)
        self.size += len(data)
        if self.size > self._end:
            limit = f"{MAX_HEADER_BYTES // 2**20} MiB"
            raise ImageError(f"a layer is no tar file, or has a header over the limit of {limit}")
        return data or self._padding.read(size)


class Tree:
    def __init__(self, scratch: Path) -> None:
        """`scratch` is an empty directory, on the file system that the tree will be written to."""
        self._scratch = scratch
        self._root = _TreeEntry(0)
        self._layer = self._entries = self._read = self._written = 0

    def apply(self, layer: IO[bytes], digest: str) -> None:
        """Add an uncompressed layer, which must have this digest."""
        self._layer += 1
        algorithm, _, expected = digest.partition(":")
        reader = _LayerReader(layer, algorithm)
        with tarfile.open(fileobj=reader, mode="r|", bufsize=2**16) as tar:
            for member in tar:
                self._count()
                self._written += max(member.size, 0)
                require_size_within_limit(max(self._written, self._read + reader.size))
                reader.expect(member.size)
                self._add(tar, member)
        while reader.read(2**16):
            pass
        self._read += reader.size
        if reader.hash.hexdigest() != expected:
            raise ImageError(f"it is damaged: layer {self._layer} does not match its digest")

    def write(self, path: Path) -> None:
        """Every file is ours and readable, so that the cache is safe to keep and easy to delete."""
        _write(self._root, path)

    def owners(self) -> list[tuple[str, int, int, int, str]]:
        """The files that not everybody may just read, or that are not root's, parents first."""
        return [
            (path, each.uid, each.gid, each.mode, each.capabilities.hex())
            for path, each in _walk(self._root)
            if each.uid or each.gid or each.capabilities or each.mode not in _PLAIN_MODES
        ]

    def _count(self) -> None:
        self._entries += 1
        require_count_within_limit(self._entries)

    def _add(self, tar: tarfile.TarFile, member: tarfile.TarInfo) -> None:
        parent, name = self._locate(member.name)
        if not name:
            return
        if name.startswith(_WHITEOUT):
            for hidden in [*parent.children] if name == _OPAQUE else [name.removeprefix(_WHITEOUT)]:
                self._hide(parent, hidden)
        elif member.isdir():
            _take_owner(self._directory(parent, name), member)
        elif member.issym():
            parent.children[name] = _TreeEntry(self._layer, link=member.linkname)
        elif member.islnk():
            directory, target = self._locate(member.linkname)
            if not (original := directory.children.get(target)) or original.is_directory:
                link = f"{quote(member.name)} is a hard link to {quote(member.linkname)}"
                raise ImageError(f"{link}, which is no file of the image")
            parent.children[name] = replace(original, layer=self._layer)
        elif source := tar.extractfile(member):
            content = self._scratch / str(self._entries)
            with source, content.open("xb") as copy:
                shutil.copyfileobj(source, copy)
            content.chmod(member.mode & 0o777 | 0o400)
            # Python trusts a compiled module only if its source has the time that it remembers.
            os.utime(content, (member.mtime, member.mtime))
            parent.children[name] = _take_owner(_TreeEntry(self._layer, content=content), member)
        else:
            # Only root can make a device node, and a container gets its own /dev in any case.
            parent.children.pop(name, None)

    def _locate(self, path: str) -> tuple[_TreeEntry, str]:
        """A path's directory, made if missing, and its last part. Links stay inside the tree."""
        if "\0" in path:
            raise ImageError(f"the path {quote(path)} has a null byte")
        parent, name = posixpath.split(posixpath.normpath(f"/{path}"))
        directories = {"": self._root}

        def enter(step: str) -> str | None:
            above, _, part = step.rpartition("/")
            entry = directories[above].children.get(part)
            is_new_file = entry and entry.layer == self._layer and not entry.is_directory
            if is_new_file and name.startswith(_WHITEOUT):
                raise NotADirectoryError
            if entry and entry.link is not None:
                return entry.link
            if entry is None:
                self._count()
            if step.count("/") >= MAX_DEPTH:
                raise ImageError(f"{quote(path)} is past the limit of {MAX_DEPTH} levels")
            directories[step] = self._directory(directories[above], part)
            return None

        try:
            return directories[links.resolve(parent, enter).rstrip("/")], name
        except NotADirectoryError:
            # Some builders replace a directory, and then white out what it used to hold.
            return self._root, ""
        except OSError:
            raise ImageError(f"{quote(path)} lies behind a loop of links") from None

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


def _take_owner(entry: _TreeEntry, member: tarfile.TarInfo) -> _TreeEntry:
    if not all(0 <= each < 2**32 - 1 for each in (member.uid, member.gid)):
        raise ImageError(f"{quote(member.name)} has an owner that Linux cannot have")
    entry.uid, entry.gid, entry.mode = member.uid, member.gid, member.mode & 0o7777
    entry.capabilities = member.pax_headers.get(_CAPABILITIES, "").encode(errors="surrogateescape")
    return entry


def _walk(directory: _TreeEntry, path: str = "") -> Iterator[tuple[str, _TreeEntry]]:
    for name, entry in directory.children.items():
        yield f"{path}/{name}", entry
        yield from _walk(entry, f"{path}/{name}")


def _write(entry: _TreeEntry, path: Path) -> None:
    # Each of these calls fails if the path exists, so none follows a link.
    if entry.link is not None:
        os.symlink(entry.link, path)
    elif entry.content:
        os.link(entry.content, path)
    else:
        path.mkdir()
        path.chmod(entry.mode & 0o1777 | 0o700)
        for name, child in entry.children.items():
            _write(child, path / name)
