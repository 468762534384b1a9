"""Serves one of pluginwatcher's own sockets, such as kubelet.sock, and reports if it is deleted."""

import asyncio
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager, AsyncExitStack, suppress
from pathlib import Path
from typing import Self

from pluginwatcher.host.poller import Poller
from pluginwatcher.host.sockets import Identity, identify, knock
from pluginwatcher.host.tasks import cancel
from pluginwatcher.model import timings
from pluginwatcher.model.errors import SetupError
from pluginwatcher.model.rules import Finding, finding


class OwnSocket:
    def __init__(
        self,
        path: Path,
        serve: Callable[[], AbstractAsyncContextManager[None]],
        on_problem: Callable[[Finding], None],
        *,
        serves_again: bool = True,
    ) -> None:
        """`serve` listens at the path while it is entered, or raises SetupError."""
        self._path = path
        self._serve = serve
        self._on_problem = on_problem
        self._serves_again = serves_again
        self._server = AsyncExitStack()
        self._identity: Identity | None = None

    @property
    def problem(self) -> Finding | None:
        if self._identity and identify(str(self._path)) == self._identity:
            return None
        outlook = (
            "it is served again once the path is free"
            if self._serves_again
            else "like a kubelet, pluginwatcher serves it again only after a restart"
        )
        return finding("own-socket-lost", str(self._path), f"it was deleted or replaced: {outlook}")

    async def __aenter__(self) -> Self:
        await self._listen()
        self._watcher = asyncio.create_task(self._serve_again_when_lost())
        return self

    async def __aexit__(self, *_: object) -> None:
        await cancel(self._watcher)
        await self._server.aclose()

    async def _listen(self) -> None:
        await self._server.enter_async_context(self._serve())
        self._identity = identify(str(self._path))

    async def _serve_again_when_lost(self) -> None:
        poller = Poller()
        while True:
            await poller.until(lambda: self.problem, is_urgent=False)
            if problem := self.problem:
                self._on_problem(problem)
            if not self._serves_again:
                return
            while self.problem:
                await self._try_again()
                await asyncio.sleep(timings.LONGEST_POLL if self.problem else 0)

    async def _try_again(self) -> None:
        """A live socket at the path is somebody else's, and is left alone."""
        reach = knock(str(self._path)).reach
        if reach in ("missing", "refused"):
            self._identity = None
            await self._server.aclose()
            with suppress(OSError, SetupError):
                if reach == "refused":
                    self._path.unlink()
                self._path.parent.mkdir(0o750, exist_ok=True)
                await self._listen()
