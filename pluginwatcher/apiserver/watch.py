"""Serves watch requests for the embedded API server."""

import asyncio
import json
from collections.abc import Callable, Iterable
from contextlib import suppress

from pluginwatcher.apiserver.http import Exchange
from pluginwatcher.apiserver.resources import ApiResource
from pluginwatcher.apiserver.selectors import Selector
from pluginwatcher.apiserver.status import StatusError
from pluginwatcher.apiserver.store import ObjectStore, StoreEvent
from pluginwatcher.model.objects import Object

_END_OF_LIST = {"annotations": {"k8s.io/initial-events-end": "true"}}


async def watch(
    exchange: Exchange,
    store: ObjectStore,
    resource: ApiResource,
    is_selected: Selector,
    in_client_version: Callable[[Object], Object],
) -> None:
    """Stream the changes to the selected objects, until the client's timeout if it gave one."""
    seen = int(exchange.params.get("resourceVersion", 0))
    seconds = int(exchange.params.get("timeoutSeconds", 0)) or None
    is_streamed_list, events = exchange.flag("sendInitialEvents"), []
    if is_streamed_list or not seen:
        seen = store.revision
        if is_streamed_list or "sendInitialEvents" not in exchange.params:
            events = [("ADDED", each) for each in store.select(resource, is_selected)]
    if is_streamed_list:
        metadata = {"resourceVersion": str(seen), **_END_OF_LIST}
        events.append(("BOOKMARK", {"kind": resource.kind, "metadata": metadata}))
    exchange.start_stream()
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            while store.changes[0].revision <= seen + 1:
                next_change = store.next_change
                changes = (c for c in store.changes if c.revision > seen and c.resource == resource)
                events += filter(None, (_event(each, is_selected) for each in changes))
                seen = max(seen, store.revision)
                await _send(
                    exchange, ((type_, in_client_version(found)) for type_, found in events)
                )
                events = []
                await next_change.wait()
            await _send(
                exchange, [("ERROR", StatusError(410, "too old resource version").status())]
            )
    exchange.end_stream()


async def _send(exchange: Exchange, events: Iterable[tuple[str, Object]]) -> None:
    for type_, found in events:
        await exchange.send(json.dumps({"type": type_, "object": found}).encode() + b"\n")


def _event(change: StoreEvent, is_selected: Selector) -> tuple[str, Object] | None:
    """The watch event for a change, if any.

    An object that starts to match the selector is ADDED, and one that stops matching is DELETED.
    """
    was_selected = change.old and is_selected(change.old)
    if change.new and is_selected(change.new):
        return "MODIFIED" if was_selected else "ADDED", change.new
    if change.old and was_selected:
        metadata = change.old["metadata"] | {"resourceVersion": str(change.revision)}
        return "DELETED", change.old | {"metadata": metadata}
    return None
