"""The plugin's command and its sidecars, each restarted when it exits, as in a pod."""

import asyncio
import os
import signal
import time
from dataclasses import dataclass

from pluginwatcher.conformance.plan import Plan
from pluginwatcher.harness.process import PluginProcess
from pluginwatcher.layout import Layout


@dataclass(frozen=True)
class Exit:
    program: str
    code: int
    time: float
    is_sidecar: bool


class Pod:
    def __init__(self, plan: Plan, layout: Layout) -> None:
        self.exits: list[Exit] = []
        self._commands = [plan.command, *plan.sidecars] if plan.command else []
        self._env = plan.env
        self._layout = layout
        self._processes: dict[int, PluginProcess] = {}
        self._earlier_output: dict[int, list[str]] = {}
        self._restart_at: dict[int, float] = {}
        self.is_running = False

    def start(self) -> None:
        self.exits.clear()
        self.is_running = True
        for index in range(len(self._commands)):
            self._spawn(index)

    def tend(self) -> None:
        """Note exits, and restart what has sat out its backoff."""
        for index, process in list(self._processes.items()) if self.is_running else ():
            if index in self._restart_at:
                if time.time() >= self._restart_at[index]:
                    self._spawn(index)
            elif process.returncode is not None:
                program = os.path.basename(process.args[0])
                self.exits.append(Exit(program, process.kill(), time.time(), index > 0))
                self._restart_at[index] = time.time() + min(0.2 * len(self.exits), 1)

    def is_crash_looping(self, since: float) -> bool:
        return sum(each.time >= since and not each.is_sidecar for each in self.exits) >= 3

    async def terminate(self, grace: float) -> list[str]:
        """Send SIGTERM, then SIGKILL. Return the programs that needed the second."""
        self.is_running = False
        processes = self._processes.values()
        for process in processes:
            process.send_signal(signal.SIGTERM)
        give_up = time.monotonic() + grace
        while (stubborn := [p for p in processes if p.returncode is None]) and (
            time.monotonic() < give_up
        ):
            await asyncio.sleep(0.01)
        self.kill()
        return [os.path.basename(process.args[0]) for process in stubborn]

    def kill(self) -> None:
        self.is_running = False
        for process in self._processes.values():
            process.kill()

    def last_output(self) -> list[str]:
        lines = []
        for index, process in self._processes.items():
            prefix = f"[sidecar {index}] " if index else ""
            tail = [*self._earlier_output.get(index, ()), *process.last_lines()][-20:]
            lines += [prefix + line for line in tail]
        return lines

    def _spawn(self, index: int) -> None:
        if old := self._processes.get(index):
            self._earlier_output[index] = old.last_lines()
        self._restart_at.pop(index, None)
        self._processes[index] = PluginProcess(self._commands[index], self._layout, self._env)
