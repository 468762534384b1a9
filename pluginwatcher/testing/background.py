"""An event loop on a thread of its own, for synchronous callers. It collects uncaught errors."""

import asyncio
import threading
from collections.abc import Callable, Coroutine
from typing import Any, TypeVar

from pluginwatcher.host.clock import PausingLoop
from pluginwatcher.model import timings

T = TypeVar("T")


class Background:
    def __init__(self) -> None:
        self.errors: list[BaseException] = []
        self._loop = PausingLoop()
        self._loop.set_exception_handler(self._on_error)
        self._thread = threading.Thread(
            target=self._loop.run_forever, name="pluginwatcher", daemon=True
        )
        self._thread.start()

    def run(self, work: Coroutine[Any, Any, T]) -> T:
        if self._loop.is_closed():
            work.close()
            raise RuntimeError("this kubelet has been closed")
        future = asyncio.run_coroutine_threadsafe(work, self._loop)
        try:
            return future.result()
        finally:
            future.cancel()  # on Ctrl-C or a test's timeout

    def call(self, function: Callable[[], T]) -> T:
        async def work() -> T:
            return function()

        return self.run(work())

    def raise_errors(self) -> None:
        """Raise the first error, and forget them all."""
        __tracebackhide__ = True
        if self.errors:
            first, self.errors[:] = self.errors[0], []
            raise first

    def close(self) -> None:
        self.run(self._finish())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    async def _finish(self) -> None:
        """Let work that was cancelled clean up."""
        if others := asyncio.all_tasks() - {asyncio.current_task()}:
            await asyncio.wait(others, timeout=timings.CANCELLED_WORK)
        await self._loop.shutdown_asyncgens()

    def _on_error(self, _: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
        error = context.get("exception") or RuntimeError(context["message"])
        # Older grpcio wakes every loop for each event, and those that come second find nothing.
        if not (
            isinstance(error, BlockingIOError) and "PollerCompletionQueue" in context["message"]
        ):
            self.errors.append(error)
