"""Watches the CSIDriver objects, whose period says when to call NodeGetInfo again."""

import asyncio
from collections.abc import AsyncIterator, Callable

from pluginwatcher.kube.client import ApiError, Reader
from pluginwatcher.kube.kinds import CSIDRIVERS
from pluginwatcher.kube.retries import Retries
from pluginwatcher.model.objects import at
from pluginwatcher.model.rules import Finding, finding


class RefreshTimers:
    def __init__(self, api: Reader, on_problem: Callable[[Finding], None]) -> None:
        self._api = api
        self._on_problem = on_problem
        self._periods: dict[str, int] = {}
        self._changed = asyncio.Condition()
        self._is_wanted, self._stale = asyncio.Event(), asyncio.Event()

    async def ticks(self, name: str) -> AsyncIterator[None]:
        """Yield after each full period. A change of the period starts the timer again."""
        self._is_wanted.set()
        while True:
            try:
                await self._until_changed(name)
            except TimeoutError:
                yield

    async def run(self) -> None:
        await self._is_wanted.wait()
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._api.watch(CSIDRIVERS, "", lambda _: self._stale.set()))
            while True:
                await self._stale.wait()
                periods = await self._read()
                async with self._changed:
                    self._periods = periods
                    self._changed.notify_all()

    async def _until_changed(self, name: str) -> None:
        period = self._periods.get(name)
        async with asyncio.timeout(period), self._changed:
            await self._changed.wait_for(lambda: self._periods.get(name) != period)

    async def _read(self) -> dict[str, int]:
        retries = Retries()
        while True:
            self._stale.clear()
            try:
                return {
                    each["metadata"]["name"]: period
                    async for each in self._api.items(CSIDRIVERS)
                    if (period := at(each, "spec", "nodeAllocatableUpdatePeriodSeconds"))
                }
            except ApiError as error:
                if not retries.failures:
                    message = f"cannot learn when to refresh volume limits: {error}"
                    self._on_problem(finding("api-unavailable", "CSIDrivers", message))
                await asyncio.sleep(retries.pause_after(error))
