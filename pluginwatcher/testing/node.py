"""The parts behind a SyncKubelet, which start, restart and stop together on one event loop."""

from collections.abc import Callable, Iterable
from typing import TypeVar

from pluginwatcher.model import timings
from pluginwatcher.model.events import Event
from pluginwatcher.runtime.process import PluginProcess
from pluginwatcher.sandbox.registrar import StandIn
from pluginwatcher.sandbox.sandbox import Sandbox
from pluginwatcher.testing.account import account
from pluginwatcher.testing.admission import Pods
from pluginwatcher.testing.records import Records
from pluginwatcher.testing.resource_claims import Scheduler

T = TypeVar("T")


class Node:
    """Use it only on the sandbox's event loop."""

    def __init__(self, sandbox: Sandbox, errors: list[BaseException]) -> None:
        """The sandbox has been entered. A failed handler adds to `errors`, and that ends a wait."""
        self.sandbox, self._errors = sandbox, errors
        self.records = Records(sandbox.kubelet)
        self.scheduler = Scheduler(sandbox)
        self.pods = Pods(sandbox)
        grace = timings.STAND_IN_GRACE_IN_FIXTURES
        self.stand_in = StandIn(sandbox, self._driver_sockets, grace=grace, in_pod=False)
        sandbox.kubelet.subscribe(self._on_event)

    async def restart(self) -> None:
        await self.sandbox.stop_kubelet()
        self.records.restart()
        await self.sandbox.start_kubelet()

    async def stop(self) -> None:
        try:
            await self.stand_in.stop()
        finally:
            await self.sandbox.__aexit__()

    async def wait(self, find: Callable[[], T | None], timeout: float) -> T | None:
        await self.sandbox.until(lambda: self._errors or find() is not None, timeout)
        return find()

    async def account(self, processes: Iterable[PluginProcess]) -> str:
        return account(self.sandbox, self.stand_in, processes)

    def _driver_sockets(self) -> list[str]:
        """None once a manifest's pod runs: that has a registrar of its own, or should have."""
        return [] if self.sandbox.pods else [str(self.sandbox.layout.csi_socket)]

    def _on_event(self, event: Event) -> None:
        if event.finding and event.finding.rule == "handler-failed":
            self._errors.append(AssertionError(event.finding.message))
