"""What `plugin_process` returns."""

import signal
import subprocess
from contextlib import suppress

from pluginwatcher.runtime.process import Process

_ENDING_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGKILL)


class PluginProcess:
    """The process of a pod of one container, for synchronous callers. It is never restarted.

    Its exit status is as a shell gives it: 128 + N if the signal N ended it.
    """

    def __init__(self, process: Process) -> None:
        self._process = process
        self.args = process.args
        self.pid = process.wait_started()
        self._was_told_to_end = self._was_awaited = False

    @property
    def returncode(self) -> int | None:
        return self._process.returncode

    @property
    def output(self) -> str:
        """The last 64 KiB of its standard output and error. Secrets are not masked in it."""
        return self._process.output

    @property
    def has_ended_unexpectedly(self) -> bool:
        """False while it runs, if the test has ended it, or if the test has seen it succeed."""
        code = self.returncode
        is_killed = code in [128 + number for number in _ENDING_SIGNALS]
        is_expected = self._was_told_to_end or is_killed or (code == 0 and self._was_awaited)
        return code is not None and not is_expected

    def last_lines(self, count: int = 20) -> list[str]:
        """The end of its output, or the lines around its crash. They are safe to print."""
        return self._process.lines_around_cause(count)

    def last_words(self) -> list[str]:
        """The few lines that say why it ended. They are safe to print."""
        return self._process.last_words()

    def send_signal(self, number: int) -> None:
        self._was_told_to_end |= number in _ENDING_SIGNALS and self.returncode is None
        self._process.send_signal(number)

    def wait(self, timeout: float | None = None) -> int:
        try:
            code = self._process.wait_exited(timeout)
        except TimeoutError:
            raise subprocess.TimeoutExpired(self.args, timeout or 0) from None
        self._was_awaited = True
        return code

    def stop(self, timeout: float = 5) -> int:
        """Send SIGTERM, and SIGKILL after the timeout."""
        self.send_signal(signal.SIGTERM)
        with suppress(subprocess.TimeoutExpired):
            self.wait(timeout)
        return self.kill()

    def kill(self) -> int:
        self._was_told_to_end |= self.returncode is None
        self._process.kill()
        return self.wait()
