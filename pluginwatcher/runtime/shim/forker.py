"""Forks a reaper for each request, so that many commands share the start of one interpreter.

Standard input is a socket. Each message holds a ForkedCall to import, or null, and carries the
reaper's descriptors. After the end of input, this process stays only until its reapers have ended.
"""

import gc
import json
import os
import signal
import socket
import sys
from contextlib import suppress
from importlib import import_module
from typing import NoReturn

from pluginwatcher.runtime.shim import reaper
from pluginwatcher.runtime.shim.launch import ForkedCall

_LONGEST_MESSAGE = 64 * 1024


def main() -> NoReturn:
    os.set_inheritable(int(sys.argv[2]), False)  # janitor.ALIVE_PIPE, which no command may keep
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # a reaper sends its status by itself
    requests = socket.socket(fileno=os.dup(0))
    while (request := socket.recv_fds(requests, _LONGEST_MESSAGE, 3))[0]:
        message, fds, *_ = request
        try:
            if call := json.loads(message):
                _load(ForkedCall(*call))
            if os.fork() == 0:
                requests.close()
                _become_reaper(*fds)
        except (OSError, ImportError) as error:
            reaper.reply(reaper.reason_of(error), fds[0])
        for fd in fds:
            os.close(fd)
    with suppress(ChildProcessError):
        os.wait()
    os._exit(0)


def _load(call: ForkedCall) -> None:
    """Import a program. It must start no thread: a threaded process cannot enter a namespace."""
    sys.path += [each for each in call.search_path if each not in sys.path]
    for module in call.modules:
        import_module(module)
    gc.freeze()  # otherwise each fork's first collection would copy every page of them


def _become_reaper(control: int, output: int, pause: int | None = None) -> NoReturn:
    try:
        for source, target in ((control, 0), (output, 1), (output, 2)):
            os.dup2(source, target)
        os.close(control)
        os.close(output)
        reaper.run(pause)
    finally:
        os._exit(0)
