"""Runs a daemon until a signal asks for a clean stop."""

import asyncio
import gc
import signal
from collections.abc import Coroutine
from contextlib import suppress
from typing import Any

from pluginwatcher.model.errors import sole


def run_until_signalled(main: Coroutine[Any, Any, None]) -> None:
    # A burst of plugins creates many long-lived objects, which the garbage collector would by
    # default scan over and over.
    gc.freeze()
    gc.set_threshold(20_000)

    async def supervise() -> None:
        task = asyncio.create_task(main)

        def stop() -> None:
            if not task.cancelling():  # a second signal must not cut the clean-up short
                task.cancel()

        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, stop)
        with suppress(asyncio.CancelledError):
            await task

    try:
        asyncio.run(supervise())
    except ExceptionGroup as group:
        raise sole(group) from None
