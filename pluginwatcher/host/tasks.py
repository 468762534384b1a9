"""Cancels asyncio tasks without cutting their clean-up short."""

import asyncio
from collections.abc import Coroutine
from typing import Any, TypeVar

T = TypeVar("T")


async def cancel(task: asyncio.Task[None] | None) -> None:
    """End a task, and wait until it has cleaned up."""
    if task:
        task.cancel()
        await asyncio.wait([task])


async def uninterrupted(work: Coroutine[Any, Any, T]) -> T:
    """Finish the work even if we are cancelled meanwhile, and only then raise the cancellation."""
    task = asyncio.create_task(work)
    cancelled = None
    while not task.done():
        try:
            await asyncio.wait([task])
        except asyncio.CancelledError as error:
            cancelled = error
    result = task.result()
    if cancelled:
        raise cancelled
    return result
