"""The parts behind a SyncKubelet, which start, restart and stop together on one event loop."""

from pluginwatcher.model import timings
from pluginwatcher.model.events import Event
from pluginwatcher.model.podspec import PodSpec
from pluginwatcher.sandbox.pod import Pod
from pluginwatcher.sandbox.registrar import StandIn
from pluginwatcher.sandbox.sandbox import Sandbox
from pluginwatcher.testing.admission import AdmittedPods
from pluginwatcher.testing.process import PluginProcess
from pluginwatcher.testing.records import Records
from pluginwatcher.testing.resource_claims import Scheduler
from pluginwatcher.testing.volumes import MountedVolumes


class FixtureNode:
    """The sandbox of a test and what runs in it. Use it only on the sandbox's event loop."""

    def __init__(self, sandbox: Sandbox, errors: list[BaseException]) -> None:
        """The sandbox has been entered. A handler that fails adds to `errors`."""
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

    def _driver_sockets(self) -> list[str]:
        """Where to look for a CSI driver. A manifest's pod should bring its own registrar."""
        return [] if self.applied_pods else [str(self.sandbox.layout.csi_socket)]

    def _on_event(self, event: Event) -> None:
        if event.finding and event.finding.rule == "handler-failed":
            self._errors.append(AssertionError(event.finding.message))
