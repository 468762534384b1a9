"""The fixtures' pods: each is admitted and given its devices and volumes, but no container runs."""

import itertools
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from pluginwatcher.manifest.csi_volumes import VolumeSource
from pluginwatcher.model import timings
from pluginwatcher.model.allocation import Allocation, ContainerRequest, PodRequest, merged
from pluginwatcher.model.errors import Refusal
from pluginwatcher.model.prepared_claim import PreparedClaim
from pluginwatcher.model.redaction import redacted
from pluginwatcher.sandbox.dra_devices import prepare_pod, unprepare_pod
from pluginwatcher.sandbox.hostpaths import as_created
from pluginwatcher.sandbox.sandbox import Sandbox
from pluginwatcher.testing.volumes import MountedVolumes, Volume


class AllocationError(AssertionError):
    """A kubelet would reject the pod, or not start its container."""

    def __init__(self, message: str) -> None:
        super().__init__(redacted(message))


class AdmittedPods:
    """Admits and evicts a test's pods. Use it only on the sandbox's event loop."""

    def __init__(self, sandbox: Sandbox, volumes: MountedVolumes) -> None:
        self._sandbox, self._volumes = sandbox, volumes
        self._admission = sandbox.kubelet.admission
        self._admission.patience = timings.ALLOCATE_WAIT
        self._serial = itertools.count(1)

    async def admit(
        self, request: PodRequest, body: Mapping[str, Any], volumes: Mapping[str, VolumeSource]
    ) -> dict[str, Allocation]:
        with failing(f"the pod {request.name} is rejected with UnexpectedAdmissionError: "):
            pod = await self._admission.admit(request)
        granted = {}
        with failing(f"the pod {request.name} is admitted, but does not start: "):
            mounts = await self._volumes.mount_for_pod(request, volumes)
            pod.claims = await prepare_pod(self._sandbox, request, body)
            await self._admission.start(pod)
            for name, replies in pod.allocations.items():
                replies = [*replies, *map(_as_reply, pod.claims[name])]
                granted[name], problems = as_created(self._sandbox, merged(replies))
                # A test's hardware is often simulated, so the host's files are not judged.
                for problem in (each for each in problems if each.rule == "cdi-unresolved"):
                    raise Refusal(problem.message)
                granted[name] = replace(
                    granted[name], mounts=(*granted[name].mounts, *mounts[name])
                )
        return granted

    async def evict(self, request: PodRequest) -> None:
        with failing(f"the pod {request.name} stays Terminating: "):
            await unprepare_pod(self._sandbox, request)
            await self._volumes.unmount_for_pod(request)
        self._admission.evict(request)

    async def mount(self, source: VolumeSource) -> Volume:
        with failing("a pod would not get the volume: "):
            return await self._volumes.mount(source)

    async def unmount(self, volume: Volume) -> None:
        with failing("the volume would not be released: "):
            await self._volumes.unmount(volume)

    async def allocate(self, resource: str, count: int) -> Allocation:
        """Admit a pod of one container, and return the plugin's reply with no CDI id resolved."""
        if count < 1:
            raise ValueError(f"count must be at least 1, not {count}")
        container = ContainerRequest("main", {resource: count})
        request = PodRequest("default", f"allocation-{next(self._serial)}", (container,))
        try:
            with failing(""):
                await self._admission.start(pod := await self._admission.admit(request))
        except AllocationError:
            self._admission.evict(request)
            raise
        return pod.allocations[container.name][0]

    def release(self, allocation: Allocation) -> None:
        for pod in list(self._admission.pods.values()):
            if any(each is allocation for held in pod.allocations.values() for each in held):
                self._admission.evict(pod.request)


def _as_reply(claim: PreparedClaim) -> Allocation:
    names = dict.fromkeys(each.name for each in claim.wanted_devices())
    return Allocation(", ".join(claim.drivers), tuple(names), cdi_devices=claim.cdi_ids())


@contextmanager
def failing(lead: str) -> Iterator[None]:
    try:
        yield
    except Refusal as refusal:
        raise AllocationError(f"{lead}{refusal}") from None
