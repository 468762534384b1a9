"""Reads the pods that wait for a volume, a device or a claim, with their drivers and errors.

Where no pod waits, this costs one list of pods on a node, and two or three in a cluster.
"""

from collections import Counter
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import datetime

from pluginwatcher.doctor.collect import consumer_pods
from pluginwatcher.doctor.collect.consumer_log import logged_events
from pluginwatcher.doctor.collect.consumer_pods import Candidate
from pluginwatcher.doctor.collect.events import read_events
from pluginwatcher.doctor.collect.reads import FIRST_PAGE
from pluginwatcher.doctor.evidence.consumers import AwaitedVolume, Consumer, Consumers, RunningPod
from pluginwatcher.doctor.rules.serving_errors import PROGRESS, REASONS_READ
from pluginwatcher.kube import kinds
from pluginwatcher.kube.client import ApiError, Reader
from pluginwatcher.model.objects import Object, at

MOST_PODS = 1000
"""We keep this many pods that wait, and as many that were rejected."""
MOST_PODS_IN_FULL = 1000
"""In a cluster with more pods than this, the server is asked to leave out the healthy ones."""
MOST_LOOKUPS = 20
"""In a cluster, more objects of one kind than this are found in one list of them all."""

_ROUTINE_REASONS = (
    *("Scheduled", "Pulled", "Created", "Started", "Killing", "AddedInterface"),
    *("FailedScheduling", "Unhealthy", "BackOff"),
)
"""A selector cannot name the several reasons that we want, so it leaves out the commonest."""

Name = tuple[str, str]
"""An object's namespace, which may be empty, and its name."""


async def read_consumers(
    api: Reader,
    node_name: str | None = None,
    kubelet_log: Callable[[], Sequence[str]] | None = None,
) -> Consumers:
    """Read those of one node, or of all. `kubelet_log` is called only if events cannot be read."""
    reading = _Reading(api, node_name)
    try:
        await reading.list_pods()
    except ApiError as error:
        return Consumers(unread={"Pods": str(error)})
    await reading.add_volumes()
    await reading.add_claims()
    await reading.add_replacements()
    await reading.add_events(kubelet_log)
    pods = tuple(each.consumer for each in reading.pods)
    return Consumers(
        True, reading.unread, pods, reading.left_out, reading.running, reading.unscheduled
    )


class _Reading:
    def __init__(self, api: Reader, node_name: str | None) -> None:
        self._api, self._node_name = api, node_name
        self.pods: list[Candidate] = []
        self.running: dict[str, RunningPod] = {}
        self.unscheduled: dict[str, str] = {}
        self.unread: dict[str, str] = {}
        self.left_out = 0
        self._last_start: dict[str, datetime] = {}
        """When the newest running pod started: of each owner, and of each NODE/RESOURCE."""
        self._has_all_pods = False

    async def list_pods(self) -> None:
        counts: Counter[bool] = Counter()
        async for pod in self._pods():
            if consumer_pods.is_running(pod):
                self._note_running(pod)
            self.unscheduled |= consumer_pods.long_unscheduled(pod, self._api.now)
            if not (found := consumer_pods.candidate_of(pod, self._api.now)):
                continue
            counts[is_rejected := bool(found.consumer.rejected)] += 1
            if counts[is_rejected] <= MOST_PODS:
                self.pods.append(found)
            else:
                self.left_out += 1

    async def _pods(self) -> AsyncIterator[Object]:
        if self._node_name:
            selector = f"spec.nodeName={self._node_name}"
        else:
            count = await self._api.count(kinds.PODS)
            self._has_all_pods = count is not None and count <= MOST_PODS_IN_FULL
            selector = "status.phase!=Succeeded"
            selector += "" if self._has_all_pods else ",status.phase!=Running"
        async for pod in self._api.items(kinds.PODS, selector, first_page=FIRST_PAGE):
            yield pod
        if self._node_name or self._has_all_pods:
            return
        # After a reboot a pod stays Running, but it has no address until it has a sandbox again.
        listed, selector = 0, "status.phase=Running,status.podIP="
        async for pod in self._api.items(kinds.PODS, selector, first_page=FIRST_PAGE):
            if (listed := listed + 1) > MOST_PODS:
                self.left_out += not consumer_pods.is_running(pod)
                return
            yield pod

    def _note_running(self, pod: Object) -> None:
        is_here = self._node_name and pod["spec"].get("nodeName") == self._node_name
        if is_here and (running := consumer_pods.running_pod_of(pod)):
            self.running[pod["metadata"]["uid"]] = running
        resources, started = consumer_pods.resources_of(pod), consumer_pods.started_of(pod)
        if resources and started:
            used = (f"{pod['spec'].get('nodeName')}/{each}" for each in resources)
            for key in filter(None, (consumer_pods.owner_of(pod), *used)):
                self._last_start[key] = max(started, self._last_start.get(key, started))

    async def add_volumes(self) -> None:
        """Find the drivers of the pods' claims, and drop the pods that need no plugin after all."""
        names = {(p.consumer.namespace, name) for p in self.pods for _, name in p.volume_claims}
        bound = await self._look_up("PersistentVolumeClaims", kinds.CLAIMS, names, _volume_name)
        names = {("", each[0]) for each in bound.values() if each}
        drivers = await self._look_up("PersistentVolumes", kinds.VOLUMES, names, _volume_driver)

        def volumes(pod: Candidate) -> Iterator[AwaitedVolume]:
            yield from pod.consumer.volumes
            for name, claim in pod.volume_claims:
                (source,) = bound.get((pod.consumer.namespace, claim)) or ("",)
                for driver in drivers.get(("", source), ("",)):
                    yield AwaitedVolume(name, source, driver)

        self._update(lambda pod: replace(pod.consumer, volumes=tuple(volumes(pod))))
        self.pods = [
            each
            for each in self.pods
            if each.consumer.volumes or each.resource_claims or not each.consumer.awaits_sandbox
        ]

    async def add_claims(self) -> None:
        names = {(p.consumer.namespace, name) for p in self.pods for name in p.resource_claims}
        drivers: dict[Name, tuple[str, ...]] = {}
        try:
            if names and (kind := await self._api.served(kinds.RESOURCE_CLAIMS, prefer="v1")):
                drivers = await self._look_up("ResourceClaims", kind, names, _claim_drivers)
        except ApiError as error:
            self.unread["ResourceClaims"] = str(error)

        def with_drivers(pod: Candidate) -> Consumer:
            claims = ((pod.consumer.namespace, name) for name in pod.resource_claims)
            found = {driver for each in claims for driver in drivers.get(each) or ("",)}
            return replace(pod.consumer, claim_drivers=tuple(sorted(found)))

        self._update(with_drivers)

    async def add_replacements(self) -> None:
        unseen = {
            (each.consumer.namespace, each.labels)
            for each in self.pods
            if each.owner and each.labels and not (self._has_all_pods or self._is_replaced(each))
        }
        # A kubelet may list only its own node's pods. A replacement elsewhere then stays unseen.
        with suppress(ApiError):
            for namespace, labels in sorted(unseen)[:MOST_LOOKUPS]:
                kind = replace(kinds.PODS, namespace=namespace)
                async for pod in self._api.items(kind, "status.phase=Running", labels=labels):
                    if consumer_pods.is_running(pod):
                        self._note_running(pod)
        self._update(lambda pod: replace(pod.consumer, is_replaced=self._is_replaced(pod)))

    def _is_replaced(self, pod: Candidate) -> bool:
        if not (rejected := pod.consumer.rejected):
            return False
        # A controller may make a replacement within the same second. One that runs on another
        # node does not show that the plugin which gave an error here has been mended.
        is_succeeded = pod.owner in self._last_start and self._last_start[pod.owner] >= rejected
        if is_succeeded and "rpc error" not in pod.consumer.rejection:
            return True
        used = (f"{pod.consumer.node}/{each}" for each in pod.consumer.resources)
        starts = [self._last_start.get(each) for each in used]
        return all(
            each and (each > rejected or (is_succeeded and each == rejected)) for each in starts
        )

    async def add_events(self, kubelet_log: Callable[[], Sequence[str]] | None) -> None:
        uids = {
            each.key: each.consumer.uid
            for each in self.pods
            if not (each.consumer.container_error or each.consumer.is_replaced)
        }
        selector = ",".join(f"reason!={each}" for each in _ROUTINE_REASONS)
        events, error = await read_events(self._api, uids, selector, {*REASONS_READ, *PROGRESS})
        unread = {each.key for each in self.pods if error and each.consumer.awaits_sandbox}
        unread -= events.keys()
        if unread:
            self.unread["Events"] = str(error)
        lines = kubelet_log() if unread and kubelet_log else ()

        def with_events(pod: Candidate) -> Consumer:
            if pod.key in unread:
                logged = logged_events(lines, pod.consumer, self._api.now)
                return replace(pod.consumer, events=logged, has_unread_events=True)
            kept = (
                replace(each, message="") if each.reason in PROGRESS else each
                for each in events.get(pod.key, ())
            )
            return replace(pod.consumer, events=tuple(kept))

        self._update(with_events)

    def _update(self, change: Callable[[Candidate], Consumer]) -> None:
        self.pods = [replace(each, consumer=change(each)) for each in self.pods]

    async def _look_up(
        self,
        what: str,
        kind: kinds.Kind,
        names: set[Name],
        fact: Callable[[Object], tuple[str, ...]],
    ) -> dict[Name, tuple[str, ...]]:
        """One fact of each of these objects that exists and can be read."""
        found = {}
        try:
            async for each in self._objects(kind, names):
                name = each["metadata"].get("namespace", ""), each["metadata"]["name"]
                if name in names:
                    found[name] = fact(each)
        except ApiError as error:
            self.unread[what] = str(error)
        return found

    async def _objects(self, kind: kinds.Kind, names: set[Name]) -> AsyncIterator[Object]:
        """A kubelet may only get these kinds, and the role for a whole cluster only lists."""
        if len(names) > MOST_LOOKUPS and not self._node_name:
            async for each in self._api.items(replace(kind, namespace="")):
                yield each
            return
        for namespace, name in sorted(names):
            scoped = replace(kind, namespace=namespace)
            if not self._node_name:
                async for each in self._api.items(scoped, f"metadata.name={_escaped(name)}"):
                    yield each
            elif one := await self._api.get(scoped, name):
                yield one


def _escaped(value: str) -> str:
    """A pod may name a claim with any text, which must not be taken for a selector's syntax."""
    return value.replace("\\", "\\\\").replace(",", "\\,").replace("=", "\\=")


def _volume_name(claim: Object) -> tuple[str, ...]:
    return (name,) if (name := at(claim, "spec").get("volumeName")) else ()


def _volume_driver(volume: Object) -> tuple[str, ...]:
    return (driver,) if (driver := consumer_pods.driver_of(at(volume, "spec"))) else ()


def _claim_drivers(claim: Object) -> tuple[str, ...]:
    return tuple(
        {each["driver"] for each in at(claim, "status", "allocation", "devices", "results")}
    )
