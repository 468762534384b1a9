"""How a fake device plugin answers the calls that give devices to a container."""

from fakeplugin.spec import Spec
from pluginwatcher.rpc.messages import deviceplugin as api

_NOWHERE = "/nonexistent/fakeplugin"


class Refused(Exception):
    """The call fails with the status UNKNOWN, and this text."""


class Allocator:
    def __init__(self, spec: Spec) -> None:
        self._habits = spec.habits
        self._taken: set[str] = set()

    def prefer(self, request: api.PreferredAllocationRequest) -> api.PreferredAllocationResponse:
        """It likes the last IDs best."""
        reply = api.PreferredAllocationResponse()
        for wish in request.container_requests:
            first = [] if "forgetful-preference" in self._habits else wish.must_include_deviceIDs
            others = set(wish.available_deviceIDs) - set(wish.must_include_deviceIDs)
            ids = [*first, *sorted(others, reverse=True)][: wish.allocation_size]
            stranger = ["no-such-device"] if "unknown-preference" in self._habits else []
            reply.container_responses.add(deviceIDs=stranger or ids)
        return reply

    def allocate(self, request: api.AllocateRequest) -> api.AllocateResponse:
        reply = api.AllocateResponse()
        for ids in (list(wish.devices_ids) for wish in request.container_requests):
            if "allocate-once" in self._habits and self._taken.intersection(ids):
                raise Refused("the device is already taken")
            if "one-device-only" in self._habits and len(ids) > 1:
                raise Refused("a container may have only one device")
            self._taken.update(ids)
            groups = [[id_] for id_ in ids] if "response-per-device" in self._habits else [ids]
            if "empty-allocation" not in self._habits:
                reply.container_responses.extend(map(self._response, groups))
        return reply

    def _response(self, ids: list[str]) -> api.ContainerAllocateResponse:
        response = api.ContainerAllocateResponse(envs={"FAKE_DEVICES": ",".join(ids)})
        source = _NOWHERE if "missing-mount-source" in self._habits else "/tmp"
        response.mounts.add(container_path="/opt/fake", host_path=source, read_only=True)
        node = _NOWHERE if "missing-device-path" in self._habits else "/dev/null"
        for id_ in ids:
            response.devices.add(container_path=f"/dev/{id_}", host_path=node, permissions="rw")
        if "undefined-cdi-device" in self._habits:
            response.cdi_devices.add(name="example.com/fake=undefined")
        return response
