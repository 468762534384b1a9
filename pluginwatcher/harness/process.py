"""A user's command, with its placeholders filled in. Nothing that it starts outlives it."""

import os
import re
import shlex
import signal
import subprocess
import sys
import threading
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from pluginwatcher.errors import SetupError
from pluginwatcher.layout import Layout
from pluginwatcher.text import printable, quote

Command = str | Sequence[str | os.PathLike[str]]

_KEPT_OUTPUT = 64 * 1024


def words_of(command: Command) -> list[str]:
    """A list as it is, or a string split as a shell would split it."""
    try:
        words = (
            shlex.split(command) if isinstance(command, str) else [os.fspath(w) for w in command]
        )
    except ValueError as error:
        raise SetupError(f"cannot split the command {quote(str(command))}: {error}") from None
    if not words or not words[0]:
        raise SetupError("the command is empty")
    return words


def placeholders(layout: Layout) -> dict[str, str]:
    return {
        "root": str(layout.root),
        "registry": str(layout.registry),
        "device_plugins": str(layout.device_plugins),
        "csi_socket": str(layout.csi_socket),
    }


class PluginProcess:
    """A running command. Its status is as a shell gives it: 128 + N after the signal N."""

    def __init__(
        self,
        command: Command,
        layout: Layout,
        env: Mapping[str, str] | None = None,
        cwd: str | os.PathLike[str] | None = None,
    ) -> None:
        values = placeholders(layout)

        def fill(text: str) -> str:
            return re.sub(r"\{(\w+)\}", lambda found: values.get(found[1], found[0]), text)

        self.args = [fill(word) for word in words_of(command)]
        exported = {f"PLUGINWATCHER_{name.upper()}": value for name, value in values.items()}
        exported["CSI_ENDPOINT"] = f"unix://{layout.csi_socket}"
        exported |= {name: fill(str(value)) for name, value in (env or {}).items()}
        self._output = bytearray()
        self._reaper = subprocess.Popen(
            [sys.executable, "-IS", Path(__file__).with_name("reaper.py"), *self.args],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            bufsize=0,
            # Otherwise a Python plugin's last words would die in its buffer.
            env={"PYTHONUNBUFFERED": "1", **os.environ, **exported},
            cwd=cwd,
            start_new_session=True,
        )
        self._reader = threading.Thread(target=self._read, name="plugin output", daemon=True)
        self._reader.start()
        assert self._reaper.stdout
        with self._reaper.stdout as replies:
            reply = replies.readline().decode().strip()
        if not reply.isdigit():
            self.kill()
            raise SetupError(f"cannot run {quote(self.args[0])}: {reply}")
        self.pid = int(reply)

    @property
    def returncode(self) -> int | None:
        return self._reaper.poll()

    @property
    def output(self) -> str:
        """The last 64 KiB of its standard output and error."""
        return bytes(self._output).decode(errors="backslashreplace")

    def last_lines(self, count: int = 20) -> list[str]:
        """The end of its output, safe to print."""
        return [printable(line.expandtabs(), 500) for line in self.output.splitlines()[-count:]]

    def send_signal(self, number: int) -> None:
        assert self._reaper.stdin
        with suppress(BrokenPipeError, ValueError):  # it has ended already
            self._reaper.stdin.write(b"%02d\n" % number)

    def wait(self, timeout: float | None = None) -> int:
        code = self._reaper.wait(timeout)
        self._reader.join(1)
        return code

    def stop(self, timeout: float = 5) -> int:
        """Send SIGTERM, and SIGKILL after the timeout."""
        self.send_signal(signal.SIGTERM)
        with suppress(subprocess.TimeoutExpired):
            self.wait(timeout)
        return self.kill()

    def kill(self) -> int:
        assert self._reaper.stdin
        self._reaper.stdin.close()
        return self.wait()

    def _read(self) -> None:
        assert self._reaper.stderr
        with self._reaper.stderr as output:
            while chunk := output.read(_KEPT_OUTPUT):
                self._output = (self._output + chunk)[-_KEPT_OUTPUT:]
