"""Whatever the standard streams are, the exit status is the verdict or 2, with no traceback."""

import json
import os
import pty
import signal
import socket
import subprocess
import sys
import termios

import pytest

from tests.checking import fake_command
from tests.manifests import CSI
from tests.support import PLUGINWATCHER, cli, until


def redirected(redirection, *words):
    script = ["sh", "-c", f'exec "$@" {redirection}', "-", *PLUGINWATCHER, *map(str, words)]
    done = subprocess.run(script, capture_output=True, text=True, timeout=120)
    assert "Traceback" not in done.stderr, done.stderr
    return done


@pytest.fixture
def broken_pipe():
    reader, writer = os.pipe()
    os.close(reader)
    yield writer
    os.close(writer)


@pytest.fixture(params=["help", "rules", "json", "status", "doctor", "check", "lint"])
def command(request, root, daemon, tmp_path):
    """The words of a command that prints, and its verdict."""
    if request.param in ("status", "doctor"):
        daemon()
    (tmp_path / "csi.yaml").write_text(CSI)
    return {
        "lint": (["lint", tmp_path / "csi.yaml"], 0),
        "help": (["--help"], 0),
        "rules": (["rules"], 0),
        "json": (["rules", "--format=json"], 0),
        "status": (["status", "--root-dir", root, "--wait=absent", "--timeout=0"], 1),
        "doctor": (["doctor", "--root-dir", root, "--expect=absent"], 1),
        "check": (["check", "--only=socket", "--settle=0", "--", *fake_command("dra")], 0),
    }[request.param]


@pytest.mark.slow
def test_unwanted_output_keeps_the_verdict_and_lost_output_is_exit_2(command, broken_pipe):
    words, verdict = command
    assert redirected("<&- >&- 2>&-", *words).returncode == verdict
    streams = {"stdout": broken_pipe, "stderr": broken_pipe}
    assert subprocess.run([*PLUGINWATCHER, *words], **streams, timeout=120).returncode == verdict
    done = redirected(">/dev/full", *words)
    assert done.returncode == 2
    assert done.stderr.endswith("cannot write to standard output: No space left on device\n")


@pytest.mark.parametrize("redirection", ["2>&-", "2>/dev/full", "2</dev/null"])
@pytest.mark.parametrize("words", [["rules", "no-such-rule"], ["--no-such-flag"]], ids=" ".join)
def test_an_error_that_cannot_be_shown_is_still_exit_2(redirection, words):
    done = redirected(redirection, *words)
    assert (done.returncode, done.stdout) == (2, "")


@pytest.mark.parametrize(
    ("encoding", "shown"), [("ascii", rb"\xe9\u6f22"), ("latin-1", b"\xe9" + rb"\u6f22")]
)
def test_characters_that_the_terminal_lacks_are_escaped(root, daemon, fake, encoding, shown):
    def run(*words):
        env = {**os.environ, "PYTHONIOENCODING": encoding}
        return subprocess.run([*PLUGINWATCHER, *words], capture_output=True, env=env, timeout=60)

    service = daemon()
    fake("dra", name="é漢")
    service.wait_log("registered")
    table = run("status", "--root-dir", root)
    assert (table.returncode, shown in table.stdout) == (0, True)
    report = run("status", "--root-dir", root, "--format=json")
    assert json.loads(report.stdout)["plugins"][0]["name"] == "é漢"
    error = run("status", "--root-dir", root / "é漢")
    assert (error.returncode, shown in error.stderr) == (2, True)


def test_a_report_is_whole_on_a_pipe_that_the_parent_made_non_blocking():
    reader, writer = os.pipe2(os.O_NONBLOCK)
    os.set_blocking(reader, True)
    filled = os.write(writer, b" " * 1_000_000)
    with subprocess.Popen([*PLUGINWATCHER, "rules", "--format=json"], stdout=writer) as process:
        os.close(writer)
        with open(reader, "rb", 0) as pipe:
            data = b"".join(iter(lambda: pipe.read(512), b""))
    assert process.returncode == 0
    assert data[filled:].decode() == cli("rules", "--format=json").stdout


def test_junit_is_written_while_nobody_reads_the_report(tmp_path, stack):
    reader, writer = os.pipe2(os.O_NONBLOCK)
    stack.callback(os.close, reader)
    stack.callback(os.close, writer)
    os.write(writer, b" " * 1_000_000)
    (tmp_path / "csi.yaml").write_text(CSI)
    report = tmp_path / "report.xml"
    words = ["lint", "--junit", report, tmp_path / "csi.yaml"]
    process = stack.enter_context(subprocess.Popen([*PLUGINWATCHER, *words], stdout=writer))
    stack.callback(process.kill)
    until(lambda: report.exists() and "</testsuites>" in report.read_text())
    process.terminate()
    assert process.wait(20) == -signal.SIGTERM


def test_no_socket_takes_the_place_of_a_closed_stream(root, fake):
    script = ["sh", "-c", 'exec "$@" <&- >&- 2>&-', "-", *PLUGINWATCHER]
    with subprocess.Popen([*script, "run", "--root-dir", root]) as process:
        try:
            assert fake("csi").wait_verdict(timeout=30) == (True, "")
            held = [os.readlink(f"/proc/{process.pid}/fd/{number}") for number in range(3)]
        finally:
            process.terminate()
    assert (held, process.returncode) == ([os.devnull] * 3, 0)


def test_a_check_finishes_while_its_terminal_is_stopped(stack):
    ours, theirs = pty.openpty()
    stack.callback(os.close, ours)
    stack.callback(os.close, theirs)
    termios.tcflow(theirs, termios.TCOOFF)
    words = ["check", "--only=socket", "--settle=0", "--format=json", "--", *fake_command("dra")]
    done = subprocess.run(
        [*PLUGINWATCHER, *words],
        stdout=subprocess.PIPE,
        stderr=theirs,
        env={**os.environ, "TERM": "xterm"},
        timeout=120,
    )
    assert (done.returncode, json.loads(done.stdout)["ok"]) == (0, True)


def test_ctrl_c_is_not_a_verdict(root):
    with socket.socket(socket.AF_UNIX) as silent:
        silent.bind(str(root / "pluginwatcher.sock"))
        silent.listen()
        words = ["status", "--root-dir", root, "--wait=absent"]
        process = subprocess.Popen([*PLUGINWATCHER, *words], stderr=subprocess.PIPE)
        with process, silent.accept()[0]:
            process.send_signal(signal.SIGINT)
            assert process.stderr.read() == b""
    assert process.returncode == 130


def with_a_bug(statement, *options):
    """Runs a command whose whole work is this statement."""
    program = f"""
import asyncio, threading, warnings
from pluginwatcher.cli import main
from pluginwatcher.daemon.logs import make_log

async def callback_fails():
    asyncio.get_running_loop().call_soon(lambda: 1 / 0)
    await asyncio.sleep(0)

@main.command()
def bug():
    {statement}

main(["bug"])
"""
    words = [sys.executable, *options, "-c", program]
    return subprocess.run(words, capture_output=True, text=True, timeout=60)


@pytest.mark.parametrize(
    ("error", "line"),
    [
        ("KeyError('a\\nb')", "unexpected KeyError in pluginwatcher.cli, line "),
        ("EOFError()", "unexpected EOFError"),
        ("BrokenPipeError(32, 'Broken pipe')", "unexpected BrokenPipeError"),
        ("ExceptionGroup('', [OSError(24, 'Too many'), KeyError()])", "Too many: raise the limit"),
        ("OSError(28, 'No space', '/tmp/x')", "No space (/tmp/x): free some space"),
        ("MemoryError()", "Cannot allocate memory"),
    ],
    ids=lambda value: value.partition("(")[0],
)
def test_an_error_of_ours_is_one_line_and_exit_2(error, line):
    done = with_a_bug(f"raise {error}")
    assert (done.returncode, done.stderr.count("\n")) == (2, 1)
    assert done.stderr.startswith(f"Error: {line}")


def test_an_error_while_python_exits_does_not_hold_it():
    done = with_a_bug("global last; last = type('Last', (), {'__del__': lambda _: 1 / 0})()")
    assert (done.returncode, "Traceback" in done.stderr) == (0, False)


def test_pythons_development_mode_shows_the_traceback():
    done = with_a_bug("raise KeyError", "-X", "dev")
    assert (done.returncode, "Traceback" in done.stderr) == (2, True)


@pytest.mark.parametrize(
    "statement",
    [
        "asyncio.run(callback_fails())",
        "t = threading.Thread(target=lambda: 1 / 0); t.start(); t.join()",
    ],
    ids=["asyncio", "thread"],
)
def test_an_error_in_the_background_is_one_line(statement):
    [line] = with_a_bug(statement).stderr.splitlines()
    assert line.startswith("Warning: ")
    assert "ZeroDivisionError" in line
    logged = with_a_bug(f"make_log('json'); {statement}; {statement}; warnings.warn('mind')")
    failure, warning = map(json.loads, logged.stderr.splitlines())
    assert (failure["event"], failure["level"]) == ("internal", "warning")
    assert "ZeroDivisionError" in failure["message"]
    assert "mind" in warning["message"]
