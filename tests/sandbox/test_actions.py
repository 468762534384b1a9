"""A probe's command can be cancelled at any moment, or its pod could never be stopped."""

import asyncio
import os
import time

import pytest

from pluginwatcher.runtime.shim.launch import Launch
from pluginwatcher.sandbox.actions import _exec


@pytest.mark.parametrize("steps", range(6))
async def test_a_cancellation_is_not_lost_as_the_command_ends(tmp_path, steps):
    os.mkfifo(gate := tmp_path / "gate")
    task = asyncio.create_task(_exec(Launch(["/bin/cat", str(gate)], {}), 600))
    with await asyncio.to_thread(gate.open, "w"):
        await asyncio.sleep(0.05)
    time.sleep(0.05)  # the command ends while the loop cannot notice
    for _ in range(steps):
        await asyncio.sleep(0)
    is_in_time = task.cancel()
    await asyncio.wait([task])
    assert task.cancelled() == is_in_time
