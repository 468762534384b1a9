"""For async tests: waits on a Kubelet's events, and a base for handlers."""

import asyncio
from contextlib import aclosing


class OneMethodHandler:
    """Every call of the Handler protocol goes to `on_call(verb, plugin)`."""

    async def validate(self, plugin):
        await self.on_call("validate", plugin)

    async def register(self, plugin):
        await self.on_call("register", plugin)

    async def deregister(self, plugin):
        await self.on_call("deregister", plugin)


async def next_event(kubelet, kind, count=1, rule=None):
    """The count-th event of this kind since the Kubelet started."""
    async with asyncio.timeout(30), aclosing(kubelet.events()) as events:
        async for event in events:
            count -= event.kind == kind and (rule is None or event.finding.rule == rule)
            if count == 0:
                return event
    raise AssertionError("the Kubelet stopped")


async def state_of(kubelet, view, expected, timeout=30):
    try:
        async with asyncio.timeout(timeout), aclosing(kubelet.events()) as events:
            while view(kubelet) != expected:
                await anext(events)
    except TimeoutError:
        raise AssertionError(f"{view(kubelet)} != {expected}; {kubelet.plugins()}") from None


def registered_names(kubelet):
    return sorted(
        status.plugin.name for status in kubelet.plugins() if status.state == "registered"
    )


def states(kubelet):
    return [(status.state, status.reachable) for status in kubelet.plugins()]
