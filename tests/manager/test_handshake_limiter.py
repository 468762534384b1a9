"""Who gets a slot next."""

import asyncio

import pytest

from pluginwatcher.manager.handshake_limiter import SLOTS, HandshakeLimiter
from pluginwatcher.model import timings


@pytest.fixture
async def full(monkeypatch):
    """A limiter with no free slot, and what frees each."""
    monkeypatch.setattr(timings, "HANDSHAKE_SLOT", 600)
    monkeypatch.setattr(timings, "AFTER_HANDSHAKES", 600)
    limiter = HandshakeLimiter()
    return limiter, [await limiter.after_handshakes() for _ in range(SLOTS)]


async def test_handshakes_go_first_and_then_the_newest_stream(full):
    (limiter, leaves), order = full, []

    async def wait(name):
        if "handshake" in name:
            async with limiter.slot():
                order.append(name)
        else:
            (await limiter.after_handshakes())()
            order.append(name)

    async with asyncio.TaskGroup() as tasks:
        for name in ("old handshake", "old stream", "new handshake", "new stream"):
            tasks.create_task(wait(name))
        await asyncio.sleep(0)
        leaves[0]()
    assert order == ["new handshake", "old handshake", "new stream", "old stream"]


async def test_a_stream_that_has_waited_too_long_goes_on_and_frees_no_slot(full, monkeypatch):
    limiter, leaves = full
    monkeypatch.setattr(timings, "AFTER_HANDSHAKES", 0)
    (await limiter.after_handshakes())()
    handshake = asyncio.create_task(limiter.slot().__aenter__())
    for _ in range(3):
        await asyncio.sleep(0)
    assert not handshake.done()
    leaves[0]()
    await handshake
