"""Reads an OCI layout or the output of `docker save`, and picks the image for this machine.

Either may be a tar file or a folder.
"""

import bz2
import gzip
import hashlib
import json
import lzma
import os
import platform
import posixpath
import re
import sys
import tarfile
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from io import BufferedReader
from pathlib import Path
from typing import IO, Any, cast

from pluginwatcher.model.text import printable, quote, quote_all
from pluginwatcher.runtime.images.errors import (
    ImageError,
    require_count_within_limit,
    require_size_within_limit,
)

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

MAX_JSON_BYTES = 4 * 2**20
MAX_MANIFESTS = 1000

DAMAGE = (
    *(tarfile.TarError, EOFError, gzip.BadGzipFile, zlib.error, lzma.LZMAError, zstd.ZstdError),
    *(ValueError, OverflowError, RecursionError),
)
"""What reading a truncated or corrupt file can raise."""

_GO_ARCHITECTURES = {"x86_64": "amd64", "aarch64": "arm64", "armv7l": "arm", "i686": "386"}
_NAME_ANNOTATIONS = ("io.containerd.image.name", "org.opencontainers.image.ref.name")
_DIGEST = re.compile(r"sha256:[0-9a-f]{64}|sha512:[0-9a-f]{128}")
_NOT_AN_IMAGE = "it is not an image archive. Make one with `docker save -o FILE IMAGE`"


def this_platform() -> str:
    return f"linux/{_GO_ARCHITECTURES.get(platform.machine(), platform.machine())}"


@dataclass(frozen=True, kw_only=True)
class Manifest:
    """One image of an archive."""

    digest: str
    """The SHA-256 of its configuration, which in turn has the digest of each layer."""
    names: tuple[str, ...]
    platform: str
    variant: str
    layers: tuple[tuple[str, str], ...]
    """Each layer's file in the archive, and its digest when it is uncompressed."""
    entrypoint: tuple[str, ...]
    cmd: tuple[str, ...]
    env: tuple[str, ...]
    working_dir: str
    stop_signal: str
    user: str


class _TarFiles:
    def __init__(self, tar: tarfile.TarFile) -> None:
        self._tar = tar
        self._members: dict[str, tarfile.TarInfo] = {}
        for count, member in enumerate(tar, 1):
            require_count_within_limit(count)
            self._members[posixpath.normpath(member.name)] = member

    def __contains__(self, name: str) -> bool:
        return name in self._members

    def open(self, name: str) -> IO[bytes] | None:
        try:
            return self._tar.extractfile(self._members[name])
        except KeyError:  # it is missing, or is a link to a member that is
            return None

    def why_no_index(self) -> str:
        if any(re.match(r"blobs/|[0-9a-f]{64}", name) for name in self._members):
            return "it is truncated: it has no manifest.json or index.json"
        return _NOT_AN_IMAGE


class _FolderFiles:
    """Only regular files count. Links are followed, since Bazel's blobs are links to its cache."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def __contains__(self, name: str) -> bool:
        return ".." not in name.split("/") and os.path.isfile(f"{self._folder}/{name}")

    def open(self, name: str) -> IO[bytes] | None:
        return open(f"{self._folder}/{name}", "rb") if name in self else None

    def why_no_index(self) -> str:
        return (
            "it is a folder with no index.json or manifest.json. "
            "Make one with `docker buildx build --output type=oci,tar=false,dest=FOLDER`"
        )


class Archive:
    def __init__(self, files: _TarFiles | _FolderFiles) -> None:
        self._files = files
        self._sizes: dict[str, int] = {}
        """What the manifests say of their layers' files."""

    def choose(self, name: str) -> Manifest:
        """The image for this machine. `name` is used only if the archive has several."""
        images = self._images()
        ours = [image for image in images if image.platform == this_platform()]
        if not ours and all(image.platform.endswith("/") for image in images):
            raise ImageError(
                "its configuration names no architecture, which a runtime needs in order to "
                f"choose it. Build it with --platform={this_platform()}"
            )
        if not ours:
            platforms = {image.platform for image in images if not image.platform.endswith("/")}
            found = printable(", ".join(sorted(platforms)))
            raise ImageError(
                f"its image is for {found}, but this machine is {this_platform()}. "
                f"Build or pull it with --platform={this_platform()}"
            )
        best = max(_name_match(image, name) for image in ours)
        ours = [image for image in ours if _name_match(image, name) == best]
        # Among the CPU variants of one image, choose the oldest, which runs on every processor.
        first, *others = sorted(ours, key=lambda image: image.variant)
        if any(other.variant == first.variant or other.names != first.names for other in others):
            names = quote_all(image.names[0] if image.names else image.digest for image in ours)
            raise ImageError(
                f"it has several images, {names}, and the container's {quote(name)} does not "
                "tell which is meant. Save that one alone"
            )
        for file, _ in first.layers:
            with self._open(file) as stream:
                if stream.seek(0, os.SEEK_END) < self._sizes.get(file, 0):
                    raise ImageError(f"it is truncated: {quote(file)} is too short")
        return first

    @contextmanager
    def layer(self, file: str) -> Iterator[IO[bytes]]:
        with self._open(file) as stored, _decompressed(stored) as stream:
            yield stream

    def _images(self) -> list[Manifest]:
        if "manifest.json" not in self._files and "index.json" not in self._files:
            raise ImageError(self._files.why_no_index())
        images: dict[str, Manifest] = {}
        try:
            for image in filter(None, [*self._docker_images(), *self._oci_images()]):
                known = images.get(image.digest)
                images[image.digest] = (
                    replace(known, names=known.names + image.names) if known else image
                )
        except (LookupError, TypeError, AttributeError):
            raise ImageError(f"its manifest is not an image's, so {_NOT_AN_IMAGE}") from None
        if not images:
            raise ImageError("it holds no image that can run, or is truncated")
        return list(images.values())

    def _docker_images(self) -> Iterator[Manifest | None]:
        entries = self._json("manifest.json")[0] if "manifest.json" in self._files else None
        for count, entry in enumerate(entries or (), 1):
            _require_few_manifests(count)
            yield self._image(entry["Config"], entry["Layers"], _strings(entry.get("RepoTags")))

    def _oci_images(self) -> Iterator[Manifest | None]:
        ahead: list[tuple[str, tuple[str, ...]]] = [("index.json", ())]
        for count, (file, names) in enumerate(ahead):
            _require_few_manifests(count)
            # Docker lists every platform of an image, but saves only those that it has pulled.
            if file not in self._files:
                continue
            document = self._json(file)[0]
            for entry in document.get("manifests") or ():
                notes = entry.get("annotations") or {}
                more = _strings([notes[key] for key in _NAME_ANNOTATIONS if key in notes])
                ahead.append((_blob(entry), names + more))
            if "config" in document and _blob(document["config"]) in self._files:
                layers = document.get("layers") or ()
                self._sizes |= {_blob(layer): int(layer.get("size") or 0) for layer in layers}
                yield self._image(_blob(document["config"]), [*map(_blob, layers)], names)

    def _image(self, file: str, layers: object, names: tuple[str, ...]) -> Manifest | None:
        """Read a configuration. None if it is not an image's, but an attestation's or a chart's."""
        document, digest = self._json(file)
        if "rootfs" not in document or document.get("architecture") == "unknown":
            return None
        files, digests = _strings(layers), _strings(document["rootfs"].get("diff_ids"))
        if len(files) != len(digests) or not all(map(_DIGEST.fullmatch, digests)):
            raise ImageError("it is damaged: its configuration lacks a digest for each layer")
        config = document.get("config") or {}
        return Manifest(
            digest=digest,
            names=names,
            platform=f"{document.get('os') or 'linux'}/{document.get('architecture') or ''}",
            variant=str(document.get("variant") or ""),
            layers=tuple(zip(files, digests, strict=True)),
            entrypoint=_strings(config.get("Entrypoint")),
            cmd=_strings(config.get("Cmd")),
            env=_strings(config.get("Env")),
            working_dir=_strings([config.get("WorkingDir") or ""])[0],
            user=_strings([config.get("User") or ""])[0],
            stop_signal=_strings([config.get("StopSignal") or ""])[0],
        )

    def _json(self, file: str) -> tuple[Any, str]:
        """A document and its SHA-256, which must be the one in the file's name, if any."""
        with self._open(file) as stream:
            data = stream.read(MAX_JSON_BYTES + 1)
        if len(data) > MAX_JSON_BYTES:
            raise ImageError(f"{quote(file)} is over the limit of {MAX_JSON_BYTES // 2**20} MiB")
        digest = hashlib.sha256(data).hexdigest()
        named = re.search(r"(?:^|[/:])([0-9a-f]{64})(?:\.json)?$", file)
        if named and named[1] != digest:
            raise ImageError(f"it is damaged: {quote(file)} does not match its digest")
        return json.loads(data), digest

    def _open(self, file: str) -> BufferedReader:
        if (stream := self._files.open(posixpath.normpath(file))) is None:
            raise ImageError(f"it is truncated or incomplete: it lacks {quote(file)}")
        return cast(BufferedReader, stream)


@contextmanager
def open_archive(path: Path, scratch: Path) -> Iterator[Archive]:
    """A compressed archive, or a pipe, is first copied to a nameless file in `scratch`."""
    if path.is_dir():
        yield Archive(_FolderFiles(path))
        return
    with path.open("rb") as file, ExitStack() as stack:
        stream = stack.enter_context(_decompressed(file))
        if stream is not file or not file.seekable():
            copy = stack.enter_context(tempfile.TemporaryFile(dir=scratch))
            while data := stream.read(2**20):
                require_size_within_limit(copy.tell() + len(data))
                copy.write(data)
            stream = copy
        stream.seek(257)
        if stream.read(5) != b"ustar":
            raise ImageError(_NOT_AN_IMAGE)
        stream.seek(0)
        yield Archive(_TarFiles(stack.enter_context(tarfile.open(fileobj=stream, mode="r:"))))


def _decompressed(stream: BufferedReader) -> IO[bytes]:
    # As in the runtimes, the first bytes decide: `docker save` gives no media types.
    start = stream.peek(10)
    for magic, module in (
        (rb"\x1f\x8b\x08", gzip),
        (rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18", zstd),
        (rb"BZh\d1AY&SY", bz2),
        (rb"\xfd7zXZ\x00", lzma),
    ):
        if re.match(magic, start):
            return cast(IO[bytes], module.open(stream))
    return stream


def _require_few_manifests(count: int) -> None:
    if count > MAX_MANIFESTS:
        raise ImageError(f"it has more than the limit of {MAX_MANIFESTS:,} manifests")


def _blob(descriptor: Any) -> str:
    return "blobs/" + str(descriptor["digest"]).replace(":", "/")


def _strings(value: object) -> tuple[str, ...]:
    items = value or []
    if not isinstance(items, list) or not all(isinstance(i, str) and "\0" not in i for i in items):
        raise TypeError("not a list of strings")
    return tuple(items)


def _name_match(image: Manifest, wanted: str) -> tuple[bool, bool, bool, bool]:
    """Whether a name matches: in full; ignoring the registry; ignoring that and the tag.

    Last comes the tag alone, for an image that has no other name, as skopeo writes it.
    """
    forms = [_forms(name) for name in image.names]
    whole, tagged, untagged = (
        any(form[place] == _forms(wanted)[place] for form in forms) for place in range(3)
    )
    tag = _forms(wanted)[1].partition(":")[2]
    return (
        whole,
        tagged,
        untagged,
        tag in image.names and not re.search("[/:]", "".join(image.names)),
    )


def _forms(name: str) -> tuple[str, str, str]:
    whole = name.partition("@")[0]
    repository, _, tag = whole.rpartition("/")[2].partition(":")
    return whole, f"{repository}:{tag or 'latest'}", repository
