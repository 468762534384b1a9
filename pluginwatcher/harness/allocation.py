"""Gives devices to an imaginary container, with the kubelet's calls, order and conditions."""

from collections.abc import Mapping
from dataclasses import dataclass

from google.protobuf.message import Message

from pluginwatcher import rpc
from pluginwatcher._proto import deviceplugin as api
from pluginwatcher.errors import Refusal
from pluginwatcher.handlers.device import Instance
from pluginwatcher.kubelet import Kubelet

_SERVICE = "/v1beta1.DevicePlugin"
_PREFER = rpc.Method(f"{_SERVICE}/GetPreferredAllocation", api.PreferredAllocationResponse, "")
_ALLOCATE = rpc.Method(f"{_SERVICE}/Allocate", api.AllocateResponse, "")
_PRE_START = rpc.Method(f"{_SERVICE}/PreStartContainer", api.PreStartContainerResponse, "")


class AllocationError(AssertionError):
    """A kubelet would reject the pod, or not start its container."""


@dataclass(frozen=True)
class Mount:
    container_path: str
    host_path: str
    read_only: bool


@dataclass(frozen=True)
class DeviceSpec:
    container_path: str
    host_path: str
    permissions: str


@dataclass(frozen=True)
class Allocation:
    resource: str
    device_ids: tuple[str, ...]
    envs: Mapping[str, str]
    mounts: tuple[Mount, ...]
    devices: tuple[DeviceSpec, ...]
    annotations: Mapping[str, str]
    cdi_devices: tuple[str, ...]


class Allocator:
    def __init__(self, kubelet: Kubelet) -> None:
        self._kubelet = kubelet
        self._held: list[Allocation] = []
        """Like the kubelet's checkpoint, this outlives a restart."""

    def release(self, allocation: Allocation) -> None:
        self._held = [each for each in self._held if each is not allocation]

    async def allocate(self, resource: str, count: int) -> Allocation:
        if count < 1:
            raise ValueError(f"count must be at least 1, not {count}")
        instance = self._kubelet.devices.active(resource)
        if instance is None and resource not in self._kubelet.state.resources:
            raise AllocationError(f"cannot allocate unregistered device {resource}")
        if not (instance and instance.devices and instance.devices.healthy):
            raise AllocationError(f"no healthy devices present for {resource}")
        in_use = (each.device_ids for each in self._held if each.resource == resource)
        free = sorted(instance.devices.healthy.difference(*in_use))
        if len(free) < count:
            raise AllocationError(
                f"requested number of devices unavailable for {resource}: "
                f"{count} requested, {len(free)} free"
            )
        try:
            async with instance.connection:
                granted = await self._grant(instance, await self._choose(instance, free, count))
        except Refusal as refusal:
            raise AllocationError(f"{resource}: {refusal}") from None
        self._held.append(granted)
        return granted

    async def _choose(self, instance: Instance, free: list[str], count: int) -> list[str]:
        preferred: list[str] = []
        if instance.options.get_preferred_allocation_available:
            wish = api.ContainerPreferredAllocationRequest(
                available_deviceIDs=free, allocation_size=count
            )
            request = api.PreferredAllocationRequest(container_requests=[wish])
            replies = (await self._call(instance, _PREFER, request)).container_responses
            preferred = list(replies[0].deviceIDs) if replies else []
        # Unknown IDs are ignored, and a shortfall is made up from the rest.
        offered = set(free)
        return [id_ for id_ in dict.fromkeys([*preferred, *free]) if id_ in offered][:count]

    async def _grant(self, instance: Instance, ids: list[str]) -> Allocation:
        resource = instance.plugin.name
        request = api.AllocateRequest(
            container_requests=[api.ContainerAllocateRequest(devices_ids=ids)]
        )
        replies = (await self._call(instance, _ALLOCATE, request)).container_responses
        if not replies:
            raise AllocationError(f"{resource}: no containers return in allocation response")
        if instance.options.pre_start_required:
            await self._call(instance, _PRE_START, api.PreStartContainerRequest(devices_ids=ids))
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

    async def _call(self, instance: Instance, method: rpc.Method[rpc.R], request: Message) -> rpc.R:
        runtime = self._kubelet.runtime
        deadline = runtime.deadlines.device_call
        return await runtime.call(instance.connection, instance.plugin, method, deadline, request)
