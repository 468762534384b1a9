"""Deletes this node's ResourceSlices: all of them at start, and later those of a lost driver."""

import asyncio
from collections.abc import Callable

from pluginwatcher.kube.client import ApiError, Writer
from pluginwatcher.kube.kinds import SLICES
from pluginwatcher.kube.node_ownership import NodeOwnership
from pluginwatcher.kube.retries import Retries
from pluginwatcher.kube.settings import NodeSettings
from pluginwatcher.model.rules import Finding, finding
from pluginwatcher.model.validation import is_subdomain


class SliceWiper:
    def __init__(
        self,
        api: Writer,
        settings: NodeSettings,
        ownership: NodeOwnership,
        on_problem: Callable[[Finding], None],
    ) -> None:
        self._api = api
        self._version = settings.release.slice_version
        self._ownership = ownership
        self._on_problem = on_problem
        self._of_node = f"spec.nodeName={settings.name}"
        self._selectors = {self._of_node}
        self._has_work = asyncio.Event()

    def set_wanted(self, driver: str, *, wanted: bool) -> None:
        selector = f"{self._of_node},spec.driver={driver}"
        # A driver with an invalid name can have no slices, and such a name could inject terms into
        # the selector.
        if wanted and driver.isascii() and is_subdomain(driver.lower()):
            self._selectors.add(selector)
            self._has_work.set()
        else:
            self._selectors.discard(selector)

    async def run(self) -> None:
        while True:
            self._has_work.clear()
            retries = Retries()
            while self._selectors:
                try:
                    await self._wipe(min(self._selectors))
                except ApiError as error:
                    if not retries.failures:
                        message = f"cannot wipe ResourceSlices: {error}"
                        self._on_problem(finding("api-unavailable", "ResourceSlices", message))
                    await asyncio.sleep(retries.pause_after(error))
            await self._has_work.wait()

    async def _wipe(self, selector: str) -> None:
        # A server without DRA has nothing to wipe.
        if kind := await self._api.served(SLICES, prefer=self._version):
            await self._ownership.confirm()
            if selector in self._selectors:  # the driver may have reconnected meanwhile
                await self._api.delete_all(kind, selector)
        self._selectors.discard(selector)
