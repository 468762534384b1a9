"""The server of --kubeconfig. The input is not applied to it, and no Pod is created there."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

from pluginwatcher.apiserver.forwarding import Forwarder, Response
from pluginwatcher.apiserver.guest.creations import CreatedObjects
from pluginwatcher.apiserver.guest.edits import PluginEdits
from pluginwatcher.apiserver.guest.held_node import HeldNode
from pluginwatcher.apiserver.guest.proxy import Proxy
from pluginwatcher.apiserver.http import Exchange
from pluginwatcher.apiserver.real import Cluster, RealServer, clean_up
from pluginwatcher.apiserver.tokens import request_token
from pluginwatcher.host.tasks import cancel, uninterrupted
from pluginwatcher.kube.client import ApiError, Writer, connect
from pluginwatcher.kube.kinds import CSINODES, NODES, RESOURCE_CLAIMS, SLICES, Kind
from pluginwatcher.model.errors import SetupError
from pluginwatcher.model.objects import Object, at
from pluginwatcher.model.podspec import PodSpec
from pluginwatcher.model.release import Release
from pluginwatcher.model.text import quote_all

_SELF_REVIEWS = Kind("authentication.k8s.io", "selfsubjectreviews")
_POD_CLAIMS = "authentication.kubernetes.io/pod-"
_POLICY = "ValidatingAdmissionPolicy '"


@dataclass(frozen=True, kw_only=True)
class GuestCluster(Cluster):
    node: HeldNode
    creations: CreatedObjects
    edits: PluginEdits
    labels: Object
    """The labels that the Node had before the run."""
    token_failures: list[str] = field(default_factory=list)
    """For each pod that had to keep the user's rights, why it got no token of its own."""

    @property
    def notes(self) -> tuple[str, ...]:
        """One sentence for each object or change that the run had to leave on the server."""
        changed = sorted(self.edits.kept)
        changes = (f"The plugin's change to {each} stays on the API server." for each in changed)
        return (*changes, *self.creations.kept.values())

    def is_ours(self, uid: str) -> bool:
        return uid in self.creations

    def session(self, release: Release, on_change: Callable[[str], None]) -> RealServer:
        return _GuestServer(self, release, on_change)


@asynccontextmanager
async def cluster_of(
    kubeconfig: Path, node_name: str, log: Callable[[str], object], *, needs_no_slices: bool
) -> AsyncIterator[GuestCluster]:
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
            stack.push_async_callback(clean_up, node.release, node_name)
            await node.hold()
            labels = at(await node.read(NODES), "metadata", "labels")
        except ApiError as error:
            raise SetupError(f"cannot use the API server of {kubeconfig}: {error}") from None
        stack.push_async_callback(cancel, asyncio.create_task(node.keep_holding()))
        yield GuestCluster(
            connection=connection,
            node_name=node_name,
            slices=slices,
            node=node,
            creations=creations,
            edits=PluginEdits(api),
            labels=labels,
        )


async def _require_no_slices(api: Writer, slices: Kind, node_name: str) -> None:
    found = api.items(slices, f"spec.nodeName={node_name}", only_metadata=True)
    if names := [each["metadata"]["name"] async for each in found]:
        raise SetupError(
            f"the Node {node_name} has the ResourceSlices {quote_all(names)}, which check may not "
            "delete, and which --allocate could take for the plugin's. Delete them, or choose "
            "another --node-name"
        )


class _GuestServer(RealServer):
    _cluster: GuestCluster

    async def admit(self, pod: PodSpec) -> tuple[PodSpec, str | None]:
        """There is no Pod, so the token is bound to the Node, which gives it the node's name."""
        assert pod.rights
        try:
            node = await self._cluster.node.read(NODES)
            token = await request_token(self._api, pod.namespace, pod.rights.account.name, node)
            own = await self._stack.enter_async_context(self._cluster.connection.with_token(token))
            # A gateway in front of the server may take only the user's credentials.
            review = await Writer(own).create(_SELF_REVIEWS, {})
            user = str(at(review, "status", "userInfo", "username"))
            if user != pod.rights.account.user:
                raise ApiError(0, f"with that token, the server sees the user {user}")
        except ApiError as error:
            self._cluster.token_failures.append(str(error))
            self._user = replace(self._user, excuse=_POLICY)  # a policy may go by who asks
            return pod, None
        self._accounts[token] = Forwarder(own, is_own_account=True, excuse=_POD_CLAIMS)
        return pod, token

    async def get(self, kind: Kind, name: str) -> Object | None:
        if kind in (NODES, CSINODES) and name == self._cluster.node_name:
            return await self._cluster.node.read(kind)
        return await super().get(kind, name)

    async def create(self, kind: Kind, body: Object) -> Object:
        if kind in (NODES, CSINODES):
            return await uninterrupted(self._cluster.node.create(kind, body))
        return await super().create(kind, body)

    async def update(self, kind: Kind, body: Object) -> Object:
        if kind in (NODES, CSINODES):
            return await self._cluster.node.update(kind, body)
        return await super().update(kind, body)

    async def _create(self, kind: Kind, body: Object) -> Object:
        await self._cluster.node.record_collection(kind)
        return await self._cluster.creations.create(kind, body)

    async def _replace(self, kind: Kind, body: Object) -> Object:
        if body["metadata"].get("uid") not in self._cluster.creations:
            name = f"{kind.plural}/{body['metadata']['name']}"
            raise SetupError(f"pluginwatcher does not change {name}, which it did not create")
        return await self._api.replace(kind, body)

    async def _delete(self, kind: Kind, name: str) -> None:
        await self._cluster.creations.delete(kind, name)

    async def _write(self, forwarder: Forwarder, exchange: Exchange) -> Response:
        cluster = self._cluster
        proxy = Proxy(forwarder, self._api, cluster.node, cluster.creations, cluster.edits)
        return await proxy.write(exchange)

    async def _undo(self) -> None:
        try:
            await self._cluster.edits.undo()
        finally:
            await self._cluster.node.reset()
