"""`pluginwatcher monitor`: the doctor's diagnosis, kept current, in logs and over HTTP.

File events and API watches prompt a new look; a slow recheck notices deaths, which make no event.
"""

import asyncio
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

from prometheus_client.core import Metric

from pluginwatcher.daemon.control import Status
from pluginwatcher.daemon.http import serve_http
from pluginwatcher.daemon.logs import Log, log_finding
from pluginwatcher.daemon.metrics import devices_gauge, findings_gauge, gauge, registry_of
from pluginwatcher.discovery import Watcher
from pluginwatcher.doctor.diagnosis import Diagnosis, Patient, diagnose
from pluginwatcher.kube.client import CSINODES, NODES
from pluginwatcher.kube.objects import count_of
from pluginwatcher.report import by_severity
from pluginwatcher.rules import Finding
from pluginwatcher.text import printable

THOROUGH_SECONDS = 300

_THOROUGH_RULES = {"inotify-near-limit", "beta-provisioner-annotation", "migrated-driver-missing"}
_API_RULES = {
    *("not-published", "ghost-driver", "csinode-owner", "node-missing", "nothing-allocatable"),
    *("kubelet-attach-detach", "kube-proxy-version", "cordon-mismatch"),
    *("beta-provisioner-annotation", "migrated-driver-missing"),
}

Key = tuple[str, str]


class Monitor:
    def __init__(self, patient: Patient, log: Log, *, interval: float, grace: float) -> None:
        self._patient = patient
        self._log = log
        self._interval = interval
        self._grace = grace
        self._latest: Diagnosis | None = None
        self._first_seen: dict[Key, float] = {}
        self._reported: dict[Key, Finding] = {}
        self._news = asyncio.Event()
        self._watcher = Watcher(patient.layout.registry, self._wake, self._wake)

    def status(self) -> Status:
        if self._latest is None:
            return {"schema": 1, "findings": [], "plugins": []}
        return replace(self._latest, findings=by_severity(self._reported.values())).to_json()

    def health(self) -> Finding | None:
        return self._watcher.problem

    def is_ready(self) -> bool:
        return self._latest is not None

    async def run(self, endpoint: tuple[str, int]) -> None:
        patient = self._patient
        with self._watcher:
            metrics = registry_of(self._gauges)
            async with serve_http(endpoint, self, metrics, self._log), asyncio.TaskGroup() as tasks:
                for kind in (NODES, CSINODES):
                    if patient.api:
                        selector = f"metadata.name={patient.node_name}"
                        tasks.create_task(patient.api.watch(kind, selector, self._wake))
                root = printable(str(patient.layout.root))
                self._log.info("monitoring", root_dir=root, node=patient.node_name)
                await self._keep_looking()

    def _wake(self, _: object) -> None:
        self._news.set()

    async def _keep_looking(self) -> None:
        next_thorough = 0.0
        while True:
            self._news.clear()
            started = time.monotonic()
            thorough = started >= next_thorough
            self._latest = await diagnose(self._patient, thorough=thorough)
            if thorough:
                next_thorough = started + (30 if self._latest.has_api_gaps else THOROUGH_SECONDS)
            self._update(self._latest, thorough=thorough)
            await asyncio.sleep(
                min(0.5, self._interval)
            )  # a storm of events costs two looks a second
            waiting = (seen for key, seen in self._first_seen.items() if key not in self._reported)
            due = min([started + self._interval, *(seen + self._grace for seen in waiting)])
            with suppress(TimeoutError):
                async with asyncio.timeout(due - time.monotonic()):
                    await self._news.wait()

    def _update(self, diagnosis: Diagnosis, *, thorough: bool) -> None:
        """Report what has lasted for the grace period, and what has gone."""
        unexamined = (set() if thorough else _THOROUGH_RULES) | (
            _API_RULES if diagnosis.has_api_gaps else set()
        )
        current = {key: each for key, each in self._reported.items() if each.rule in unexamined}
        current |= {(each.rule, each.subject): each for each in diagnosis.findings}
        now = time.monotonic()
        self._first_seen = {key: self._first_seen.get(key, now) for key in current}
        for key in self._reported.keys() - current.keys():
            gone = self._reported.pop(key)
            self._log.info("resolved", subject=gone.subject, rule=gone.rule)
        for key, each in current.items():
            # Registering takes a moment, during which most rules are briefly broken.
            is_settled = each.rule in _THOROUGH_RULES or each.rule in (
                "kube-proxy-version",
                "registry-unwatchable",
            )
            if is_settled or key in self._reported or now - self._first_seen[key] >= self._grace:
                if key not in self._reported:
                    log_finding(self._log, "found", each)
                self._reported[key] = each

    def _gauges(self) -> Iterator[Metric]:
        yield findings_gauge(self._reported.values())
        if latest := self._latest:
            reaches = ((plugin["reach"],) for plugin in latest.plugins)
            yield gauge("pluginwatcher_sockets", "Sockets in the registry.", ["reach"], reaches)
            yield devices_gauge(
                (name, count_of(a), count_of(b)) for name, (a, b) in latest.resources.items()
            )
