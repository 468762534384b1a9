"""Logs, as readable lines or JSON, on standard error. A retry that changes nothing is silent."""

import os
import sys
from contextlib import suppress

import structlog
from structlog.typing import FilteringBoundLogger, Processor

from pluginwatcher.events import Event
from pluginwatcher.rules import Finding
from pluginwatcher.text import printable

Log = FilteringBoundLogger


class _StandardError:
    def info(self, line: str) -> None:
        with suppress(OSError):  # a full disk or a closed pipe must not stop registrations
            os.write(2, f"{line}\n".encode())

    warning = error = info


def make_log(log_format: str) -> Log:
    renderer: Processor = structlog.processors.JSONRenderer()
    if log_format == "text":
        colors = sys.stderr.isatty()
        renderer = structlog.dev.ConsoleRenderer(12, colors, sort_keys=False)
    stamp = structlog.processors.TimeStamper("iso")
    log: Log = structlog.wrap_logger(
        _StandardError(), [structlog.processors.add_log_level, stamp, renderer]
    )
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
        self._said: dict[str, set[object]] = {}
        self._counts: dict[str, object] = {}

    def __call__(self, event: Event) -> None:
        if event.kind in ("discovered", "removed", "registered", "reachable"):
            self._said.pop(event.key, None)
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
            said = self._said.setdefault(event.key, set())
            if event.finding.rule in said:
                return True
            said.add(event.finding.rule)
        return False
