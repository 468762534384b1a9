"""`pluginwatcher monitor`: shows a Monitor's findings in the log and over HTTP."""

from collections.abc import Iterator
from os.path import basename, lexists

from prometheus_client.core import Metric

from pluginwatcher.daemon.http import serve_http
from pluginwatcher.daemon.logs import Log, log_finding
from pluginwatcher.daemon.metrics import Counts, devices_gauge, findings_gauge, gauge, registry_of
from pluginwatcher.doctor.diagnosis import Diagnosis, Target
from pluginwatcher.doctor.monitor import Monitor
from pluginwatcher.kube.objects import count_of
from pluginwatcher.model.plugin import CSI, DEVICE, DRA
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
    metrics = registry_of(lambda: _gauges(monitor.diagnosis()))
    async with serve_http(endpoint, monitor, metrics, log):
        await monitor.run(lambda: log.info("monitoring", root_dir=root, node=target.node_name))


def _gauges(diagnosis: Diagnosis | None) -> Iterator[Metric]:
    yield findings_gauge(diagnosis.findings if diagnosis else ())
    if diagnosis:
        yield _plugins_gauge(diagnosis)
        in_registry = (each.socket for each in diagnosis.chains if each.route == "registry")
        reaches = ((each.knock.reach,) for each in in_registry if each and lexists(each.path))
        yield gauge("pluginwatcher_sockets", "Sockets in the registry.", ["reach"], reaches)
        yield devices_gauge(
            (name, count_of(capacity), count_of(allocatable))
            for name, (capacity, allocatable) in diagnosis.resources.items()
        )


def _plugins_gauge(diagnosis: Diagnosis) -> Metric:
    rows: Counts = {}
    missing = {each.subject for each in diagnosis.findings if each.rule == "expected-missing"}
    for plugin in diagnosis.plugins:
        name = plugin["name"] or basename(plugin["socket"]) or plugin["pod"]
        type_ = plugin["type"] if plugin["type"] in (CSI, DEVICE, DRA) else "other"
        labels = (name, type_, diagnosis.node_name)
        is_healthy = not (plugin["has_error"] or name in missing)
        rows[labels] = min(rows.get(labels, 1), int(is_healthy))
    # An expected plugin that is absent has no row, but its alert must still name it.
    for name in missing - {name for name, _, _ in rows}:
        rows[name, DEVICE if "/" in name else "other", diagnosis.node_name] = 0
    help_ = "1 for each plugin, or 0 while an error concerns it."
    return gauge("pluginwatcher_plugin_healthy", help_, ["name", "type", "node"], rows)
