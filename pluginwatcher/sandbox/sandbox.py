"""One throwaway node: a private root, a plugin manager on it, and the pods that run there.

The manager runs in this process, and only pods enter namespaces. Nothing is left on exit.
"""

import asyncio
import itertools
from collections import deque
from collections.abc import Callable
from contextlib import AsyncExitStack, ExitStack, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from pluginwatcher.host.layout import CDI_DIRECTORIES, DEFAULT_ROOT, Layout, private_root
from pluginwatcher.host.sockets import sockets_under
from pluginwatcher.host.tasks import uninterrupted
from pluginwatcher.manager.kubelet import Kubelet
from pluginwatcher.model import timings
from pluginwatcher.model.errors import SetupError
from pluginwatcher.model.events import Event
from pluginwatcher.model.objects import Object
from pluginwatcher.model.podspec import Isolation, PodSpec
from pluginwatcher.model.rules import Finding
from pluginwatcher.runtime.node import Node
from pluginwatcher.runtime.node_files import NodeFiles
from pluginwatcher.sandbox.api import Api
from pluginwatcher.sandbox.pod import Pod

if TYPE_CHECKING:
    from pluginwatcher.apiserver.real import Cluster


class Sandbox:
    def __init__(
        self,
        *,
        node: Object | None = None,
        cluster: "Cluster | None" = None,
        log_dir: Path | None = None,
        node_files: NodeFiles | None = None,
        **settings: Any,
    ) -> None:
        """`settings` are passed to the Kubelet, and `node` and `cluster` to the Api.

        With `log_dir`, each container's whole output goes to pod-N/CONTAINER.log in it.
        """
        self._node_object, self._cluster, self._log_dir = node, cluster, log_dir
        self._node_files = node_files or NodeFiles()
        self.node: Node | None = None
        """What its pods of containers share, once it has been isolated for them."""
        self._pod_numbers = itertools.count(1)
        self.events: list[Event] = []
        """Every event of the plugin manager, across its restarts."""
        self.pods: list[Pod] = []
        self._settings = settings
        self._failure: BaseException | None = None
        self._is_kubelet_running = self._has_given_cdi = False
        self._changed = asyncio.Event()

    async def __aenter__(self) -> Self:
        async with AsyncExitStack() as stack:
            self.kubelet = Kubelet(stack.enter_context(private_root()), **self._settings)
            self.kubelet.history = deque()
            self.kubelet.subscribe(self._on_event)
            self._directories = stack.enter_context(ExitStack())
            self.layout.cdi.mkdir()
            self.api = Api(self.kubelet, self.wake, self.fail, self._node_object, self._cluster)
            stack.push_async_callback(self.api.close)
            stack.push_async_callback(self.stop_kubelet)
            stack.push_async_callback(self._close_pods)
            await self.start_kubelet()
            self._stack = stack.pop_all()
        return self

    async def __aexit__(self, error_type: object = None, *_: object) -> None:
        await uninterrupted(self._stack.aclose())
        # A log may have failed after the last wait, such as while its pod was being stopped.
        for pod in self.pods:
            if pod.log_failure and error_type is None:
                raise pod.log_failure

    @property
    def layout(self) -> Layout:
        return self.kubelet.layout

    @property
    def cdi_dirs(self) -> list[Path]:
        """Where CDI specs are read, in a runtime's order: the later wins. Some may not exist."""
        layout = self.layout
        on_node = [Path(layout.locate(each)) for each in CDI_DIRECTORIES if self.node]
        # What runs outside a container is told of a directory under the root. No runtime reads it.
        is_given = self._has_given_cdi or any(p.spec.isolation != "containers" for p in self.pods)
        return [layout.cdi, *on_node] if is_given or not self.node else on_node

    @property
    def cdi_dir(self) -> Path:
        """Where {cdi} is on this machine. On a node, a reboot empties that directory."""
        self._has_given_cdi |= not self.node
        return self.cdi_dirs[-1]

    async def kubeconfig(self) -> Path:
        return await self.api.kubeconfig()

    @property
    def problems(self) -> list[Finding]:
        """The manager's findings that are not about any one plugin socket."""
        return [
            e.finding for e in self.events if e.kind == "problem" and e.finding and not e.socket
        ]

    def isolate(self, isolation: Isolation, kubelet_root: str = DEFAULT_ROOT) -> None:
        """From now on, read the paths that plugins report as paths of a node with such pods."""
        layout = self.layout
        if isolation != "none":
            layout = replace(layout, pod_root=kubelet_root)
        if isolation == "containers" and not layout.other_host_paths:
            directory = Path(self._directories.enter_context(private_root()))
            layout = replace(layout, other_host_paths=directory / "node")
            self.node = Node(layout, self._node_files)
            self.node.make_directories()
        self.kubelet.set_layout(layout)

    async def start_kubelet(self) -> None:
        await self.api.kubelet_starts()
        await self.kubelet.__aenter__()
        self._is_kubelet_running = True

    async def stop_kubelet(self) -> None:
        if self._is_kubelet_running:
            self._is_kubelet_running = False
            await self.kubelet.__aexit__()

    async def run(self, spec: PodSpec, *, restarts: bool = True) -> Pod:
        """Start a pod. If that raises SetupError, the sandbox goes on without the pod."""
        if self.node and spec.isolation == "containers":
            await self.node.start()
        spec = await self.api.admit(spec)
        needs_listener = spec.api != "none" and spec.isolation == "containers"
        listen = partial(self.api.listening, spec) if needs_listener else None
        log_dir = self._log_dir / f"pod-{next(self._pod_numbers)}" if self._log_dir else None
        pod = Pod(
            spec, self.layout, self.wake, listen, node=self.node, log_dir=log_dir, restarts=restarts
        )
        self.pods.append(pod)
        try:
            await pod.start()
        except SetupError:
            self.pods.remove(pod)
            await pod.close()
            raise
        return pod

    def sockets(self) -> list[str]:
        """Every socket on the node but the kubelet's own."""
        layout = self.layout
        found = sockets_under(layout.root, layout.locate) + (
            self.node.sockets() if self.node else []
        )
        ours = (str(layout.kubelet_socket), str(layout.pod_resources_socket))
        return [path for path in found if path not in ours]

    def wake(self) -> None:
        """Make every wait look at its condition again."""
        self._changed.set()
        self._changed = asyncio.Event()

    def fail(self, error: BaseException) -> None:
        """Make every wait raise this, since what it would see can no longer be trusted."""
        self._failure = self._failure or error
        self.wake()

    async def until(
        self, condition: Callable[[], object], seconds: float | None, *, polls: bool = False
    ) -> bool:
        """Wait until the condition holds, and return False if the time runs out first.

        It is checked when the manager or a pod changes. With `polls`, it is also checked
        regularly, which a condition on files or on the time needs.
        """
        loop = asyncio.get_running_loop()
        give_up = None if seconds is None else loop.time() + seconds
        while True:
            of_pods = (pod.failure or pod.log_failure for pod in self.pods)
            if failure := self._failure or next(filter(None, of_pods), None):
                raise failure
            if condition():
                return True
            if give_up is not None and loop.time() >= give_up:
                return False
            wakes = [give_up, loop.time() + timings.SANDBOX_POLL if polls else None]
            with suppress(TimeoutError):
                async with asyncio.timeout_at(min(filter(None, wakes), default=None)):
                    await self._changed.wait()

    def _on_event(self, event: Event) -> None:
        self.events.append(event)
        self.wake()

    async def _close_pods(self) -> None:
        try:
            await asyncio.gather(*(pod.close() for pod in self.pods))
        finally:
            if self.node:
                await self.node.stop()
