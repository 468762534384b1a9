"""Writes a process's whole output to a file, with its secrets masked."""

import os
from pathlib import Path

from pluginwatcher.model.errors import SetupError
from pluginwatcher.model.output import plain
from pluginwatcher.model.redaction import LONGEST_TOKEN
from pluginwatcher.model.text import printable

_LONGEST_HELD_LINE = 256 * 1024
_LOOK_AHEAD = 64 * 1024


class LogFile:
    """It only appends. Each method raises SetupError if the file cannot be written."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._held = ""
        """The start of a line. It is held back because it may end in the first half of a secret."""
        # With O_NONBLOCK, a FIFO at the path is an error, and cannot make us hang.
        flags = os.O_WRONLY | os.O_CREAT | os.O_APPEND | os.O_NOFOLLOW | os.O_NONBLOCK
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            self._fd = os.open(path, flags, 0o666)
        except OSError as error:
            raise self._failure(error) from None

    def write(self, text: str) -> None:
        held = self._held + text
        cut = held.rfind("\n") + 1
        if len(held) - cut > _LONGEST_HELD_LINE:
            cut = _cut_outside_secrets(held)
        self._held = held[cut:]
        self._append(plain(held[:cut]))

    def end_line(self) -> None:
        """Write the last line, if the process has left it unfinished."""
        if self._held:
            self.write("\n")

    def close(self) -> None:
        try:
            os.close(self._fd)
        except OSError as error:  # NFS reports a full disk only now
            raise self._failure(error) from None

    def _append(self, text: str) -> None:
        data = text.encode(errors="backslashreplace")
        try:
            while data:
                data = data[os.write(self._fd, data) :]
        except OSError as error:
            raise self._failure(error) from None

    def _failure(self, error: OSError) -> SetupError:
        return SetupError(f"cannot write the log {printable(str(self._path))}: {error.strerror}")


def _cut_outside_secrets(line: str) -> int:
    """Where to split a very long line, so that its parts are masked just as the whole would be."""
    whole = plain(line)
    cuts = range(len(line) - _LOOK_AHEAD, len(line) - 2 * _LOOK_AHEAD, -LONGEST_TOKEN - 1)
    return next((c for c in cuts if plain(line[:c]) + plain(line[c:]) == whole), len(line))
