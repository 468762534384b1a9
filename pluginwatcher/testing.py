"""A kubelet for synchronous tests, with or without pytest. docs/fixtures.md is the guide."""

import asyncio
import os
from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress
from typing import Any, Self, TypeVar

from fakeplugin import FakePlugin
from pluginwatcher.conformance.entry import make_plan, run_check
from pluginwatcher.conformance.result import Report
from pluginwatcher.contract import Deadlines, Handler
from pluginwatcher.events import Event
from pluginwatcher.harness.allocation import Allocation, AllocationError, Allocator
from pluginwatcher.harness.background import Background
from pluginwatcher.harness.process import Command, PluginProcess
from pluginwatcher.harness.records import Devices, Records, Registration
from pluginwatcher.harness.registrar import StandIn
from pluginwatcher.kubelet import Kubelet
from pluginwatcher.layout import private_root
from pluginwatcher.runtime import cancel
from pluginwatcher.sockets import knock, sockets_under
from pluginwatcher.text import printable

__all__ = [
    "Allocation",
    "AllocationError",
    "Devices",
    "PluginProcess",
    "Registration",
    "Report",
    "SyncKubelet",
    "WaitTimeout",
    "check_plugin",
]

T = TypeVar("T")
TIMEOUT = 10


class WaitTimeout(AssertionError):
    """What a test waited for did not happen. The message says what did."""


def check_plugin(command: Command | None = None, **options: Any) -> Report:
    """Run `pluginwatcher check`. The options are its flags; see make_plan."""
    plan = make_plan(command, **options)
    background = Background()
    try:
        return background.run(run_check(plan))
    finally:
        background.close()


class SyncKubelet:
    """A Kubelet on a background thread, in a private root, for the length of a `with`."""

    def __init__(
        self,
        *,
        node_name: str = "node-1",
        node_labels: Mapping[str, str] | None = None,
        deadlines: Deadlines | Mapping[str, float] | None = None,
        handlers: Mapping[str, Handler | None] | None = None,
        registrar: bool = True,
    ) -> None:
        """With `registrar`, node-driver-registrar is played for a driver at csi_socket."""
        limits = Deadlines(**deadlines) if isinstance(deadlines, Mapping) else deadlines
        self._make: Callable[[str], Kubelet] = lambda root: Kubelet(
            root, handlers, node_name=node_name, node_labels=node_labels, deadlines=limits
        )
        self._has_registrar = registrar
        self._events: list[Event] = []
        self._processes: list[PluginProcess] = []
        self._news = asyncio.Event()

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            self._kubelet: Kubelet = self._make(stack.enter_context(private_root()))
            self.root_dir = self._kubelet.root_dir
            self.registry_dir = self._kubelet.registry_dir
            self.device_plugin_dir = self._kubelet.device_plugin_dir
            self.csi_socket = self._kubelet.layout.csi_socket
            self._records = Records(self._kubelet)
            self._allocator = Allocator(self._kubelet)
            self._stand_in = StandIn(
                self._kubelet, lambda: [str(self.csi_socket)], grace=0.3, is_alone=False
            )
            self._kubelet.subscribe(self._on_event)
            self._background = Background()
            stack.callback(self._background.close)
            self._background.run(self._start())
            stack.callback(lambda: self._background.run(self._stop()))
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()
        self.raise_errors()

    @property
    def events(self) -> list[Event]:
        """Everything that has happened, across restarts."""
        return list(self._events)

    def start_fake(self, kind: str, **settings: Any) -> FakePlugin:
        """Start a fake plugin here. It is stopped with the kubelet."""
        fake = FakePlugin(kind, self.root_dir, **settings)
        self._ask(lambda: self._records.expect_newcomer(fake.name))
        return self._stack.enter_context(fake)

    def start_process(
        self,
        command: Command,
        *,
        env: Mapping[str, str] | None = None,
        cwd: str | os.PathLike[str] | None = None,
    ) -> PluginProcess:
        """Start a command, with `check`'s placeholders. It is stopped with the kubelet."""
        self._ask(lambda: self._records.expect_newcomer(None))
        process = PluginProcess(command, self._kubelet.layout, env, cwd)
        self._stack.callback(process.stop, 2)
        self._processes.append(process)
        return process

    def wait_registered(self, name: str, timeout: float = TIMEOUT) -> Registration:
        __tracebackhide__ = True
        return self._wait(
            lambda: self._records.registered(name), f"{name} was not registered", timeout
        )

    def wait_rejected(self, name: str, timeout: float = TIMEOUT) -> Registration:
        __tracebackhide__ = True
        return self._wait(lambda: self._records.rejected(name), f"{name} was not rejected", timeout)

    def wait_deregistered(self, name: str, timeout: float = TIMEOUT) -> Registration:
        """Wait until the name's last instance has left."""
        __tracebackhide__ = True
        return self._wait(
            lambda: self._records.deregistered(name), f"{name} was not deregistered", timeout
        )

    def wait_devices(
        self,
        name: str,
        allocatable: int | None = None,
        *,
        capacity: int | None = None,
        timeout: float = TIMEOUT,
    ) -> Devices:
        """Wait for a device list with these counts, or for any."""
        __tracebackhide__ = True

        def matching() -> Devices | None:
            found = self._records.devices(name, is_loss_expected=0 in (allocatable, capacity))
            fits = (
                found
                and allocatable in (None, found.allocatable)
                and capacity in (None, found.capacity)
            )
            return found if fits else None

        counts = {"allocatable": allocatable, "capacity": capacity}
        wanted = " and ".join(f"{key} {n}" for key, n in counts.items() if n is not None)
        return self._wait(matching, f"{name} did not report {wanted or 'its devices'}", timeout)

    def allocate(self, resource: str, count: int = 1, *, timeout: float = TIMEOUT) -> Allocation:
        """Give a container devices, which stay in use until release()."""
        __tracebackhide__ = True
        self.wait_devices(resource, timeout=timeout)
        try:
            return self._background.run(self._allocator.allocate(resource, count))
        except AllocationError as error:
            raise error.with_traceback(None) from None

    def release(self, allocation: Allocation) -> None:
        self._ask(lambda: self._allocator.release(allocation))

    def restart(self) -> None:
        """Restart as a kubelet does: streams end, and the sockets in device-plugins are deleted."""
        self._background.run(self._restart())

    def node(self) -> dict[str, Any]:
        return self._ask(self._kubelet.node)

    def csinode(self) -> dict[str, Any]:
        return self._ask(self._kubelet.csinode)

    def raise_errors(self) -> None:
        """Raise the first error of the background thread or of a handler, and forget them all."""
        __tracebackhide__ = True
        errors, self._background.errors = self._background.errors, []
        if errors:
            raise errors[0]

    def timeline(self) -> str:
        events = self.events
        lines = [f"{event.time - events[0].time:8.3f} s  {event}" for event in events[-200:]]
        return "\n".join([*lines, *self._outputs()])

    def _outputs(self) -> list[str]:
        lines = []
        for process in self._processes:
            state = "running" if process.returncode is None else f"exited with {process.returncode}"
            lines.append(f"output of {printable(process.args[0])} ({state}):")
            lines += [f"    {line}" for line in process.last_lines()]
        return lines

    def _on_event(self, event: Event) -> None:
        self._events.append(event)
        if event.finding and event.finding.rule == "handler-failed":
            self._background.errors.append(AssertionError(event.finding.message))
        self._news.set()

    async def _start(self) -> None:
        await self._kubelet.__aenter__()
        self._registrar = asyncio.create_task(self._stand_in.run()) if self._has_registrar else None

    async def _restart(self) -> None:
        await self._kubelet.__aexit__()
        self._records.restart()
        await self._kubelet.__aenter__()

    async def _stop(self) -> None:
        await cancel(self._registrar)
        await self._kubelet.__aexit__()
        if self._registrar and not self._registrar.cancelled():
            self._registrar.result()

    def _ask(self, question: Callable[[], T]) -> T:
        async def ask() -> T:
            return question()

        return self._background.run(ask())

    def _wait(self, find: Callable[[], T | None], failure: str, timeout: float) -> T:
        __tracebackhide__ = True

        async def wait() -> T | None:
            with suppress(TimeoutError):
                async with asyncio.timeout(timeout):
                    while (found := find()) is None and not self._background.errors:
                        self._news.clear()
                        await self._news.wait()
                    return found
            return None

        found = self._background.run(wait())
        self.raise_errors()
        if found is None:
            raise WaitTimeout(
                f"{printable(failure)} within {timeout:g} s.\n{self._ask(self._account)}"
            )
        return found

    def _account(self) -> str:
        """What happened instead."""
        causes = [event.finding for event in self._events if event.finding]
        causes += filter(None, [self._stand_in.problem])
        lines = [f"{cause.subject}: {cause}" for cause in list(dict.fromkeys(causes))[-5:]]
        states = {
            s.socket: f"{s.state} {s.plugin.name if s.plugin else ''}"
            for s in self._kubelet.roster.values()
        }
        ours = str(self._kubelet.layout.kubelet_socket)
        sockets = [path for path in sockets_under(self.root_dir) if path != ours]
        lines.append("Sockets:" if sockets else f"No plugin has a socket under {self.root_dir}.")
        lines += [
            f"    {path}: {knock(path).reach}, {states.get(path, 'not watched')}"
            for path in sockets
        ]
        counts = self._kubelet.state.resources.items()
        lines += [
            f"{name}: capacity {r.capacity}, allocatable {r.allocatable}" for name, r in counts
        ]
        return "\n".join([*map(printable, lines), *self._outputs()])
