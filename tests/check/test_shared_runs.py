"""Releases share a run until it reads a trait in which they differ."""

import asyncio

from pluginwatcher.check.shared_runs import SharedRuns
from pluginwatcher.model.release import RELEASES, unconsulted


async def test_a_release_that_differs_begins_its_own_run_while_the_first_goes_on():
    shared, both_run = SharedRuns(), asyncio.Barrier(2)

    async def run(release):
        await asyncio.sleep(0)  # the others are waiting by now
        retries = release.retries_register
        await both_run.wait()
        return unconsulted(release).version, retries

    versions = ["1.34", "1.35", "1.36", "1.37"]
    results = await asyncio.gather(*(shared.result(RELEASES[each], run) for each in versions))
    assert results == [("1.34", False)] * 2 + [("1.36", True)] * 2


async def test_a_run_from_another_start_is_not_shared():
    shared, runs = SharedRuns(), []

    async def run(_):
        runs.append(len(runs))
        return runs[-1]

    assert [await shared.result(RELEASES["1.34"], run, start) for start in "aba"] == [0, 1, 0]
