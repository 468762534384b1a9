"""Our reader of tar headers gives what tarfile gives, on layers that are made from a seed."""

import hashlib
import io
import os
import random
import subprocess
import tarfile

import pytest

from pluginwatcher.runtime.images.archive import DAMAGE
from pluginwatcher.runtime.images.errors import ImageError
from pluginwatcher.runtime.images.tar_stream import CHUNK_BYTES, TarStream

CAPABILITIES = "SCHILY.xattr.security.capability"
KINDS = {
    **dict.fromkeys(tarfile.REGULAR_TYPES, "file"),
    tarfile.DIRTYPE: "directory",
    tarfile.SYMTYPE: "symlink",
    tarfile.LNKTYPE: "hard link",
    **dict.fromkeys((tarfile.CHRTYPE, tarfile.BLKTYPE, tarfile.FIFOTYPE), "special"),
}
USUAL_TYPES = b"0000123456"
FORMATS = {"ustar": tarfile.USTAR_FORMAT, "gnu": tarfile.GNU_FORMAT, "pax": tarfile.PAX_FORMAT}


def ours(layer):
    stream, found = TarStream(io.BytesIO(layer), "sha256"), []
    for member, content in stream.members():
        data = b""
        while member.kind == "file" and len(data) < member.size:
            data += (chunk := content.read(min(member.size - len(data), CHUNK_BYTES)))
            if not chunk:
                raise EOFError
        found.append((*member._replace(name=member.name.rstrip("/")), data))
    assert stream.hash.digest() == hashlib.sha256(layer).digest()
    return found


def tarfiles(layer):
    with tarfile.open(fileobj=io.BytesIO(layer), mode="r:") as tar:
        return [
            (
                *(KINDS.get(each.type, "file"), each.name.rstrip("/"), each.linkname),
                *(each.mode & 0o7777, each.uid, each.gid),
                os.fsencode(each.pax_headers.get(CAPABILITIES, "")).hex(),
                *(each.size, each.mtime),
                tar.extractfile(each).read() if KINDS.get(each.type, "file") == "file" else b"",
            )
            for each in tar
        ]


def some_path(rng):
    """Its length is often at the end of a header's field."""
    letters = rng.choice(["ab", "ab/", "abcdefgh/", "aé日/", "a =\n/", "a\udcff/"])
    length = rng.choice([1, 8, 8, 8, 99, 100, 101, 155, 156, 255, 256, 511, 512, 513])
    return "".join(rng.choices(letters, k=length - 1)) + "z"


def some_member(rng):
    """Most are usual, since tarfile reads all that follows an unusual one."""

    def mostly(usual, *unusual):
        return rng.choice(unusual if rng.random() < 0.03 else usual)

    member = tarfile.TarInfo(some_path(rng))
    member.type = bytes([mostly(USUAL_TYPES, *b"\x007")])
    member.mode = rng.randrange(0o10000)
    member.uid, member.gid = (mostly([0, 1000, 8**7 - 1], 8**7, 2**32 - 2) for _ in range(2))
    member.mtime = mostly([0, 1_700_000_000, 1_700_000_000.25, 8**11 - 1], -1, 8**11)
    if member.isreg():
        member.size = mostly([0, 1, 511, 512, 513, 5000], CHUNK_BYTES - 512, CHUNK_BYTES + 1)
    elif member.issym() or member.islnk():
        member.linkname = some_path(rng)
    capabilities = {CAPABILITIES: os.fsdecode(rng.randbytes(20))}
    records = [{}, {}, capabilities, {"comment": "1 path=a\n", "atime": "1.5"}]
    member.pax_headers = mostly(records, {"size": str(member.size)})
    return member


def some_layer(rng, format_):
    blocks = []
    for member in (some_member(rng) for _ in range(rng.randrange(1, 20))):
        try:
            header = member.tobuf(format_)
        except ValueError:  # the format cannot hold it
            continue
        blocks += [header, rng.randbytes(member.size), bytes(-member.size % tarfile.BLOCKSIZE)]
    return b"".join([*blocks, bytes(2 * tarfile.BLOCKSIZE)])


@pytest.mark.parametrize("format_", FORMATS.values(), ids=FORMATS)
def test_each_member_is_as_tarfile_reads_it(format_):
    for seed in range(100):
        layer = some_layer(random.Random(seed), format_)
        assert ours(layer) == tarfiles(layer), seed


def test_a_global_header_applies_to_every_member():
    layer = tarfile.TarInfo.create_pax_global_header({"mtime": "7"})
    layer += some_layer(random.Random(0), tarfile.GNU_FORMAT)
    assert ours(layer) == tarfiles(layer)


@pytest.mark.parametrize(
    "options",
    ["-Hgnu", "-Holdgnu", *(f"-Hposix --sparse-version={each}" for each in ("0.0", "0.1", "1.0"))],
)
def test_files_with_holes_are_as_tarfile_reads_them(tmp_path, options):
    rng, names = random.Random(0), ["first", "few", "many" * 30, "last"]
    for name, pieces in zip(names, [0, 2, 40, 0], strict=True):
        with (tmp_path / name).open("wb") as file:
            file.write(b"start")
            for _ in range(pieces):
                file.seek(rng.randrange(2**13, 2**15), os.SEEK_CUR)
                file.write(rng.randbytes(rng.randrange(1, 5000)))
            file.truncate(file.tell() + pieces * 2**13)
    layer = subprocess.check_output(["tar", "-cS", *options.split(), *names], cwd=tmp_path)
    assert (found := ours(layer)) == tarfiles(layer)
    assert [each[-1] for each in found] == [(tmp_path / name).read_bytes() for name in names]


@pytest.mark.parametrize("format_", FORMATS.values(), ids=FORMATS)
def test_a_damaged_layer_is_refused_or_is_as_tarfile_reads_it(format_):
    for seed in range(100):
        layer = bytearray(some_layer(rng := random.Random(seed), format_))
        layer[rng.randrange(len(layer))] = rng.choice(b"\0 -09=\n\x80\xff")
        try:
            found = ours(bytes(layer))
        except (ImageError, *DAMAGE):
            continue
        assert found == tarfiles(layer), seed
