"""Reads a layer's tar stream once, from start to end, and digests it on the way.

tarfile needs longer for a header than the kernel needs to make the file. So we read the usual
headers ourselves, and from the first unusual one on, we leave the rest of the layer to tarfile.
"""

import hashlib
import io
import os
import struct
import tarfile
import zlib
from collections.abc import Iterator
from typing import IO, Literal, NamedTuple, cast

from pluginwatcher.runtime.images.errors import ImageError

MAX_HEADER_BYTES = 4 * 2**20
CHUNK_BYTES = 2**18
_CAPABILITIES = "SCHILY.xattr.security.capability"
_HEADER = struct.Struct("100s 8s 8s 8s 12s 12s 8s c 100s 88x 155s 12x")
_LONG_NAMES = {tarfile.GNUTYPE_LONGNAME: "path", tarfile.GNUTYPE_LONGLINK: "linkpath"}
_UNUSUAL_RECORDS = ("size", "uid", "gid", "GNU.")

Kind = Literal["file", "directory", "symlink", "hard link", "special"]
_KINDS: dict[bytes, Kind] = {
    tarfile.REGTYPE: "file",
    tarfile.DIRTYPE: "directory",
    tarfile.SYMTYPE: "symlink",
    tarfile.LNKTYPE: "hard link",
    **dict.fromkeys((tarfile.CHRTYPE, tarfile.BLKTYPE, tarfile.FIFOTYPE), "special"),
}


class Member(NamedTuple):
    kind: Kind
    name: str
    link: str
    mode: int
    uid: int
    gid: int
    capabilities: str
    """In hexadecimal."""
    size: int
    mtime: float


class TarStream:
    def __init__(self, stream: IO[bytes], algorithm: str) -> None:
        self.hash = hashlib.new(algorithm)
        self._stream = stream
        self._chunk, self._last_read = io.BytesIO(), b""
        self._position, self._end = 0, MAX_HEADER_BYTES
        # Go reads a layer that lacks its closing blocks, so some builders leave them out.
        self._padding = io.BytesIO(bytes(3 * tarfile.BLOCKSIZE))

    def members(self) -> Iterator[tuple[Member, IO[bytes]]]:
        """Each member, and where to read its content before the next is asked for."""
        this = cast(IO[bytes], self)
        while member := self._usual_member():
            following = self._position + _padded(member.size)
            self._end = following + MAX_HEADER_BYTES
            yield member, this
            self.seek(following)
        with tarfile.open(fileobj=this, mode="r:") as tar:
            for header in tar:
                self._end = self._position + header.size + MAX_HEADER_BYTES
                has_holes = header.sparse is not None
                yield _member_of(header), (has_holes and tar.extractfile(header)) or this
        if any(self._last_read):  # tarfile takes a bad header for the end, but Go refuses it
            raise ImageError("it is damaged: a layer has an invalid tar header")
        while self.read(2**16):
            pass

    def tell(self) -> int:
        return self._position

    def seek(self, position: int) -> None:
        """Only forwards."""
        while position != self._position and self.read(min(position - self._position, 2**16)):
            pass

    def read(self, size: int) -> bytes:
        if not 0 <= size <= self._end - self._position:
            limit = f"{MAX_HEADER_BYTES // 2**20} MiB"
            raise ImageError(f"a layer is no tar file, or has a header over the limit of {limit}")
        data = self._chunk.read(size)
        while len(data) < size and self._read_chunk():
            data += self._chunk.read(size - len(data))
        self._position += len(data)
        self._last_read = data
        return data

    def _read_chunk(self) -> bool:
        self.hash.update(data := self._stream.read(CHUNK_BYTES))
        self._chunk = io.BytesIO(data := data or self._padding.read())
        return bool(data)

    def _usual_member(self) -> Member | None:
        """The next member. If it is unusual, or there is none, what was read is put back."""
        taken = [self.read(tarfile.BLOCKSIZE)]
        try:
            type_, member = _parse_header(taken[0])
            if type_ == tarfile.XHDTYPE or type_ in _LONG_NAMES:
                taken += [self.read(_padded(member.size)), self.read(tarfile.BLOCKSIZE)]
                records = _parse_records(type_, taken[1][: member.size])
                type_, member = _parse_header(taken[2])
                member = _with_records(member, records)
            if type_ == tarfile.REGTYPE or (type_ in _KINDS and not member.size):
                return member
        except (ValueError, struct.error):
            pass
        self._position -= sum(map(len, taken))
        self._chunk = io.BytesIO(b"".join([*taken, self._chunk.read()]))
        return None


def _padded(size: int) -> int:
    return size + -size % tarfile.BLOCKSIZE


def _text(field: bytes) -> str:
    return field.partition(b"\0")[0].decode(tarfile.ENCODING, "surrogateescape")


def _parse_header(block: bytes) -> tuple[bytes, Member]:
    name, *numbers, type_, link, prefix = _HEADER.unpack(block)
    mode, uid, gid, size, mtime, checksum = [int(each.rstrip(b"\0 "), 8) for each in numbers]
    # The checksum is the sum of the bytes, with its own as spaces. Adler-32 adds them up quickly.
    total = zlib.adler32(block, 0) % 2**16
    if checksum != total - sum(numbers[-1]) + 8 * ord(" ") or size < 0:
        raise ValueError("not a header")
    path = f"{_text(prefix)}/{_text(name)}" if prefix[0] else _text(name)
    kind, target = _KINDS.get(type_, "file"), _text(link) if link[0] else ""
    return type_, Member(kind, path, target, mode & 0o7777, uid, gid, "", size, mtime)


def _parse_records(type_: bytes, data: bytes) -> dict[str, bytes]:
    """What an extended header says of the next member. PAX has lines of "LENGTH KEY=VALUE"."""
    if type_ in _LONG_NAMES:
        return {_LONG_NAMES[type_]: data.partition(b"\0")[0]}
    records, start = {}, 0
    while start < len(data):
        space = data.index(b" ", start)
        end = start + int(data[start:space])
        key, value = data[space + 1 : max(end, 0)].split(b"=", 1)
        if not value.endswith(b"\n") or (name := key.decode()).startswith(_UNUSUAL_RECORDS):
            raise ValueError("an unusual record")
        records[name], start = value[:-1], end
    return records


def _with_records(member: Member, records: dict[str, bytes]) -> Member:
    return member._replace(
        name=os.fsdecode(records.get("path", member.name)),
        link=os.fsdecode(records.get("linkpath", member.link)),
        mtime=float(records.get("mtime", member.mtime)),
        capabilities=records.get(_CAPABILITIES, b"").hex(),
    )


def _member_of(header: tarfile.TarInfo) -> Member:
    capabilities = header.pax_headers.get(_CAPABILITIES, "").encode(errors="surrogateescape")
    return Member(
        kind=_KINDS.get(header.type, "file"),  # as the format says of any unknown type
        name=header.name,
        link=header.linkname,
        mode=header.mode & 0o7777,
        uid=header.uid,
        gid=header.gid,
        capabilities=capabilities.hex(),
        size=max(header.size, 0),
        mtime=header.mtime,
    )
