"""`pluginwatcher run`: a Kubelet with a log and a status socket. It may also publish a Node."""

import asyncio
from contextlib import AsyncExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from pluginwatcher.daemon.control import Status, serve_status
from pluginwatcher.daemon.logs import EventLog, Log, log_finding
from pluginwatcher.daemon.status import status_of
from pluginwatcher.host.layout import Layout
from pluginwatcher.host.own_socket import OwnSocket
from pluginwatcher.kube.settings import NodeSettings
from pluginwatcher.manager.kubelet import Kubelet
from pluginwatcher.model.errors import node_extra
from pluginwatcher.model.objects import Object
from pluginwatcher.model.rules import Finding
from pluginwatcher.model.text import printable

if TYPE_CHECKING:
    from pluginwatcher.kube.store import ApiStore


@dataclass(frozen=True)
class RunOptions:
    layout: Layout
    node: NodeSettings
    publish: bool
    kubeconfig: Path | None
    http_endpoint: tuple[str, int] | None
    take_over: bool = False


class Daemon:
    def __init__(self, options: RunOptions, log: Log) -> None:
        self._options = options
        self._log = log
        self._publisher: ApiStore | None = None
        self._is_started = False
        self._kubelet = Kubelet(
            options.layout.root,
            device_plugin_dir=options.layout.device_plugins,
            node_name=options.node.name,
            node_labels=options.node.labels,
            kubelet_version=options.node.release,
        )
        path = options.layout.status_socket
        self._status_socket = OwnSocket(
            path,
            lambda: serve_status(path, self.status),
            lambda cause: log_finding(log, "problem", cause),
        )
        self._kubelet.subscribe(EventLog(log))

    def status(self) -> Status:
        return status_of(self._kubelet, self._problems())

    def health(self) -> Finding | None:
        """The most serious local problem. An exceeded limit comes last, as the rest still works."""
        return min(
            self._local_problems(), key=lambda each: each.rule == "limit-exceeded", default=None
        )

    def is_ready(self) -> bool:
        publisher = self._publisher
        is_published = publisher is None or (publisher.is_synced and not publisher.problem)
        return self._is_started and is_published

    async def run(self) -> None:
        kubelet, layout = self._kubelet, self._options.layout
        async with AsyncExitStack() as stack:
            # Whatever may refuse to start comes before the Kubelet, which deletes old sockets.
            # HTTP is first, so that a liveness probe passes while we wait for a Lease to expire.
            if self._options.http_endpoint:
                await self._serve_http(stack, self._options.http_endpoint)
            if self._options.publish:
                await self._connect(stack)
            await stack.enter_async_context(kubelet)
            await stack.enter_async_context(self._status_socket)
            self._is_started = True
            self._log.info(
                "watching",
                registry=printable(str(layout.registry)),
                device_plugins=printable(str(layout.device_plugins)),
            )
            # The publisher stops before the handlers do, so that a stop unpublishes nothing.
            async with asyncio.TaskGroup() as tasks:
                publishing = self._publisher and tasks.create_task(self._publisher.run())
                await kubelet.wait_stopped()
                if publishing:
                    publishing.cancel()

    def _local_problems(self) -> list[Finding]:
        problems = [*self._kubelet.problems, self._status_socket.problem]
        return [problem for problem in problems if problem and self._is_started]

    def _problems(self) -> list[Finding]:
        problems = [*self._local_problems(), self._publisher.problem if self._publisher else None]
        return [problem for problem in problems if problem]

    async def _connect(self, stack: AsyncExitStack) -> None:
        kubeconfig, node = self._options.kubeconfig, self._options.node
        with node_extra("--kubeconfig" if kubeconfig else "--in-cluster"):
            from pluginwatcher.kube.client import Writer, connect
            from pluginwatcher.kube.node_ownership import NodeOwnership
            from pluginwatcher.kube.nodeinfo import NodeInfoManager
            from pluginwatcher.kube.publisher import Publisher
            from pluginwatcher.kube.takeover import erased_by_take_over
        api = Writer(await stack.enter_async_context(connect(kubeconfig, self._log.warning)))

        async def warn(found: Object) -> None:
            self._log.warning(await erased_by_take_over(api, node, found))

        on_take_over = warn if self._options.take_over else None
        ownership = NodeOwnership(
            api, node.name, self._options.layout.root, self._log.info, on_take_over
        )
        store = Publisher if node.release.reconciles_objects else NodeInfoManager
        self._publisher = self._kubelet.state.store = store(
            api,
            self._kubelet.state,
            node,
            ownership,
            lambda cause: log_finding(self._log, "problem", cause),
        )
        await self._publisher.check()
        if node.attach_detach is False and node.keeps_attach_annotation:
            self._log.warning(
                "attachable CSI volumes cannot work with --enable-controller-attach-detach=false: "
                "the controller ignores this node, and a kubelet cannot attach them itself"
            )

    async def _serve_http(self, stack: AsyncExitStack, endpoint: tuple[str, int]) -> None:
        with node_extra("--http-endpoint"):
            from pluginwatcher.daemon.http import serve_http
            from pluginwatcher.daemon.run_metrics import run_metrics
        metrics = run_metrics(self._kubelet, self._problems)
        await stack.enter_async_context(serve_http(endpoint, self, metrics, self._log))
