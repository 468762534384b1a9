"""The gRPC services of a fake plugin. Each call is recorded, then passed through its fault."""

import itertools
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Self

import grpc
from google.protobuf.json_format import MessageToDict
from google.protobuf.message import Message

from fakeplugin.faults import is_delay
from fakeplugin.spec import Spec
from pluginwatcher._proto import csi, dra, registration
from pluginwatcher._proto import deviceplugin as device

_BAD_REPLIES: dict[str, Callable[[], bytes]] = {
    "garbage": lambda: b"\xff\xff\xff no protobuf",
    "invalid-utf8": lambda: b"\x0a\x02\xff\xfe",
    "oversized": lambda: registration.PluginInfo(name="x" * 5 * 2**20).SerializeToString(),
}


class Call(str):
    """A call that the plugin received. It equals the method's name, and carries the request."""

    request: dict[str, Any]

    @property
    def method(self) -> str:
        return str(self)

    @classmethod
    def of(cls, method: str, request: dict[str, Any]) -> Self:
        call = cls(method)
        call.request = request
        return call


class Services:
    def __init__(
        self,
        spec: Spec,
        record: Callable[[Call], None],
        on_verdict: Callable[[bool, str], None],
        on_answered: Callable[[], None],
    ) -> None:
        self.devices = spec.devices
        self._spec = spec
        self._record = record
        self._on_verdict = on_verdict
        self._on_answered = on_answered
        self._failed_once: set[str] = set()
        self._news = threading.Condition()

    def set_devices(self, devices: Sequence[Sequence[str]]) -> None:
        self.devices = list(devices)
        self._wake()

    def registration(self, endpoint: str) -> list[grpc.GenericRpcHandler]:
        spec = self._spec
        info = registration.PluginInfo(
            type=spec.type, name=spec.name, endpoint=endpoint, supported_versions=spec.versions
        )

        def notify(status: registration.RegistrationStatus) -> Message:
            self._on_verdict(status.plugin_registered, status.error)
            return registration.RegistrationStatusResponse()

        return self._service(
            spec.registration_service,
            GetInfo=(registration.InfoRequest, lambda _: info),
            NotifyRegistrationStatus=(registration.RegistrationStatus, notify),
        )

    def work(self) -> list[grpc.GenericRpcHandler]:
        return {"csi": self._csi, "device": self._device, "dra": self._dra}[self._spec.kind]()

    def _csi(self) -> list[grpc.GenericRpcHandler]:
        spec = self._spec
        name = spec.driver_name or spec.name
        identity = csi.GetPluginInfoResponse(name=name, vendor_version=spec.vendor_version)
        capabilities = csi.GetPluginCapabilitiesResponse()
        if spec.topology and "undeclared-topology" not in spec.habits:
            service = capabilities.capabilities.add().service
            service.type = service.VOLUME_ACCESSIBILITY_CONSTRAINTS
        node = csi.NodeGetInfoResponse(node_id=spec.node_id, max_volumes_per_node=spec.max_volumes)
        if spec.topology:
            node.accessible_topology.segments.update(spec.topology)
        return self._service(
            "csi.v1.Identity",
            GetPluginInfo=(csi.GetPluginInfoRequest, lambda _: identity),
            GetPluginCapabilities=(csi.GetPluginCapabilitiesRequest, lambda _: capabilities),
            Probe=(csi.ProbeRequest, lambda _: csi.ProbeResponse()),
        ) + self._service(
            "csi.v1.Node",
            NodeGetInfo=(csi.NodeGetInfoRequest, lambda _: node),
            NodeGetCapabilities=(
                csi.NodeGetCapabilitiesRequest,
                lambda _: csi.NodeGetCapabilitiesResponse(),
            ),
        )

    def _device(self) -> list[grpc.GenericRpcHandler]:
        options = device.DevicePluginOptions(
            pre_start_required=self._spec.pre_start,
            get_preferred_allocation_available=self._spec.preferred_allocation,
        )
        stream: dict[str, grpc.RpcMethodHandler[bytes, bytes]]
        stream = {"ListAndWatch": grpc.unary_stream_rpc_method_handler(self._list_and_watch)}
        return [
            grpc.method_handlers_generic_handler("v1beta1.DevicePlugin", stream),
            *self._service(
                "v1beta1.DevicePlugin",
                GetDevicePluginOptions=(device.Empty, lambda _: options),
                GetPreferredAllocation=(device.PreferredAllocationRequest, _prefer_the_last),
                Allocate=(device.AllocateRequest, _allocate),
                PreStartContainer=(device.PreStartContainerRequest, lambda _: device.Empty()),
            ),
        ]

    def _dra(self) -> list[grpc.GenericRpcHandler]:
        def prepare(request: dra.NodePrepareResourcesRequest) -> Message:
            claims = {claim.uid: dra.NodePrepareResourceResponse() for claim in request.claims}
            return dra.NodePrepareResourcesResponse(claims=claims)

        def unprepare(request: dra.NodeUnprepareResourcesRequest) -> Message:
            claims = {claim.uid: dra.NodeUnprepareResourceResponse() for claim in request.claims}
            return dra.NodeUnprepareResourcesResponse(claims=claims)

        return [
            handler
            for version in self._spec.versions
            for handler in self._service(
                f"k8s.io.kubelet.pkg.apis.dra.{version}",
                NodePrepareResources=(dra.NodePrepareResourcesRequest, prepare),
                NodeUnprepareResources=(dra.NodeUnprepareResourcesRequest, unprepare),
            )
        ]

    def _service(
        self, service: str, **methods: tuple[type[Message], Callable[[Any], Message]]
    ) -> list[grpc.GenericRpcHandler]:
        def handler(name: str) -> "grpc.RpcMethodHandler[Any, bytes]":
            request_type, answer = methods[name]

            def handle(request: Message, context: grpc.ServicerContext) -> bytes:
                self._record(
                    Call.of(name, MessageToDict(request, preserving_proto_field_name=True))
                )
                # A plugin hears its verdict even if it then fails the call.
                reply = answer(request).SerializeToString()
                if name == "NotifyRegistrationStatus" and not context.add_callback(
                    self._on_answered
                ):
                    self._on_answered()
                return self._fault(name, context) or reply

            if self._spec.call_faults.get(name) == "no-reply":
                return grpc.unary_stream_rpc_method_handler(lambda *_: iter(()))
            return grpc.unary_unary_rpc_method_handler(handle, request_type.FromString)

        return [grpc.method_handlers_generic_handler(service, {n: handler(n) for n in methods})]

    def _list_and_watch(self, _: bytes, context: grpc.ServicerContext) -> Iterator[bytes]:
        self._record(Call.of("ListAndWatch", {}))
        if bad_reply := self._fault("ListAndWatch", context):
            yield bad_reply
        if "flooding-stream" in self._spec.habits:
            yield from itertools.cycle([_listing(self.devices), _listing(self.devices[1:])])
        context.add_callback(self._wake)
        while context.is_active():
            sent = self.devices
            yield _listing(sent)
            if "ending-stream" in self._spec.habits:
                return
            with self._news:
                while self.devices is sent and context.is_active():
                    self._news.wait()

    def _wake(self) -> None:
        with self._news:
            self._news.notify_all()

    def _fault(self, method: str, context: grpc.ServicerContext) -> bytes | None:
        """Delay or fail the call, or return the bytes that replace its reply."""
        effect = self._spec.call_faults.get(method, "")
        if effect in _BAD_REPLIES:
            return _BAD_REPLIES[effect]()
        if effect == "hang" or is_delay(effect):
            ended = threading.Event()
            if context.add_callback(ended.set):
                ended.wait(None if effect == "hang" else float(effect))
        elif effect == "fail-once":
            if method not in self._failed_once:
                self._failed_once.add(method)
                context.abort(grpc.StatusCode.UNAVAILABLE, "not ready yet")
        elif effect in grpc.StatusCode.__members__:
            context.abort(grpc.StatusCode[effect], f"{method} fails on purpose")
        return None


def _listing(devices: Sequence[Sequence[str]]) -> bytes:
    listed = [device.Device(ID=id_, health=health) for id_, health in devices]
    return device.ListAndWatchResponse(devices=listed).SerializeToString()


def _prefer_the_last(request: device.PreferredAllocationRequest) -> Message:
    reply = device.PreferredAllocationResponse()
    for wish in request.container_requests:
        ranked = [*wish.must_include_deviceIDs, *sorted(wish.available_deviceIDs, reverse=True)]
        reply.container_responses.add(deviceIDs=list(dict.fromkeys(ranked))[: wish.allocation_size])
    return reply


def _allocate(request: device.AllocateRequest) -> Message:
    reply = device.AllocateResponse()
    for wish in request.container_requests:
        granted = reply.container_responses.add(envs={"FAKE_DEVICES": ",".join(wish.devices_ids)})
        granted.mounts.add(container_path="/opt/fake", host_path="/tmp", read_only=True)
        for id_ in wish.devices_ids:
            granted.devices.add(
                container_path=f"/dev/{id_}", host_path="/dev/null", permissions="rw"
            )
    return reply
