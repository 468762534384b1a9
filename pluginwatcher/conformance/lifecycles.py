"""What happens to a plugin on a node over time. Each scenario starts from a working plugin."""

import os
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress

from pluginwatcher.conformance.pod import Pod
from pluginwatcher.conformance.stage import Stage
from pluginwatcher.conformance.verdict import Verdict, judge, settle
from pluginwatcher.contract import Plugin
from pluginwatcher.node import Driver
from pluginwatcher.rules import Finding, finding
from pluginwatcher.sockets import identify, knock

SIGTERM_GRACE = 5


class Skipped(Exception):
    """The check cannot be made. The message says why."""


class Lifecycles:
    def __init__(self, stage: Stage, plugins: list[Plugin]) -> None:
        self._stage = stage
        self._names = sorted({plugin.name for plugin in plugins})
        self._subject = ", ".join(self._names)
        self._is_legacy = any(plugin.route == "kubelet.sock" for plugin in plugins)
        self._first_answers = dict(stage.kubelet.state.drivers)
        self._is_lost = False

    async def run(self, id_: str) -> list[Finding]:
        scenarios: dict[str, Callable[[], Awaitable[list[Finding]]]] = {
            "kubelet-restart": self._kubelet_restart,
            "sigterm": self._sigterm,
            "restart": self._restart,
            "sigkill": self._sigkill,
            "plugin-first": self._plugin_first,
            "socket-deleted": self._socket_deleted,
            "refusal": self._refusal,
            "upgrade": self._upgrade,
        }
        if self._stage.is_standing_in and id_ in ("socket-deleted", "refusal", "upgrade"):
            raise Skipped("it tests the registrar, which we are playing; give yours with --sidecar")
        # These two begin by stopping the plugin, which the previous scenario may have done.
        if self._stage.pod.is_running or id_ not in ("restart", "plugin-first"):
            await self._restore()
        return await scenarios[id_]()

    async def _restore(self) -> None:
        stage = self._stage
        if not (self._is_lost or (stage.pod.is_running and self._is_well())):
            stage.pod.kill()
            for path in stage.sockets():
                os.unlink(path)
            self._is_lost = not (await self._start()).is_ok
        if self._is_lost:
            raise Skipped("the plugin did not come back after an earlier check")

    def _is_well(self) -> bool:
        verdict = judge(self._stage, 0, self._names)
        paths = [path for plugin in verdict.working for path in (plugin.socket, plugin.endpoint)]
        return verdict.is_ok and all(knock(path).reach == "listening" for path in paths)

    async def _start(self) -> Verdict:
        since = time.time()
        self._stage.pod.start()
        return await settle(self._stage, since, self._names)

    async def _restart_kubelet(self, *, refuse_once: bool = False) -> Verdict:
        await self._stage.stop_kubelet()
        since = time.time()
        await self._stage.start_kubelet(refuse_once=refuse_once)
        return await settle(self._stage, since, self._names)

    def _unless_ok(self, verdict: Verdict, rule: str, when: str) -> list[Finding]:
        if verdict.is_ok:
            return []
        cause = verdict.faults[0] if verdict.faults else None
        why = f": {cause.rule}: {cause.message}" if cause else ""
        return [finding(rule, self._subject, f"{when}, it was not registered again{why}")]

    async def _kubelet_restart(self) -> list[Finding]:
        verdict = await self._restart_kubelet()
        return self._unless_ok(verdict, "lost-after-kubelet-restart", "after a kubelet restart")

    async def _sigterm(self) -> list[Finding]:
        stage = self._stage
        working = judge(stage, 0).working
        if stubborn := await stage.pod.terminate(SIGTERM_GRACE):
            message = f"{', '.join(stubborn)} still ran {SIGTERM_GRACE} s after SIGTERM"
            return [finding("sigterm-ignored", self._subject, message)]
        # By kubelet.sock, the end of the stream is the goodbye; the file means nothing.
        sockets = [p.socket for p in working if p.route == "registry" and not stage.is_standing_in]
        left = filter(identify, sockets)
        return [
            finding("socket-left-behind", path, "it is still there after SIGTERM") for path in left
        ]

    async def _restart(self) -> list[Finding]:
        stage = self._stage
        await stage.pod.terminate(SIGTERM_GRACE)
        await self._until_down()
        verdict = await self._start()
        findings = self._unless_ok(verdict, "lost-after-restart", "after SIGTERM and a start")
        self._is_lost = any(cause.rule == "topology-collision" for cause in verdict.faults)
        for name, first in self._first_answers.items() if verdict.is_ok else ():
            if changes := _changes(first, stage.kubelet.state.drivers.get(name, first)):
                findings.append(finding("node-info-unstable", name, changes))
        return findings

    async def _sigkill(self) -> list[Finding]:
        self._stage.pod.kill()
        await self._until_down()
        return self._unless_ok(
            await self._start(), "lost-after-restart", "after SIGKILL and a start"
        )

    async def _plugin_first(self) -> list[Finding]:
        stage = self._stage
        await stage.pod.terminate(SIGTERM_GRACE)
        await self._until_down()
        await stage.stop_kubelet()
        for path in stage.sockets():
            os.unlink(path)
        stage.pod.start()
        # One that waits for kubelet.sock before it makes a socket shows no sign of having started.
        await stage.until(lambda: stage.sockets() or stage.pod.exits, 1.5 * stage.startup + 1)
        await stage.until(lambda: False, 0.3)
        verdict = await self._restart_kubelet()
        return self._unless_ok(verdict, "needs-kubelet-first", "started before the kubelet")

    async def _socket_deleted(self) -> list[Finding]:
        stage, since = self._stage, time.time()
        for plugin in judge(stage, 0).working:
            with suppress(FileNotFoundError):
                os.unlink(plugin.socket)
        # Plugins on kubelet.sock are known to look for their socket only every few seconds.
        seconds = min(8 if self._is_legacy else 3, stage.plan.patience)
        verdict = await settle(stage, since, self._names, patience=seconds)
        if not verdict.is_ok and (verdict.is_busy or stage.pod.exits):
            verdict = await settle(stage, since, self._names)
        when = f"{seconds:g} s after its socket was deleted"
        return self._unless_ok(verdict, "socket-not-recreated", when)

    async def _refusal(self) -> list[Finding]:
        stage, since = self._stage, time.time()
        verdict = await self._restart_kubelet(refuse_once=True)
        if not any(event.kind == "rejected" and event.time >= since for event in stage.events):
            raise Skipped("it did not ask again after a kubelet restart, so we could not refuse it")
        return self._unless_ok(verdict, "lost-after-refusal", "after one refusal")

    async def _upgrade(self) -> list[Finding]:
        stage, old, since = self._stage, self._stage.pod, time.time()
        stage.pod = Pod(stage.plan, stage.layout)
        stage.pods.append(stage.pod)
        overlap = await self._start()
        await old.terminate(SIGTERM_GRACE)
        if not overlap.is_ok:
            why = f" ({overlap.faults[0].rule})" if overlap.faults else ""
            raise Skipped(f"a second instance does not register while the first runs{why}")
        await stage.until(lambda: False, 0.1)  # for the events of the old one's last acts
        if await stage.until(self._is_well, min(8 if self._is_legacy else 2, stage.plan.patience)):
            return []
        working = judge(stage, since).working
        paths = {path for plugin in overlap.working for path in (plugin.socket, plugin.endpoint)}
        gone = sorted(path for path in paths if not identify(path))
        what = f"deleted its successor's {', '.join(gone)}" if gone else "cut off its successor"
        subject = ", ".join(plugin.name for plugin in working) or self._subject
        return [finding("upgrade-loses-socket", subject, f"as it stopped, the old instance {what}")]

    async def _until_down(self) -> None:
        await self._stage.until(lambda: not judge(self._stage, 0).working, 1)


def _changes(first: Driver, second: Driver) -> str:
    pairs = {
        "node_id": (first.node_id, second.node_id),
        "max_volumes_per_node": (first.max_volumes, second.max_volumes),
        "topology": (first.topology, second.topology),
    }
    return "; ".join(f"{name} was {a!r}, then {b!r}" for name, (a, b) in pairs.items() if a != b)
