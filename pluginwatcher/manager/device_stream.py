"""Reads one device plugin's ListAndWatch stream, and reports mistakes in its lists."""

import asyncio
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import aclosing

from pluginwatcher.manager.context import ManagerContext, finding_about
from pluginwatcher.model import timings
from pluginwatcher.model.errors import Refusal
from pluginwatcher.model.instance import Instance
from pluginwatcher.model.node import Resource
from pluginwatcher.model.text import plural, quote_all
from pluginwatcher.rpc.connection import LIST_AND_WATCH, Connection, parse
from pluginwatcher.rpc.messages.deviceplugin import Device

MAX_DEVICES = 300_000
"""More healthy devices than this do not fit in a kubelet's 4 MiB either."""
LISTS_PER_SECOND = 20
_BYTES_THAT_COUNT_AS_A_LIST = 256 * 1024
_NONE_HEALTHY = "no-healthy-device"


async def read_lists(
    context: ManagerContext,
    instance: Instance,
    connection: Connection,
    on_list: Callable[[Resource], None],
) -> None:
    """Call `on_list` with each list. When the stream ends, even cleanly, raise Refusal."""
    loop, has_told = asyncio.get_running_loop(), False

    def report_once(problem: Refusal) -> None:
        if problem.rule not in instance.remarks:
            context.report(instance, "problem", finding_about(problem, instance))

    def judge_health(resource: Resource) -> None:
        """The remark is about the latest list, as many plugins begin with an empty one."""
        nonlocal has_told
        if resource.healthy:
            instance.remarks.pop(_NONE_HEALTHY, None)
            return
        message = f"the list has {plural(len(resource.unhealthy), 'device')} and none is healthy"
        found = finding_about(Refusal(message, rule=_NONE_HEALTHY), instance)
        instance.remarks[_NONE_HEALTHY] = found
        if not has_told:
            has_told = True
            context.report(instance, "problem", found)

    def count(size: int) -> None:
        if instance.lists.begins("", loop.time(), 1 + size // _BYTES_THAT_COUNT_AS_A_LIST):
            message = "ListAndWatch sends lists with hardly a pause, so most are passed over"
            report_once(Refusal(message, rule="plugin-floods"))

    # When many plugins appear at once, the waiting handshakes go first, and streams open in turn.
    leave_slot = await context.first_attempts.after_handshakes()
    silence = f"ListAndWatch sent no list within {timings.FIRST_DEVICE_LIST} s"
    overdue = loop.call_later(
        timings.FIRST_DEVICE_LIST, report_once, Refusal(silence, rule="device-list-late")
    )
    try:
        async with aclosing(connection.newest(LIST_AND_WATCH, count)) as lists:
            async for data in lists:
                overdue.cancel()
                leave_slot()
                started = time.process_time()
                on_list(resource := _resource(parse(LIST_AND_WATCH, data).devices, report_once))
                judge_health(resource)
                # Only the newest list that arrives during this pause is kept, so a flood costs
                # little.
                spent = time.process_time() - started
                await asyncio.sleep(max(1 / LISTS_PER_SECOND, 10 * spent))
    finally:
        overdue.cancel()
        leave_slot()
        instance.remarks.pop(_NONE_HEALTHY, None)


def _resource(devices: Sequence[Device], report_once: Callable[[Refusal], None]) -> Resource:
    if len(devices) > MAX_DEVICES:
        message = f"the list has {len(devices)} devices; the limit is {MAX_DEVICES}"
        raise Refusal(message, rule="limit-exceeded")
    pairs = [(device.ID, device.health) for device in devices]
    for problem in _list_problems(pairs):
        report_once(problem)
    return Resource(
        frozenset(id_ for id_, health in pairs if health == "Healthy"),
        frozenset(id_ for id_, health in pairs if health != "Healthy"),
        {d.ID: tuple(n.ID for n in d.topology.nodes) for d in devices if d.HasField("topology")},
    )


def _list_problems(devices: list[tuple[str, str]]) -> Iterator[Refusal]:
    """The mistakes in a list that a kubelet accepts without complaint."""
    if repeated := [id_ for id_, n in Counter(id_ for id_, _ in devices).items() if n > 1]:
        yield Refusal(f"the list repeats {quote_all(repeated)}", rule="device-id-duplicate")
    states = {health for _, health in devices}
    if unknown := sorted(states - {"Healthy", "Unhealthy"}):
        yield Refusal(f"the list has the health {quote_all(unknown)}", rule="device-health-unknown")
