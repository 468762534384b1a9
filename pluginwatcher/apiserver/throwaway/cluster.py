"""Lends the server to one sandbox after another, and gives each of their pods a Pod and a token."""

from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, replace
from typing import ClassVar

from pluginwatcher.apiserver.forwarding import Forwarder, Response
from pluginwatcher.apiserver.http import Exchange
from pluginwatcher.apiserver.real import Cluster, RealServer
from pluginwatcher.apiserver.request_path import RequestPath
from pluginwatcher.apiserver.throwaway import supplied
from pluginwatcher.apiserver.throwaway.installation import Installation
from pluginwatcher.apiserver.throwaway.objects import input_object, input_objects
from pluginwatcher.apiserver.throwaway.snapshot import Snapshot, remove
from pluginwatcher.apiserver.tokens import request_token
from pluginwatcher.host.tasks import uninterrupted
from pluginwatcher.kube.client import ApiError, Writer
from pluginwatcher.kube.kinds import NODES, PODS, Kind
from pluginwatcher.manifest import Manifests
from pluginwatcher.manifest.rights import rights_of
from pluginwatcher.manifest.workloads import Workload
from pluginwatcher.model.errors import SetupError
from pluginwatcher.model.objects import Object
from pluginwatcher.model.podspec import POD_IP, PodSpec
from pluginwatcher.model.release import Release

_CONTROLLERS_NAMESPACE = "kube-system"


@dataclass(frozen=True)
class PluginPods:
    """How the plugin's Pods are created."""

    body: Object
    creator: Writer


@dataclass(frozen=True, kw_only=True)
class ThrowawayCluster(Cluster):
    pods: PluginPods | None = None
    is_throwaway: ClassVar[bool] = True

    def is_ours(self, uid: str) -> bool:
        return True

    def session(self, release: Release, on_change: Callable[[str], None]) -> RealServer:
        return _ThrowawayServer(self, release, on_change)

    @asynccontextmanager
    async def installed(
        self, workload: Workload, manifests: Manifests
    ) -> AsyncIterator[tuple["ThrowawayCluster", Installation]]:
        """The cluster once the input has been applied, and what came of that."""
        api, rights = Writer(self.connection), rights_of(workload, manifests)
        objects = input_objects(manifests, rights.account.namespace)
        plugin = next((each for each in objects if each.source is workload.source), None)
        plugin = plugin or input_object(workload.source, manifests, rights.account.namespace)
        installation = Installation(api, objects, self.node_name)
        controller = supplied.controller_of(plugin)
        additions = list(supplied.unjudged_rights(rights))
        if controller:
            additions += [
                supplied.named("v1", "ServiceAccount", controller, _CONTROLLERS_NAMESPACE)
            ]
        await installation.apply(plugin, additions)
        async with AsyncExitStack() as stack:
            if controller:  # a policy may go by who creates a pod
                token = await request_token(api, _CONTROLLERS_NAMESPACE, controller, None)
                api = Writer(await stack.enter_async_context(self.connection.with_token(token)))
            pod = supplied.pod_of(plugin, installation.stored.get(plugin), self.node_name)
            await installation.try_pod(plugin, pod, api)
            yield replace(self, pods=PluginPods(pod, api)), installation


class _ThrowawayServer(RealServer):
    _cluster: ThrowawayCluster

    def __init__(
        self, cluster: ThrowawayCluster, release: Release, on_change: Callable[[str], None]
    ) -> None:
        super().__init__(cluster, release, on_change)
        self._snapshot = Snapshot(self._api)

    async def admit(self, pod: PodSpec) -> tuple[PodSpec, str | None]:
        """The server chooses a Pod's name and UID, so the containers must be told those."""
        assert pod.rights and pod.as_created
        account = pod.rights.account
        try:
            if holder := await uninterrupted(self._create_pod(pod.namespace)):
                pod = pod.as_created(holder["metadata"]["name"], holder["metadata"]["uid"])
            holder = holder or await self._api.get(NODES, self._cluster.node_name)
            token = await request_token(self._api, account.namespace, account.name, holder)
        except ApiError as error:
            raise SetupError(
                f"cannot give the pod its account on the API server: {error}"
            ) from None
        own = await self._stack.enter_async_context(self._cluster.connection.with_token(token))
        self._accounts[token] = Forwarder(own, is_own_account=True)
        return pod, token

    async def _create_pod(self, namespace: str) -> Object | None:
        """None if the server refuses it. A refused pod runs under --skip, or on another release."""
        assert self._cluster.pods
        kind, body = replace(PODS, namespace=namespace), self._cluster.pods.body
        await self._snapshot.keep(kind)
        if name := body["metadata"].get("name"):  # it takes the place of the pod before it
            await self._delete(kind, name)
        try:
            made = await self._cluster.pods.creator.create(kind, body)
        except ApiError as error:
            if not error.refuses_data:
                raise
            return None
        status = {"phase": "Running", "hostIP": POD_IP, "podIP": POD_IP}
        return await self._api.patch(kind, made, {"status": status}, "status")

    async def _create(self, kind: Kind, body: Object) -> Object:
        await self._snapshot.keep(kind)
        return await self._api.create(kind, body)

    async def _replace(self, kind: Kind, body: Object) -> Object:
        await self._snapshot.keep(kind)
        return await self._api.replace(kind, body)

    async def _delete(self, kind: Kind, name: str) -> None:
        await self._snapshot.keep(kind)
        if found := await self._api.get(kind, name):
            await remove(self._api, kind, found)

    async def _write(self, forwarder: Forwarder, exchange: Exchange) -> Response:
        place = RequestPath.of(exchange.path)
        if place.plural:
            await self._snapshot.keep(
                Kind(place.group, place.plural, place.namespace, place.version)
            )
        return await forwarder.forward(exchange)

    async def _undo(self) -> None:
        await self._snapshot.restore()
