"""Gives pods their devices, with the kubelet's calls, order and conditions.

Where a kubelet picks any free device, we pick the lowest ID, so that runs are repeatable.
"""

import asyncio
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from google.protobuf.message import Message

from pluginwatcher.manager.device import DeviceHandler, Endpoint
from pluginwatcher.model.allocation import Allocation, DeviceSpec, Mount, PodRequest
from pluginwatcher.model.errors import Refusal, Shortage
from pluginwatcher.model.node import NodeState
from pluginwatcher.model.prepared_claim import PreparedClaim
from pluginwatcher.model.rules import Finding, finding
from pluginwatcher.model.text import plural, quote_all
from pluginwatcher.rpc.connection import Method, R
from pluginwatcher.rpc.messages import deviceplugin as api

_SERVICE = "/v1beta1.DevicePlugin"
_PREFER = Method(
    f"{_SERVICE}/GetPreferredAllocation", api.PreferredAllocationResponse, "preference-failed"
)
_ALLOCATE = Method(f"{_SERVICE}/Allocate", api.AllocateResponse, "allocate-failed")
_PRE_START = Method(
    f"{_SERVICE}/PreStartContainer", api.PreStartContainerResponse, "pre-start-failed"
)
UNAVAILABLE = "devices-unavailable"
REUSE_FAILED = "device-reuse-failed"


@dataclass(eq=False)
class AdmittedPod:
    request: PodRequest
    allocations: dict[str, list[Allocation]] = field(default_factory=dict)
    """By container name, one allocation for each resource."""
    numa_nodes: dict[tuple[str, str], tuple[int, ...]] = field(default_factory=dict)
    """By resource and device ID, the NUMA nodes that a device had when it was allocated."""
    claims: Mapping[str, Sequence[PreparedClaim]] = field(default_factory=dict)
    """By container name, its ResourceClaims once they are prepared."""


class Admission:
    """The admitted pods and their devices. Like the kubelet's checkpoint, it survives a restart."""

    def __init__(self, node: NodeState, devices: Callable[[], DeviceHandler]) -> None:
        self.pods: dict[tuple[str, str], AdmittedPod] = {}
        self.patience = math.inf
        """The longest wait for any call. A kubelet limits only PreStartContainer."""
        self.on_remark: Callable[[Finding], None] = lambda _: None
        """Is called with each fault in a plugin's reply that a kubelet would tolerate."""
        self._node = node
        self._devices = devices
        self._one_at_a_time = asyncio.Lock()

    async def admit(self, request: PodRequest) -> AdmittedPod:
        """Allocate for each container in turn. After a Refusal, the pod holds nothing."""
        async with self._one_at_a_time:
            if known := self.pods.get(request.key):
                if known.request != request:
                    message = f"the pod {request.name} has changed its request: evict it first"
                    raise Refusal(message, rule=UNAVAILABLE)
                return known
            # A plugin may look for the pod in the pod resources API while it is being called.
            pod = self.pods[request.key] = AdmittedPod(request)
            try:
                await self._allocate_all(pod)
            except BaseException:
                self.evict(request)
                raise
            return pod

    async def start(self, pod: AdmittedPod) -> None:
        """Call PreStartContainer where it is required.

        After a failure, the pod keeps its devices.
        """
        for allocations in pod.allocations.values():
            for each in allocations:
                endpoint = self._endpoint(each.resource)
                if endpoint.instance.pre_start_required:
                    request = api.PreStartContainerRequest(devices_ids=each.device_ids)
                    await self._call(endpoint, _PRE_START, request, each.device_ids)

    def evict(self, request: PodRequest) -> None:
        """Free a pod's devices. The device plugin API has no call that tells the plugin of this."""
        self.pods.pop(request.key, None)

    def free(self, resource: str) -> set[str]:
        listed = self._node.resources.get(resource)
        held = (a for pod in self.pods.values() for each in pod.allocations.values() for a in each)
        in_use = (each.device_ids for each in held if each.resource == resource)
        return set(listed.healthy if listed else ()).difference(*in_use)

    async def _allocate_all(self, pod: AdmittedPod) -> None:
        reusable: dict[str, set[str]] = {}
        for container in pod.request.containers:
            allocations = pod.allocations[container.name] = []
            for resource, count in container.limits.items():
                spare = reusable.setdefault(resource, set())
                allocations.append(await self._allocate(resource, count, sorted(spare)[:count]))
                ids, topology = (
                    allocations[-1].device_ids,
                    self._node.resources[resource].numa_nodes,
                )
                pod.numa_nodes |= {(resource, id_): topology.get(id_, ()) for id_ in ids}
                # Later containers may reuse the devices of a plain init container, since it has
                # exited by the time that they start.
                (spare.update if container.role == "init" else spare.difference_update)(ids)

    async def _allocate(self, resource: str, count: int, reused: list[str]) -> Allocation:
        endpoint = self._endpoint(resource)
        if not self._node.resources[resource].healthy:
            raise Refusal(f"no healthy devices present for {resource}", rule=UNAVAILABLE)
        ids = reused if len(reused) == count else await self._choose(endpoint, count, reused)
        container_request = api.ContainerAllocateRequest(devices_ids=ids)
        try:
            request = api.AllocateRequest(container_requests=[container_request])
            replies = (await self._call(endpoint, _ALLOCATE, request, ids)).container_responses
            if not replies:
                message = (
                    f"{_describe_call(endpoint, ids)}: no containers return in allocation response"
                )
                raise Refusal(message, rule=_ALLOCATE.rule)
        except Refusal as refusal:
            if not reused or isinstance(refusal, Shortage):
                raise
            message = f"{refusal}; the pod's init container had been given {quote_all(reused)}"
            raise Refusal(message, rule=REUSE_FAILED) from None
        if len(replies) > 1:
            message = f"Allocate gave {len(replies)} responses for 1 container; the first counts"
            self.on_remark(finding("allocate-responses-extra", resource, message))
        reply = replies[0]
        return Allocation(
            resource,
            tuple(ids),
            dict(reply.envs),
            tuple(Mount(m.container_path, m.host_path, m.read_only) for m in reply.mounts),
            tuple(DeviceSpec(d.container_path, d.host_path, d.permissions) for d in reply.devices),
            dict(reply.annotations),
            tuple(device.name for device in reply.cdi_devices),
        )

    async def _choose(self, endpoint: Endpoint, count: int, reused: list[str]) -> list[str]:
        resource = endpoint.instance.info.name
        free, needed = self.free(resource), count - len(reused)
        if len(free) < needed:
            message = (
                f"requested number of devices unavailable for {resource}: "
                f"{needed} requested, {len(free)} free"
            )
            raise Refusal(message, rule=UNAVAILABLE)
        preferred: set[str] = set()
        if endpoint.instance.get_preferred_allocation_available:
            container_request = api.ContainerPreferredAllocationRequest(
                available_deviceIDs=sorted(free.union(reused)),
                must_include_deviceIDs=reused,
                allocation_size=count,
            )
            request = api.PreferredAllocationRequest(container_requests=[container_request])
            reply = await self._call(endpoint, _PREFER, request)
            if problems := _preference_problems(container_request, reply):
                self.on_remark(finding("preference-invalid", resource, problems))
            preferred = {id_ for each in reply.container_responses[:1] for id_ in each.deviceIDs}
        # A kubelet turns the preferred IDs into a set, so their order has no effect.
        ranked = [*sorted(free & preferred), *sorted(free - preferred)]
        return sorted([*reused, *ranked[:needed]])

    def _endpoint(self, resource: str) -> Endpoint:
        if resource not in self._node.resources:
            raise Refusal(f"cannot allocate unregistered device {resource}", rule=UNAVAILABLE)
        if not (endpoint := self._devices().active(resource)):
            message = f"no healthy devices present for {resource}: its stream has ended"
            raise Refusal(message, rule=UNAVAILABLE)
        return endpoint

    async def _call(
        self, endpoint: Endpoint, method: Method[R], request: Message, ids: Sequence[str] = ()
    ) -> R:
        try:
            return await self._devices().call(endpoint, method, request, self.patience)
        except Shortage:
            raise
        except Refusal as refusal:
            raise Refusal(f"{_describe_call(endpoint, ids)}: {refusal}", rule=method.rule) from None


def _describe_call(endpoint: Endpoint, ids: Sequence[str]) -> str:
    return f"{endpoint.instance.info.name} {quote_all(ids) if ids else ''}".strip()


def _preference_problems(
    container_request: api.ContainerPreferredAllocationRequest,
    reply: api.PreferredAllocationResponse,
) -> str:
    """Describe what is wrong with the reply, if anything. An empty preference is valid."""
    responses = reply.container_responses
    ids = {id_ for each in responses[:1] for id_ in each.deviceIDs}
    problems = [f"has {len(responses)} responses for 1 container"] if len(responses) > 1 else []
    if unknown := ids.difference(container_request.available_deviceIDs):
        problems.append(f"names {quote_all(sorted(unknown))}, which it was not offered")
    if ids and len(ids) != container_request.allocation_size:
        problems.append(
            f"has {plural(len(ids), 'device')}, and not {container_request.allocation_size}"
        )
    if ids and (left_out := set(container_request.must_include_deviceIDs) - ids):
        problems.append(f"leaves out {quote_all(sorted(left_out))}, which it must include")
    return f"the reply to GetPreferredAllocation {'; and '.join(problems)}" if problems else ""
