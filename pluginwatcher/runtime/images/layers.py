"""Unpacks one layer into a folder: a list of its members, and each file's content under a number.

So no name or link from a layer is resolved by the kernel, and none can lead outside. The result
depends on the layer alone, so every image that has this layer can share it.
"""

import json
import os
from pathlib import Path
from typing import IO, NamedTuple

from pluginwatcher.runtime.images.errors import (
    require_count_within_limit,
    require_size_within_limit,
)
from pluginwatcher.runtime.images.tar_stream import CHUNK_BYTES, Member, TarStream

_LIST = "members.json"


class Layer(NamedTuple):
    folder: str
    """It has the content of each file, which is named after its place in `members`."""
    members: list[Member]
    size: int
    """The bytes that count towards the image's limit."""


def read_layer(folder: Path) -> Layer:
    rows, size = json.loads((folder / _LIST).read_bytes())
    return Layer(str(folder), list(map(Member._make, rows)), size)


def unpack_layer(stream: IO[bytes], digest: str, folder: Path, *, size_below: int) -> bool:
    """Whether the uncompressed stream had this digest. If not, the folder must not be used."""
    algorithm, _, expected = digest.partition(":")
    tar = TarStream(stream, algorithm)
    members: list[Member] = []
    written, place = 0, str(folder)
    for member, content in tar.members():
        written += member.size
        require_count_within_limit(len(members) + 1)
        require_size_within_limit(size_below + max(written, tar.tell()))
        if member.kind == "file":
            _write_file(f"{place}/{len(members)}", member, content)
        members.append(member)
    (folder / _LIST).write_text(json.dumps([members, max(written, tar.tell())]), "ascii")
    return tar.hash.hexdigest() == expected


def _write_file(path: str, member: Member, content: IO[bytes]) -> None:
    """Every file is ours and readable, so that the cache is safe to keep and easy to delete."""
    fd = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
    try:
        left, data = member.size, b""
        while left:
            if not (data := data or content.read(min(left, CHUNK_BYTES))):
                raise EOFError("a layer ends within a file")
            count = os.write(fd, data)
            left, data = left - count, data[count:]
        os.chmod(fd, member.mode & 0o777 | 0o400)
        # Python trusts a compiled module only if its source has the time that it remembers.
        os.utime(fd, (member.mtime, member.mtime))
    finally:
        os.close(fd)
