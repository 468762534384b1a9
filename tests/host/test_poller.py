"""The poller's cost, on a clock that jumps from one timer to the next."""

import asyncio

from pluginwatcher.host.poller import Poller


async def test_a_thousand_waits_cost_a_few_checks_each_and_then_fifty_a_second(monkeypatch):
    loop, checks = asyncio.get_running_loop(), []
    clock = [0.0]
    monkeypatch.setattr(loop, "time", lambda: clock[0])
    poller = Poller()
    waits = [
        asyncio.create_task(poller.until(lambda: checks.append(clock[0]))) for _ in range(1000)
    ]
    await asyncio.sleep(0)
    while clock[0] < 60:
        clock[0] = max(clock[0], poller._timer.when())
        await asyncio.sleep(0)
    for wait in waits:
        wait.cancel()
    await asyncio.wait(waits)
    assert sum(age < 3 for age in checks) < 10 * len(waits)
    assert 1900 < sum(10 <= age < 50 for age in checks) < 2100
