"""Deletes this node's ResourceSlices: all of them at start, and later those of a lost driver."""

import asyncio
from collections.abc import Callable

from pluginwatcher.kube.client import SLICES, ApiError, Writer
from pluginwatcher.rules import Finding, finding
from pluginwatcher.validation import is_subdomain


class SliceWiper:
    def __init__(self, api: Writer, node_name: str, on_problem: Callable[[Finding], None]) -> None:
        self._api = api
        self._on_problem = on_problem
        self._ours = f"spec.nodeName={node_name}"
        self._selectors = {self._ours}
        self._news = asyncio.Event()

    def ask(self, driver: str, *, wanted: bool) -> None:
        selector = f"{self._ours},spec.driver={driver}"
        # No slice can have another kind of name, and it must not become selector syntax.
        if wanted and driver.isascii() and is_subdomain(driver.lower()):
            self._selectors.add(selector)
            self._news.set()
        else:
            self._selectors.discard(selector)

    async def run(self) -> None:
        pause = 0
        while True:
            if not self._selectors:
                self._news.clear()
                await self._news.wait()
                continue
            selector = min(self._selectors)
            try:
                await self._api.delete_all(SLICES, selector)
            except ApiError as error:
                if error.code != 404:  # a server without DRA has nothing to wipe
                    if not pause:
                        message = f"cannot wipe ResourceSlices: {error}"
                        self._on_problem(finding("api-unavailable", "ResourceSlices", message))
                    pause = min(2 * pause or 1, 300 if error.is_misconfigured else 8)
                    await asyncio.sleep(pause)
                    continue
            pause = 0
            self._selectors.discard(selector)
