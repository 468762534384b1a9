"""Decides whether a Node is ours to write, and stops us once it is somebody else's.

A kubelet's Node is refused however long that kubelet has been silent, because a kubelet that
resumes does not write its drivers and slices again. To find out whether another pluginwatcher is
still running, we challenge it: we set an annotation, which a running one removes.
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
        """A kubelet's Node is taken over only if `on_take_over` is given. It is called first."""
        self._api = api
        self._name = name
        self._log = log
        self._on_take_over = on_take_over
        self._location = printable(f"{socket.gethostname()}:{root.resolve()}")
        self._id = os.urandom(8).hex()
        self._predecessor: object = None
        """The ID in the publisher annotation when we started. We may replace that one."""
        self._old_traces: set[str] = set()
        """The traces of a kubelet when we started.

        Any new trace means that a kubelet is running.
        """

    async def examine(self) -> None:
        """Return once the Node is known to be free or abandoned, or raise SetupError.

        This writes nothing, except for the challenge if another pluginwatcher has published the
        Node.
        """
        node, lease = await self._read()
        self._predecessor = publisher_of(node).get("id")
        self._old_traces = kubelet_traces(node, lease)
        holders = holders_of(node, lease, self._location)
        if holders.kubelet:
            await self._take_over(node, lease)
        # A daemon with our own host and root needs no challenge: we could not lock the root if it
        # were running.
        if holders.other_pluginwatcher:
            await self._challenge()

    async def confirm(self, node: Object | None = None) -> Object:
        """Before a write, raise SetupError if the Node is no longer ours.

        Returns the Node, which is read unless it is given.
        """
        node, lease = await self._read(node)
        self._require_ours(node, lease)
        return node

    def patch(self, node: Object) -> Object:
        """A merge patch that sets our publisher annotation, and removes any challenge."""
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
            f"the Node {self._name}. Stop that one, or choose another --node-name"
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
        # A kubelet that has just started has no Lease yet, but creates one well within the default
        # duration.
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
    """Yield at each poll interval. The last yield comes after `seconds` have passed."""
    clock = asyncio.get_running_loop().time
    end, is_over = clock() + seconds, False
    while not is_over:
        await asyncio.sleep(timings.OWNER_POLL)
        is_over = clock() >= end
        yield
