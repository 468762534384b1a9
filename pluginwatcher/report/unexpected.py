"""One line for an error that no code expected: a shortage of the machine's, or a bug of ours."""

import errno
import logging
import os
import traceback

from pluginwatcher.model.errors import SetupError

_REMEDIES: dict[int | None, str] = {
    errno.EMFILE: "raise the limit on open files (ulimit -n)",
    errno.ENFILE: "raise the sysctl fs.file-max",
    errno.EAGAIN: "raise the limit on processes and threads (ulimit -u, or the cgroup's pids.max)",
    errno.ENOMEM: "free some memory, or raise its limit",
    errno.ENOSPC: "free some space",
    errno.EDQUOT: "free some space",
}


def explain(error: BaseException) -> str:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]  # the others are usually its consequences
    if isinstance(error, SetupError):
        return str(error)
    if isinstance(error, MemoryError):
        error = OSError(errno.ENOMEM, os.strerror(errno.ENOMEM))
    if isinstance(error, OSError) and error.errno in _REMEDIES:
        path = f" ({error.filename})" if error.filename else ""
        return f"{error.strerror}{path}: {_REMEDIES[error.errno]}"
    # Only the frames are read, since no descriptor may be free for the source files.
    places = [
        f" in {frame.f_globals['__name__']}, line {line}"
        for frame, line in traceback.walk_tb(error.__traceback__)
        if frame.f_globals.get("__name__", "").startswith("pluginwatcher.")
    ]
    return f"unexpected {type(error).__name__}{''.join(places[-1:])}: {error}"


def complaint(record: logging.LogRecord) -> str:
    """What a library has logged, with the cause in place of a traceback."""
    summary = record.getMessage().partition("\n")[0]
    error = record.exc_info[1] if record.exc_info else None
    return f"{summary}: {explain(error)}" if error else summary
