"""Starts and talks to a forker: the process that forks a reaper for each command (see shim/).

Each command gets a forker of its own, except inside `sharing`, where all use the same one.
"""

import array  # noqa: F401 (send_fds would import it later, when no descriptor may be free)
import json
import os
import socket
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from contextvars import ContextVar
from pathlib import Path

from pluginwatcher.host import janitor
from pluginwatcher.model.errors import SetupError
from pluginwatcher.runtime.shim.launch import ForkedCall

# With -I and -S, neither the working directory nor the environment decides what is imported.
_COMMAND = (
    *(sys.executable, "-IS", f"-Xutf8={sys.flags.utf8_mode}", "-c"),
    "import sys; sys.path.append(sys.argv[1]); "
    "from pluginwatcher.runtime.shim.forker import main; main()",
    str(Path(__file__).parents[2]),
)
_KEPT_VARIABLES = ("LD_", "LC_", "LANG")
"""What Python may need to start. We pass no more, as a pod can read its stand-ins' environment."""


class Forker:
    def __init__(self) -> None:
        with ExitStack() as stack:
            alive_fd = stack.enter_context(janitor.ALIVE_PIPE).writer
            self._requests, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
            stack.enter_context(self._requests)
            # Closing alone would not end the forker's input if a fork of ours has the socket too.
            stack.callback(self._requests.shutdown, socket.SHUT_WR)
            with theirs:
                self._process = subprocess.Popen(
                    [*_COMMAND, str(alive_fd)],
                    stdin=theirs.fileno(),
                    stdout=subprocess.DEVNULL,
                    stderr=subprocess.DEVNULL,
                    env={k: v for k, v in os.environ.items() if k.startswith(_KEPT_VARIABLES)},
                    pass_fds=[alive_fd],
                    start_new_session=True,
                )
            self._stack = stack.pop_all()

    def fork(self, call: ForkedCall | None, fds: Sequence[int]) -> None:
        socket.send_fds(self._requests, [json.dumps(call).encode()], fds)

    def close(self) -> None:
        """Wait until the forker and all of its reapers have ended."""
        self._stack.close()
        self._process.wait()


shared: ContextVar[Forker | None] = ContextVar("forker", default=None)


@contextmanager
def sharing() -> Iterator[None]:
    """Let the commands started inside share one forker, and so our present working directory."""
    try:
        forker = Forker()
    except OSError as error:
        raise SetupError(f"cannot run {sys.executable}: {error.strerror}") from None
    with closing(forker):
        token = shared.set(forker)
        try:
            yield
        finally:
            shared.reset(token)
