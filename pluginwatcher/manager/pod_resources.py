"""The pod resources API, which tells exporters and plugins which container has which device."""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import asynccontextmanager

from google.protobuf.message import DecodeError, Message

from pluginwatcher.host.own_socket import OwnSocket
from pluginwatcher.manager.admission import Admission, AdmittedPod
from pluginwatcher.manager.context import ManagerContext
from pluginwatcher.model.errors import Refusal, SetupError
from pluginwatcher.model.prepared_claim import PreparedClaim
from pluginwatcher.rpc.messages import podresources as api
from pluginwatcher.rpc.serving import Throttled, Unary, serve

REQUESTS_PER_SECOND, BURST = 100, 10


class PodResources:
    def __init__(self, context: ManagerContext, admission: Admission) -> None:
        self._context = context
        self._admission = admission
        self._tokens, self._counted_at = float(BURST), 0.0
        self._path = context.layout.pod_resources_socket
        self.socket = OwnSocket(
            self._path,
            self._serve,
            context.report_problem,
            serves_again=context.release.serves_socket_again,
        )

    def clear_path(self) -> None:
        """Remove what a killed process or a hostPath volume has left at the socket's path.

        A hostPath volume creates only an empty file or directory. Anything else is somebody's data,
        so it stays, and we fail to start.
        """
        try:
            self._path.parent.mkdir(0o750, exist_ok=True)
            if self._path.is_dir():
                self._path.rmdir()
            elif self._path.is_socket() or (self._path.is_file() and not self._path.stat().st_size):
                self._path.unlink()
        except OSError as error:
            raise SetupError(f"cannot listen on {self._path}: {error.strerror}") from None

    @asynccontextmanager
    async def _serve(self) -> AsyncIterator[None]:
        answers: dict[str, Callable[[bytes], Message]] = {
            "List": self._list,
            "Get": self._get,
            "GetAllocatableResources": self._allocatable,
            "/v1alpha1.PodResourcesLister/List": self._list_as_alpha,
        }
        methods = {name: self._limited(answer) for name, answer in answers.items()}
        async with serve(self._path, "v1.PodResourcesLister", methods):
            yield

    def _limited(self, answer: Callable[[bytes], Message]) -> Unary:
        async def method(request: bytes) -> bytes:
            now = asyncio.get_running_loop().time()
            earned, self._counted_at = (now - self._counted_at) * REQUESTS_PER_SECOND, now
            self._tokens = min(self._tokens + earned, BURST)
            if self._tokens >= 1:
                self._tokens -= 1
            elif not self._context.release.lifts_rate_limit:
                raise Throttled("rejected by rate limit")
            return answer(request).SerializeToString()

        return method

    def _list(self, _: bytes) -> api.ListPodResourcesResponse:
        pods = self._admission.pods.values()
        return api.ListPodResourcesResponse(pod_resources=map(self._describe, pods))

    def _list_as_alpha(self, _: bytes) -> Message:
        """List for v1alpha1, which has no native sidecars, ResourceClaims or topology."""
        reply = api.ListPodResourcesResponse()
        for pod in self._admission.pods.values():
            row = reply.pod_resources.add(name=pod.request.name, namespace=pod.request.namespace)
            for name in (each.name for each in pod.request.containers if each.role == "main"):
                for device in row.containers.add(
                    name=name, devices=_container_devices(pod, name)
                ).devices:
                    device.ClearField("topology")
        return reply

    def _get(self, data: bytes) -> Message:
        if not self._context.release.gets_pod_resources:
            raise Refusal("PodResources API Get method disabled")
        try:
            request = api.GetPodResourcesRequest.FromString(data)
        except (DecodeError, UnicodeDecodeError):
            raise Refusal("Get was sent no valid GetPodResourcesRequest") from None
        if not (pod := self._admission.pods.get((request.pod_namespace, request.pod_name))):
            name, namespace = request.pod_name[:253], request.pod_namespace[:253]
            raise Refusal(f"pod {name} in namespace {namespace} not found")
        return api.GetPodResourcesResponse(pod_resources=self._describe(pod))

    def _allocatable(self, _: bytes) -> Message:
        reply = api.AllocatableResourcesResponse()
        for name, resource in self._context.node.resources.items():
            for id_ in sorted(resource.healthy):
                reply.devices.extend(_entries(name, id_, resource.numa_nodes.get(id_)))
        return reply

    def _describe(self, pod: AdmittedPod) -> api.PodResources:
        described = api.PodResources(name=pod.request.name, namespace=pod.request.namespace)
        for name in (each.name for each in pod.request.containers if each.role != "init"):
            container = described.containers.add(name=name, devices=_container_devices(pod, name))
            if pod.claims and self._context.release.lists_dynamic_resources:
                container.dynamic_resources.extend(map(_claim, pod.claims.get(name, ())))
        return described


def _claim(claim: PreparedClaim) -> api.DynamicResource:
    """As in a kubelet, each device also lists the CDI ids of its driver's earlier ones."""
    described = api.DynamicResource(claim_name=claim.name, claim_namespace=claim.namespace)
    so_far: dict[str, list[api.CDIDevice]] = {}
    for device in claim.devices:
        ids = so_far.setdefault(device.driver, [])
        ids += [api.CDIDevice(name=id_) for id_ in device.cdi_ids]
        described.claim_resources.add(
            cdi_devices=ids,
            driver_name=device.driver,
            pool_name=device.pool,
            device_name=device.name,
        )
    return described


def _container_devices(pod: AdmittedPod, container: str) -> Iterable[api.ContainerDevices]:
    for each in pod.allocations.get(container, ()):
        for id_ in each.device_ids:
            yield from _entries(each.resource, id_, pod.numa_nodes[each.resource, id_] or None)


def _entries(resource: str, id_: str, nodes: tuple[int, ...] | None) -> list[api.ContainerDevices]:
    """A kubelet lists a device once for each of its NUMA nodes, or once if it has no topology."""
    if nodes is None:
        return [api.ContainerDevices(resource_name=resource, device_ids=[id_])]
    topologies = (api.TopologyInfo(nodes=[api.NUMANode(ID=node)]) for node in nodes)
    return [
        api.ContainerDevices(resource_name=resource, device_ids=[id_], topology=topology)
        for topology in topologies
    ]
