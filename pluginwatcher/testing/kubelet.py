"""The methods of the `kubelet` fixture. Each hands its work to an event loop on another thread."""

import os
from collections.abc import Coroutine, Iterable, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Self, TypeVar

from fakeplugin import FakePlugin
from pluginwatcher.manifest.pod_requests import pod_request
from pluginwatcher.model import timings
from pluginwatcher.model.allocation import Allocation
from pluginwatcher.model.errors import SetupError
from pluginwatcher.model.events import Event
from pluginwatcher.model.plugin import Handler
from pluginwatcher.model.redaction import redacting
from pluginwatcher.model.release import DEFAULT
from pluginwatcher.model.text import plural
from pluginwatcher.model.timings import WAIT, Deadlines
from pluginwatcher.model.versions import parse_release, with_dra, with_gates, with_runtime_config
from pluginwatcher.runtime.command import Command
from pluginwatcher.runtime.node_files import NodeFiles
from pluginwatcher.sandbox.bare_pod import bare_pod
from pluginwatcher.sandbox.manifest_pod.local_program import File, Program
from pluginwatcher.sandbox.sandbox import Sandbox
from pluginwatcher.testing.admission import AllocationError, failing
from pluginwatcher.testing.apply import AppliedPod, Manifest, pod_for, read
from pluginwatcher.testing.background import Background
from pluginwatcher.testing.fakes import Fakes
from pluginwatcher.testing.node import FixtureNode
from pluginwatcher.testing.process import PluginProcess
from pluginwatcher.testing.records import Devices, Registration
from pluginwatcher.testing.resource_claims import Claim
from pluginwatcher.testing.volumes import Objects, Volume
from pluginwatcher.testing.wait_report import timeline
from pluginwatcher.testing.waiting import Waiter

T = TypeVar("T")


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
        kubelet_version: str | None = None,
        feature_gates: Mapping[str, bool] | None = None,
        runtime_config: str | Iterable[str] = (),
        node_files: str | os.PathLike[str] | None = None,
    ) -> None:
        """With `registrar`, a stand-in for node-driver-registrar registers a driver at csi_socket.

        The kubelet always behaves as a real release, so that no test passes thanks to a retry
        that kubelets lack.
        """
        version = DEFAULT.version if kubelet_version is None else kubelet_version
        # As in `check`, a DRA driver meets a kubelet that has been set up for one.
        release = with_gates(with_dra(parse_release(version)), feature_gates or {})
        release = with_runtime_config(release, runtime_config)
        self.kubelet_version = release.version
        self._settings: dict[str, Any] = {
            "handlers": handlers,
            "node_name": node_name,
            "node_labels": node_labels,
            "deadlines": Deadlines(**deadlines) if isinstance(deadlines, Mapping) else deadlines,
            "kubelet_version": release,
            "node_files": NodeFiles.read(node_files),
        }
        self._has_registrar = registrar

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            stack.enter_context(redacting())
            self._background = Background()
            stack.callback(self._background.close)
            self._node = node = self._background.run(self._start())
            stack.callback(lambda: self._background.run(node.stop()))
            self._stack = stack.pop_all()
        self._sandbox, self._records, self._scheduler = node.sandbox, node.records, node.scheduler
        self._kubelet = node.sandbox.kubelet
        self._fakes = Fakes(node.sandbox, self._background)
        self._wait = Waiter(node, self._background).wait
        layout = self._sandbox.layout
        self.root_dir, self.registry_dir = layout.root, layout.registry
        self.device_plugin_dir, self.csi_socket = layout.device_plugins, layout.csi_socket
        return self

    def __exit__(self, *_: object) -> None:
        with self._stack:  # a driver must still run when its volumes are unmounted
            self._background.run(self._node.volumes.close())
        self.raise_errors()

    @property
    def events(self) -> list[Event]:
        """Everything that has happened, across restarts."""
        return list(self._sandbox.events)

    @property
    def kubeconfig(self) -> Path:
        """A kubeconfig for the embedded API server, which starts when it is first needed."""
        return self._background.run(self._sandbox.kubeconfig())

    @property
    def cdi_dir(self) -> Path:
        """Where CDI specs are read: {cdi}, or after `apply` the pod's /var/run/cdi."""
        return self._sandbox.cdi_dir

    def start_fake(self, kind: str, **settings: Any) -> FakePlugin:
        """Start a fake plugin here. It is stopped with the kubelet."""
        fake = self._fakes.make(kind, settings)
        self._background.call(lambda: self._records.note_start(fake.name))
        return self._stack.enter_context(fake)

    def start_process(
        self,
        command: Command,
        *,
        env: Mapping[str, str] | None = None,
        cwd: str | os.PathLike[str] | None = None,
    ) -> PluginProcess:
        """Start a command, with `check`'s placeholders. It is stopped with the kubelet."""
        self._background.call(lambda: self._records.note_start(None))
        spec = bare_pod(
            command,
            self._sandbox.layout,
            env=env,
            working_dir="" if cwd is None else os.fspath(cwd),
            node_name=self._kubelet.state.name,
        )
        process = self._background.run(self._node.start_process(spec))
        self._stack.callback(process.stop, timings.FIXTURE_FAREWELL)
        return process

    def apply(
        self,
        manifest: Manifest,
        *,
        exec: Mapping[str, Program] | None = None,
        images: Mapping[str, File] | None = None,
        without: Iterable[str] = (),
        workload: str | None = None,
    ) -> AppliedPod:
        """Run a manifest's plugin pod, as `check -f` does. It is killed with the kubelet."""
        __tracebackhide__ = True
        sandbox = self._sandbox
        try:
            manifests = read(manifest)
            spec, root = pod_for(manifests, sandbox, workload, exec or {}, images or {}, without)
            self._node.volumes.applied.append(manifests)
            self._background.call(lambda: sandbox.isolate("containers", root))
            self._background.call(lambda: self._records.note_start(None))
            return AppliedPod(self._background.run(sandbox.run(spec)), self._background)
        except SetupError as error:  # pytest would print our frames' arguments, with the Secrets
            raise error.with_traceback(None) from None

    def wait_registered(self, name: str, timeout: float = WAIT) -> Registration:
        __tracebackhide__ = True
        return self._wait(
            lambda: self._records.registered(name), f"{name} was not registered", timeout, name
        )

    def wait_rejected(self, name: str, timeout: float = WAIT) -> Registration:
        __tracebackhide__ = True
        return self._wait(
            lambda: self._records.rejected(name), f"{name} was not rejected", timeout, name
        )

    def wait_deregistered(self, name: str, timeout: float = WAIT) -> Registration:
        """Wait until the name's last instance has left."""
        __tracebackhide__ = True
        return self._wait(
            lambda: self._records.deregistered(name),
            f"{name} was not deregistered",
            timeout,
            name,
            is_for_loss=True,
        )

    def wait_devices(
        self,
        name: str,
        allocatable: int | None = None,
        *,
        capacity: int | None = None,
        timeout: float = WAIT,
    ) -> Devices:
        """Wait for a device list with these counts, or for any."""
        __tracebackhide__ = True
        counts = {"allocatable": allocatable, "capacity": capacity}
        wanted = " and ".join(f"{key} {n}" for key, n in counts.items() if n is not None)
        failure = f"{name} did not report {wanted or 'its devices'}"
        return self._wait(
            lambda: self._records.devices(name, allocatable, capacity),
            failure,
            timeout,
            name,
            is_for_loss=0 in (allocatable, capacity),
        )

    def allocate(self, resource: str, count: int = 1, *, timeout: float = WAIT) -> Allocation:
        """Give a container devices, which stay in use until release()."""
        __tracebackhide__ = True
        self.wait_devices(resource, timeout=timeout)
        return self._for_pod(self._node.pods.allocate(resource, count))

    def release(self, allocation: Allocation) -> None:
        self._background.call(lambda: self._node.pods.release(allocation))

    def mount(
        self, volume: Mapping[str, Any], *, objects: Objects = (), timeout: float = WAIT
    ) -> Volume:
        """Take a PersistentVolume, a StorageClass's new volume or an inline one to a new pod.

        `objects` are the CSIDriver and Secrets that it needs, besides those of `apply`.
        """
        __tracebackhide__ = True
        source = self._node.volumes.source_of(volume, objects)
        self._wait_for_driver(source.volume.driver, timeout)
        return self._for_pod(self._node.pods.mount(source))

    def unmount(self, volume: Volume) -> None:
        """End its pod. A volume that is not mounted is left alone."""
        __tracebackhide__ = True
        self._for_pod(self._node.pods.unmount(volume))

    def local_path(self, node_path: str | os.PathLike[str]) -> Path:
        """Where the test can reach a path of the node, with what drivers have mounted there."""
        return self._node.volumes.local_path(os.fspath(node_path))

    def admit(
        self, pod: Mapping[str, Any], *, objects: Objects = (), timeout: float = WAIT
    ) -> dict[str, Allocation]:
        """Give a Pod its devices and CSI volumes until evict(). Return what each container gets.

        `objects` are as for mount(), with the pod's claims and what they are bound to.
        """
        __tracebackhide__ = True
        request = pod_request(pod)
        with failing(f"the pod {request.name} is not scheduled: "):
            volumes = self._node.volumes.sources_of(pod, objects)
        for source in volumes.values():
            self._wait_for_driver(source.volume.driver, timeout)
        for resource in dict.fromkeys(name for each in request.containers for name in each.limits):
            self.wait_devices(resource, timeout=timeout)
        for claim in self._scheduler.claims_of(request):
            self._wait_for_driver(claim.driver, timeout)
        return self._for_pod(self._node.pods.admit(request, pod, volumes))

    def evict(self, pod: Mapping[str, Any]) -> None:
        """End a pod, and free its devices and volumes. A pod that is not here is left alone."""
        __tracebackhide__ = True
        self._for_pod(self._node.pods.evict(request := pod_request(pod)))
        self._background.call(lambda: self._scheduler.give_back(request))

    def wait_slices(
        self, driver: str, devices: int | None = None, *, timeout: float = WAIT
    ) -> list[dict[str, Any]]:
        """Wait until a DRA driver's slices offer this node so many devices, or any."""
        __tracebackhide__ = True
        self._fakes.connect_to_api()
        wanted = "its ResourceSlices" if devices is None else plural(devices, "device")
        return self._wait(
            lambda: self._scheduler.slices(driver, devices),
            f"{driver} did not publish {wanted}",
            timeout,
            driver,
            is_for_loss=devices == 0,
            explain=lambda: self._background.run(self._scheduler.describe_slices(driver)),
        )

    def claim(
        self,
        driver: str,
        count: int = 1,
        *,
        devices: Sequence[str] | None = None,
        device_class: str | None = None,
        parameters: Mapping[str, Any] | None = None,
        namespace: str = "default",
        timeout: float = WAIT,
    ) -> Claim:
        """Allocate the first free devices, or those named. `parameters` is the opaque config.

        The class is one of an applied manifest: by default, the first that selects the devices.
        """
        __tracebackhide__ = True
        self.wait_slices(driver, timeout=timeout)
        names = [devices] if isinstance(devices, str) else devices
        wanted = driver, count, names, device_class
        return self._for_pod(self._scheduler.claim(*wanted, parameters, namespace))

    def prepare(self, claim: Claim, *, timeout: float = WAIT) -> Allocation:
        """Call the driver, each time, and return what its CDI specs give a container."""
        __tracebackhide__ = True
        self._wait_for_driver(claim.driver, timeout)
        return self._for_pod(self._scheduler.prepare(claim))

    def unprepare(self, claim: Claim, *, timeout: float = WAIT) -> None:
        """Call the driver, each time. The claim's devices are then free for another."""
        __tracebackhide__ = True
        self._wait_for_driver(claim.driver, timeout)
        self._for_pod(self._scheduler.unprepare(claim))

    def restart(self) -> None:
        """Restart as a kubelet does: streams end, and the sockets in device-plugins are deleted."""
        self._background.run(self._node.restart())

    def node(self) -> dict[str, Any]:
        return self._background.call(self._kubelet.node)

    def csinode(self) -> dict[str, Any]:
        return self._background.call(self._kubelet.csinode)

    def raise_errors(self) -> None:
        """Raise the first error of the background thread or of a handler, and forget them all."""
        __tracebackhide__ = True
        self._background.raise_errors()

    def timeline(self) -> str:
        return timeline(self._node)

    def _wait_for_driver(self, driver: str, timeout: float) -> None:
        __tracebackhide__ = True
        self._fakes.connect_to_api()
        # A fake that has just started must get the call, and not an older one that still runs.
        leeway = min(timeout, timings.LEEWAY)
        self._background.run(
            self._sandbox.until(lambda: self._records.has_identified_newest_fake(driver), leeway)
        )
        self.wait_registered(driver, timeout)

    def _for_pod(self, work: Coroutine[Any, Any, T]) -> T:
        """Run the work, and leave our own frames out of an AllocationError's traceback."""
        __tracebackhide__ = True
        try:
            return self._background.run(work)
        except AllocationError as error:
            raise error.with_traceback(None) from None

    async def _start(self) -> FixtureNode:
        node = FixtureNode(await Sandbox(**self._settings).__aenter__(), self._background.errors)
        if self._has_registrar:
            node.stand_in.start()
        return node
