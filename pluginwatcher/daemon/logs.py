"""The daemons' log on standard error, as text or JSON. A failure that repeats is logged once."""

import json
import logging
import sys
import time
from datetime import UTC, datetime

from pluginwatcher.model import timings
from pluginwatcher.model.events import Event
from pluginwatcher.model.rules import Finding
from pluginwatcher.model.text import printable
from pluginwatcher.report import streams
from pluginwatcher.report.unexpected import complaint

_LEVEL_STYLES = {"info": "1;32", "warning": "1;33", "error": "1;31"}
_NEEDS_QUOTES = frozenset(" =\"'")


class Log:
    """Each call writes one line. `event` is a constant message, and the fields hold what varies."""

    def __init__(self, log_format: str) -> None:
        self._render = self._as_json if log_format == "json" else self._as_text
        self._has_colors = sys.stderr.isatty()

    def info(self, event: str, **fields: object) -> None:
        self._write("info", event, fields)

    def warning(self, event: str, **fields: object) -> None:
        self._write("warning", event, fields)

    def error(self, event: str, **fields: object) -> None:
        self._write("error", event, fields)

    def _write(self, level: str, event: str, fields: dict[str, object]) -> None:
        now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
        line = self._render(now, level, event, fields)
        # Shorten the line until a pipe takes it in one write. Otherwise exiting while the pipe is
        # full could leave half a line.
        while fields and not streams.is_atomic(line):
            longest = max(fields, key=lambda name: len(str(fields[name])))
            text = str(fields[longest])
            fields[longest] = text[: len(text) * 3 // 4] + "..."
            line = self._render(now, level, event, fields)
        sys.stderr.write(line)

    def _as_json(self, now: str, level: str, event: str, fields: dict[str, object]) -> str:
        record = {**fields, "event": event, "level": level, "timestamp": now}
        return json.dumps(record, default=str) + "\n"

    def _as_text(self, now: str, level: str, event: str, fields: dict[str, object]) -> str:
        words = [
            self._styled(now, "2"),
            f"[{self._styled(level.ljust(9), _LEVEL_STYLES[level])}]",
            self._styled(event.ljust(12) if fields else event, "1"),
        ]
        for name, value in fields.items():
            words.append(f"{self._styled(name, '36')}={self._styled(_as_word(value), '35')}")
        return " ".join(words) + "\n"

    def _styled(self, text: str, style: str) -> str:
        return f"\x1b[{style}m{text}\x1b[0m" if self._has_colors else text


def _as_word(value: object) -> str:
    is_plain = isinstance(value, str) and value.isprintable() and _NEEDS_QUOTES.isdisjoint(value)
    return str(value) if is_plain else repr(value)


class _LibraryLogHandler(logging.Handler):
    """Passes the warnings of asyncio and other libraries to our log, and drops repeats."""

    def __init__(self, log: Log) -> None:
        super().__init__(logging.WARNING)
        self._log = log
        self._last = ""
        self._quiet_until = 0.0

    def emit(self, record: logging.LogRecord) -> None:
        message, now = printable(complaint(record)), time.monotonic()
        if message != self._last or now >= self._quiet_until:
            self._last, self._quiet_until = message, now + timings.LIBRARY_LOG_REPEAT
            self._log.warning("internal", source=record.name, message=message)


def make_log(log_format: str) -> Log:
    """Create the process's log, and send libraries' log records and Python's warnings to it."""
    log = Log(log_format)
    streams.errors.on_dropped = lambda count: log.warning("log lines dropped", count=count)
    logging.lastResort = _LibraryLogHandler(log)
    logging.captureWarnings(True)
    logging.getLogger("py.warnings").addHandler(logging.lastResort)
    return log


def log_finding(log: Log, event: str, finding: Finding, **fields: object) -> None:
    fields = fields or {"subject": finding.subject}
    fields |= {"rule": finding.rule, "message": finding.message, "fix": finding.fix}
    if finding.kubelet_error:
        fields["kubelet_error"] = finding.kubelet_error
    getattr(log, finding.severity)(event, **fields)


class EventLog:
    def __init__(self, log: Log) -> None:
        self._log = log
        self._logged_rules: dict[str, set[object]] = {}
        self._counts: dict[str, object] = {}

    def __call__(self, event: Event) -> None:
        if event.kind in ("discovered", "removed", "registered", "reachable"):
            self._logged_rules.pop(event.key, None)
        if event.kind in ("called", "identified") or self._is_repeat(event):
            return
        fields: dict[str, object] = {}
        if event.plugin:
            fields = {"type": printable(event.plugin.type), "name": printable(event.plugin.name)}
        if event.socket:
            fields["socket"] = printable(event.socket)
        if event.kind == "devices":
            fields |= {"capacity": event.capacity, "allocatable": event.allocatable}
        if event.retry_in is not None:
            fields["retry_in"] = event.retry_in
        if event.finding:
            log_finding(self._log, event.kind, event.finding, **fields)
        else:
            self._log.info(event.kind, **fields)

    def _is_repeat(self, event: Event) -> bool:
        if event.kind == "devices" and event.plugin:
            before = self._counts.get(event.plugin.name)
            self._counts[event.plugin.name] = (event.capacity, event.allocatable)
            return before == self._counts[event.plugin.name]
        if event.finding and event.step:
            logged = self._logged_rules.setdefault(event.key, set())
            if event.finding.rule in logged:
                return True
            logged.add(event.finding.rule)
        return False
