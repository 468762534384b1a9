"""Forwards a plugin's writes to the user's API server, in such a way that they can be undone.

Objects that the plugin creates are marked and recorded, and so are its changes to other objects.
Whatever rights the plugin has, the proxy refuses to let it delete an object that it did not create,
or change one that belongs to another node.
"""

from contextlib import suppress
from dataclasses import replace

from pluginwatcher.apiserver.forwarding import Forwarder, Response
from pluginwatcher.apiserver.guest.cascades import CascadeFinder, named
from pluginwatcher.apiserver.guest.creations import CreatedObjects
from pluginwatcher.apiserver.guest.edits import PluginEdits
from pluginwatcher.apiserver.guest.held_node import HeldNode
from pluginwatcher.apiserver.http import Exchange
from pluginwatcher.apiserver.request_path import RequestPath
from pluginwatcher.apiserver.status import StatusError, Unserved
from pluginwatcher.kube.client import ApiError, Writer
from pluginwatcher.kube.kinds import CSINODES, LEASES, NODES, SLICES, Kind
from pluginwatcher.model.objects import Object, at


class Proxy:
    def __init__(
        self,
        forwarder: Forwarder,
        api: Writer,
        node: HeldNode,
        creations: CreatedObjects,
        edits: PluginEdits,
    ) -> None:
        """The plugin's requests go as `forwarder`, and our own through `api`."""
        self._forward, self._api = forwarder.forward, api
        self._node, self._creations, self._edits = node, creations, edits

    async def write(self, exchange: Exchange) -> Response:
        address, method = RequestPath.of(exchange.path), exchange.method
        kind = Kind(address.group, address.plural, address.namespace, address.version)
        if not address.plural:
            return await self._forward(exchange)
        # A deletion is guarded even with `dryRun` in its query, since options in its body would
        # override the query.
        if method == "DELETE" or address.subresource == "eviction":
            await self._guard_deletion(exchange, kind, address.name)
        elif "dryRun" in exchange.params:
            return await self._forward(exchange)
        elif method == "POST" and not address.name:
            return await self._create(exchange, kind)
        elif method in ("PUT", "PATCH") and address.name:
            return await self._update(exchange, kind, address)
        return await self._forward(exchange)

    async def _create(self, exchange: Exchange, kind: Kind) -> Response:
        await self._node.record_collection(kind)
        exchange = replace(exchange, body=self._creations.body_for(exchange.body))
        with self._creations.attempt(kind):
            answer = await self._forward(exchange, self._marker_params(exchange))
        # A request such as a TokenReview also gets 201, but the server stores nothing for it.
        if answer.code == 201 and at(made := answer.decoded(), "metadata", "resourceVersion"):
            return Response(201, await self._creations.add(kind, made))
        return answer

    async def _update(self, exchange: Exchange, kind: Kind, address: RequestPath) -> Response:
        if self._is_held(kind, address.name) and address.subresource in ("", "status"):
            return await self._update_held(exchange, kind, address)
        try:
            live = await self._api.get(kind, address.name)
        except ApiError as error:
            if error.code != 403:
                raise
            # The user may write the object but not read it, so only the response shows whether it
            # is new.
            answer = await self._forward(exchange)
            if answer.code == 201:
                await self._node.record_collection(kind)
                return Response(201, await self._creations.add(kind, answer.decoded()))
            return answer
        if not live:  # server-side apply creates it, and so does PUT for some kinds
            return await self._create(exchange, kind)
        if live["metadata"].get("uid") in self._creations:
            # Keep using our field manager. It marks the object as ours, and the server would drop
            # it once it owned no field.
            return await self._forward(exchange, self._marker_params(exchange))
        belongs_to_a_node = kind in (NODES, CSINODES, LEASES) or kind.plural == SLICES.plural
        if belongs_to_a_node or address.subresource not in ("", "status"):
            raise _forbidden("change", named(kind, live["metadata"]))
        if not (new := await self._dry_run(exchange, live)):
            return await self._update(exchange, kind, address)
        self._edits.add(kind, address.subresource, live, new)
        return await self._forward(exchange)

    async def _update_held(self, exchange: Exchange, kind: Kind, address: RequestPath) -> Response:
        """Apply a plugin's write to our Node or CSINode.

        A dry run gives the resulting object, which we then store together with its undo record.
        """
        place = [address.subresource] if address.subresource else []
        while live := await self._node.read(kind):
            if not (new := await self._dry_run(exchange, live)):
                continue
            try:
                stored = await self._node.write(kind, live, new, *place, manager=_manager(exchange))
            except ApiError as error:
                if error.code != 409:
                    raise
                continue
            if _is_apply(exchange) and (managers := at(new, "metadata", "managedFields")):
                # The plugin's next server-side apply must find that it owns these fields.
                with suppress(ApiError):
                    patch = {"metadata": {"managedFields": managers}}
                    stored = await self._api.patch(kind, stored, patch)
            return Response(200, stored)
        raise StatusError(404, f'{kind.plural} "{address.name}" not found')

    async def _dry_run(self, exchange: Exchange, live: Object) -> Object | None:
        """The object as the request would leave it.

        None if it has changed since `live` was read.
        """
        new = (await self._forward(exchange, {"dryRun": "All"})).decoded()
        is_of_live = at(new, "metadata", "resourceVersion") == live["metadata"]["resourceVersion"]
        return new if is_of_live else None

    async def _guard_deletion(self, exchange: Exchange, kind: Kind, name: str) -> None:
        """Raise Unserved if the request would delete anything that the plugin did not create."""
        if name:
            targets = [found] if (found := await self._api.get(kind, name)) else []
        else:
            fields, labels = (exchange.params.get(f"{k}Selector", "") for k in ("field", "label"))
            items = self._api.items(kind, fields, labels=labels, only_metadata=True)
            targets = [each async for each in items]
        cascades = CascadeFinder(self._api)
        for each in targets:
            metadata = each["metadata"]
            if metadata.get("uid") not in self._creations or self._is_held(kind, metadata["name"]):
                raise _forbidden("delete", named(kind, metadata))
            if theirs := await cascades.dependent(kind, each, self._creations):
                raise _forbidden("delete", theirs)

    def _is_held(self, kind: Kind, name: str) -> bool:
        return kind in (NODES, CSINODES) and name == self._node.name

    def _marker_params(self, exchange: Exchange) -> dict[str, str]:
        """The query parameters that mark the written object as created in this check."""
        if _is_apply(exchange) and "fieldManager" not in exchange.params:
            return {}  # an apply without a field manager is invalid, and must stay so
        return {"fieldManager": self._creations.manager_for(_manager(exchange))}


def _forbidden(verb: str, what: str) -> Unserved:
    message = f"pluginwatcher does not let the plugin {verb} {what}, which it did not create"
    return Unserved(403, message, "Forbidden")


def _is_apply(exchange: Exchange) -> bool:
    return "apply-patch" in exchange.headers.get("content-type", "")


def _manager(exchange: Exchange) -> str:
    """The field manager that the API server would record for this request."""
    agent = exchange.headers.get("user-agent", "").partition("/")[0]
    return exchange.params.get("fieldManager") or "".join(filter(str.isprintable, agent))[:128]
