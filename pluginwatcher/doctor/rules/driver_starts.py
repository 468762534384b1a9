"""Whether a pod has only been ahead of its driver, as on a node that has just started."""

from collections import defaultdict
from functools import cached_property

from pluginwatcher.doctor.evidence.cluster import ClusterObjects
from pluginwatcher.doctor.evidence.consumers import Consumer
from pluginwatcher.doctor.rules import serving_errors as errors
from pluginwatcher.doctor.rules.pods import PodSummary, is_recent, summarise_pods
from pluginwatcher.model import timings
from pluginwatcher.model.plugin import CSI, DRA


class DriverStarts:
    def __init__(self, cluster: ClusterObjects) -> None:
        self._cluster = cluster

    def excuses(self, pod: Consumer, driver: str, error: str) -> bool:
        """Whether the error says "not registered" of a driver that is starting, or has started."""
        if not errors.is_unregistered(error):
            return False
        now, own = self._cluster.now, self._pods_of(driver, pod)
        if is_recent(pod.started, now, timings.POD_CHANGE) and any(map(self._is_starting, own)):
            return True
        times = (each.last_seen for each in pod.events if each.message == error)
        failed = max(filter(None, times), default=now)
        starts = (each.running_since for plugin in own for each in plugin.seen.containers)
        was_starting = any((failed - e).total_seconds() < timings.PLUGIN_START for e in starts if e)
        if driver not in self._cluster.drivers_on(pod.node):
            # No object says that a DRA driver is registered, so only its start can excuse it.
            return driver in pod.claim_drivers and was_starting
        is_repeated = any(
            is_recent(each.last_seen, now, timings.EVENT_LAG)
            for each in pod.events
            if each.message == error or errors.timed_out(each.message)
        )
        is_new = is_recent(pod.started, now, timings.FIRST_TRY)
        return is_new or not is_repeated or was_starting

    def _is_starting(self, plugin: PodSummary) -> bool:
        is_troubled = plugin.is_over or self._cluster.warnings.get(f"Pod/{plugin}")
        return plugin.state == "changing" and not is_troubled

    def _pods_of(self, driver: str, pod: Consumer) -> list[PodSummary]:
        """The pods on its node that state the driver's name, or else those that state none."""
        type_ = DRA if driver in pod.claim_drivers else CSI
        beside = self._pods_on.get(pod.node, [])
        return [each for each in beside if driver in each.plugin.stated_names] or [
            each
            for each in beside
            if each.plugin.type
            and each.plugin.sure_type in (type_, None)
            and not each.plugin.full_names
        ]

    @cached_property
    def _pods_on(self) -> dict[str, list[PodSummary]]:
        pods = defaultdict(list)
        for each in summarise_pods(self._cluster):
            pods[each.node].append(each)
        return pods
