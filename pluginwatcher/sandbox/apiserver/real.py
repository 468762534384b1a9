"""A real API server in place of the embedded one. It is left as it was found.

The driver's requests pass through us. So a pod with a network of its own reaches the server, we
see what is refused, and we know what to remove.
"""

import asyncio
import json
import os
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path

from pluginwatcher.host.tasks import cancel, uninterrupted
from pluginwatcher.kube.claim import NodeClaim
from pluginwatcher.kube.client import ApiError, Writer, connect
from pluginwatcher.kube.kinds import CSINODES, NODES, SLICES, Kind
from pluginwatcher.kube.objects import Object, at, merged
from pluginwatcher.kube.transport.connection import Connection, Request
from pluginwatcher.model.errors import SetupError
from pluginwatcher.sandbox.apiserver.address import Address
from pluginwatcher.sandbox.apiserver.http import Exchange
from pluginwatcher.sandbox.apiserver.resources import DRA
from pluginwatcher.sandbox.apiserver.routes import MALFORMED
from pluginwatcher.sandbox.apiserver.status import Failure, Unserved, succeeds
from pluginwatcher.sandbox.apiserver.versions import in_version, to_v1


@dataclass(frozen=True)
class Cluster:
    """A server on which no kubelet holds this Node."""

    connection: Connection
    claim: NodeClaim
    node_name: str
    slices: Kind | None
    keeps_slices: bool
    """The plugin ran before us and goes on after us, so the Node's slices are not ours to wipe."""

    @asynccontextmanager
    async def session(self, on_change: Callable[[str], None]) -> AsyncIterator["Real"]:
        """One sandbox's use of the server."""
        real = Real(self, on_change)
        await real.open()
        try:
            yield real
        finally:
            await uninterrupted(real.close())


@asynccontextmanager
async def cluster_of(
    kubeconfig: Path, node_name: str, log: Callable[[str], object], *, keeps_slices: bool
) -> AsyncIterator[Cluster]:
    async with connect(kubeconfig) as connection:
        api = Writer(connection)
        claim = NodeClaim(api, node_name, Path(f"/check-{os.getpid()}"), log)
        try:
            await claim.examine()
            slices = await api.served(SLICES, prefer="v1")
        except ApiError as error:
            raise SetupError(f"cannot use the API server of {kubeconfig}: {error}") from None
        yield Cluster(connection, claim, node_name, slices, keeps_slices)


class Real:
    def __init__(self, cluster: Cluster, on_change: Callable[[str], None]) -> None:
        self._cluster, self._on_change = cluster, on_change
        self._connection, self._api = cluster.connection, Writer(cluster.connection)
        self._made: dict[tuple[str, str], tuple[Kind, str]] = {}
        """What we or the driver have created, by UID and name."""
        self._found: dict[Kind, Object] = {}
        """The Node and the CSINode, if they were there before us."""
        self._is_stale = asyncio.Event()
        self._reading = asyncio.Lock()
        self._tasks: list[asyncio.Task[None]] = []
        self.slices: list[Object] = []

    async def open(self) -> None:
        name, slices = self._cluster.node_name, self._cluster.slices
        await self._cluster.claim.confirm()
        for kind in (NODES, CSINODES):
            if found := await self.get(kind, name):
                self._found[kind] = found
        work = [self._api.watch(NODES, f"metadata.name={name}", lambda _: self._on_change("nodes"))]
        if slices:
            work += [self._api.watch(slices, "", lambda _: self._is_stale.set()), self._follow()]
        self._tasks = [asyncio.create_task(each) for each in work]

    async def close(self) -> None:
        for task in self._tasks:
            await cancel(task)
        name = self._cluster.node_name
        try:
            # If a kubelet has taken the Node meanwhile, then all of it is that kubelet's.
            await self._cluster.claim.confirm()
            if self._cluster.slices and not self._cluster.keeps_slices:
                await self._api.delete_all(self._cluster.slices, f"spec.nodeName={name}")
            for kind, made in reversed(self._made.values()):
                await self._remove(kind, made)
            for kind, found in self._found.items():
                while not await succeeds(self._restore(kind, name, found), unless=409):
                    pass
        except ApiError as error:
            raise SetupError(f"cannot remove what was made for the Node {name}: {error}") from None

    def hold(self, objects: object, namespace: str) -> None:
        """The input is not applied to a real server, where it might start workloads."""

    async def get(self, kind: Kind, name: str) -> Object | None:
        found = await self._api.get(self._served(kind), name)
        return found and to_v1(found)

    async def select(self, kind: Kind, fields: str) -> list[Object]:
        if kind.group == DRA and not self._cluster.slices:
            return []
        kind = self._served(kind)
        listing = await self._connection.request(
            Request("GET", kind.url(), {"fieldSelector": fields})
        )
        head = {"apiVersion": kind.api_version, "kind": listing["kind"].removesuffix("List")}
        return [to_v1(head | each) for each in at(listing, "items")]

    async def create(self, kind: Kind, body: Object) -> Object:
        kind, made = self._served(kind), {}

        async def create() -> None:
            new = merged(_body(kind, body), {"metadata": {"resourceVersion": None}})
            made.update(await self._api.create(kind, new))
            self._note(kind, made)

        await uninterrupted(create())
        return await self._with_status(kind, made, body)

    async def update(self, kind: Kind, body: Object) -> Object:
        kind = self._served(kind)
        if kind == NODES:
            body = merged(body, self._cluster.claim.patch(body))
        request = Request("PUT", kind.url(body["metadata"]["name"]), body=_body(kind, body))
        return await self._with_status(kind, await self._connection.request(request), body)

    async def delete(self, kind: Kind, name: str) -> None:
        await self._remove(self._served(kind), name)
        if kind == SLICES:
            await self._read_slices()

    async def serve(self, exchange: Exchange) -> None:
        """A write is seen through even if we are interrupted, so that what it made is known."""
        work = self._forward(exchange)
        await (work if exchange.method == "GET" else uninterrupted(work))

    async def _forward(self, exchange: Exchange) -> None:
        method, has_begun = exchange.method, False
        headers = {k: v for k, v in exchange.headers.items() if k in ("content-type", "user-agent")}
        accept = exchange.headers.get("accept", "*/*").split(",")
        # We must be able to read a refusal, and what was created.
        readable = (each for each in accept if "protobuf" not in each and "cbor" not in each)
        headers["accept"] = ",".join(readable) or "application/json"
        try:
            async with self._connection.forward(
                method, exchange.target, headers, exchange.body, is_watch=exchange.is_watch
            ) as reply:
                media = reply.headers.get("content-type", "application/json")
                if has_begun := exchange.is_watch and reply.status == 200:
                    exchange.start_stream(media)
                    async for chunk in reply.chunks:
                        if chunk:
                            await exchange.send(chunk)
                    return await exchange.send(b"")
                content = b"".join([chunk async for chunk in reply.chunks])
        except ApiError as error:
            if has_begun:
                return None
            raise Unserved(503, str(error)) from None
        if reply.status == 404 and not content.startswith(b"{"):  # as for an unknown group
            content = json.dumps(Failure(404, "the server has no such resource").status()).encode()
        with suppress(*MALFORMED):
            self._look_at(exchange, reply.status, json.loads(content))
        return exchange.reply(reply.status, content, media)

    def _look_at(self, exchange: Exchange, code: int, answer: Object) -> None:
        address = Address.of(exchange.path)
        if code == 201 and not address.subresource and "dryRun" not in exchange.params:
            self._note(address, answer)
        elif code >= 400:
            # The rights are not the driver's own, and its manifests have not been applied.
            is_ours = ApiError(code, answer["message"]).is_misconfigured or (
                code == 404 and exchange.method != "DELETE" and address.may_be_installed
            )
            raise (Unserved if is_ours else Failure)(code, answer["message"], whole=answer)

    def _note(self, kind: Kind, made: Object) -> None:
        metadata = made["metadata"]
        self._made[metadata["uid"], metadata["name"]] = kind, metadata["name"]
        self._is_stale.set()

    async def _with_status(self, kind: Kind, stored: Object, wanted: Object) -> Object:
        if wanted.get("status") and wanted["status"] != stored.get("status"):
            url = kind.url(stored["metadata"]["name"], "status")
            body = stored | {"status": wanted["status"]}
            stored = await self._connection.request(Request("PUT", url, body=body))
        return to_v1(stored)

    async def _remove(self, kind: Kind, name: str) -> None:
        """With a grace period, a Pod would wait for a kubelet to confirm its end."""
        request = Request("DELETE", kind.url(name), {"gracePeriodSeconds": "0"})
        await succeeds(self._connection.request(request), unless=404)

    async def _restore(self, kind: Kind, name: str, found: Object) -> None:
        """Only the parts that a kubelet or a driver writes are put back."""
        if not (live := await self.get(kind, name)):
            return
        parts = ("labels", "annotations", "ownerReferences")
        metadata = live["metadata"] | {key: found["metadata"].get(key) for key in parts}
        if kind == CSINODES:  # an entry cannot be changed, but it can be removed and added
            kept = [d for d in at(live, "spec", "drivers") if d in at(found, "spec", "drivers")]
            live = await self._api.patch(kind, live, {"spec": {"drivers": kept}})
            metadata["resourceVersion"] = live["metadata"]["resourceVersion"]
        request = Request("PUT", kind.url(name), body=found | {"metadata": metadata})
        await self._with_status(kind, await self._connection.request(request), found)

    async def _follow(self) -> None:
        while await self._is_stale.wait():
            self._is_stale.clear()
            with suppress(ApiError):  # the watch asks for another look when it is back
                await self._read_slices()

    async def _read_slices(self) -> None:
        async with self._reading:
            self.slices = [
                each
                for each in await self.select(SLICES, "")
                if each["spec"].get("nodeName") == self._cluster.node_name
                or (each["metadata"]["uid"], each["metadata"]["name"]) in self._made
            ]
        self._on_change(SLICES.plural)

    def _served(self, kind: Kind) -> Kind:
        if kind.group != DRA:
            return kind
        if not self._cluster.slices:
            raise SetupError(f"the API server of --kubeconfig does not serve {DRA}")
        return replace(kind, version=self._cluster.slices.version)


def _body(kind: Kind, body: Object) -> Object:
    kinds = {"resourceslices": "ResourceSlice", "resourceclaims": "ResourceClaim"}
    return in_version({"kind": kinds.get(kind.plural, "")} | body, kind.api_version)
