"""Prometheus metrics. To bound their number, a label has fixed values or names a live object."""

import collections
from collections.abc import Callable, Iterable

from prometheus_client import CollectorRegistry, ProcessCollector
from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from pluginwatcher.model.rules import Finding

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
