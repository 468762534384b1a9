"""Uses a real API server in place of the embedded one: the user's, or a throwaway one of ours.

`guest/` and `throwaway/` fill in what differs. The plugin's requests go through us. That lets a pod
in its own network namespace reach the server, and it shows us which requests were refused and what
we must undo afterwards.
"""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Callable, Coroutine
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass, replace
from typing import ClassVar, Self

from pluginwatcher.apiserver.forwarding import Forwarder, Response
from pluginwatcher.apiserver.http import Exchange
from pluginwatcher.apiserver.request_path import RequestPath
from pluginwatcher.apiserver.resources import lacks_version
from pluginwatcher.apiserver.status import StatusError, Unserved
from pluginwatcher.apiserver.versions import in_version, to_v1
from pluginwatcher.host.tasks import cancel, uninterrupted
from pluginwatcher.kube.client import ApiError, Writer
from pluginwatcher.kube.kinds import NODES, RESOURCE_CLAIMS, SLICES, Kind
from pluginwatcher.kube.transport.connection import ApiConnection
from pluginwatcher.manifest.schema import DRA
from pluginwatcher.model.errors import SetupError
from pluginwatcher.model.objects import Object, merged
from pluginwatcher.model.podspec import PodSpec
from pluginwatcher.model.release import Release

_KINDS = {SLICES.plural: "ResourceSlice", RESOURCE_CLAIMS.plural: "ResourceClaim"}


@dataclass(frozen=True, kw_only=True)
class Cluster(ABC):
    """A real API server on which `check` has one Node for the length of its run."""

    connection: ApiConnection
    node_name: str
    slices: Kind | None
    """ResourceSlices in the version that the server has. None if it does not serve them."""
    is_throwaway: ClassVar[bool] = False

    @abstractmethod
    def is_ours(self, uid: str) -> bool:
        """Whether we may delete the object with this UID."""

    @abstractmethod
    def session(self, release: Release, on_change: Callable[[str], None]) -> "RealServer":
        """Let one sandbox use the server. Its changes are undone when the context ends."""


class RealServer(ABC):
    """The methods of EmbeddedServer, for one sandbox on a real API server."""

    def __init__(
        self, cluster: Cluster, release: Release, on_change: Callable[[str], None]
    ) -> None:
        self.slices: list[Object] = []
        self._cluster, self._release, self._on_change = cluster, release, on_change
        self._api, self._stack = Writer(cluster.connection), AsyncExitStack()
        self._user = Forwarder(cluster.connection)
        """Forwards the requests that do not carry the token of a pod's account."""
        self._accounts: dict[str, Forwarder] = {}
        """The forwarder for each token that a pod was given."""
        self._is_stale, self._reading = asyncio.Event(), asyncio.Lock()

    async def __aenter__(self) -> Self:
        self._stack.push_async_callback(clean_up, self._undo, self._cluster.node_name)
        selector, slices = f"metadata.name={self._cluster.node_name}", self._cluster.slices
        watches = [self._api.watch(NODES, selector, lambda _: self._on_change(NODES.plural))]
        if slices:
            watches += [
                self._api.watch(slices, "", lambda _: self._is_stale.set()),
                self._keep_slices_current(),
            ]
        for work in watches:
            self._stack.push_async_callback(cancel, asyncio.create_task(work))
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._stack.aclose()

    @abstractmethod
    async def admit(self, pod: PodSpec) -> tuple[PodSpec, str | None]:
        """A manifest's pod as the server knows it, and its account's token if it can have one."""

    async def get(self, kind: Kind, name: str) -> Object | None:
        found = await self._api.get(self._served(kind), name)
        return found and to_v1(found)

    async def select(self, kind: Kind, fields: str) -> list[Object]:
        if kind.group == DRA and not self._cluster.slices:
            return []
        kind = self._served(kind)
        head = {"apiVersion": kind.api_version, "kind": _KINDS.get(kind.plural, "")}
        return [to_v1(head | each) async for each in self._api.items(kind, fields)]

    async def create(self, kind: Kind, body: Object) -> Object:
        kind = self._served(kind)
        new = merged(_body(kind, body), {"metadata": {"resourceVersion": None}})
        return await self._with_status(kind, await uninterrupted(self._create(kind, new)), body)

    async def update(self, kind: Kind, body: Object) -> Object:
        kind = self._served(kind)
        stored = await uninterrupted(self._replace(kind, _body(kind, body)))
        return await self._with_status(kind, stored, body)

    async def delete(self, kind: Kind, name: str) -> None:
        """Delete an object, but only if it is ours."""
        await self._delete(kind, name)
        if kind == SLICES:
            await self._read_slices()

    async def serve(self, exchange: Exchange) -> None:
        """Send the response, or raise StatusError."""
        token = exchange.headers.get("authorization", "").rpartition(" ")[2]
        forwarder = self._accounts.get(token, self._user)
        try:
            if exchange.method == "GET":
                answer = await forwarder.forward(exchange)
            else:  # a write finishes even if we are cancelled, so that its effect is undone
                answer = await uninterrupted(self._write(forwarder, exchange))
                # The watch may have reported a new slice before it was recorded as ours.
                self._is_stale.set()
        except StatusError as refusal:
            place = RequestPath.of(exchange.path)
            if refusal.code == 404 and lacks_version(place, self._release):
                raise StatusError(404, str(refusal), whole=refusal.status()) from None
            if refusal.code == 404 and await self._lacks_dra_version(place):
                raise Unserved(404, str(refusal), whole=refusal.status()) from None
            raise
        except ApiError as error:
            raise Unserved(error.code or 503, str(error)) from None
        if answer.code:
            exchange.reply(answer.code, answer.body, answer.media)

    @abstractmethod
    async def _create(self, kind: Kind, body: Object) -> Object: ...

    @abstractmethod
    async def _replace(self, kind: Kind, body: Object) -> Object: ...

    @abstractmethod
    async def _delete(self, kind: Kind, name: str) -> None: ...

    @abstractmethod
    async def _write(self, forwarder: Forwarder, exchange: Exchange) -> Response:
        """Forward a plugin's write, in such a way that it can be undone."""

    @abstractmethod
    async def _undo(self) -> None: ...

    async def _lacks_dra_version(self, place: RequestPath) -> bool:
        """Whether the server lacks a version of DRA's group that the sandbox's release has."""
        if place.group == DRA and place.version:
            with suppress(ApiError):
                served = await self._api.served(SLICES, prefer=place.version)
                return not (served and served.version == place.version)
        return False

    async def _with_status(self, kind: Kind, stored: Object, wanted: Object) -> Object:
        """Also store the wanted status, which a real server takes only through its subresource."""
        if wanted.get("status") and wanted["status"] != stored.get("status"):
            stored = await self._api.replace(kind, stored | {"status": wanted["status"]}, "status")
        return to_v1(stored)

    async def _keep_slices_current(self) -> None:
        while await self._is_stale.wait():
            self._is_stale.clear()
            with suppress(ApiError):  # the watch triggers another read when it reconnects
                await self._read_slices()

    async def _read_slices(self) -> None:
        async with self._reading:
            self.slices = [
                each
                for each in await self.select(SLICES, "")
                if each["spec"].get("nodeName") == self._cluster.node_name
                or self._cluster.is_ours(each["metadata"]["uid"])
            ]
        self._on_change(SLICES.plural)

    def _served(self, kind: Kind) -> Kind:
        """The kind in the version of resource.k8s.io that this server has."""
        if kind.group != DRA:
            return kind
        if not self._cluster.slices:
            raise SetupError(f"the real API server does not serve {DRA}")
        return replace(kind, version=self._cluster.slices.version)


async def clean_up(work: Callable[[], Coroutine[None, None, None]], node_name: str) -> None:
    try:
        await uninterrupted(work())
    except ApiError as error:
        raise SetupError(f"cannot remove what was made for the Node {node_name}: {error}") from None


def _body(kind: Kind, body: Object) -> Object:
    return in_version({"kind": _KINDS.get(kind.plural, "")} | body, kind.api_version)
