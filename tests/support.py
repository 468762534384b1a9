"""Small tools that many tests share."""

import json
import os
import re
import signal
import subprocess
import sys
import threading
import time
import urllib.error
import urllib.request
from pathlib import Path

CHECKOUT = Path(__file__).parent.parent
PLUGINWATCHER = [sys.executable, "-m", "pluginwatcher"]
FAKEPLUGIN = [sys.executable, "-m", "fakeplugin"]
SOAK = bool(os.environ.get("PLUGINWATCHER_SOAK"))
REPORTED_RULES = set()
"""The rules of the findings that the running test has been given. See tests/check/conftest.py."""


def python_example(page, heading=""):
    """The first block of Python in a page of docs/, or the first one after this heading."""
    text = (CHECKOUT / "docs" / page).read_text()
    return re.search(rf"{re.escape(heading)}.*?```python\n(.*?)```", text, re.DOTALL)[1]


def until(probe, timeout=30, expected=None):
    """Wait for a state that makes no event here: a true value, or the expected one."""
    give_up = time.monotonic() + timeout
    while True:
        value = probe()
        if value if expected is None else value == expected:
            return value
        assert time.monotonic() < give_up, f"still {value!r}, not {expected!r}"
        time.sleep(0.02)


def cli(*words, timeout=120, prefix=(), **options):
    done = subprocess.run(
        [*prefix, *PLUGINWATCHER, *map(str, words)],
        capture_output=True,
        text=True,
        timeout=timeout,
        **options,
    )
    assert "Traceback" not in done.stderr, done.stderr
    return done


def cli_json(command, *words, **options):
    done = cli(command, "--format=json", *words, **options)
    assert done.stdout, done.stderr
    report = json.loads(done.stdout)
    REPORTED_RULES.update(each["rule"] for each in report.get("findings", ()))
    return done.returncode, report


def rules_in(report, *severities):
    return {f["rule"] for f in report["findings"] if not severities or f["severity"] in severities}


def http_get(port, path, method="GET"):
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    try:
        with opener.open(
            urllib.request.Request(f"http://127.0.0.1:{port}{path}", method=method)
        ) as reply:
            return reply.status, reply.read().decode()
    except urllib.error.HTTPError as error:
        with error:
            return error.code, error.read().decode()


def healthy_series(port):
    """A monitor's pluginwatcher_plugin_healthy, by name and type."""
    pattern = r'(?m)^pluginwatcher_plugin_healthy\{name="(.*)",node=".*",type="(.*)"\} (\d)'
    rows = re.findall(pattern, http_get(port, "/metrics")[1])
    return {(name, type_): int(value) for name, type_, value in rows}


class Service:
    """`pluginwatcher run` or `monitor` as a real process, with its JSON log."""

    def __init__(self, command, *words, prefix=(), env=None):
        self.lines = []
        self._news = threading.Condition()
        self.process = subprocess.Popen(
            [*prefix, *PLUGINWATCHER, command, "--log-format=json", *map(str, words)],
            stderr=subprocess.PIPE,
            text=True,
            env=env,
        )
        self._reader = threading.Thread(target=self._read)
        self._reader.start()

    def _read(self):
        with self.process.stderr as stream:
            for line in stream:
                with self._news:
                    self.lines.append(line)
                    self._news.notify_all()

    def logged(self, event, **fields):
        records = (json.loads(line) for line in list(self.lines) if line.startswith("{"))
        return [r for r in records if r["event"] == event and fields.items() <= r.items()]

    def limit_descriptors(self, count):
        subprocess.run(["prlimit", f"--pid={self.process.pid}", f"--nofile={count}:"], check=True)

    def wait_log(self, event, count=1, timeout=30, **fields):
        with self._news:
            found = self._news.wait_for(lambda: len(self.logged(event, **fields)) >= count, timeout)
        assert found, f"no {event} {fields} in:\n{''.join(self.lines[-30:])}"
        return self.logged(event, **fields)[count - 1]

    @property
    def port(self):
        return self.wait_log("serving HTTP")["port"]

    def stop(self, number=signal.SIGTERM):
        self.process.send_signal(number)
        try:
            return self.process.wait(20)
        finally:
            self.process.kill()
            self._reader.join()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.stop()
        assert not any("Traceback" in line for line in self.lines), "".join(self.lines)
