"""The API client. Objects stay plain dicts, so that no unknown field is ever lost."""

import asyncio
from collections.abc import AsyncIterator, Callable
from dataclasses import replace
from datetime import UTC, datetime

from pluginwatcher.kube.kinds import PODS, Kind
from pluginwatcher.kube.objects import FIELD_MANAGER
from pluginwatcher.kube.transport.backoff import next_pause
from pluginwatcher.kube.transport.connection import ApiConnection, Request, decode
from pluginwatcher.kube.transport.connection import connect as connect
from pluginwatcher.kube.transport.errors import ApiError as ApiError
from pluginwatcher.model import timings
from pluginwatcher.model.objects import Object, at, merged

PAGE_SIZE = 500
PAGE_BYTES = 4 << 20
"""Where objects are large, pages after the first hold fewer, so as to be about this size."""
_METADATA_LIST = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1"
LOG_LINES = 1000
"""Enough for the line before a Go program's dump of all its goroutines."""
LOG_BYTES = 1 << 20


class Reader:
    """A client that can only read."""

    def __init__(self, connection: ApiConnection) -> None:
        self._connection = connection

    @property
    def server(self) -> str:
        return self._connection.server

    @property
    def now(self) -> datetime:
        """The date of the last answer, by the server's own clock. Without one, our own time."""
        return self._connection.server_time or datetime.now(UTC)

    async def get(self, kind: Kind, name: str) -> Object | None:
        return await self._if_found("GET", kind.url(name))

    async def served(self, kind: Kind, prefer: str = "") -> Kind | None:
        """The kind in a version that the server offers, or None. Not for the core group.

        That version is `prefer` if it is offered, and else the server's own first choice.
        """
        group = await self._if_found("GET", f"apis/{kind.group}") or {}
        versions = [each["version"] for each in group.get("versions", ())]
        for version in sorted(versions, key=lambda each: each != prefer):
            listing = await self._if_found("GET", f"apis/{kind.group}/{version}") or {}
            if any(each["name"] == kind.plural for each in listing.get("resources", ())):
                return replace(kind, version=version)
        return None

    async def groups(self) -> list[Kind]:
        """Each version of each API group, as a kind with no plural."""
        named = at(await self._connection.request(Request("GET", "apis")), "groups")
        versions = (Kind(g["name"], "", version=v["version"]) for g in named for v in g["versions"])
        return [Kind("", ""), *versions]

    async def resources(self, group: Kind) -> list[Object]:
        """What discovery says of each resource and subresource of a group's version."""
        listing = await self._connection.request(Request("GET", group.url().removesuffix("/")))
        return list(at(listing, "resources"))

    async def listable(self, group: Kind, namespace: str = "") -> list[Kind]:
        """The kinds of a group's version that can be listed in a namespace, or anywhere."""
        return [
            replace(group, plural=each["name"], namespace=namespace)
            for each in await self.resources(group)
            if "list" in at(each, "verbs") and (each["namespaced"] or not namespace)
        ]

    async def items(
        self,
        kind: Kind,
        selector: str = "",
        *,
        labels: str = "",
        first_page: int = PAGE_SIZE,
        only_metadata: bool = False,
    ) -> AsyncIterator[Object]:
        """List objects, one page at a time. `selector` selects by field, and `labels` by label."""
        params = {"fieldSelector": selector, "limit": str(first_page)}
        params |= {"labelSelector": labels} if labels else {}
        accept = f"{_METADATA_LIST},{Request.accept}" if only_metadata else Request.accept
        longest = max(first_page, PAGE_SIZE)
        while True:
            content = await self._connection.read(Request("GET", kind.url(), params, accept=accept))
            page, size = decode(content), len(content)
            del content
            if count := len(page.get("items") or ()):
                params["limit"] = str(min(PAGE_BYTES * count // size + 1, longest))
            for item in page.pop("items", None) or ():
                yield item
            if not (token := at(page, "metadata", "continue")):
                return
            params["continue"] = token

    async def count(self, kind: Kind) -> int | None:
        """How many objects there are, without reading them. None if the server does not say."""
        page = await self._connection.request(Request("GET", kind.url(), {"limit": "1"}))
        metadata = at(page, "metadata")
        rest = metadata.get("remainingItemCount") if metadata.get("continue") else 0
        return None if rest is None else len(page.get("items") or ()) + int(rest)

    async def log(self, namespace: str, pod: str, container: str, *, previous: bool) -> str:
        """The end of a container's log, or of the log of its previous run."""
        params = {"container": container, "previous": str(previous).lower()}
        params |= {"tailLines": str(LOG_LINES), "limitBytes": str(LOG_BYTES)}
        url = replace(PODS, namespace=namespace).url(pod, "log")
        return (await self._connection.read(Request("GET", url, params))).decode(errors="replace")

    async def proxy(self, namespace: str, pod: str, port: int, path: str, limit: int) -> bytes:
        """A page of at most `limit` bytes that a pod serves over HTTP.

        An error may be the pod's own, so it pauses no other request and renews no credentials.
        """
        url = replace(PODS, namespace=namespace).url(f"{pod}:{port}", "proxy", path)
        headers, content = {"User-Agent": FIELD_MANAGER}, bytearray()
        async with self._connection.forward("GET", url, headers, b"", is_watch=False) as response:
            async for chunk in response.chunks:
                content += chunk
                if len(content) > limit:
                    raise ApiError(0, f"the reply is larger than {limit >> 10:,} KiB")
        if response.status != 200:
            raise ApiError(response.status, f"the status of the reply is {response.status}")
        return bytes(content)

    async def watch(
        self, kind: Kind, selector: str, on_change: Callable[[Object | None], None]
    ) -> None:
        """Call `on_change` with each new state of the selected objects, until cancelled.

        None tells the caller to read the objects again, because one was deleted or a change may
        have been missed. If watching is forbidden, as it is for a node and its CSINode, None is
        reported every few seconds.
        """
        length = str(timings.WATCH_LENGTH)
        params = {"watch": "true", "fieldSelector": selector, "timeoutSeconds": length}
        # Start from the server's cache as it is. Otherwise the server waits for that to catch up
        # and, on an older etcd, gives up with a Retry-After that holds back all our requests.
        params["resourceVersion"] = "0"
        now = asyncio.get_running_loop().time
        pause = 0.0
        while True:
            started, longest = now(), timings.API_LONGEST_BACKOFF
            try:
                async with self._connection.watch(Request("GET", kind.url(), params)) as events:
                    on_change(None)
                    async for event in events:
                        is_state = event.get("type") in ("ADDED", "MODIFIED")
                        on_change(event.get("object") if is_state else None)
            except ApiError as error:
                on_change(None)
                if error.code in (403, 404, 405):
                    await _poll(on_change)
                elif error.code == 0:
                    longest = timings.WATCH_LONGEST_RECONNECT
            # Back off after any watch that ended quickly, even if it had no error.
            has_lasted = now() - started > timings.API_LONGEST_BACKOFF
            pause = next_pause(0 if has_lasted else pause, longest)
            await asyncio.sleep(max(pause, self._connection.backoff.retry_after_left()))

    async def _if_found(self, method: str, url: str, body: Object | None = None) -> Object | None:
        try:
            return await self._connection.request(Request(method, url, body=body))
        except ApiError as error:
            if error.code != 404:
                raise
        return None


class Writer(Reader):
    async def create(self, kind: Kind, body: Object, *subresource: str, **params: str) -> Object:
        """For a subresource, give its object's name first. `params` go in the URL's query."""
        return await self._connection.request(Request("POST", kind.url(*subresource), params, body))

    async def patch(
        self, kind: Kind, live: Object, patch: Object, *subresource: str, **params: str
    ) -> Object:
        """Apply a merge patch, provided that the object is still as we saw it."""
        metadata = patch.get("metadata", {}) | {
            "resourceVersion": live["metadata"]["resourceVersion"]
        }
        url = kind.url(live["metadata"]["name"], *subresource)
        body = patch | {"metadata": metadata}
        return await self._connection.request(Request("PATCH", url, params, body))

    async def replace(
        self, kind: Kind, body: Object, *subresource: str, manager: str = FIELD_MANAGER
    ) -> Object:
        """Update an object, provided that the stored one has the same UID and resourceVersion."""
        url = kind.url(body["metadata"]["name"], *subresource)
        return await self._connection.request(Request("PUT", url, {"fieldManager": manager}, body))

    async def track_fields(self, kind: Kind, live: Object, *subresource: str) -> Object:
        """Make the server start to keep managedFields. Only a server-side apply does that."""
        metadata = {key: live["metadata"][key] for key in ("name", "resourceVersion")}
        body = {"apiVersion": live["apiVersion"], "kind": live["kind"], "metadata": metadata}
        url, params = kind.url(metadata["name"], *subresource), {"fieldManager": FIELD_MANAGER}
        request = Request("PATCH", url, params, body, patch_type="apply-patch+yaml")
        return await self._connection.request(request)

    async def delete(self, kind: Kind, live: Object, **options: object) -> None:
        """Delete the object with this UID, if it exists. A newer one of its name is a conflict.

        The options are fields of DeleteOptions.
        """
        body = merged({"preconditions": {"uid": live["metadata"]["uid"]}}, options)
        await self._if_found("DELETE", kind.url(live["metadata"]["name"]), body)

    async def delete_all(self, kind: Kind, selector: str) -> None:
        await self._connection.request(Request("DELETE", kind.url(), {"fieldSelector": selector}))

    async def may(self, verb: str, kind: Kind, name: str, subresource: str = "") -> bool:
        attributes = {"verb": verb, "group": kind.group, "resource": kind.plural, "name": name}
        spec = {"resourceAttributes": attributes | {"subresource": subresource}}
        reviews = Kind("authorization.k8s.io", "selfsubjectaccessreviews")
        return bool((await self.create(reviews, {"spec": spec}))["status"]["allowed"])


async def _poll(on_change: Callable[[None], None]) -> None:
    for _ in range(timings.WATCH_FORBIDDEN_RETRY // timings.WATCH_POLL):
        await asyncio.sleep(timings.WATCH_POLL)
        on_change(None)
