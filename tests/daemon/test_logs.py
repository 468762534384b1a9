"""The log's formats, and a storm of events while nobody reads the log."""

import json
import os
import pty
import re
import select
import socket
import subprocess
import sys
import termios
from contextlib import suppress

import pytest

from pluginwatcher.daemon.logs import Log
from tests.support import PLUGINWATCHER, SOAK, cli, cli_json, http_get, until

TIME = r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d{6}Z"


def test_the_text_format(capsys):
    Log("text").warning("failed", name="a.b", message='a "no"', retry_in=0.5, odd="\x1b[2J")
    Log("text").info("stopped")
    assert re.sub(TIME, "T", capsys.readouterr().err).splitlines() == [
        """T [warning  ] failed       name=a.b message='a "no"' retry_in=0.5 odd='\\x1b[2J'""",
        "T [info     ] stopped",
    ]


def test_the_json_format(capsys):
    Log("json").error("rejected", name="é", retry_in=0.5)
    assert re.sub(TIME, "T", capsys.readouterr().err) == (
        '{"name": "\\u00e9", "retry_in": 0.5, "event": "rejected", "level": "error", '
        '"timestamp": "T"}\n'
    )


def test_long_values_are_cut_so_that_a_pipe_takes_a_line_whole(capsys):
    Log("json").info("failed", name="\U0001f600" * 1500, socket="s" * 1500, rule="stale-socket")
    line = capsys.readouterr().err
    assert len(line) <= select.PIPE_BUF
    assert json.loads(line)["rule"] == "stale-socket"


def test_the_daemon_does_not_load_rich(root):
    words = [sys.executable, "-X", "importtime", "-m", "pluginwatcher", "run", "--root-dir", root]
    with subprocess.Popen(words, stderr=subprocess.PIPE, text=True) as process:
        loaded = set()
        while "watching" not in (line := process.stderr.readline() or "watching"):
            loaded.add(line.rpartition("|")[2].strip())
        process.terminate()
    assert loaded & {"grpc", "rich"} == {"grpc"}


def a_pipe():
    return os.pipe()


def a_socket():
    return [end.detach() for end in socket.socketpair()]


def a_stopped_terminal():
    ours, theirs = pty.openpty()
    termios.tcflow(theirs, termios.TCOOFF)
    return ours, theirs


@pytest.fixture
def unread(root, stack):
    """Starts a daemon whose log nobody reads. Gives it, and the two ends of its standard error."""

    def start(make_ends, command, *words):
        reader, writer = make_ends()
        stack.callback(os.close, writer)
        words = [*PLUGINWATCHER, command, "--log-format=json", "--root-dir", root, *words]
        process = stack.enter_context(subprocess.Popen(words, stderr=writer))
        stack.callback(process.kill)
        return process, stack.enter_context(open(reader, "rb")), writer

    return start


def make_dead_sockets(root, count):
    """Their long paths give long log lines."""
    folder = root.joinpath("plugins_registry", *["d" * 250] * 5)
    folder.mkdir(parents=True, exist_ok=True)
    paths = [folder / f"{number}.sock" for number in range(count)]
    for path in paths:
        os.mknod(path, 0o140600)
    return paths


def overflow_the_log(root):
    def known():
        return len(cli_json("status", "--root-dir", root)[1]["plugins"])

    until(lambda: cli("status", "--root-dir", root).returncode == 0)
    for _ in range(20 if SOAK else 1):
        paths = make_dead_sockets(root, 700)
        until(known, expected=len(paths))
        for path in paths:
            path.unlink()
        until(known, expected=0)


def written(reader):
    os.set_blocking(reader.fileno(), False)
    with suppress(BlockingIOError):
        return reader.read() or b""
    return b""


@pytest.mark.slow
@pytest.mark.parametrize("make_ends", [a_pipe, a_socket, a_stopped_terminal])
def test_run_goes_on_and_stops_while_nobody_reads(root, fake, unread, make_ends):
    process, reader, writer = unread(make_ends, "run")
    overflow_the_log(root)
    assert fake("csi").wait_verdict(timeout=30) == (True, "")
    assert os.get_blocking(writer)
    process.terminate()
    assert process.wait(20) == 0
    assert all(
        line.endswith(b"\n") and json.loads(line) for line in written(reader).splitlines(True)
    )


@pytest.mark.slow
def test_dropped_lines_are_counted_when_the_reader_returns(root, fake, unread):
    _, reader, _ = unread(a_pipe, "run")
    overflow_the_log(root)
    records = map(json.loads, reader)
    notice = next(record for record in records if record["event"] == "log lines dropped")
    assert notice["count"] > 100
    fake("csi")
    assert any(record["event"] == "registered" for record in records)


def test_monitor_goes_on_and_stops_while_nobody_reads(root, unread):
    paths = make_dead_sockets(root, 200)
    process, reader, _ = unread(a_pipe, "monitor", "--grace=0", "--http-endpoint=127.0.0.1:0")
    port = json.loads(reader.readline())["port"]

    def rules():
        return [each["rule"] for each in json.loads(http_get(port, "/status")[1])["findings"]]

    until(lambda: rules().count("stale-socket"), expected=len(paths))
    process.terminate()
    assert process.wait(20) == 0


def test_a_burst_loses_no_line_while_somebody_reads(tmp_path):
    program = """
from pluginwatcher.daemon.logs import make_log
from pluginwatcher.report.streams import safe_streams
with safe_streams():
    log = make_log("json")
    for number in range(3000):
        log.info("event", number=number, padding="x" * 1000)
"""
    with open(tmp_path / "log", "wb") as file:
        subprocess.run([sys.executable, "-c", program], stderr=file, check=True, timeout=60)
    lines = (tmp_path / "log").read_text().splitlines()
    assert [json.loads(line).get("number") for line in lines] == list(range(3000))


def test_a_line_that_a_full_disk_has_cut_is_finished_later(root, tmp_path, stack, fake):
    log = tmp_path / "log"
    words = ["prlimit", "--fsize=50:", *PLUGINWATCHER, "run", "--log-format=json"]
    with log.open("wb") as file:
        env = {**os.environ, "PYTHONDONTWRITEBYTECODE": "1"}
        process = subprocess.Popen([*words, "--root-dir", root], stderr=file, env=env)
    stack.enter_context(process)
    stack.callback(process.kill)
    assert fake("csi").wait_verdict(timeout=30) == (True, "")
    until(lambda: log.stat().st_size, expected=50)
    subprocess.run(["prlimit", f"--pid={process.pid}", "--fsize=unlimited:"], check=True)
    until(lambda: '"registered"' in log.read_text())
    assert json.loads(log.read_text().splitlines()[0])["event"] in ("watching", "discovered")
