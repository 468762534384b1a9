"""The gRPC services of a fake plugin. Each call is recorded, then passed through its fault."""

import itertools
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Self

import grpc
from google.protobuf.json_format import MessageToDict
from google.protobuf.message import Message

from fakeplugin.allocation import AllocationRefused, Allocator
from fakeplugin.csi import CsiDriver, VolumeRefused
from fakeplugin.dra import DraDriver
from fakeplugin.faults import VOLUME_METHODS, is_delay
from fakeplugin.spec import Spec
from pluginwatcher.rpc.messages import csi, dra, registration
from pluginwatcher.rpc.messages import deviceplugin as device

_BAD_REPLIES: dict[str, Callable[[], bytes]] = {
    "garbage": lambda: b"\xff\xff\xff no protobuf",
    "invalid-utf8": lambda: b"\x0a\x02\xff\xfe",
    "oversized": lambda: registration.PluginInfo(name="x" * 5 * 2**20).SerializeToString(),
}
_HEALTH_SERVICES = ("v1alpha1.DRAResourceHealth", "v1.DRAResourceHealth")
_HEALTH_PERIOD = 10
"""A kubelet forgets a report after 30 s."""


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
        driver: DraDriver,
        volumes: CsiDriver,
        record: Callable[[Call], None],
        on_verdict: Callable[[bool, str], None],
        on_answered: Callable[[], None],
    ) -> None:
        self.devices = spec.devices
        self.streams = 0
        """How many ListAndWatch calls there have been."""
        self.is_stream_lost = False
        """Whether the kubelet has closed the latest ListAndWatch stream."""
        self._spec = spec
        self._driver = driver
        self._volumes = volumes
        self._allocator = Allocator(spec)
        self._record = record
        self._on_verdict = on_verdict
        self._on_answered = on_answered
        self._failed_once: set[str] = set()
        self._changed = threading.Condition()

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

    def plugin_services(self) -> list[grpc.GenericRpcHandler]:
        return {"csi": self._csi, "device": self._device, "dra": self._dra}[self._spec.kind]()

    def _csi(self) -> list[grpc.GenericRpcHandler]:
        spec = self._spec
        package = "csi.v0" if "csi-v0" in spec.faults else "csi.v1"
        name = spec.driver_name or spec.name
        identity = csi.GetPluginInfoResponse(name=name, vendor_version=spec.vendor_version)
        capabilities = csi.GetPluginCapabilitiesResponse()
        controller = []
        if "no-controller" not in spec.faults:
            service = capabilities.capabilities.add().service
            service.type = service.CONTROLLER_SERVICE
            controller = self._service(
                f"{package}.Controller", **self._volumes.controller_methods()
            )
        if spec.topology and "undeclared-topology" not in spec.faults:
            service = capabilities.capabilities.add().service
            service.type = service.VOLUME_ACCESSIBILITY_CONSTRAINTS
        node = csi.NodeGetInfoResponse(node_id=spec.node_id, max_volumes_per_node=spec.max_volumes)
        if spec.topology:
            node.accessible_topology.segments.update(spec.topology)
        identity_service = self._service(
            f"{package}.Identity",
            GetPluginInfo=(csi.GetPluginInfoRequest, lambda _: identity),
            GetPluginCapabilities=(csi.GetPluginCapabilitiesRequest, lambda _: capabilities),
            Probe=(csi.ProbeRequest, lambda _: csi.ProbeResponse()),
        )
        node_service = self._service(
            f"{package}.Node",
            NodeGetInfo=(csi.NodeGetInfoRequest, lambda _: node),
            **self._volumes.node_methods(),
        )
        return identity_service + node_service + controller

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
                GetPreferredAllocation=(device.PreferredAllocationRequest, self._allocator.prefer),
                Allocate=(device.AllocateRequest, self._allocator.allocate),
                PreStartContainer=(device.PreStartContainerRequest, lambda _: device.Empty()),
            ),
        ]

    def _dra(self) -> list[grpc.GenericRpcHandler]:
        services = (
            f"k8s.io.kubelet.pkg.apis.dra.{version}"
            if version.endswith(".DRAPlugin")
            else "v1alpha3.Node"
            for version in self._spec.versions
            if version not in _HEALTH_SERVICES
        )
        return [*map(self._watch_health, _HEALTH_SERVICES)] + [
            handler
            for service in dict.fromkeys(services)
            for handler in self._service(
                service,
                NodePrepareResources=(dra.NodePrepareResourcesRequest, self._driver.prepare),
                NodeUnprepareResources=(dra.NodeUnprepareResourcesRequest, self._driver.unprepare),
            )
        ]

    def _service(
        self, service: str, **methods: tuple[type[Message], Callable[[Any], Message]]
    ) -> list[grpc.GenericRpcHandler]:
        def handler(name: str) -> "grpc.RpcMethodHandler[Any, bytes]":
            request_type, answer = methods[name]

            def reply_to(request: Message, context: grpc.ServicerContext) -> bytes:
                try:
                    return answer(request).SerializeToString()
                except AllocationRefused as refusal:
                    context.abort(grpc.StatusCode.UNKNOWN, str(refusal))
                except VolumeRefused as refusal:
                    context.abort(refusal.code, str(refusal))

            def handle(request: Message, context: grpc.ServicerContext) -> bytes:
                self._record(
                    Call.of(name, MessageToDict(request, preserving_proto_field_name=True))
                )
                if name in VOLUME_METHODS:
                    # The fault comes first, so that a call that it spoils changes no volume.
                    bad_reply = self._fault(name, context)
                    return bad_reply or (reply_to(request, context) if context.is_active() else b"")
                # Handle the request before the fault, so that the plugin records a registration
                # status even if it then fails the call.
                reply = reply_to(request, context)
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
        with self._changed:
            self.streams, self.is_stream_lost = self.streams + 1, False
            number = self.streams
        self._record(Call.of("ListAndWatch", {}))
        if bad_reply := self._fault("ListAndWatch", context):
            yield bad_reply
        if "flooding-stream" in self._spec.faults:
            yield from itertools.cycle(
                [self._listing(self.devices), self._listing(self.devices[1:])]
            )
        if "ending-stream" in self._spec.faults:
            yield self._listing(self.devices)
            return
        context.add_callback(lambda: self._on_stream_closed(number))
        if "empty-first-list" in self._spec.faults:
            yield self._listing([])
            time.sleep(0.1)
        while context.is_active():
            sent = self.devices
            yield self._listing(sent)
            with self._changed:
                while self.devices is sent and context.is_active():
                    self._changed.wait()

    def _listing(self, devices: Sequence[Sequence[str]]) -> bytes:
        listed = [device.Device(ID=id_, health=health) for id_, health in devices]
        for each in (each for each in listed if each.ID in self._spec.numa_nodes):
            nodes = [device.NUMANode(ID=node) for node in self._spec.numa_nodes[each.ID]]
            each.topology.CopyFrom(device.TopologyInfo(nodes=nodes))
        return device.ListAndWatchResponse(devices=listed).SerializeToString()

    def _on_stream_closed(self, number: int) -> None:
        with self._changed:
            self.is_stream_lost = self.is_stream_lost or number == self.streams
            self._changed.notify_all()

    def _watch_health(self, service: str) -> grpc.GenericRpcHandler:
        """A health service. It answers UNIMPLEMENTED unless the plugin's versions list it."""

        def watch(_: bytes, context: grpc.ServicerContext) -> Iterator[bytes]:
            self._record(Call.of("NodeWatchResources", {"service": service}))
            if service not in self._spec.versions:
                context.abort(grpc.StatusCode.UNIMPLEMENTED, f"{service} is not served")
            if bad_reply := self._fault("NodeWatchResources", context):
                yield bad_reply
            context.add_callback(self._wake)
            while context.is_active():
                sent = self.devices
                yield self._driver.health(sent).SerializeToString()
                with self._changed:
                    if self.devices is sent and context.is_active():
                        self._changed.wait(_HEALTH_PERIOD)

        stream: dict[str, grpc.RpcMethodHandler[bytes, bytes]]
        stream = {"NodeWatchResources": grpc.unary_stream_rpc_method_handler(watch)}
        return grpc.method_handlers_generic_handler(service, stream)

    def _wake(self) -> None:
        with self._changed:
            self._changed.notify_all()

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
