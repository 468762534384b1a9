"""Writes what a kubelet would to a sandbox's API server: the Node, the CSINode and slice wipes."""

import asyncio
from dataclasses import dataclass
from typing import TYPE_CHECKING

from pluginwatcher.apiserver.embedded import EmbeddedServer
from pluginwatcher.apiserver.status import succeeds
from pluginwatcher.kube import offline
from pluginwatcher.kube.kinds import CSINODES, NODES, SLICES
from pluginwatcher.kube.objects import csinode_patch
from pluginwatcher.manager.kubelet import Kubelet
from pluginwatcher.model.node import Offline
from pluginwatcher.model.objects import Object, at, merged
from pluginwatcher.model.podspec import Placement
from pluginwatcher.model.release import unconsulted

if TYPE_CHECKING:
    from pluginwatcher.apiserver.real import Cluster, RealServer

_NODE_INFO = (
    "bootID",
    "containerRuntimeVersion",
    "kernelVersion",
    "machineID",
    "osImage",
    "systemUUID",
)
"""A real server always gives these, and the Python client refuses a Node that lacks one."""


class NodeWriter:
    def __init__(
        self, kubelet: Kubelet, initial_node: Object | None, cluster: "Cluster | None"
    ) -> None:
        """If `initial_node` is given, the Node is created from it."""
        self.needs_sync = asyncio.Event()
        self.wipes: set[str | None] = set()
        """The drivers whose slices are to be deleted. None stands for all."""
        self._kubelet, self._state = kubelet, kubelet.state
        self._initial_node, self._cluster = initial_node, cluster
        self._syncing = asyncio.Lock()
        self._labels: dict[str, str] = {}
        """The Node's labels when it was last read or written."""
        if initial_node:
            self._state.labels = dict(at(initial_node, "metadata", "labels"))
        self._state.store = _SyncRequester(self._state, self.needs_sync, self.wipes)

    async def sync(self, server: "EmbeddedServer | RealServer") -> None:
        async with self._syncing:
            self.needs_sync.clear()
            while not await succeeds(self._write_node(server), unless=409):
                pass
            while self.wipes:
                driver = self.wipes.pop()
                for each in await server.select(SLICES, f"spec.nodeName={self._state.name}"):
                    if driver in (None, each["spec"]["driver"]) and self._kubelet.release.has_dra:
                        await server.delete(SLICES, each["metadata"]["name"])

    async def _write_node(self, server: "EmbeddedServer | RealServer") -> None:
        """Bring the Node and the CSINode up to date."""
        # Reading the release here must not count as depending on it. Otherwise the Node's
        # kubeletVersion would keep any two releases from sharing a run.
        state, release = self._state, unconsulted(self._kubelet.release)
        live = await server.get(NODES, state.name) or await server.create(NODES, self._new_node())
        self._adopt_labels(at(live, "metadata", "labels"))
        node = offline.node_with(live, state.snapshot(), state.labels, release)
        if node != live:
            await server.update(NODES, node)
        self._labels = dict(at(node, "metadata", "labels"))
        if not (csinode := await server.get(CSINODES, state.name)):
            await server.create(CSINODES, offline.csinode_with(node, state.snapshot(), release))
        for _ in range(2):  # entries are immutable, so a changed one is removed, then added
            if csinode and (patch := csinode_patch(csinode, node, state.snapshot(), release)):
                csinode = await server.update(CSINODES, merged(csinode, patch))

    def _adopt_labels(self, live: dict[str, str]) -> None:
        """Take over the plugin's changes to the Node's labels.

        Its topology may collide with them.
        """
        for key in self._labels.keys() - live.keys():
            self._state.labels.pop(key, None)
        self._state.labels.update(live.items() - self._labels.items())
        self._labels = dict(live)

    def _new_node(self) -> Object:
        name, placement = self._state.name, Placement()
        blank = offline.blank_node(name, unconsulted(self._kubelet.release))
        status: Object = {
            "addresses": [
                {"type": "InternalIP", "address": placement.host_ip},
                {"type": "Hostname", "address": name},
            ],
            "nodeInfo": dict.fromkeys(_NODE_INFO, "") | blank["status"]["nodeInfo"],
        }
        # In the user's cluster, a scheduler must not take it for a node that can run pods.
        if not self._cluster or self._cluster.is_throwaway:
            status["conditions"] = [{"type": "Ready", "status": "True"}]
            status |= dict.fromkeys(("capacity", "allocatable"), placement.allocatable)
        labelled = merged(blank, {"metadata": {"labels": dict(self._state.labels)}})
        return merged(self._initial_node or labelled, {"status": status})


@dataclass
class _SyncRequester(Offline):
    """A NodeStore that decides as if there were no API server, and then asks for a sync."""

    needs_sync: asyncio.Event
    wipes: set[str | None]

    def changed(self, *, urgent: bool) -> None:
        self.needs_sync.set()

    def wipe_slices(self, driver: str, *, wanted: bool) -> None:
        (self.wipes.add if wanted else self.wipes.discard)(driver)
        self.needs_sync.set()
