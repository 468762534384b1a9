"""The metrics of `run`."""

from collections.abc import Callable, Iterator

from prometheus_client import CollectorRegistry, Counter, Histogram
from prometheus_client.core import Metric

from pluginwatcher.daemon.metrics import devices_gauge, findings_gauge, gauge, registry_of
from pluginwatcher.manager.kubelet import Kubelet
from pluginwatcher.model.events import Event
from pluginwatcher.model.plugin import CSI, DEVICE, DRA
from pluginwatcher.model.rules import Finding
from pluginwatcher.model.text import printable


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
            durations.labels(type_).observe(event.time - found_at.pop(event.key, event.time))
        elif event.kind == "removed":
            found_at.pop(event.key, None)

    kubelet.subscribe(count)
    return registry
