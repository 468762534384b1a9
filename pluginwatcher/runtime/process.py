"""A running command, which any thread or event loop may use.

No process that the command starts outlives the command, or outlives pluginwatcher.
"""

import asyncio
import codecs
import os
import re
import select
import signal
import socket
import sys
import threading
from concurrent.futures import Future
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import TypeVar

from pluginwatcher.host import proc
from pluginwatcher.model.errors import SetupError
from pluginwatcher.model.failed_tests import FailedTests
from pluginwatcher.model.output import LONGEST_LINE, Transcript, plain, shown
from pluginwatcher.model.redaction import LONGEST_TOKEN, conceal_variables
from pluginwatcher.model.text import printable, quote
from pluginwatcher.runtime import forks
from pluginwatcher.runtime.home import without_kube_directory
from pluginwatcher.runtime.log_file import LogFile
from pluginwatcher.runtime.shim.launch import PAUSE, PROGRAM_FAULT, Launch

T = TypeVar("T")

_KEPT_OUTPUT = 64 * 1024
_EXCERPT_LINES = 60


class ProgramError(SetupError):
    """The command's program is missing, or is not a file that can be executed."""


class Process:
    """One command, run by a reaper (see shim/reaper.py) and followed by a thread of ours.

    Its exit status is as a shell gives it: 128 + N if the signal N ended it.
    """

    def __init__(
        self,
        launch: Launch,
        log: Path | None = None,
        *,
        log_heading: str = "",
        pause: "Process | None" = None,
        pause_socket: int | None = None,
    ) -> None:
        """With `log`, the heading and then the whole output are appended to that file.

        A container is given its pod's `pause` process, whose namespaces it joins. The pause
        process itself is given the `pause_socket`, on which it serves (see shim/pause.py), and so
        is the process that works on a node's files.
        """
        conceal_variables(launch.env)
        self._pause = pause
        self._reaper_pid, self._is_container = 0, bool(launch.root)
        self.args = list(launch.command)
        self._failure = f"cannot run {quote(self.args[0]) if self.args else 'the pod'}"
        self._output = b""
        self._output_lock = threading.Lock()
        self._transcript, self._failed_tests = Transcript(), FailedTests()
        self._decoder = codecs.getincrementaldecoder("utf-8")("backslashreplace")
        self._unfinished_line = ""
        self.log_failure: SetupError | None = None
        """Why its log is incomplete. The command runs on, so that it is not blamed for that."""
        self._pid: Future[int] = Future()
        self._code: Future[int] = Future()
        self._code_or_log_failure: Future[int] = Future()
        for future in (self._pid, self._code, self._code_or_log_failure):
            future.set_running_or_notify_cancel()  # so that no waiter can cancel it
        try:
            self._spawn(launch, log, log_heading, [] if pause_socket is None else [pause_socket])
        except (OSError, RuntimeError) as error:  # we are out of descriptors, processes or threads
            raise SetupError(f"{self._failure}: {getattr(error, 'strerror', error)}") from None

    def _spawn(self, launch: Launch, log: Path | None, heading: str, more_fds: list[int]) -> None:
        with ExitStack() as held, ExitStack() as passed:
            self._log = LogFile(log) if log else None
            if self._log:
                held.callback(self._close_log, self._log)
                self._log.write(f"{heading}\n" if heading else "")
            if launch.hides_kube_directory:
                home = held.enter_context(without_kube_directory(Path.home().absolute()))
                launch = launch._replace(env={**launch.env, "HOME": home})
            forker = forks.shared.get() or held.enter_context(closing(forks.Forker()))
            self._control, control = socket.socketpair()
            held.enter_context(self._control)
            passed.enter_context(control)
            self._pipe, output = os.pipe()
            held.callback(os.close, self._pipe)
            passed.callback(os.close, output)
            forker.fork(launch.call, [control.fileno(), output, *more_fds])
            kept = held.pop_all()
            try:
                threading.Thread(target=self._follow, args=[launch, kept], daemon=True).start()
            except RuntimeError:
                held.push(kept)
                raise

    @property
    def pid_now(self) -> int | None:
        """Its process ID, while it runs."""
        return (
            self._pid.result()
            if self._pid.done() and not (self._code.done() or self._pid.exception())
            else None
        )

    @property
    def returncode(self) -> int | None:
        return self._code.result() if self._code.done() else None

    @property
    def output(self) -> str:
        """The last 64 KiB of its standard output and error."""
        return self._output.decode(errors="backslashreplace")

    @property
    def line_count(self) -> int:
        """How many whole lines it has printed."""
        return self._transcript.line_count

    def last_lines(self, count: int = 20, *, since: int = 0) -> list[str]:
        """The end of its output, safe to print. `since` is an earlier value of `line_count`."""
        with self._output_lock:
            is_cut, lines = len(self._output) == _KEPT_OUTPUT, self.output.splitlines()
            if since:
                count = min(count, self.line_count - since + bool(self._unfinished_line))
        if is_cut:  # it may start with the end of a secret, which could not be recognised
            lines[0] = f"...{plain(lines[0])[LONGEST_TOKEN:]}"
        return [shown(line) for line in lines[-count:]] if count else []

    def last_words(self, *, since: int = 0) -> list[str]:
        """The few lines that say why it ended, such as a panic's message. Safe to print."""
        with self._output_lock:
            return self._transcript.last_words(self._unfinished_line, since)

    def lines_around_cause(self, count: int = 20) -> list[str]:
        """Like `last_lines`, but stacks are folded, so that its last words are among the lines."""
        with self._output_lock:
            return self._transcript.around_cause(count, self._unfinished_line)

    def failure_excerpt(self) -> list[str]:
        """For a test runner: the failures that it reported, and its last lines. Safe to print."""
        with self._output_lock:
            if not self._failed_tests.has_failures:
                return self._transcript.around_cause(_EXCERPT_LINES, self._unfinished_line)
            return self._failed_tests.excerpt(self._unfinished_line)

    def tcp_ports(self) -> set[int]:
        return proc.tcp_ports(self._reaper_pid) if self.pid_now else set()

    @property
    def signals_reach_others(self) -> bool:
        """A bare command's signals go to all that it has started, and a container's do not."""
        return not self._is_container and len(list(proc.descendants(self._reaper_pid))) > 1

    def send_signal(self, number: int) -> None:
        with suppress(OSError):  # it has ended already
            self._control.send(bytes([number]), socket.MSG_NOSIGNAL)

    async def started(self) -> int:
        """Its process ID, once the program runs. If it cannot, a SetupError says why."""
        return await _awaited(self._pid)

    async def ended(self) -> int:
        """Wait for its exit status. This raises SetupError as soon as its log cannot be written."""
        return await _awaited(self._code_or_log_failure)

    async def exited(self) -> int:
        """Wait for its exit status, whatever happens to its log."""
        return await _awaited(self._code)

    async def end(self) -> int:
        """Kill it and all that it started."""
        self.kill()
        return await self.exited()

    def wait_started(self) -> int:
        """Like `started`, but it blocks the thread."""
        return self._pid.result()

    def wait_exited(self, timeout: float | None = None) -> int:
        """Like `exited`, but it blocks the thread. It raises TimeoutError after the timeout."""
        return self._code.result(timeout)

    def kill(self) -> None:
        """Tell the reaper to kill it and all that it started, and do not wait for that."""
        with suppress(OSError):
            self._control.shutdown(socket.SHUT_WR)

    def _follow(self, launch: Launch, held: ExitStack) -> None:
        """Runs on the thread: send the launch, then read the reply, the output and the status."""
        with held, self._control.makefile("rb") as replies:
            reply = status = b""
            with suppress(OSError):  # the reaper has died, or we have hung up
                if launch_now := self._with_pause_pid(launch):
                    self._control.sendall(launch_now.encode(), socket.MSG_NOSIGNAL)
            with suppress(OSError):
                reply = replies.readline().strip()
            if ids := re.fullmatch(rb"(\d+) (\d+)", reply):
                self._reaper_pid = int(ids[1])
                self._pid.set_result(int(ids[2]))
            self._read_output()
            with suppress(OSError):
                status = replies.readline()
        self._code.set_result(int(status or (128 + signal.SIGKILL if ids else 127)))
        if not self.log_failure:
            self._code_or_log_failure.set_result(self._code.result())
        if not self._pid.done():
            reason = os.fsdecode(reply) or f"{sys.executable}, which was to start it, has ended"
            kind = ProgramError if reason.startswith(PROGRAM_FAULT) else SetupError
            reason = printable(reason.removeprefix(PROGRAM_FAULT))
            self._pid.set_exception(kind(f"{self._failure}: {reason}"))

    def _with_pause_pid(self, launch: Launch) -> Launch | None:
        if not self._pause:
            return launch
        if error := self._pause._pid.exception():
            self._pid.set_exception(error)
            self.kill()
            return None
        pause = self._pause._pid.result()
        return launch._replace(
            join=[(name, pid if pid != PAUSE else pause) for name, pid in launch.join]
        )

    def _read_output(self) -> None:
        """Read until the reaper ends. The pipe may have been passed on, and so stay open."""
        events = select.poll()
        events.register(self._pipe, select.POLLIN)
        events.register(self._control, select.POLLRDHUP)
        while True:
            ready = dict(events.poll())
            chunk = os.read(self._pipe, 16 * _KEPT_OUTPUT) if self._pipe in ready else b""
            is_last = not chunk or self._control.fileno() in ready
            self._record(chunk, is_last)
            if is_last:
                return

    def _record(self, chunk: bytes, is_last: bool) -> None:
        text = self._decoder.decode(chunk, is_last)
        *lines, unfinished = (self._unfinished_line + text).split("\n")
        with self._output_lock:
            self._output = (self._output + chunk)[-_KEPT_OUTPUT:]
            self._unfinished_line = unfinished[:LONGEST_LINE]
            self._transcript.add(lines)
            self._failed_tests.add(lines)
        if self._log and not self.log_failure:
            try:
                self._log.write(text)
                if is_last:
                    self._log.end_line()
            except SetupError as error:
                self._note_log_failure(error)

    def _close_log(self, log: LogFile) -> None:
        try:
            log.close()
        except SetupError as error:
            self._note_log_failure(error)

    def _note_log_failure(self, error: SetupError) -> None:
        if not self.log_failure:
            self.log_failure = error
            self._code_or_log_failure.set_exception(error)


async def _awaited(future: Future[T]) -> T:
    return future.result() if future.done() else await asyncio.wrap_future(future)
