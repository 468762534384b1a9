"""A pod loses time only while one of its threads waits for a CPU."""

import asyncio
import os

import pytest

from pluginwatcher.sandbox.stalls import Stall, lost_since
from tests.sandbox.pods import eventually, isolated, sh


@pytest.mark.parametrize(("time", "lost"), [(0, 5), (3, 3), (4, 2), (9, 0)])
def test_a_stall_counts_for_its_part_after_a_time(time, lost):
    assert lost_since([Stall(1, 4, 3), Stall(5, 9, 2)], time) == lost


@pytest.mark.skipif(not os.path.exists("/proc/self/schedstat"), reason="the kernel counts no waits")
async def test_pods_that_share_one_cpu_lose_time(node):
    spins = sh(f"taskset -c {min(os.sched_getaffinity(0))} sh -c 'while :; do :; done' & wait")
    await node.start(isolated(spins))
    pod = await node.start(isolated(spins))
    since = asyncio.get_running_loop().time()
    await eventually(pod, lambda: lost_since(pod.stalls.so_far(), since) > 0.2)
