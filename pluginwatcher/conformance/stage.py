"""The small node on which a check plays: a Kubelet, a pod and perhaps a stand-in registrar."""

import asyncio
import os
import re
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Self

from pluginwatcher.conformance.plan import Plan
from pluginwatcher.conformance.pod import Pod
from pluginwatcher.conformance.referee import Referee
from pluginwatcher.contract import Deadlines, Plugin
from pluginwatcher.events import Event
from pluginwatcher.harness.registrar import StandIn
from pluginwatcher.kubelet import Kubelet
from pluginwatcher.runtime import cancel
from pluginwatcher.sockets import knock, sockets_under
from pluginwatcher.text import printable


def _deadlines(plan: Plan) -> Deadlines:
    """The kubelet's, except that --timeout cuts the long ones short."""
    usual = Deadlines()
    limit = float("inf") if plan.timeout is None else max(plan.timeout, 0.1)
    # A running plugin's dead socket will not come to life.
    is_dead = plan.socket and knock(plan.socket).reach == "refused"
    return Deadlines(
        dial=min(1 if is_dead else usual.dial, limit),
        node_get_info=min(usual.node_get_info, limit),
        device_call=min(usual.device_call, limit),
    )


class Stage:
    def __init__(self, plan: Plan, root: Path) -> None:
        self.plan = plan
        metadata = plan.node["metadata"]
        self.kubelet = Kubelet(root, node_name=metadata["name"], deadlines=_deadlines(plan))
        self.kubelet.state.labels = dict(metadata["labels"])
        self.layout = self.kubelet.layout
        self.events: list[Event] = []
        self.kubelet.subscribe(self.events.append)
        self.pod = Pod(plan, self.layout)
        self.pods = [self.pod]
        grace = 0 if plan.csi_endpoint else 3 if plan.sidecars else 1
        self.stand_in = StandIn(self.kubelet, self._csi_sockets, grace=grace, is_alone=True)
        self._started = time.time()
        self._referee: Referee | None = None
        self._link = self.layout.registry / os.path.basename(plan.socket or "").lstrip(".")

    @asynccontextmanager
    async def playing(self) -> AsyncIterator[Self]:
        standing_in = asyncio.create_task(self.stand_in.run())
        try:
            await self.start_kubelet()
            if self.plan.socket:
                self._link.symlink_to(self.plan.socket)
            self.pod.start()
            yield self
        finally:
            for pod in self.pods:
                pod.kill()
            await cancel(standing_in)
            await self.stop_kubelet()

    @property
    def is_standing_in(self) -> bool:
        return self.stand_in.socket is not None and not self.stand_in.is_displaced

    @property
    def seen(self) -> list[Plugin]:
        """Every plugin that has said what it is."""
        return list(dict.fromkeys(event.plugin for event in self.events if event.plugin))

    @property
    def subject(self) -> str:
        """What to call the plugin in a finding."""
        names, plan = dict.fromkeys(plugin.name for plugin in self.seen), self.plan
        return ", ".join(names) or plan.socket or plan.csi_endpoint or plan.command[0]

    @property
    def startup(self) -> float:
        """How long the plugin first took to show itself."""
        return self.events[0].time - self._started if self.events else 0

    @property
    def leeway(self) -> float:
        """Time for a few retries or container restarts. Nobody will restart a running subject."""
        return max(5, self.plan.patience / 3) + self.startup if self.plan.command else 1.7

    def as_given(self, text: str) -> str:
        """Text about a running plugin's socket, with its own path in place of our link to it."""
        return text.replace(str(self._link), self.plan.socket) if self.plan.socket else text

    def shown(self, text: str) -> str:
        return printable(self.as_given(text))

    async def start_kubelet(self, *, refuse_once: bool = False) -> None:
        await self.kubelet.__aenter__()
        self._referee = Referee(self.kubelet, self.plan.node, refuse_once=refuse_once)

    async def stop_kubelet(self) -> None:
        if referee := self._referee:
            self._referee = None
            await referee.leave()
            await self.kubelet.__aexit__()

    async def until(self, condition: Callable[[], object], seconds: float) -> bool:
        """Keep the pods running until the condition holds, or the time is up."""
        give_up = time.monotonic() + seconds
        while True:
            for pod in self.pods:
                pod.tend()
            if self._referee and self._referee.veto:
                raise self._referee.veto
            if condition():
                return True
            if time.monotonic() >= give_up:
                return False
            await asyncio.sleep(0.01)

    def sockets(self) -> list[str]:
        """The plugin's sockets under the root."""
        ours = (
            str(self.layout.kubelet_socket),
            self.stand_in.socket if self.is_standing_in else "",
        )
        return [path for path in sockets_under(self.layout.root) if path not in ours]

    @property
    def why_no_stand_in(self) -> str | None:
        """Standing in for a registrar that the user brought would hide its faults."""
        if not self.plan.registrar:
            return "--no-registrar is set"
        words = " ".join(word for sidecar in self.plan.sidecars for word in sidecar)
        if re.search(r"registrar|\{registry\}|(plugins|pluginwatcher)_registry", words, re.I):
            return "a sidecar looks like one"
        return "a process has exited" if self.plan.sidecars and self.pod.exits else None

    def _csi_sockets(self) -> list[str]:
        if not self.plan.command:
            return [self.plan.csi_endpoint] if self.plan.csi_endpoint else []
        return [] if self.why_no_stand_in else sockets_under(self.layout.plugins)
