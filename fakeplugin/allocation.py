"""How a fake device plugin answers the calls that give devices to a container."""

from fakeplugin.spec import Spec
from pluginwatcher.rpc.messages import deviceplugin as api

_NOWHERE = "/nonexistent/fakeplugin"


class AllocationRefused(Exception):
    """The call fails with the status UNKNOWN, and this text."""


class Allocator:
    def __init__(self, spec: Spec) -> None:
        self._faults = spec.faults
        self._taken: set[str] = set()

    def prefer(self, request: api.PreferredAllocationRequest) -> api.PreferredAllocationResponse:
        """Prefer the highest device IDs."""
        reply = api.PreferredAllocationResponse()
        for container_request in request.container_requests:
            first = (
                []
                if "forgetful-preference" in self._faults
                else container_request.must_include_deviceIDs
            )
            others = set(container_request.available_deviceIDs) - set(
                container_request.must_include_deviceIDs
            )
            ids = [*first, *sorted(others, reverse=True)][: container_request.allocation_size]
            unknown = ["no-such-device"] if "unknown-preference" in self._faults else []
            reply.container_responses.add(deviceIDs=unknown or ids)
        return reply

    def allocate(self, request: api.AllocateRequest) -> api.AllocateResponse:
        reply = api.AllocateResponse()
        for ids in (
            list(container_request.devices_ids) for container_request in request.container_requests
        ):
            if "allocate-once" in self._faults and self._taken.intersection(ids):
                raise AllocationRefused("the device is already taken")
            if "one-device-only" in self._faults and len(ids) > 1:
                raise AllocationRefused("a container may have only one device")
            self._taken.update(ids)
            groups = [[id_] for id_ in ids] if "response-per-device" in self._faults else [ids]
            if "empty-allocation" not in self._faults:
                reply.container_responses.extend(map(self._response, groups))
        return reply

    def _response(self, ids: list[str]) -> api.ContainerAllocateResponse:
        response = api.ContainerAllocateResponse(envs={"FAKE_DEVICES": ",".join(ids)})
        source = _NOWHERE if "missing-mount-source" in self._faults else "/tmp"
        response.mounts.add(container_path="/opt/fake", host_path=source, read_only=True)
        node = _NOWHERE if "missing-device-path" in self._faults else "/dev/null"
        for id_ in ids:
            response.devices.add(container_path=f"/dev/{id_}", host_path=node, permissions="rw")
        if "undefined-cdi-device" in self._faults:
            response.cdi_devices.add(name="example.com/fake=undefined")
        return response
