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

    If the release never retries a failed register, deregister is called after that too.
    """

    def validate(self, instance: Instance, /) -> Awaitable[None] | None: ...

    def register(self, instance: Instance, /) -> Awaitable[None] | None: ...

    def deregister(self, instance: Instance, /) -> Awaitable[None] | None: ...


class CustomHandler:
    """Adapts a library user's Handler, which is given the Plugin and not our Instance."""

    def __init__(self, handler: Handler) -> None:
        self._handler = handler

    def validate(self, instance: Instance) -> Awaitable[None] | None:
        return self._handler.validate(instance.info)

    def register(self, instance: Instance) -> Awaitable[None] | None:
        return self._handler.register(instance.info)

    def deregister(self, instance: Instance) -> Awaitable[None] | None:
        return self._handler.deregister(instance.info)


class RegistrationFailed(Exception):
    """A registration failed at this step, for this reason."""

    def __init__(self, step: Step, refusal: Refusal) -> None:
        super().__init__(str(refusal))
        self.step = step
        self.refusal = refusal

    @property
    def is_shortage(self) -> bool:
        return isinstance(self.refusal, Shortage)

    @property
    def is_rejection(self) -> bool:
        """Whether the plugin is to be notified that it was refused.

        That makes node-driver-registrar exit, so it is never done when we merely lack a resource.
        """
        return self.step in ("validate", "register") and not self.is_shortage


class Dispatcher:
    def __init__(
        self, context: ManagerContext, handlers: Mapping[str, InstanceHandler], guard: Verb
    ) -> None:
        """The guard is called before any handler, and may refuse as validate does.

        To refuse as another step does, it raises RegistrationFailed.
        """
        self._context = context
        self._handlers = handlers
        self._guard = guard
        self._deregistering: set[asyncio.Task[None]] = set()
        self._locks: WeakValueDictionary[tuple[str, str], asyncio.Lock] = WeakValueDictionary()

    @asynccontextmanager
    async def registration(self, instance: Instance) -> AsyncIterator[None]:
        """Register a plugin on entry, and deregister it on exit. Raises RegistrationFailed."""
        await _invoke("validate", self._admit, instance)
        handler, needs_deregister = self._handlers[instance.info.type], False
        try:
            async with self._lock(instance):
                await _invoke("validate", handler.validate, instance)
                needs_deregister = True  # set first, as a cancelled register may be half done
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
        """Deregister a plugin whose register failed.

        A kubelet that never retries does this when the socket is removed.
        """
        if not isinstance(self._handlers[instance.info.type], CustomHandler):
            await self._deregister(instance)

    async def finish(self) -> None:
        """Wait for the deregistrations that are still running in the background."""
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
        # If another instance of this name hangs in register, the task stays queued for the lock. We
        # then stop waiting for it, so that the next socket at this path is not held up.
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
    except RegistrationFailed:
        raise
    except Refusal as refusal:
        raise RegistrationFailed(
            step, refusal if refusal.rule in RULES else Refusal(str(refusal))
        ) from None
    except Exception as error:  # a user's handler must not take the other plugins down
        failure = Refusal(f"the handler raised {error!r}", rule="handler-failed")
        raise RegistrationFailed(step, failure) from None
