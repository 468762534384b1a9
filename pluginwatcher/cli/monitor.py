"""`pluginwatcher monitor`: shows a Monitor's findings in the log and over HTTP."""

from collections.abc import Iterator

from prometheus_client.core import Metric

from pluginwatcher.daemon.http import serve_http
from pluginwatcher.daemon.logs import Log, log_finding
from pluginwatcher.daemon.metrics import Counts, devices_gauge, findings_gauge, gauge, registry_of
from pluginwatcher.doctor.collect.node import Target
from pluginwatcher.doctor.monitor import Monitor
from pluginwatcher.model.text import printable


async def serve(
    target: Target, endpoint: tuple[str, int], log: Log, *, interval: float, grace: float
) -> None:
    monitor = Monitor(
        target,
        interval=interval,
        grace=grace,
        on_found=lambda found: log_finding(log, "found", found),
        on_resolved=lambda gone: log.info("resolved", subject=gone.subject, rule=gone.rule),
    )
    root = printable(str(target.layout.root))
    metrics = registry_of(lambda: _gauges(monitor, printable(target.node_name)))
    async with serve_http(endpoint, monitor, metrics, log):
        await monitor.run(lambda: log.info("monitoring", root_dir=root, node=target.node_name))


def _gauges(monitor: Monitor, node: str) -> Iterator[Metric]:
    diagnosis = monitor.diagnosis()
    yield findings_gauge(diagnosis.findings if diagnosis else ())
    help_ = "Seconds since the monitor last looked at the node."
    age: Counts = {(node,): int(monitor.seconds_since_look())}
    yield gauge("pluginwatcher_last_look_age_seconds", help_, ["node"], age)
    if not diagnosis:
        return
    health = monitor.series.health().items()
    rows: Counts = {(name, type_ or "other", node): int(ok) for (name, type_), ok in health}
    help_ = "1 for each plugin, or 0 while an error concerns it or it has just gone."
    yield gauge("pluginwatcher_plugin_healthy", help_, ["name", "type", "node"], rows)
    reaches = ((each.reach,) for each in diagnosis.node.sockets.registry)
    yield gauge("pluginwatcher_sockets", "Sockets in the registry.", ["reach"], reaches)
    yield devices_gauge((name, *counts) for name, counts in diagnosis.resources.items())
