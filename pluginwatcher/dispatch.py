"""Calls handlers, and keeps the promises of the Handler protocol for both registration routes."""

import asyncio
import inspect
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Mapping, Sequence
from contextlib import asynccontextmanager
from weakref import WeakValueDictionary

from pluginwatcher.contract import Handler, Plugin
from pluginwatcher.errors import Refusal
from pluginwatcher.events import Event, Step
from pluginwatcher.rules import RULES, Finding
from pluginwatcher.runtime import blame, uninterrupted
from pluginwatcher.text import quote, quote_all

DEREGISTER_DEADLINE = 30
MAX_TEXT = 4096
MAX_VERSIONS = 100


def bounded(type_: str, name: str, endpoint: str, versions: Sequence[str], socket: str) -> Plugin:
    """A plugin whose description is cut just past the limits, so that it is cheap to refuse."""
    end = MAX_TEXT + 1
    kept = tuple(version[:end] for version in versions[: MAX_VERSIONS + 1])
    return Plugin(type_[:end], name[:end], endpoint[:end], kept, socket)


def check_size(texts: Sequence[str], versions: Sequence[str]) -> None:
    if len(versions) > MAX_VERSIONS:
        raise Refusal(f"it lists more than {MAX_VERSIONS} versions", rule="limit-exceeded")
    if len(longest := max([*texts, *versions], key=len)) > MAX_TEXT:
        raise Refusal(f"{quote(longest)} is over {MAX_TEXT} characters", rule="limit-exceeded")


async def finish_call(result: Awaitable[None] | None) -> None:
    """A handler's method may be plain or async."""
    if inspect.isawaitable(result):
        await result


class Stopped(Exception):
    """A registration ended at this step."""

    def __init__(self, step: Step, finding: Finding) -> None:
        super().__init__(finding.message)
        self.step = step
        self.finding = finding

    @property
    def is_verdict(self) -> bool:
        """Whether the plugin is to be told no. Never for our own want: a "no" kills a registrar."""
        return (
            self.step in ("validate", "register") and self.finding.rule != "descriptors-exhausted"
        )


class Dispatcher:
    def __init__(self, handlers: Mapping[str, Handler], emit: Callable[[Event], None]) -> None:
        self._handlers = handlers
        self._emit = emit
        self._deregistering: set[asyncio.Task[None]] = set()
        self._locks: WeakValueDictionary[tuple[str, str], asyncio.Lock] = WeakValueDictionary()

    @asynccontextmanager
    async def registration(self, plugin: Plugin) -> AsyncIterator[None]:
        """Keep a plugin registered with its handler while inside; or raise Stopped."""
        if refused := await _invoke(lambda p: check_size([p.name, p.endpoint], p.versions), plugin):
            raise Stopped("validate", refused)
        handler = self._handlers.get(plugin.type)
        if handler is None:
            message = f"the type {quote(plugin.type)} is not one of {quote_all(self._handlers)}"
            raise Stopped("validate", blame(Refusal(message, rule="unknown-plugin-type"), plugin))
        lock = self._locks.setdefault((plugin.type, plugin.name), asyncio.Lock())
        owed = False
        try:
            async with lock:
                if refused := await _invoke(handler.validate, plugin):
                    raise Stopped("validate", refused)
                owed = True  # from here, since a cancelled register may be half done
                if refused := await _invoke(handler.register, plugin):
                    owed = False
                    raise Stopped("register", refused)
            yield
        finally:
            if owed:
                task = asyncio.create_task(self._deregister(handler, plugin, lock))
                self._deregistering.add(task)
                task.add_done_callback(self._deregistering.discard)
                # Behind another instance's hung register, it keeps its place in the name's
                # queue, but must not hold up whatever comes to this socket's path next.
                await uninterrupted(_wait([task], 1 if lock.locked() else None))

    async def finish(self) -> None:
        """Wait for the deregistrations that were left to finish by themselves."""
        await uninterrupted(_wait(self._deregistering, None))

    async def _deregister(self, handler: Handler, plugin: Plugin, lock: asyncio.Lock) -> None:
        async def in_time(plugin: Plugin) -> None:
            async with asyncio.timeout(DEREGISTER_DEADLINE):
                await finish_call(handler.deregister(plugin))

        async with lock:
            if failure := await _invoke(in_time, plugin):
                self._emit(Event("problem", plugin.socket, plugin, failure))


async def _wait(tasks: Iterable[asyncio.Task[None]], seconds: float | None) -> None:
    if waiting := set(tasks):
        await asyncio.wait(waiting, timeout=seconds)


async def _invoke(
    method: Callable[[Plugin], Awaitable[None] | None], plugin: Plugin
) -> Finding | None:
    try:
        await finish_call(method(plugin))
    except Refusal as refusal:
        return blame(refusal if refusal.rule in RULES else Refusal(str(refusal)), plugin)
    except Exception as error:  # a user's handler must not take the other plugins down
        return blame(Refusal(f"the handler raised {error!r}", rule="handler-failed"), plugin)
    return None
