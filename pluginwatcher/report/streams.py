"""A command's standard streams, made safe once, so that no code that prints needs to take care.

Inside `safe_streams`, a write never raises, and a character that the terminal lacks is escaped.
Standard output carries reports, so it waits for its reader. Standard error carries logs and
progress, so it does not: a thread writes it, and lines are dropped when too many are waiting.
The descriptors' flags are left alone, because the parent process shares them.
"""

import io
import logging
import os
import select
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, TextIO

from pluginwatcher.model import timings
from pluginwatcher.model.text import printable
from pluginwatcher.report.unexpected import complaint

_LINES_OF_A_BURST = 4
MAX_WAITING_BYTES = 1024 * 1024


class _Stream(io.RawIOBase):
    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        self.error: OSError | None = None

    def fileno(self) -> int:
        return self._descriptor

    def isatty(self) -> bool:
        return os.isatty(self._descriptor)

    def writable(self) -> bool:
        return True

    def _write_out(self, data: bytes) -> bytes:
        """Wait for the reader to take the data. Return what an error has left unwritten."""
        try:
            while data:
                try:
                    data = data[os.write(self._descriptor, data) :]
                except BlockingIOError:  # the parent has made it non-blocking
                    select.select([], [self._descriptor], [])
        except OSError as error:
            self.error = error
        return data


class _Errors(_Stream):
    def __init__(self) -> None:
        super().__init__(2)
        self.on_dropped: Callable[[int], None] = lambda _: None
        """Told how many lines were dropped, once the reader has caught up."""
        self._changed = threading.Condition()
        self._is_draining = threading.Event()
        """It ends the pause in which the thread lets lines gather."""
        self._waiting: deque[bytes] = deque()
        self._waiting_bytes = 0
        self._dropped = 0
        self._has_thread = False

    def write(self, data: Any) -> int:
        if sys.is_finalizing() or not self._start_thread():
            if select.select([], [self._descriptor], [], 0)[1]:
                self._write_out(bytes(data))
            return len(data)
        with self._changed:
            # A burst can outrun the thread although the reader is well, so give it one chance.
            if self._waiting_bytes > MAX_WAITING_BYTES and not self._dropped:
                self.drain(timings.LOG_CATCH_UP)
            if self._waiting_bytes > MAX_WAITING_BYTES or self._dropped:
                self._dropped += 1
            else:
                self._waiting.append(bytes(data))
                self._waiting_bytes += len(data)
                self._changed.notify_all()
        return len(data)

    def drain(self, timeout: float = timings.LOG_DRAIN) -> None:
        self._is_draining.set()
        with self._changed:
            self._changed.wait_for(lambda: not self._waiting_bytes or self.error, timeout)

    def _start_thread(self) -> bool:
        # There may be no thread left, and that may be the very thing to say.
        with self._changed, suppress(RuntimeError):
            if not self._has_thread:
                threading.Thread(target=self._keep_writing, name="stderr", daemon=True).start()
                self._has_thread = True
        return self._has_thread

    def _keep_writing(self) -> None:
        while True:
            rest = lines = self._take_lines()
            # A full disk may be cleared, and a line that it has cut must then be finished.
            while rest := self._write_out(rest):
                with self._changed:
                    self._changed.notify_all()
                time.sleep(timings.LOG_RETRY)
            with self._changed:
                self.error = None
                self._waiting_bytes -= len(lines)
                if self._dropped and not self._waiting:
                    dropped, self._dropped = self._dropped, 0
                    self.on_dropped(dropped)
                self._changed.notify_all()
            if lines.count(b"\n") >= _LINES_OF_A_BURST and not self._waiting:
                self._is_draining.wait(timings.LOG_BATCH)
                self._is_draining.clear()

    def _take_lines(self) -> bytes:
        with self._changed:
            self._changed.wait_for(lambda: self._waiting)
            lines = self._waiting.popleft()
            while self._waiting and len(lines) + len(self._waiting[0]) <= select.PIPE_BUF:
                lines += self._waiting.popleft()
            return lines


class _Output(_Stream):
    def write(self, data: Any) -> int:
        if not self.error:
            if os.path.sameopenfile(1, 2):
                errors.drain()  # so that the reader of both sees them in order
            self._write_out(bytes(data))
        return len(data)


class _Complaints(logging.Handler):
    """What libraries report and nobody can catch, as one line in place of a traceback."""

    def emit(self, record: logging.LogRecord) -> None:
        sys.stderr.write(f"Warning: {printable(complaint(record))}\n")


def _complain(failure: Any) -> None:
    logging.getLogger("python").warning("an error in the background", exc_info=failure.exc_value)


errors = _Errors()


@contextmanager
def safe_streams() -> Iterator[None]:
    """Surround a whole command. If its output was lost, say so and exit with 2.

    A reader that has closed the pipe, as `head` does, wants no more: that is no loss.
    """
    if sys.stdout is not sys.__stdout__:  # a program has called us, and collects what we print
        yield
        return
    _fill_closed_descriptors()
    output = _Output(1)
    sys.stdin = sys.stdin or io.TextIOWrapper(io.BytesIO())
    sys.stdout = _as_text(output, sys.stdout)
    sys.stderr = _as_text(errors, sys.stderr)
    logging.lastResort = _Complaints(logging.WARNING)
    threading.excepthook = sys.unraisablehook = _complain
    try:
        yield
    finally:
        sys.stdout.flush()
        lost = None if isinstance(output.error, BrokenPipeError) else output.error
        if lost:
            sys.stderr.write(f"Error: cannot write to standard output: {lost.strerror}\n")
        with suppress(KeyboardInterrupt):
            errors.drain()
        if lost:
            raise SystemExit(2)


def is_atomic(text: str) -> bool:
    """Whether a pipe on standard error would take this text whole or not at all."""
    return len(text.encode(sys.stderr.encoding, "backslashreplace")) <= select.PIPE_BUF


def _fill_closed_descriptors() -> None:
    """Otherwise our next socket would get such a number, and with it whatever we print."""
    for descriptor in (0, 1, 2):
        try:
            os.fstat(descriptor)
        except OSError:
            os.set_inheritable(os.open(os.devnull, os.O_RDWR), True)  # takes the lowest free one


def _as_text(stream: Any, original: TextIO | None) -> TextIO:
    encoding = original.encoding if original else "utf-8"
    return io.TextIOWrapper(stream, encoding, "backslashreplace", line_buffering=True)
