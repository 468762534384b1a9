"""Commands leave nothing behind, and our own shortages are SetupErrors."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tests.processes import start_process
from tests.support import until

UNPRIVILEGED = ["unshare", "--map-user=1000", "--map-group=1000"]
# It leaves its session, locks a directory, and makes the root again for as long as it lives.
STUBBORN = (
    "mkdir -p {root}/a/b; chmod 0 {root}/a/b {root}/a; "
    '(setsid sh -c \'trap "" TERM HUP INT; echo $$ {root} > "$NOTE.new"; mv "$NOTE.new" "$NOTE"; '
    "while :; do mkdir -p {root}/again; sleep 0.01; done' &); exec sleep 600"
)


def python(code, *prefix):
    done = subprocess.run([*prefix, sys.executable, "-c", code], capture_output=True, text=True)
    assert done.stderr == ""
    return done.stdout.splitlines()


@pytest.mark.parametrize("number", [signal.SIGHUP, signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_a_signal_to_pytests_group_leaves_no_process_and_no_directory(tmp_path, number):
    note = tmp_path / "note"
    (tmp_path / "test_it.py").write_text(
        "import os, time\n"
        "def test(plugin_process):\n"
        f"    plugin_process(['sh', '-c', {STUBBORN!r}])\n"
        "    os.mkdir('started')\n"
        "    while True: time.sleep(0.05)\n"
    )
    with subprocess.Popen(
        [*UNPRIVILEGED, sys.executable, "-m", "pytest", "-p", "pluginwatcher.pytest_plugin"],
        cwd=tmp_path,
        env={**os.environ, "NOTE": str(note), "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"},
        stdout=subprocess.DEVNULL,
        start_new_session=True,
    ) as process:
        until(lambda: note.exists() and (tmp_path / "started").exists())
        os.killpg(process.pid, number)
    pid, root = note.read_text().split()
    until(lambda: not os.path.exists(root))
    assert not os.path.exists(f"/proc/{pid}")
    assert not os.path.exists(root)


def test_a_root_is_removed_without_following_its_links(tmp_path):
    (tmp_path / "kept").touch(0o400)
    code = f"""
import os
from pluginwatcher.host.layout import private_root
with private_root() as root:
    os.symlink({str(tmp_path)!r}, root + "/link")
    os.makedirs(root + "/a/b")
    os.chmod(root + "/a", 0)
    os.chmod(root, 0)
print(len(root), os.path.lexists(root))
"""
    assert python(code, *UNPRIVILEGED) == [f"{len('/var/lib/kubelet')} False"]
    assert (tmp_path / "kept").stat().st_mode & 0o777 == 0o400


def test_every_shortage_of_descriptors_is_a_setup_error():
    code = """
import os, resource
from pluginwatcher import SetupError
from pluginwatcher.host.layout import private_root
from tests.processes import start_process
hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
os.urandom(1)  # Some builds of Python keep /dev/urandom open.
before = os.listdir("/proc/self/fd")
for limit in range(3, 21):
    resource.setrlimit(resource.RLIMIT_NOFILE, (limit, hard))
    try:
        with private_root() as root:
            print(start_process("true", root).wait())
    except SetupError as error:
        print(str(error).rpartition(": ")[2])
print(len(os.listdir("/proc/self/fd")) - len(before))
"""
    *outcomes, left_open = python(code)
    assert (set(outcomes), outcomes[-1], left_open) == ({"Too many open files", "0"}, "0", "0")


def test_every_shortage_of_processes_is_a_setup_error():
    code = """
import os, resource
from pluginwatcher import SetupError
from pluginwatcher.host.layout import private_root
from tests.processes import start_process
hard = resource.getrlimit(resource.RLIMIT_NPROC)[1]
for limit in range(1, 9):
    resource.setrlimit(resource.RLIMIT_NPROC, (limit, hard))
    try:
        with private_root() as root:
            print(start_process("true", root).wait())
    except SetupError as error:
        print(str(error).rpartition(": ")[2])
    assert not os.path.exists(globals().get("root", "/none"))
"""
    # The limit does not bind root, and counts only the processes of one user namespace.
    user = ["setpriv", "--ruid=54321"] if os.getuid() == 0 else []
    outcomes = python(code, *user, "unshare", "--map-user=1000")
    reasons = {"Resource temporarily unavailable", "can't start new thread"}
    assert (outcomes[-1], set(outcomes) - reasons) == ("0", {"0"})
    assert outcomes[0] in reasons


def test_the_synchronous_interface(root, stack):
    # The child prints, once it ignores SIGUSR1 and has dropped the shell's handler for SIGTERM.
    script = "trap 'echo usr1' USR1; trap 'exit 7' TERM; (trap '' USR1; echo $$; exec sleep 600) & "
    script += "while :; do wait; done"
    process = start_process(["sh", "-c", script], root)
    stack.callback(process.kill)
    until(lambda: process.output, expected=f"{process.pid}\n")
    with pytest.raises(subprocess.TimeoutExpired):
        process.wait(0.01)
    process.send_signal(signal.SIGUSR1)
    until(lambda: "usr1" in process.output)
    assert (process.returncode, process.stop(30), process.kill()) == (None, 7, 7)
    process.send_signal(signal.SIGTERM)


def test_a_command_inherits_no_descriptor_and_no_ignored_signal(root):
    script = "ls /proc/$$/fd; exec grep -E 'Sig(Ign|Blk)' /proc/self/status"
    process = start_process(["sh", "-c", script], root)
    assert process.wait() == 0
    *rest, ignored = process.output.split()
    assert rest == ["0", "1", "2", "SigBlk:", "0" * 16, "SigIgn:"]
    # glibc lets nobody reset its own two signals, 32 and 33, and make leaves them ignored.
    assert int(ignored, 16) & ~(0b11 << 31) == 0


def test_a_command_does_not_outlive_its_reaper(root):
    process = start_process("sleep 600", root)
    reaper = int(Path(f"/proc/{process.pid}/stat").read_text().split()[3])
    command_line = os.open(f"/proc/{process.pid}/cmdline", os.O_RDONLY)
    os.kill(reaper, signal.SIGKILL)
    assert process.wait() == 128 + signal.SIGKILL

    def has_ended():
        try:
            return not os.pread(command_line, 1, 0)
        except ProcessLookupError:
            return True

    until(has_ended)
    os.close(command_line)


def test_a_command_can_be_stopped_while_a_fork_of_ours_lives(tmp_path):
    """The fork, such as a worker of multiprocessing, has a copy of each of our descriptors."""
    code = f"""
import os, signal
from tests.processes import start_process
process = start_process("sleep 600", {str(tmp_path)!r})
reader, writer = os.pipe()
if os.fork() == 0:
    os.close(writer)
    os.read(reader, 1)
    os._exit(0)
signal.alarm(30)  # ends a hang
print(process.kill())
"""
    assert python(code, "env", "PYTHONWARNINGS=ignore") == ["137"]


def test_a_root_is_removed_although_an_exception_interrupts_the_removal():
    code = """
import os, shutil, signal, sys
from pluginwatcher.host.layout import private_root
shutil.rmtree = lambda *_, **__: sys.exit()  # as a handler of SIGTERM may
signal.alarm(30)  # ends a hang
try:
    with private_root() as root:
        pass
except SystemExit:
    print(os.path.exists(root))
"""
    assert python(code) == ["False"]
