"""The NodeStore for `--kubelet-version`. It copies the kubelet's nodeinfomanager, faults included.

A CSI driver is written only when it registers, refreshes or deregisters: the Node and the CSINode
one after the other, each in a few quick attempts. Only the Node's status is reconciled
continuously.
"""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial

from pluginwatcher.kube import objects
from pluginwatcher.kube.client import ApiError, Writer
from pluginwatcher.kube.kinds import CSINODES, NODES
from pluginwatcher.kube.node_ownership import NodeOwnership
from pluginwatcher.kube.objects import MIGRATED, NODE_ID
from pluginwatcher.kube.retries import Retries
from pluginwatcher.kube.settings import NodeSettings
from pluginwatcher.kube.store import ApiStore, refused_by_server
from pluginwatcher.model import timings
from pluginwatcher.model.errors import Refusal, RewordedRefusal, SetupError
from pluginwatcher.model.node import Driver, NodeState
from pluginwatcher.model.objects import Object, at, changes
from pluginwatcher.model.rules import Finding, finding_for
from pluginwatcher.model.text import quote
from pluginwatcher.model.validation import check_entry, check_labels, immutable_entry

Step = Callable[[], Awaitable[None]]
_MAX_RETRY_AFTERS = 10
"""How many times client-go obeys Retry-After before it counts an attempt as failed."""


class NodeInfoManager(ApiStore):
    _WATCHED = (NODES,)

    def __init__(
        self,
        api: Writer,
        state: NodeState,
        settings: NodeSettings,
        ownership: NodeOwnership,
        on_problem: Callable[[Finding], None],
    ) -> None:
        super().__init__(api, state, settings, ownership, on_problem)
        self._lock = asyncio.Lock()
        self._first_node: Object | None = None
        """The Node as it was at our start, when the CSINode was initialised."""
        self._is_stopped = False
        self._ownership_error: SetupError | None = None
        """Set if a driver's write found that we have lost the Node. `run` then raises it."""

    async def add_driver(self, driver: Driver) -> None:
        steps = self._install_in_node, self._install_in_csinode
        if not await self._perform(*(partial(step, driver) for step in steps)):
            # We are stopping, so wait to be cancelled. The driver is neither accepted nor refused.
            await asyncio.Future()
        self._state.set_driver(driver.name, driver)

    async def refresh_driver(self, driver: Driver) -> None:
        await self._perform(partial(self._install_in_csinode, driver))
        self._state.set_driver(driver.name, driver)

    async def remove_driver(self, name: str) -> None:
        self._state.set_driver(name, None)
        steps = self._uninstall_from_csinode, self._uninstall_from_node
        try:
            await self._perform(*(partial(step, name) for step in steps))
        except Refusal as refusal:
            self._on_problem(finding_for(refusal, name))

    async def run(self) -> None:
        try:
            await super().run()
        finally:
            self._is_stopped = True

    async def _reconcile(self) -> None:
        if self._ownership_error:
            raise self._ownership_error
        async with self._lock:
            writes, node = self._writes, await self._started_node()
            snapshot = self._state.snapshot()
            versions = changes(node, {"status": {"nodeInfo": self._settings.versions(node)}})
            node = await self._patch(NODES, node, versions)
            # A kubelet has no grace period after a restart: each resource in its checkpoint is 0
            # until the plugin sends a list.
            awaiting_nothing = replace(snapshot, awaited_resources=frozenset())
            await self._patch(NODES, node, objects.resources_patch(node, awaiting_nothing))
            self._detect_competing_writer(snapshot, has_written=self._writes > writes)

    def _start_patch(self, node: Object) -> Object:
        return {} if self._node_uid else self._settings.start_patch(node, {})

    async def _perform(self, *steps: Step) -> bool:
        """Do the steps in order, or raise Refusal. False means that we are stopping."""
        try:
            for step in steps:
                if not self._is_stopped:
                    await self._attempts(step)
        except SetupError as error:
            self._ownership_error, self._is_stopped = error, True
            self.changed(urgent=True)
        except ApiError as error:
            if error.refuses_data:
                raise refused_by_server(error) from None
            words = "with CSI driver node info"
            raise RewordedRefusal(str(error), rule="api-unavailable", kubelet=words) from None
        return not self._is_stopped

    async def _attempts(self, step: Step) -> None:
        for pause in timings.NODE_INFO_PAUSES:
            with suppress(ApiError, Refusal):
                return await self._attempt(step)
            await asyncio.sleep(pause)
        return await self._attempt(step)

    async def _attempt(self, step: Step) -> None:
        retries = Retries()
        while True:
            try:
                async with self._lock:
                    self._live.clear()
                    return await step()
            except ApiError as error:
                if not error.retry_after or retries.failures == _MAX_RETRY_AFTERS:
                    raise
                await asyncio.sleep(retries.pause_after(error))

    async def _started_node(self) -> Object:
        """Return the Node. The first call also creates the CSINode, or corrects its annotation."""
        node = await self._node()
        if self._first_node is None:
            csinode = await self._csinode(node)
            await self._patch(CSINODES, csinode, self._migration_patch(csinode))
            self._first_node = node
        return node

    async def _install_in_node(self, driver: Driver) -> None:
        node = await self._started_node()
        ids = _node_ids(node) | {driver.name: driver.node_id}
        check_labels(driver.topology, at(node, "metadata", "labels"))
        await self._patch(NODES, node, objects.metadata_patch(node, ids, driver.topology))

    async def _install_in_csinode(self, driver: Driver) -> None:
        csinode = await self._csinode()
        check_entry(driver.name, driver.node_id)
        old, others = _split(csinode, driver.name)
        new = objects.driver_entry(driver)
        patch = self._migration_patch(csinode)
        if patch or old != new:
            patch["spec"] = {"drivers": [*others, new]}
        try:
            await self._patch(CSINODES, csinode, patch)
        except ApiError as error:
            # The server decides, by its feature gate, whether the volume limit alone may change.
            if error.code == 422 and old and old != new:
                raise immutable_entry(driver.name, objects.entry_changes(old, new)) from None
            raise

    async def _uninstall_from_csinode(self, name: str) -> None:
        await self._ensure_allowed()
        csinode = await self._api.get(CSINODES, self._settings.name) or {}
        old, others = _split(csinode, name)
        if old:
            await self._patch(CSINODES, csinode, {"spec": {"drivers": others or None}})

    async def _uninstall_from_node(self, name: str) -> None:
        node = await self._node()
        await self._patch(NODES, node, objects.uninstall_patch(node, _node_ids(node), name))

    async def _csinode(self, node: Object | None = None) -> Object:
        """Return the CSINode.

        It is created if it is missing, and some releases also recreate it if another Node owns it.
        """
        csinode = await self._api.get(CSINODES, self._settings.name)
        checks_owner = self._release.replaces_foreign_csinode
        if csinode and not checks_owner:
            return csinode
        owner = (checks_owner and self._first_node) or node or await self._node()
        if csinode and objects.is_owned_by(csinode, owner):
            return csinode
        blank = objects.new_csinode(owner, self._release)
        if csinode:
            try:
                await self._delete(CSINODES, csinode)
            except ApiError as error:
                if not error.is_misconfigured:
                    raise
                # We may not delete it, so empty it. The result differs only in keeping the UID.
                return await self._patch(CSINODES, csinode, changes(csinode, blank))
        return await self._create(CSINODES, blank)

    def _migration_patch(self, csinode: Object) -> Object:
        wanted = objects.migrated_plugins(self._release)
        stored = at(csinode, "metadata", "annotations").get(MIGRATED, "")
        if set(stored.split(",")) == set(wanted.split(",")):
            return {}
        return {"metadata": {"annotations": {MIGRATED: wanted}}}


def _node_ids(node: Object) -> dict[str, str]:
    if (ids := objects.node_ids(node)) is None:
        text = at(node, "metadata", "annotations", NODE_ID)
        raise Refusal(f"the annotation is {quote(text)}", rule="node-annotation-invalid")
    return ids


def _split(csinode: Object, name: str) -> tuple[Object | None, list[Object]]:
    """A driver's entry, and all the others."""
    entries = {entry["name"]: entry for entry in at(csinode, "spec", "drivers")}
    return entries.pop(name, None), list(entries.values())
