"""The file of `--save` and `--load`: JSON, which is compressed if its name ends in .gz."""

import gzip
import json
import os
import sys
import tempfile
import zlib
from contextlib import nullcontext, suppress
from pathlib import Path
from typing import IO, Any

from pluginwatcher.doctor.evidence import Evidence
from pluginwatcher.doctor.evidence.encoding import MalformedError, decode, encode
from pluginwatcher.model.errors import SetupError
from pluginwatcher.model.text import printable

KIND, VERSION = "pluginwatcher-evidence", 1
LARGEST = 64 << 20
"""The most bytes of JSON. The evidence of 5,000 nodes takes about 10 MiB."""
STANDARD_STREAM = Path("-")
"""Stands for standard output, or for standard input."""

_OPENING = f'{{"kind":"{KIND}"'.encode()
_UNREADABLE = (OSError, EOFError, zlib.error)


def require_replaceable(path: Path) -> None:
    """Only earlier evidence is ever replaced, in case the file's name was mistyped or left out."""
    if path == STANDARD_STREAM:
        return
    if str(path).startswith("--"):
        raise SetupError(f"--save needs a file's name, and {path} is an option")
    if not os.access(Path(os.path.realpath(path)).parent, os.W_OK) and not _is_stream(path):
        raise SetupError(f"cannot write {path}: its directory is missing or not writable")
    if path.exists() and not _is_stream(path) and (path.is_dir() or path.stat().st_size):
        with suppress(*_UNREADABLE), _open(path) as file:
            if file.read(len(_OPENING)) == _OPENING:
                return
        raise SetupError(f"{path} exists and is not saved evidence: give --save another name")


def save(evidence: Evidence, path: Path) -> None:
    """Only the file's owner may read it, and it is replaced whole or not at all."""
    document = {"kind": KIND, "version": VERSION, "evidence": encode(evidence)}
    data = f"{json.dumps(document, separators=(',', ':'))}\n".encode()
    if len(data) > LARGEST:
        raise SetupError(f"the evidence is over {LARGEST >> 20} MiB, which --load would refuse")
    data = gzip.compress(data, mtime=0) if path.suffix == ".gz" else data
    try:
        if path == STANDARD_STREAM:
            print(data.decode(), end="")
        elif _is_stream(path):
            path.write_bytes(data)
        else:
            target = Path(os.path.realpath(path))
            with tempfile.TemporaryDirectory(dir=target.parent) as folder:
                (new := Path(folder, "new")).touch(0o600)
                new.write_bytes(data)
                new.replace(target)
    except OSError as error:
        raise SetupError(f"cannot write {path}: {error.strerror}") from None


def input_name(path: Path) -> str:
    """What an error calls the input of `--load`."""
    return "standard input" if path == STANDARD_STREAM else str(path)


def load(path: Path) -> Evidence:
    name, document = input_name(path), _read(path)
    if not isinstance(document, dict) or document.get("kind") != KIND:
        is_report = isinstance(document, dict) and "findings" in document
        what = "a report of --format json, and not" if is_report else "not"
        raise SetupError(f"{name} is {what} the evidence that `doctor --save` writes")
    if (version := document.get("version")) != VERSION:
        raise SetupError(
            f"{name} has version {printable(json.dumps(version), 20)} of the format, and this "
            f"release reads version {VERSION}: upgrade pluginwatcher"
        )
    try:
        evidence: Evidence = decode(Evidence, document.get("evidence"))
    except MalformedError as error:
        raise SetupError(f"{name} is damaged: {printable(str(error), 300)}") from None
    return evidence


def _read(path: Path) -> Any:
    name = input_name(path)
    try:
        with nullcontext(sys.stdin.buffer) if path == STANDARD_STREAM else _open(path) as file:
            data = file.read(LARGEST + 1)
    except _UNREADABLE as error:
        raise SetupError(f"cannot read {name}: {getattr(error, 'strerror', 0) or error}") from None
    if len(data) > LARGEST:
        raise SetupError(f"{name} has over {LARGEST >> 20} MiB of JSON, which is the limit")
    try:
        return json.loads(data)
    except RecursionError:
        raise SetupError(f"{name} nests too deeply to be evidence") from None
    except ValueError as error:
        causes = "it may be cut short, have other output before it, or be gzipped and not named .gz"
        raise SetupError(f"{name} is not JSON ({error}): {causes}") from None


def _open(path: Path) -> IO[bytes] | gzip.GzipFile:
    return gzip.open(path) if path.suffix == ".gz" else path.open("rb")


def _is_stream(path: Path) -> bool:
    return path.is_fifo() or path.is_char_device()
