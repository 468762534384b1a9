"""Prometheus metrics. A label is a value from a fixed set, or names something that exists now."""

import collections
from collections.abc import Callable, Iterable, Iterator

from prometheus_client import CollectorRegistry, Counter, Histogram, ProcessCollector
from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from pluginwatcher.contract import CSI, DEVICE, DRA
from pluginwatcher.events import Event
from pluginwatcher.kubelet import Kubelet
from pluginwatcher.rules import Finding
from pluginwatcher.text import printable

Counts = dict[tuple[str, ...], int]


class _OnScrape(Collector):
    def __init__(self, gauges: Callable[[], Iterable[Metric]]) -> None:
        self._gauges = gauges

    def collect(self) -> Iterable[Metric]:
        return self._gauges()


def registry_of(gauges: Callable[[], Iterable[Metric]]) -> CollectorRegistry:
    registry = CollectorRegistry()
    registry.register(_OnScrape(gauges))
    ProcessCollector(registry=registry)
    return registry


def gauge(
    name: str, help_: str, labels: list[str], rows: Iterable[tuple[str, ...]] | Counts
) -> Metric:
    """A gauge that counts the rows with each set of label values."""
    family = GaugeMetricFamily(name, help_, labels=labels)
    for values, count in collections.Counter(rows).items():
        family.add_metric(values, count)
    return family


def findings_gauge(findings: Iterable[Finding]) -> Metric:
    rows = ((each.rule, each.severity) for each in findings)
    return gauge("pluginwatcher_findings", "Findings that hold now.", ["rule", "severity"], rows)


def devices_gauge(counts: Iterable[tuple[str, int, int]]) -> Metric:
    rows: Counts = {}
    for name, capacity, allocatable in counts:
        rows |= {(name, "capacity"): capacity, (name, "allocatable"): allocatable}
    return gauge("pluginwatcher_devices", "Devices of each resource.", ["resource", "state"], rows)


def run_metrics(kubelet: Kubelet, problems: Callable[[], list[Finding]]) -> CollectorRegistry:
    def gauges() -> Iterator[Metric]:
        plugins = kubelet.plugins()
        found = [s for s in plugins if not s.plugin or s.plugin.route == "registry"]
        rows = [(printable(s.socket), "desired_state_of_world") for s in found]
        rows += [
            (printable(s.socket), "actual_state_of_world") for s in found if s.state == "registered"
        ]
        help_ = "Sockets seen (desired) and registered (actual), as the kubelet reports them."
        yield gauge("plugin_manager_total_plugins", help_, ["socket_path", "state"], rows)
        yield findings_gauge([*problems(), *(s.finding for s in plugins if s.finding)])
        resources = kubelet.state.resources.items()
        yield devices_gauge((name, each.capacity, each.allocatable) for name, each in resources)

    registry = registry_of(gauges)
    attempts = Counter(
        "pluginwatcher_registrations",
        "Registration attempts that ended.",
        ["type", "result"],
        registry=registry,
    )
    durations = Histogram(
        "pluginwatcher_registration_duration_seconds",
        "Time from finding a socket to its registration, retries included.",
        ["type"],
        buckets=(0.005, 0.01, 0.025, 0.1, 0.25, 1, 2.5, 10, 30, 120),
        registry=registry,
    )
    found_at: dict[str, float] = {}

    def count(event: Event) -> None:
        is_known = event.plugin and event.plugin.type in (CSI, DEVICE, DRA)
        type_ = event.plugin.type if event.plugin and is_known else "other"
        if event.kind in ("registered", "rejected", "failed"):
            attempts.labels(type_, event.kind).inc()
        if event.kind == "discovered":
            found_at[event.key] = event.time
        elif event.kind == "registered":
            durations.labels(type_).observe(event.time - found_at.pop(event.key))
        elif event.kind == "removed":
            found_at.pop(event.key, None)

    kubelet.subscribe(count)
    return registry
