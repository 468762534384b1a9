"""Kills a container that holds more memory than its limit or its pod's, as a kernel would."""

import asyncio
from collections.abc import Iterator, Sequence
from typing import NoReturn

from pluginwatcher.host import usage
from pluginwatcher.model import timings
from pluginwatcher.model.memory import amount, why_too_low
from pluginwatcher.model.podspec import Container, PodSpec
from pluginwatcher.sandbox.container import ContainerRunner


def unstartable(spec: PodSpec) -> Iterator[tuple[Container, str]]:
    """The containers whose limit is too low whatever they run, and why."""
    if why := why_too_low(spec.memory_limit):
        yield spec.containers[0], f"the memory limit of the pod {why}"
    for each in spec.containers:
        if why := why_too_low(each.memory_limit, is_stock_sidecar=each.is_stand_in):
            yield each, f"the memory limit of {each.name} {why}"


async def enforce_limits(spec: PodSpec, runners: Sequence[ContainerRunner]) -> None:
    """A stand-in is never charged, as its memory says nothing about the real sidecar's."""
    own = [each for each in runners if not each.container.is_stand_in]
    async with asyncio.TaskGroup() as tasks:
        if spec.memory_limit:
            tasks.create_task(_enforce(spec.memory_limit, own, "the pod's containers"))
        for runner in own:
            if limit := runner.container.memory_limit:
                tasks.create_task(_enforce(limit, [runner], "its processes"))


async def _enforce(limit: int, runners: Sequence[ContainerRunner], holders: str) -> NoReturn:
    was_over = False
    while True:
        await asyncio.sleep(timings.MEMORY_RECHECK if was_over else timings.MEMORY_POLL)
        pids = {each: pid for each in runners if each.process and (pid := each.process.pid_now)}
        may_be_over = sum(map(usage.resident_memory, pids.values())) > limit
        held = {each: usage.held_memory(pid) for each, pid in pids.items() if may_be_over}
        is_over = (total := sum(held.values())) > limit
        # One reading is not enough: a process that forks or ends during it can be counted twice.
        if is_over and was_over:
            largest = max(held, key=held.__getitem__)
            text = f"{holders} had come to hold {amount(total)}, and the limit is {amount(limit)}"
            largest.kill_for_memory(text + _caveat(largest.container))
        was_over = is_over and not was_over


def _caveat(container: Container) -> str:
    if container.image_root and not container.host_files:
        return ""
    return (
        "; the program of --exec may hold more than the one in its image, "
        "above all under an interpreter, so try --image"
    )
