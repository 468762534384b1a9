"""The file of --junit, whose report never outlives its run.

A file is removed or overwritten only if it is empty or is a JUnit report, whatever its name is.
"""

import os
import re
import sys
from contextlib import suppress
from pathlib import Path
from xml.parsers import expat

from pluginwatcher.model.errors import SetupError

_HEAD_BYTES = 64 * 1024
"""How much of a file is read to find its root element."""


def prepare_report(path: Path) -> None:
    """Discard an earlier report, and make sure before a long run that a new one can be written."""
    try:
        if not _is_stream(path):
            _discard_report(path)
            path.parent.mkdir(parents=True, exist_ok=True)
            path.open("ab").close()
            _discard_report(path)
    except OSError as error:
        raise _unwritable(path, error) from None


def write_report(path: Path, data: bytes) -> None:
    try:
        sys.stdout.flush()
        if (descriptor := _descriptor(path)) is not None:
            # Opening it again would write from the start of the file that the shell redirected to.
            with open(descriptor, "wb", closefd=False) as stream:
                stream.write(data)
        elif _is_stream(path):
            path.write_bytes(data)
        else:
            _write_file(path, data)
    except OSError as error:
        raise _unwritable(path, error) from None


def may_replace(head: bytes) -> bool:
    """Whether a file that starts with these bytes is empty or is a JUnit report."""
    elements: list[str] = []

    def refuse_entity(*_: object) -> None:
        raise ValueError("no report declares an entity, and one can expand without end")

    parser = expat.ParserCreate()
    parser.StartElementHandler = lambda name, _: elements.append(name)
    parser.EntityDeclHandler = refuse_entity
    # Only the root element counts, since a run that was killed may have left half a report.
    with suppress(expat.ExpatError, LookupError, ValueError):
        parser.Parse(head)
    return not head or elements[:1] in (["testsuites"], ["testsuite"])


def _write_file(path: Path, data: bytes) -> None:
    _discard_report(path)  # again, since another file may have been put there during the run
    try:
        with path.open("ab") as file:
            file.write(data)
    except OSError:
        with suppress(OSError):
            if data.startswith(_head(path)):  # it holds only the part that we could write
                _remove(path)
        raise


def _discard_report(path: Path) -> None:
    """`check --junit ./my-driver`, with the report's name left out, must not cost the program."""
    if not path.exists():
        return
    if not (path.is_file() and may_replace(_head(path))):
        raise SetupError(
            f"--junit would overwrite {path}, which is not a JUnit report: "
            "give the report a name of its own, as in --junit report.xml"
        )
    _remove(path)


def _head(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(_HEAD_BYTES)


def _remove(path: Path) -> None:
    """A link stays, and the file that it leads to is emptied."""
    if not path.is_symlink() and path.stat().st_nlink == 1:
        with suppress(OSError):  # it may be a mount, or in a folder that is not ours
            path.unlink()
            return
    os.truncate(path, 0)


def _descriptor(path: Path) -> int | None:
    """Which of our open files it names, as /dev/stdout and /dev/fd/3 do."""
    if named := re.fullmatch(r"/(?:dev|proc/self)/fd/([0-9]{1,9})", str(path)):
        return int(named[1])
    for descriptor in (1, 2):
        try:
            if os.path.samestat(path.stat(), os.fstat(descriptor)):
                return descriptor
        except OSError:
            continue
    return None


def _is_stream(path: Path) -> bool:
    return _descriptor(path) is not None or path.is_fifo() or path.is_char_device()


def _unwritable(path: Path, error: OSError) -> SetupError:
    return SetupError(f"cannot write --junit {path}: {error.strerror}")
