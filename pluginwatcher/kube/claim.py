"""Decides whether a Node is ours to write, and stops us once it is somebody else's.

A kubelet shows that it lives by changing its Lease and its Node. The times in them come from its
clock, so they are compared only with their own earlier values. A daemon has no Lease, which would
need more rights: it names itself in an annotation, and answers when it is challenged.
"""

import asyncio
import json
import os
import socket
from collections.abc import AsyncIterator, Callable
from pathlib import Path

from pluginwatcher.kube.client import ApiError, Writer
from pluginwatcher.kube.kinds import LEASES, NODES
from pluginwatcher.kube.objects import Object, at, changes
from pluginwatcher.model import timings
from pluginwatcher.model.errors import SetupError
from pluginwatcher.model.text import printable, quote

PUBLISHER = "pluginwatcher/publisher"
CHALLENGER = "pluginwatcher/challenger"


class NodeClaim:
    def __init__(self, api: Writer, name: str, root: Path, log: Callable[[str], object]) -> None:
        self._api = api
        self._name = name
        self._log = log
        self._place = printable(f"{socket.gethostname()}:{root.resolve()}")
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
        claim = _claim_in(node)
        self._predecessor = claim.get("id")
        self._old_traces = _traces(node, lease)
        if any(trace not in str(claim.get("stoppedKubelet")) for trace in self._old_traces):
            await self._outwait_kubelet(node, lease)
        # The lock on the root keeps out a daemon from our own place.
        if claim and claim.get("place") != self._place:
            await self._challenge()

    async def confirm(self, node: Object | None = None) -> Object:
        """Call this before a write. It returns the Node, which it reads unless it is given."""
        node, lease = await self._read(node)
        self._judge(node, lease)
        return node

    def patch(self, node: Object) -> Object:
        """What the Node lacks of our claim, and the answer to any challenge."""
        self._judge(node, {})
        claim = {"id": self._id, "place": self._place, "stoppedKubelet": sorted(self._old_traces)}
        annotations = {PUBLISHER: json.dumps(claim), CHALLENGER: None}
        return changes(node, {"metadata": {"annotations": annotations}})

    async def _read(self, node: Object | None = None) -> tuple[Object, Object]:
        lease = await self._api.get(LEASES, self._name)
        return node or await self._api.get(NODES, self._name) or {}, lease or {}

    def _judge(self, node: Object, lease: Object) -> None:
        if _traces(node, lease) - self._old_traces:
            raise SetupError(
                f"a live kubelet owns the Node {self._name}: it has just written the Node or "
                "renewed its Lease. Choose another --node-name"
            )
        if _claim_in(node).get("id") not in (None, self._id, self._predecessor):
            raise self._rival(node)

    def _rival(self, node: Object) -> SetupError:
        return SetupError(
            f"another pluginwatcher, at {quote(str(_claim_in(node).get('place')))}, publishes "
            f"the Node {self._name}. Stop that rival, or choose another --node-name"
        )

    async def _outwait_kubelet(self, node: Object, lease: Object) -> None:
        if not lease and _kubelet_writes(node):
            raise SetupError(
                f"a kubelet owns the Node {self._name}, and has no Lease yet that could show "
                "whether it lives. Choose another --node-name or, if it is gone, delete the Node"
            )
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
        async for _ in _polls(timings.RIVAL_ANSWER):
            node = await self.confirm()
            if _claim_in(node) and at(node, "metadata", "annotations", CHALLENGER) != self._id:
                raise self._rival(node)


async def _polls(seconds: float) -> AsyncIterator[None]:
    """Yield now and then. The last time is after the seconds have passed."""
    clock = asyncio.get_running_loop().time
    end, is_over = clock() + seconds, False
    while not is_over:
        await asyncio.sleep(timings.OWNER_POLL)
        is_over = clock() >= end
        yield


def _claim_in(node: Object) -> Object:
    try:
        claim = json.loads(at(node, "metadata", "annotations", PUBLISHER) or "{}")
    except (ValueError, RecursionError):
        return {}
    return claim if isinstance(claim, dict) else {}


def _kubelet_writes(node: Object) -> list[Object]:
    return [e for e in at(node, "metadata", "managedFields") if e.get("manager") == "kubelet"]


def _traces(node: Object, lease: Object) -> set[str]:
    """What a kubelet writes, and we never do. A kubelet that lives keeps adding to this."""
    traces = {f"write {entry.get('time')}" for entry in _kubelet_writes(node)}
    if lease:
        traces.add(f"lease {lease['metadata']['uid']} {at(lease, 'spec').get('renewTime')}")
    # A kubelet that is built into another program, as in k3s, writes under that program's name.
    boot = at(node, "status", "nodeInfo", "bootID")
    port = at(node, "status", "daemonEndpoints", "kubeletEndpoint", "Port")
    return traces | {
        f"heartbeat {condition.get('lastHeartbeatTime')}"
        for condition in at(node, "status", "conditions")
        if condition["type"] == "Ready"
        and (boot or port or condition.get("reason") in ("KubeletReady", "KubeletNotReady"))
    }
