"""The parts behind a SyncKubelet, which start, restart and stop together on one event loop."""

import asyncio
import os
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

from pluginwatcher.host.sockets import knock
from pluginwatcher.model import timings
from pluginwatcher.model.events import Event
from pluginwatcher.model.podspec import PodSpec
from pluginwatcher.model.text import printable
from pluginwatcher.sandbox.pod import Pod
from pluginwatcher.sandbox.registrar import StandIn
from pluginwatcher.sandbox.sandbox import Sandbox
from pluginwatcher.testing.admission import AdmittedPods
from pluginwatcher.testing.process import PluginProcess
from pluginwatcher.testing.records import Records
from pluginwatcher.testing.resource_claims import Scheduler
from pluginwatcher.testing.volumes import MountedVolumes
from pluginwatcher.testing.wait_report import describe_node

T = TypeVar("T")


@dataclass(frozen=True)
class DeadEnd:
    """Why a wait cannot succeed any more."""

    reason: str


class FixtureNode:
    """The sandbox of a test and what runs in it. Use it only on the sandbox's event loop."""

    def __init__(self, sandbox: Sandbox, errors: list[BaseException]) -> None:
        """The sandbox has been entered. A failed handler adds to `errors`, and that ends a wait."""
        self.sandbox, self._errors = sandbox, errors
        self.records = Records(sandbox.kubelet)
        self.scheduler = Scheduler(sandbox)
        self.volumes = MountedVolumes(sandbox)
        self.pods = AdmittedPods(sandbox, self.volumes)
        self.processes: list[PluginProcess] = []
        grace = timings.STAND_IN_GRACE_IN_FIXTURES
        self.stand_in = StandIn(sandbox, self._driver_sockets, grace=grace, in_pod=False)
        sandbox.kubelet.subscribe(self._on_event)

    @property
    def applied_pods(self) -> list[Pod]:
        return [pod for pod in self.sandbox.pods if not pod.spec.is_bare_command]

    async def start_process(self, spec: PodSpec) -> PluginProcess:
        pod = await self.sandbox.run(spec, restarts=False)
        self.processes.append(process := PluginProcess(pod.processes[0]))
        return process

    async def restart(self) -> None:
        await self.sandbox.stop_kubelet()
        self.records.restart()
        self.volumes.kubelet_restarts()
        await self.sandbox.start_kubelet()

    async def stop(self) -> None:
        try:
            await self.stand_in.stop()
        finally:
            await self.sandbox.__aexit__()

    async def wait(
        self, find: Callable[[], T | None], timeout: float, name: str, is_for_loss: bool
    ) -> T | DeadEnd | None:
        """What `find` returns, or None after the timeout.

        It ends early if a process has failed, and nothing is left that could be the plugin of
        this name. A wait that `is_for_loss` of a registered plugin needs none to be running.
        """
        loop = asyncio.get_running_loop()
        give_up = loop.time() + timeout

        def is_over() -> bool:
            return bool(self._errors) or find() is not None

        while loop.time() < give_up:
            await self.sandbox.until(
                lambda: is_over() or self._why_nothing_runs(), give_up - loop.time()
            )
            # The manager may not yet have acted on the last thing that the process did.
            settle = min(timings.FIXTURE_EXIT_SETTLE, give_up - loop.time())
            if await self.sandbox.until(is_over, settle):
                break
            if is_for_loss and self.records.has_ever_registered(name):
                break
            if (why := self._why_nothing_runs()) and not self._may_be_served(name):
                return DeadEnd(why)
        await self.sandbox.until(is_over, give_up - loop.time())
        return find()

    async def describe(self) -> str:
        return describe_node(self.sandbox, self.stand_in, self.processes, self.applied_pods)

    def _why_nothing_runs(self) -> str | None:
        """How a process or a pod has failed for good, if the test has no other that still runs."""
        reasons = []
        for pod in (each for each in self.applied_pods if each.is_running):
            if not (refused := [event for event in pod.events if event.reason == "Failed"]):
                return None
            reasons.append(f"{printable(refused[0].container)} cannot start: {refused[0].message}")
        for process in self.processes:
            if process.returncode is None:
                return None
            if process.has_ended_unexpectedly:
                words = " | ".join(process.last_words())
                said = f"after printing: {words}" if words else "and printed nothing"
                program = printable(os.path.basename(process.args[0]))
                reasons.append(f"{program} exited with status {process.returncode}, {said}")
        return "; ".join(reasons[-3:]) or None

    def _may_be_served(self, name: str) -> bool:
        """Whether a fake, or a server inside the test's own process, may yet be this plugin."""
        layout, instances = self.sandbox.layout, self.sandbox.kubelet.instances
        if self.records.is_fake_expected(name):
            return True
        if any(each.name == name and each.awaits_verdict for each in instances):
            return True
        others = [each.plugin for each in instances if each.plugin and each.name != name]
        of_others = {layout.locate(path) for p in others for path in (p.socket, p.endpoint)}
        paths = {layout.locate(path) for path in self.sandbox.sockets()} - of_others
        return any(knock(path).reach == "listening" for path in paths)

    def _driver_sockets(self) -> list[str]:
        """Where to look for a CSI driver. A manifest's pod should bring its own registrar."""
        return [] if self.applied_pods else [str(self.sandbox.layout.csi_socket)]

    def _on_event(self, event: Event) -> None:
        if event.finding and event.finding.rule == "handler-failed":
            self._errors.append(AssertionError(event.finding.message))
