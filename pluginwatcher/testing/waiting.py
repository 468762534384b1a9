"""How a test waits: until it has what it wants, the time is up, or no plugin is left to give it."""

import asyncio
import os
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

from pluginwatcher.host.sockets import knock
from pluginwatcher.model import timings
from pluginwatcher.model.text import printable
from pluginwatcher.testing.background import Background
from pluginwatcher.testing.node import FixtureNode
from pluginwatcher.testing.wait_report import describe_node

T = TypeVar("T")


class WaitTimeout(AssertionError):
    """What a test waited for did not happen. The message says what did."""


@dataclass(frozen=True)
class _DeadEnd:
    """Why a wait cannot succeed any more."""

    reason: str


class Waiter:
    """Call `wait` on the test's thread. The other methods run on the sandbox's event loop."""

    def __init__(self, node: FixtureNode, background: Background) -> None:
        self._node, self._background = node, background

    def wait(
        self,
        find: Callable[[], T | None],
        failure: str,
        timeout: float,
        name: str,
        *,
        is_for_loss: bool = False,
        explain: Callable[[], str] | None = None,
    ) -> T:
        """Return the first result of `find` that is not None, or raise WaitTimeout.

        It ends early if a process has failed, and nothing is left that could be the plugin of
        this name. A wait that `is_for_loss` of a registered plugin needs none to be running.
        """
        __tracebackhide__ = True
        found = self._background.run(self._until_found(find, timeout, name, is_for_loss))
        self._background.raise_errors()
        if found is not None and not isinstance(found, _DeadEnd):
            return found
        instead = self._background.call(lambda: describe_node(self._node))
        instead = f"{explain()}\n{instead}" if explain else instead
        when = f": {found.reason}" if found else f" within {timeout:g} s."
        raise WaitTimeout(f"{printable(failure)}{when}\n{instead}")

    async def _until_found(
        self, find: Callable[[], T | None], timeout: float, name: str, is_for_loss: bool
    ) -> T | _DeadEnd | None:
        loop, sandbox = asyncio.get_running_loop(), self._node.sandbox
        give_up = loop.time() + timeout

        def is_over() -> bool:
            return bool(self._background.errors) or find() is not None

        while loop.time() < give_up:
            await sandbox.until(
                lambda: is_over() or self._why_nothing_runs(), give_up - loop.time()
            )
            # The manager may not yet have acted on the last thing that the process did.
            settle = min(timings.FIXTURE_EXIT_SETTLE, give_up - loop.time())
            if await sandbox.until(is_over, settle):
                break
            if is_for_loss and self._node.records.has_ever_registered(name):
                break
            if (why := self._why_nothing_runs()) and not self._may_be_served(name):
                return _DeadEnd(why)
        await sandbox.until(is_over, give_up - loop.time())
        return find()

    def _why_nothing_runs(self) -> str | None:
        """How a process or a pod has failed for good, if the test has no other that still runs."""
        reasons = []
        for pod in (each for each in self._node.applied_pods if each.is_running):
            if not (refused := [event for event in pod.events if event.reason == "Failed"]):
                return None
            reasons.append(f"{printable(refused[0].container)} cannot start: {refused[0].message}")
        for process in self._node.processes:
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
        layout, instances = self._node.sandbox.layout, self._node.sandbox.kubelet.instances
        if self._node.records.is_fake_expected(name):
            return True
        if any(each.name == name and each.awaits_verdict for each in instances):
            return True
        others = [each.plugin for each in instances if each.plugin and each.name != name]
        of_others = {layout.locate(path) for p in others for path in (p.socket, p.endpoint)}
        paths = {layout.locate(path) for path in self._node.sandbox.sockets()} - of_others
        return any(knock(path).reach == "listening" for path in paths)
