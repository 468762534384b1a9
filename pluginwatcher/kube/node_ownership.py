"""Decides whether a Node is ours to write, and stops us once it is somebody else's.

A kubelet's Node is refused however long that kubelet has been silent: one that returns does not
write its drivers and slices again. Another pluginwatcher shows that it lives by answering when it
is challenged.
"""

import asyncio
import json
import os
import socket
from collections.abc import AsyncIterator, Awaitable, Callable
from pathlib import Path

from pluginwatcher.kube.client import ApiError, Writer
from pluginwatcher.kube.holders import PUBLISHER, holders_of, kubelet_traces, publisher_of
from pluginwatcher.kube.kinds import LEASES, NODES
from pluginwatcher.model import timings
from pluginwatcher.model.errors import SetupError
from pluginwatcher.model.objects import Object, at, changes
from pluginwatcher.model.text import printable, quote

CHALLENGER = "pluginwatcher/challenger"


class NodeOwnership:
    def __init__(
        self,
        api: Writer,
        name: str,
        root: Path,
        log: Callable[[str], object],
        on_take_over: Callable[[Object], Awaitable[None]] | None = None,
    ) -> None:
        """Only with `on_take_over` is a kubelet's Node taken. It is given that Node first."""
        self._api = api
        self._name = name
        self._log = log
        self._on_take_over = on_take_over
        self._location = printable(f"{socket.gethostname()}:{root.resolve()}")
        self._id = os.urandom(8).hex()
        self._predecessor: object = None
        """The ID of the daemon whose claim we may replace."""
        self._old_traces: set[str] = set()
        """What a kubelet left before it stopped. Any other trace is a sign of life."""

    async def examine(self) -> None:
        """Return once the Node is known to be free or abandoned, or raise SetupError.

        The only write is a challenge, to a Node that another daemon has claimed.
        """
        node, lease = await self._read()
        self._predecessor = publisher_of(node).get("id")
        self._old_traces = kubelet_traces(node, lease)
        holders = holders_of(node, lease, self._location)
        if holders.kubelet:
            await self._take_over(node, lease)
        # The lock on the root keeps out a daemon from our own place.
        if holders.other_pluginwatcher:
            await self._challenge()

    async def confirm(self, node: Object | None = None) -> Object:
        """Call this before a write. It returns the Node, which it reads unless it is given."""
        node, lease = await self._read(node)
        self._require_ours(node, lease)
        return node

    def patch(self, node: Object) -> Object:
        """What the Node lacks of our claim, and the answer to any challenge."""
        self._require_ours(node, {})
        publisher = {
            "id": self._id,
            "place": self._location,
            "stoppedKubelet": sorted(self._old_traces),
        }
        annotations = {PUBLISHER: json.dumps(publisher), CHALLENGER: None}
        return changes(node, {"metadata": {"annotations": annotations}})

    async def _read(self, node: Object | None = None) -> tuple[Object, Object]:
        lease = await self._api.get(LEASES, self._name)
        return node or await self._api.get(NODES, self._name) or {}, lease or {}

    def _require_ours(self, node: Object, lease: Object) -> None:
        if kubelet_traces(node, lease) - self._old_traces:
            raise SetupError(
                f"a live kubelet owns the Node {self._name}: it has just written the Node or "
                "renewed its Lease. Choose another --node-name"
            )
        if publisher_of(node).get("id") not in (None, self._id, self._predecessor):
            raise self._other_publisher_error(node)

    def _other_publisher_error(self, node: Object) -> SetupError:
        return SetupError(
            f"another pluginwatcher, at {quote(str(publisher_of(node).get('place')))}, publishes "
            f"the Node {self._name}. Stop that rival, or choose another --node-name"
        )

    async def _take_over(self, node: Object, lease: Object) -> None:
        if not self._on_take_over:
            raise SetupError(
                f"a kubelet owns the Node {self._name}: it has written the Node or its Lease, and "
                "may return however long it has been silent. Choose another --node-name. If that "
                "kubelet is gone for good, delete the Node and its Lease, or use `run --take-over`,"
                " which erases the Node's CSI drivers, device resources and ResourceSlices"
            )
        await self._on_take_over(node)
        # A new kubelet has no Lease yet, but makes one well within the usual duration.
        seconds = at(lease, "spec", "leaseDurationSeconds") or timings.NODE_LEASE
        self._log(f"waiting {seconds} s to see whether the kubelet of {self._name} has stopped")
        async for _ in _polls(seconds):
            await self.confirm()

    async def _challenge(self) -> None:
        challenge = {"metadata": {"annotations": {CHALLENGER: self._id}}}
        while node := await self.confirm():
            try:
                await self._api.patch(NODES, node, challenge, "status")
                break
            except ApiError as error:
                if error.code != 409:
                    raise
        self._log(f"asking whether another pluginwatcher still publishes {self._name}")
        async for _ in _polls(timings.CHALLENGE_ANSWER):
            node = await self.confirm()
            if publisher_of(node) and at(node, "metadata", "annotations", CHALLENGER) != self._id:
                raise self._other_publisher_error(node)


async def _polls(seconds: float) -> AsyncIterator[None]:
    """Yield now and then. The last time is after the seconds have passed."""
    clock = asyncio.get_running_loop().time
    end, is_over = clock() + seconds, False
    while not is_over:
        await asyncio.sleep(timings.OWNER_POLL)
        is_over = clock() >= end
        yield
