"""Uses a real API server in place of the embedded one. `guest/` undoes what a run does there.

The plugin's requests go through our proxy. That lets a pod in its own network namespace reach the
server, and it shows us which requests were refused and which objects we must delete afterwards.
"""

import asyncio
from collections.abc import AsyncIterator, Callable, Coroutine
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path

from pluginwatcher.apiserver.guest.creations import CreatedObjects
from pluginwatcher.apiserver.guest.held_node import HeldNode
from pluginwatcher.apiserver.guest.proxy import Proxy
from pluginwatcher.apiserver.http import Exchange
from pluginwatcher.apiserver.resources import DRA
from pluginwatcher.apiserver.versions import in_version, to_v1
from pluginwatcher.host.tasks import cancel, uninterrupted
from pluginwatcher.kube.client import ApiError, Writer, connect
from pluginwatcher.kube.kinds import CSINODES, NODES, RESOURCE_CLAIMS, SLICES, Kind
from pluginwatcher.model.errors import SetupError
from pluginwatcher.model.objects import Object, at, merged
from pluginwatcher.model.text import quote_all

_KINDS = {SLICES.plural: "ResourceSlice", RESOURCE_CLAIMS.plural: "ResourceClaim"}


@dataclass(frozen=True)
class Cluster:
    """A real API server on which `check` has taken one Node for the length of its run."""

    api: Writer
    node: HeldNode
    creations: CreatedObjects
    proxy: Proxy
    slices: Kind | None
    labels: Object
    """The labels that the Node had before the run."""

    @property
    def notes(self) -> tuple[str, ...]:
        """One sentence for each object or change that the run had to leave on the server."""
        changed = sorted(self.proxy.edits.kept)
        changes = (f"The plugin's change to {each} stays on the API server." for each in changed)
        return (*changes, *self.creations.kept.values())

    @asynccontextmanager
    async def session(self, on_change: Callable[[str], None]) -> AsyncIterator["RealServer"]:
        """Let one sandbox use the server, and undo its changes when it ends."""
        real = RealServer(self, on_change)
        async with AsyncExitStack() as stack:
            stack.push_async_callback(_clean_up, self.node.reset, self.node.name)
            stack.push_async_callback(_clean_up, self.proxy.edits.undo, self.node.name)
            for work in real.watches():
                stack.push_async_callback(cancel, asyncio.create_task(work))
            yield real


@asynccontextmanager
async def cluster_of(
    kubeconfig: Path, node_name: str, log: Callable[[str], object], *, needs_no_slices: bool
) -> AsyncIterator[Cluster]:
    """Connect, take the Node, and give it back at the end.

    With `needs_no_slices`, a Node that already has ResourceSlices is refused, since the run would
    mistake them for the plugin's.
    """
    async with connect(kubeconfig) as connection, AsyncExitStack() as stack:
        api = Writer(connection)
        creations = CreatedObjects(api, node_name)
        node = HeldNode(api, node_name, creations, log)
        try:
            await node.examine()
            slices = await api.served(SLICES, prefer="v1")
            always_searched = (
                [slices, replace(RESOURCE_CLAIMS, version=slices.version)] if slices else []
            )
            await node.recover(always_searched)
            if slices and needs_no_slices:
                await _require_no_slices(api, slices, node_name)
            stack.push_async_callback(_clean_up, node.release, node_name)
            await node.hold()
            labels = at(await node.read(NODES), "metadata", "labels")
        except ApiError as error:
            raise SetupError(f"cannot use the API server of {kubeconfig}: {error}") from None
        stack.push_async_callback(cancel, asyncio.create_task(node.keep_holding()))
        yield Cluster(api, node, creations, Proxy(connection, node, creations), slices, labels)


async def _require_no_slices(api: Writer, slices: Kind, node_name: str) -> None:
    found = api.items(slices, f"spec.nodeName={node_name}", only_metadata=True)
    if names := [each["metadata"]["name"] async for each in found]:
        raise SetupError(
            f"the Node {node_name} has the ResourceSlices {quote_all(names)}, which are not ours "
            "to delete, and which --allocate could take for the plugin's. Delete them, or choose "
            "another --node-name"
        )


async def _clean_up(work: Callable[[], Coroutine[None, None, None]], node_name: str) -> None:
    try:
        await uninterrupted(work())
    except ApiError as error:
        raise SetupError(f"cannot remove what was made for the Node {node_name}: {error}") from None


class RealServer:
    """The methods of EmbeddedServer, for one sandbox on a real API server."""

    def __init__(self, cluster: Cluster, on_change: Callable[[str], None]) -> None:
        self._cluster, self._on_change = cluster, on_change
        self._api, self._node, self._creations = cluster.api, cluster.node, cluster.creations
        self._is_stale = asyncio.Event()
        self._reading = asyncio.Lock()
        self.slices: list[Object] = []

    def watches(self) -> list[Coroutine[None, None, None]]:
        """The watches that the caller must keep running for as long as the sandbox exists."""
        selector, slices = f"metadata.name={self._node.name}", self._cluster.slices
        work = [self._api.watch(NODES, selector, lambda _: self._on_change(NODES.plural))]
        if slices:
            work += [
                self._api.watch(slices, "", lambda _: self._is_stale.set()),
                self._keep_slices_current(),
            ]
        return work

    def store_input(self, objects: object, namespace: str) -> None:
        """The user's manifest is not applied to a real server, where it might start workloads."""

    async def get(self, kind: Kind, name: str) -> Object | None:
        if kind in (NODES, CSINODES) and name == self._node.name:
            return await self._node.read(kind)
        found = await self._api.get(self._served(kind), name)
        return found and to_v1(found)

    async def select(self, kind: Kind, fields: str) -> list[Object]:
        if kind.group == DRA and not self._cluster.slices:
            return []
        kind = self._served(kind)
        head = {"apiVersion": kind.api_version, "kind": _KINDS.get(kind.plural, "")}
        return [to_v1(head | each) async for each in self._api.items(kind, fields)]

    async def create(self, kind: Kind, body: Object) -> Object:
        if kind in (NODES, CSINODES):
            return await uninterrupted(self._node.create(kind, body))
        await self._node.record_collection(kind := self._served(kind))
        new = merged(_body(kind, body), {"metadata": {"resourceVersion": None}})
        made = await uninterrupted(self._creations.create(kind, new))
        return await self._with_status(kind, made, body)

    async def update(self, kind: Kind, body: Object) -> Object:
        if kind in (NODES, CSINODES):
            return await self._node.update(kind, body)
        if body["metadata"].get("uid") not in self._creations:
            raise SetupError(f"{kind.plural}/{body['metadata']['name']} is not ours to change")
        kind = self._served(kind)
        return await self._with_status(kind, await self._api.replace(kind, _body(kind, body)), body)

    async def delete(self, kind: Kind, name: str) -> None:
        """Delete an object, but only if `check` or the plugin created it."""
        await self._creations.delete(kind, name)
        if kind == SLICES:
            await self._read_slices()

    async def serve(self, exchange: Exchange) -> None:
        await self._cluster.proxy.serve(exchange)
        # The watch may have reported a new slice before the proxy recorded it as ours, so read the
        # slices again.
        if exchange.method != "GET":
            self._is_stale.set()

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
                if each["spec"].get("nodeName") == self._node.name
                or each["metadata"]["uid"] in self._creations
            ]
        self._on_change(SLICES.plural)

    def _served(self, kind: Kind) -> Kind:
        """The kind in the version of resource.k8s.io that this server has."""
        if kind.group != DRA:
            return kind
        if not self._cluster.slices:
            raise SetupError(f"the API server of --kubeconfig does not serve {DRA}")
        return replace(kind, version=self._cluster.slices.version)


def _body(kind: Kind, body: Object) -> Object:
    return in_version({"kind": _KINDS.get(kind.plural, "")} | body, kind.api_version)
