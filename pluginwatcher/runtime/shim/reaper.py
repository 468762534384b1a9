"""Runs one command as a container runtime would: when it ends, so does all that it started.

Standard input is a socket. A Launch comes over it, and one line goes back: the process IDs of the
reaper and the command, or why it could not start. Each further byte is a signal for the command.
At the end of input, which also comes if pluginwatcher is killed, the reaper kills everything. The
last line that goes back is the command's exit status.
"""

import os
import select
import signal
import sys
import time
import warnings  # noqa: F401 (execvpe imports it, but a container may not have Python's library)
from collections.abc import Iterator, Mapping
from contextlib import suppress

from pluginwatcher.model.errors import SetupError
from pluginwatcher.runtime.shim import (
    credentials,
    files,
    mounts,
    namespaces,
    node,
    pause,
    programs,
    rootfs,
)
from pluginwatcher.runtime.shim.launch import PROGRAM_FAULT, ForkedCall, Launch

_PR_SET_PDEATHSIG, _PR_SET_CHILD_SUBREAPER = 1, 36
_CONTROL = 0
_USER_NAMESPACE = "/proc/self/ns/user"
_MACHINES_USER_NAMESPACE = os.readlink(_USER_NAMESPACE)
# These two are not in model/timings.py, which takes longer to import than all of this program.
_GROUP_GRACE = 3
"""Seconds for which the rest of a signalled process group may run on after its leader ends."""
_KILL_PAUSE = 0.005
"""Seconds between looks at killed processes that are not our children, and so send no signal."""


def run(pause_socket: int | None) -> None:
    """Run the command that standard input asks for, or a server of ours on `pause_socket`."""
    with open(_CONTROL, "rb", closefd=False) as control:
        request = control.readline()
    if not request.endswith(b"\n"):
        return
    try:
        reaper = _Reaper(Launch.decode(request), pause_socket)
    except (OSError, SetupError) as error:
        reply(reason_of(error))
        return
    reply(f"{os.getpid()} {reaper.pid}")
    reply(str(reaper.run()))


def reply(text: str, control: int = _CONTROL) -> None:
    with suppress(OSError):  # our parent has gone, which the end of input will tell too
        os.write(control, os.fsencode(text.replace("\n", " ")) + b"\n")


def reason_of(error: BaseException) -> str:
    if not isinstance(error, OSError):
        return str(error)
    return f"{error.filename}: {error.strerror}" if error.filename else str(error.strerror)


class _Reaper:
    def __init__(self, launch: Launch, pause_socket: int | None) -> None:
        self._launch = launch
        self._status: int | None = None
        self._proc = os.open("/proc", os.O_RDONLY)  # a container's /proc does not list the reaper
        self._wakeup, notifier = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        signal.set_wakeup_fd(notifier, warn_on_full_buffer=False)
        # A signal that is sent to every process must not end the reaper before it has cleaned up.
        for number in (signal.SIGCHLD, signal.SIGHUP, signal.SIGINT, signal.SIGTERM):
            signal.signal(number, lambda *_: None)
        signal.pthread_sigmask(signal.SIG_SETMASK, ())
        namespaces.prctl(_PR_SET_CHILD_SUBREAPER, 1)
        namespaces.enter(launch)
        self.pid = _start(launch, pause_socket)

    def run(self) -> int:
        events = select.poll()
        events.register(_CONTROL, select.POLLIN)
        events.register(self._wakeup, select.POLLIN)
        was_signalled = False
        while self._reap() and self._status is None:
            if _CONTROL in dict(events.poll()):
                numbers = _read_control()
                was_signalled = bool(numbers)
                for number in numbers or [signal.SIGKILL]:
                    self._signal(number)
                if not numbers:
                    events.unregister(_CONTROL)
        # A shell dies of SIGTERM at once, while the plugin under it is still cleaning up.
        give_up = time.monotonic() + _GROUP_GRACE * (was_signalled and not self._launch.root)
        while self._reap() and self._signal(0) and (left := give_up - time.monotonic()) > 0:
            if _CONTROL in dict(events.poll(left * 1000)) and not _read_control():
                break
        self._kill_remaining_processes()
        code = os.waitstatus_to_exitcode(self._status or 0)
        return code if code >= 0 else 128 - code

    def _signal(self, number: int) -> bool:
        """Signal a container's first process, as a runtime does, or a bare command's group."""
        with suppress(OSError):
            (os.kill if self._launch.root else os.killpg)(self.pid, number)
            return True
        return False

    def _reap(self) -> bool:
        """Collect the children that have ended, and say whether any is left."""
        with suppress(BlockingIOError):
            os.read(self._wakeup, 4096)
        try:
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                if ended[0] == self.pid:
                    self._status = ended[1]
        except ChildProcessError:
            return False
        return True

    def _kill_remaining_processes(self) -> None:
        is_sharing_pids = self._launch.root and "pid" not in self._launch.unshare
        while self._reap() or is_sharing_pids:  # a killed process's children become ours
            killed = 0
            for pid in self._remaining_processes():
                with suppress(OSError):
                    os.kill(pid, signal.SIGKILL)
                    killed += 1
            if not killed:
                return
            time.sleep(_KILL_PAUSE)

    def _remaining_processes(self) -> Iterator[int]:
        """Our children, and any of the container's processes that pause has inherited."""
        ours = self._launch.root and os.readlink("self/ns/mnt", dir_fd=self._proc)
        for pid in {int(name) for name in os.listdir(self._proc) if name.isdigit()} - {os.getpid()}:
            with suppress(OSError, IndexError):
                with open(os.open(f"{pid}/stat", os.O_RDONLY, dir_fd=self._proc), "rb") as stat:
                    parent = int(stat.read().rpartition(b")")[2].split()[1])
                if parent == os.getpid() or (
                    ours and os.readlink(f"{pid}/ns/mnt", dir_fd=self._proc) == ours
                ):
                    yield pid


def _read_control() -> bytes:
    try:
        return os.read(_CONTROL, 64)
    except ConnectionResetError:  # our parent died before it read the reply
        return b""


def _start(launch: Launch, pause_socket: int | None) -> int:
    """Fork the command. The child closes the pipe by running it, or writes why it could not."""
    reader, writer = os.pipe()
    if (pid := os.fork()) == 0:
        try:
            _run_in_child(launch, pause_socket, writer)
        except BaseException as error:
            os.write(writer, os.fsencode(reason_of(error)))
        finally:
            os._exit(127)
    os.close(writer)
    with open(reader, "rb") as pipe:
        if reason := pipe.read():
            os.waitpid(pid, 0)
            raise SetupError(os.fsdecode(reason))
    return pid


def _run_in_child(launch: Launch, pause_socket: int | None, errors: int) -> None:
    os.setsid()
    namespaces.prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    for number in signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP}:
        signal.signal(number, signal.SIG_DFL)
    if launch.credentials or launch.node:
        os.umask(0o022)
    if launch.root:
        rootfs.enter(launch, launch.root)
    elif launch.hidden or launch.binds:
        mounts.rearrange(launch)
    os.dup2(os.open(os.devnull, os.O_RDONLY), _CONTROL)
    if launch.node:
        node.prepare(launch.node, locks=os.readlink(_USER_NAMESPACE) != _MACHINES_USER_NAMESPACE)
        os.close(errors)
        while True:
            signal.pause()
    if pause_socket is not None:
        server = files if launch.files_root else pause
        server.prepare(launch)
        os.close(errors)
        signal.set_wakeup_fd(-1)
        os.closerange(3, pause_socket)
        os.closerange(pause_socket + 1, os.sysconf("SC_OPEN_MAX"))
        server.serve(pause_socket)
        return
    if launch.cwd:
        os.chdir(launch.cwd)
    if launch.credentials:
        credentials.assume(launch.credentials, will_execute=not launch.call)
        namespaces.prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)  # a change of user has cleared it
    if launch.call:
        _call(launch.call, launch.env)
    else:
        _execute(launch)


def _call(call: ForkedCall, env: Mapping[str, str]) -> None:
    """Call a program of ours as if Python had just started, without the reaper's descriptors."""
    signal.set_wakeup_fd(-1)
    signal.signal(signal.SIGPIPE, signal.SIG_IGN)
    os.environ.clear()
    os.environ.update(env)
    os.closerange(3, max(map(int, os.listdir("/proc/self/fd"))) + 1)
    try:
        sys.modules[call.modules[0]].main(*call.arguments)
    except Exception:
        sys.excepthook(*sys.exc_info())
        os._exit(1)


def _execute(launch: Launch) -> None:
    program = launch.command[0]
    try:
        os.execvpe(program, list(launch.command), launch.env)
    except OSError as error:
        fault = programs.fault_of(program, os.get_exec_path(launch.env), error)
        raise SetupError(PROGRAM_FAULT + fault if fault else str(error.strerror)) from None
