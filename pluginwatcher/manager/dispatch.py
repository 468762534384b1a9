"""Calls handlers, and keeps the promises of the Handler protocol for both registration routes."""

import asyncio
import inspect
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Mapping
from contextlib import asynccontextmanager
from typing import Protocol
from weakref import WeakValueDictionary

from pluginwatcher.host.tasks import uninterrupted
from pluginwatcher.manager.context import ManagerContext, finding_about
from pluginwatcher.model import timings
from pluginwatcher.model.errors import Refusal, Shortage
from pluginwatcher.model.events import Step
from pluginwatcher.model.instance import Instance
from pluginwatcher.model.plugin import DRA, Handler
from pluginwatcher.model.rules import RULES
from pluginwatcher.model.text import quote, quote_all
from pluginwatcher.model.validation import check_size

Verb = Callable[[Instance], Awaitable[None] | None]


class InstanceHandler(Protocol):
    """A Handler that is given the whole instance.

    Where the release never retries, deregister also follows a register that failed.
    """

    def validate(self, instance: Instance, /) -> Awaitable[None] | None: ...

    def register(self, instance: Instance, /) -> Awaitable[None] | None: ...

    def deregister(self, instance: Instance, /) -> Awaitable[None] | None: ...


class CustomHandler:
    """Shows a user's handler only the plugin, and never deregisters what it refused."""

    def __init__(self, handler: Handler) -> None:
        self._handler = handler

    def validate(self, instance: Instance) -> Awaitable[None] | None:
        return self._handler.validate(instance.info)

    def register(self, instance: Instance) -> Awaitable[None] | None:
        return self._handler.register(instance.info)

    def deregister(self, instance: Instance) -> Awaitable[None] | None:
        return self._handler.deregister(instance.info)


class RegistrationFailed(Exception):
    """A registration ended at this step."""

    def __init__(self, step: Step, refusal: Refusal) -> None:
        super().__init__(str(refusal))
        self.step = step
        self.refusal = refusal

    @property
    def is_shortage(self) -> bool:
        return isinstance(self.refusal, Shortage)

    @property
    def is_rejection(self) -> bool:
        """Whether the plugin is to be told no. That kills a registrar, so no Shortage counts."""
        return self.step in ("validate", "register") and not self.is_shortage


class Dispatcher:
    def __init__(
        self, context: ManagerContext, handlers: Mapping[str, InstanceHandler], guard: Verb
    ) -> None:
        """The guard is called before any handler, and may refuse as validate does."""
        self._context = context
        self._handlers = handlers
        self._guard = guard
        self._deregistering: set[asyncio.Task[None]] = set()
        self._locks: WeakValueDictionary[tuple[str, str], asyncio.Lock] = WeakValueDictionary()

    @asynccontextmanager
    async def registration(self, instance: Instance) -> AsyncIterator[None]:
        """Keep a plugin registered with its handler while inside; or raise Stopped."""
        await _invoke("validate", self._admit, instance)
        handler, needs_deregister = self._handlers[instance.info.type], False
        try:
            async with self._lock(instance):
                await _invoke("validate", handler.validate, instance)
                needs_deregister = True  # from here, since a cancelled register may be half done
                try:
                    await _invoke("register", handler.register, instance)
                except RegistrationFailed:
                    needs_deregister = False
                    raise
            yield
        finally:
            if needs_deregister:
                await self._deregister(instance)

    async def deregister_refused(self, instance: Instance) -> None:
        """As a kubelet that never retries does when the socket of a failed register goes."""
        if not isinstance(self._handlers[instance.info.type], CustomHandler):
            await self._deregister(instance)

    async def finish(self) -> None:
        """Wait for the deregistrations that were left to finish by themselves."""
        await uninterrupted(_wait(self._deregistering, None))

    def _lock(self, instance: Instance) -> asyncio.Lock:
        return self._locks.setdefault((instance.info.type, instance.info.name), asyncio.Lock())

    def _admit(self, instance: Instance) -> Awaitable[None] | None:
        plugin, release = instance.info, self._context.release
        if plugin.type not in self._handlers:
            message = f"the type {quote(plugin.type)} is not one of {quote_all(self._handlers)}"
            raise Refusal(message, rule="unknown-plugin-type")
        is_built_in = not isinstance(self._handlers[plugin.type], CustomHandler)
        if plugin.type == DRA and is_built_in and not release.has_dra:
            raise Refusal("the gate DynamicResourceAllocation is off", rule="dra-gate-off")
        if release.limits_plugins:
            check_size([plugin.name, plugin.endpoint], plugin.versions)
        return self._guard(instance)

    async def _deregister(self, instance: Instance) -> None:
        lock = self._lock(instance)

        async def with_deadline(instance: Instance) -> None:
            async with asyncio.timeout(timings.DEREGISTER):
                await _finish(self._handlers[instance.info.type].deregister(instance))

        async def with_lock() -> None:
            async with lock:
                try:
                    await _invoke("register", with_deadline, instance)
                except RegistrationFailed as failure:
                    self._context.report(
                        instance, "problem", finding_about(failure.refusal, instance)
                    )

        task = asyncio.create_task(with_lock())
        self._deregistering.add(task)
        task.add_done_callback(self._deregistering.discard)
        # Behind another instance's hung register, it keeps its place in the name's queue, but
        # must not hold up whatever comes to this socket's path next.
        await uninterrupted(_wait([task], timings.QUEUED_DEREGISTER if lock.locked() else None))


async def _wait(tasks: Iterable[asyncio.Task[None]], seconds: float | None) -> None:
    if waiting := set(tasks):
        await asyncio.wait(waiting, timeout=seconds)


async def _finish(result: Awaitable[None] | None) -> None:
    """A handler's method may be plain or async."""
    if inspect.isawaitable(result):
        await result


async def _invoke(step: Step, verb: Verb, instance: Instance) -> None:
    try:
        await _finish(verb(instance))
    except Refusal as refusal:
        raise RegistrationFailed(
            step, refusal if refusal.rule in RULES else Refusal(str(refusal))
        ) from None
    except Exception as error:  # a user's handler must not take the other plugins down
        failure = Refusal(f"the handler raised {error!r}", rule="handler-failed")
        raise RegistrationFailed(step, failure) from None
