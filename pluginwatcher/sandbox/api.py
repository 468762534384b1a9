"""A sandbox's access to API objects, and its record of the plugin's failed API requests.

No server starts until somebody asks for an object, a kubeconfig or a pod's listener. The methods
take and return ResourceSlices and ResourceClaims in their v1 form.
"""

import asyncio
import secrets
import socket
from collections import Counter
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from pluginwatcher.apiserver.access import with_service_account, write_kubeconfig
from pluginwatcher.apiserver.authorization import Caller, access_of
from pluginwatcher.apiserver.denials import Denials
from pluginwatcher.apiserver.embedded import EmbeddedServer
from pluginwatcher.apiserver.http import Exchange, serving
from pluginwatcher.apiserver.request_path import RequestPath
from pluginwatcher.apiserver.status import Refused, StatusError, Unserved
from pluginwatcher.host.tasks import cancel
from pluginwatcher.kube.kinds import CSINODES, NODES, SLICES, Kind
from pluginwatcher.kube.transport.errors import ApiError
from pluginwatcher.manager.kubelet import Kubelet
from pluginwatcher.model.errors import SetupError
from pluginwatcher.model.objects import Object
from pluginwatcher.model.podspec import API_HOST, API_PORT, PodSpec
from pluginwatcher.model.rbac import Rights
from pluginwatcher.model.redaction import MASK, conceal
from pluginwatcher.model.text import printable
from pluginwatcher.sandbox.api_node import NodeWriter

if TYPE_CHECKING:
    from pluginwatcher.apiserver.real import Cluster, RealServer

Objects = list[Object]
Refusals = list[Refused]

MAX_RECORDED = 20
"""How many refused writes are kept, and how many unserved requests."""


class Api:
    def __init__(
        self,
        kubelet: Kubelet,
        wake: Callable[[], None],
        fail: Callable[[BaseException], None],
        node: Object | None = None,
        cluster: "Cluster | None" = None,
    ) -> None:
        """`node` is the Node to start from, and `cluster` a real server to use."""
        self.refused: Refusals = []
        """The plugin's writes that were refused as invalid, without repeats."""
        self.unserved: Refusals = []
        """The plugin's failed requests that a real cluster might have served, without repeats."""
        self.denials = Denials(kubelet.release)
        self.is_given = False
        """Whether any pod or command has been given the server's address."""
        self.was_asked = cluster is not None
        """Whether a plugin may have sent a request. It could reach a real server without us."""
        self.slice_writes = 0
        """How often the plugin has written a ResourceSlice, even if that changed nothing."""
        self._watches: Counter[str] = Counter()
        self._kubelet, self._state, self._wake, self._fail = kubelet, kubelet.state, wake, fail
        self._cluster, self._node = cluster, NodeWriter(kubelet, node, cluster)
        self._secret = secrets.token_hex(16)
        conceal([(self._secret.encode(), MASK)])
        self._tokens: dict[str, str] = {}
        """By a pod's UID, the token that a real server has issued for it."""
        self._server: EmbeddedServer | RealServer | None = None
        self._stack = AsyncExitStack()
        self._starting = asyncio.Lock()
        self._pods: list[PodSpec] = []
        """The admitted pods whose objects have not been stored in the server yet."""

    @property
    def slices(self) -> Objects:
        """The ResourceSlices of this node, and those that name no node. Do not modify them."""
        every, ours = self._server.slices if self._server else [], (None, self._state.name)
        return [each for each in every if each["spec"].get("nodeName") in ours]

    @property
    def is_embedded(self) -> bool:
        return self._cluster is None

    def can_wipe(self, driver: str) -> bool:
        """False if the driver has a slice on a real server that our proxy did not create."""
        uids = (e["metadata"]["uid"] for e in self.slices if e["spec"]["driver"] == driver)
        return not self._cluster or all(map(self._cluster.is_ours, uids))

    def is_watched(self, plural: str) -> bool:
        """Whether a driver has a watch open on this resource now."""
        return self._watches[plural] > 0

    async def get(self, kind: Kind, name: str) -> Object | None:
        return await (await self._synced_server()).get(kind, name)

    async def list(self, kind: Kind, selector: str = "") -> Objects:
        return await (await self._synced_server()).select(kind, selector)

    async def create(self, kind: Kind, body: Object) -> Object:
        """Create an object.

        Unlike in the Kubernetes API, this and `update` store its status too.
        """
        return await (await self._synced_server()).create(kind, body)

    async def update(self, kind: Kind, body: Object) -> Object:
        return await (await self._synced_server()).update(kind, body)

    async def delete(self, kind: Kind, name: str) -> None:
        """An object that is already gone is no error."""
        await (await self._synced_server()).delete(kind, name)

    async def kubeconfig(self) -> Path:
        """The path of a kubeconfig for processes that share this machine's network."""
        path = self._kubelet.layout.kubeconfig
        await self._synced_server()
        async with self._starting:
            if not path.exists():
                listener = socket.create_server((API_HOST, 0))
                await self._stack.enter_async_context(serving(listener, self._secret, self._serve))
                write_kubeconfig(path, listener.getsockname()[1], self._secret)
        self.is_given = True
        return path

    async def admit(self, pod: PodSpec) -> PodSpec:
        """Prepare a pod's access to the server. The returned pod may have a further volume."""
        if pod.api == "none":
            return pod
        self.is_given = True
        if not self._cluster:
            self._pods.append(pod)
        elif pod.rights and not isinstance(server := await self._synced_server(), EmbeddedServer):
            pod, token = await server.admit(pod)
            self._tokens[pod.uid] = token or self._secret
        if pod.api == "in-cluster":
            from pluginwatcher.apiserver.tls import identity

            return with_service_account(pod, self._tokens.get(pod.uid, self._secret), identity()[0])
        if pod.isolation == "containers":
            write_kubeconfig(self._kubelet.layout.pod_kubeconfig, API_PORT, self._secret)
        else:
            await self.kubeconfig()
        return pod

    @asynccontextmanager
    async def listening(self, pod: PodSpec, in_pod: socket.socket) -> AsyncIterator[None]:
        """Serve the API on `in_pod`, an unbound socket in the pod's network namespace."""
        with in_pod:
            tls = None
            if pod.api == "in-cluster":
                from pluginwatcher.apiserver.tls import identity

                tls = identity()[1]
            in_pod.bind((API_HOST, API_PORT))
            token = self._tokens.get(pod.uid, self._secret)
            async with serving(in_pod, token, partial(self._serve, rights=pod.rights), tls):
                yield

    async def kubelet_starts(self) -> None:
        """Delete the node's ResourceSlices, as a starting kubelet does.

        On a real server, only those that were created in this run are deleted.
        """
        if self._server:
            self._node.wipes.add(None)
        if self._server or self._cluster:
            await self._synced_server()

    async def close(self) -> None:
        await self._stack.aclose()

    async def _synced_server(self) -> "EmbeddedServer | RealServer":
        """Start the server if necessary, and bring its Node, CSINode and slices up to date."""
        try:
            async with self._starting:
                server = self._server or await self._start()
            while self._pods and isinstance(server, EmbeddedServer):
                pod = self._pods.pop(0)
                server.store_input(pod.objects(), pod.namespace)
            if self._node.needs_sync.is_set() or self._node.wipes:
                await self._node.sync(server)
        except ApiError as error:
            raise SetupError(f"cannot keep the Node on the API server: {error}") from None
        return server

    async def _start(self) -> "EmbeddedServer | RealServer":
        if self._cluster:
            session = self._cluster.session(self._kubelet.release, self._on_change)
            self._server = await self._stack.enter_async_context(session)
        else:
            self._server = EmbeddedServer(self._kubelet.release, self._state.name, self._on_change)
        await self._node.sync(self._server)
        self._stack.push_async_callback(cancel, asyncio.create_task(self._keep_node_synced()))
        return self._server

    def _on_change(self, plural: str) -> None:
        if plural in (NODES.plural, CSINODES.plural):
            self._node.needs_sync.set()
        self._wake()

    async def _keep_node_synced(self) -> None:
        try:
            while await self._node.needs_sync.wait():
                await self._synced_server()
        except Exception as error:
            self._fail(error)

    async def _serve(self, exchange: Exchange, rights: Rights | None = None) -> None:
        plural = RequestPath.of(exchange.path).plural
        watched = Counter([plural] if exchange.is_watch else [])
        self.was_asked = True
        if exchange.method != "GET" and plural == SLICES.plural:
            self.slice_writes += 1
        self._watches += watched
        try:
            server = await self._synced_server()
            self.denials.add_request(exchange)
            on_lack = partial(self._record_refusal, exchange)
            caller = Caller(rights, self.denials.add_unjudged, on_lack)
            if isinstance(server, EmbeddedServer):
                await server.serve(exchange, caller)
            else:
                if self._cluster and self._cluster.is_throwaway:
                    # It too grants the rights that are not judged, and this reports their use.
                    caller.is_spared(access_of(exchange))
                await server.serve(exchange)
                self.denials.add_success(exchange)
        except StatusError as failure:
            if self.denials.add_failure(exchange, failure, rights):
                self._wake()
            else:
                self._record_refusal(exchange, failure)
            exchange.reply(failure.code, failure.status())
        except OSError:
            raise  # the client has gone
        except Exception as error:
            self._fail(error)
            raise StatusError(500, "pluginwatcher has failed") from None
        else:
            await self._forget_created(exchange)
        finally:
            self._watches -= watched

    def _record_refusal(self, exchange: Exchange, failure: StatusError) -> None:
        path = printable(f"/{exchange.target.partition('?')[0]}"[:300])
        plural = printable(RequestPath.of(exchange.path).plural)
        entry = Refused(printable(exchange.method), path, plural, failure.code, str(failure))
        is_refused_write = exchange.method != "GET" and failure.code in (400, 403, 422)
        if isinstance(failure, Unserved) or is_refused_write:
            noted = self.unserved if isinstance(failure, Unserved) else self.refused
            if entry not in noted and len(noted) < MAX_RECORDED:
                noted.append(entry)
                self._wake()

    async def _forget_created(self, exchange: Exchange) -> None:
        """Stop counting a GET as unserved once the plugin has created the missing object itself."""
        if exchange.method == "GET":
            return
        for entry in [each for each in self.unserved if each.method == "GET"]:
            place = RequestPath.of(entry.path.split("/")[1:])
            with suppress(LookupError, ValueError, ApiError):
                if place.name and not place.subresource and await self.get(place, place.name):
                    self.unserved.remove(entry)
