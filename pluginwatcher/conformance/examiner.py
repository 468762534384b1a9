"""Takes one plugin through the checks, in order, and writes the report."""

import time
from collections.abc import Awaitable, Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

from pluginwatcher.conformance import probes
from pluginwatcher.conformance.csispec import csi_spec
from pluginwatcher.conformance.lifecycles import Lifecycles, Skipped
from pluginwatcher.conformance.opening import check_latecomers, check_opening
from pluginwatcher.conformance.plan import CSI_SPEC, DEADLINES, DRA_SERVICE, LIFECYCLES, Check, Plan
from pluginwatcher.conformance.result import Report
from pluginwatcher.conformance.scoreboard import NOT_REACHED, Scoreboard
from pluginwatcher.conformance.stage import Stage
from pluginwatcher.conformance.timing import slow_calls, slowest_calls
from pluginwatcher.contract import CSI, DRA, Plugin
from pluginwatcher.kube import offline
from pluginwatcher.node import Snapshot
from pluginwatcher.rules import Finding
from pluginwatcher.text import printable

Progress = Callable[[str], None]


async def examine(plan: Plan, root: Path, progress: Progress) -> Report:
    async with Stage(plan, root).playing() as stage:
        board, state = Scoreboard(stage), stage.kubelet.state
        progress("Waiting for the plugin to register")
        verdict = await check_opening(stage, board)
        working = verdict.working if verdict.is_ok else []
        # The given Node's other drivers are none of our business, so they are all "awaited".
        snapshot = replace(state.snapshot(), awaited=None)
        node = offline.node_with(plan.node, snapshot, state.labels)
        played_registrar = stage.is_standing_in

        for check, make in _later_checks(stage, working, snapshot).items():
            if not (plan.selection.wants(check) and check.applies_to(stage.seen)):
                continue
            if check in LIFECYCLES and not plan.command:
                board.skip(check, "it needs the plugin's process: give the command after --")
            elif not working:
                board.skip(check, NOT_REACHED)
            else:
                progress(check.title)
                await _run(board, check, make)
        if working:
            check_latecomers(stage, board, working)
        if calls := slowest_calls(stage):
            board.record(DEADLINES, list(slow_calls(calls, stage.subject)))
        else:
            board.skip(DEADLINES, "no call was made")
        return Report(
            board.outcomes,
            tuple(_presentable(stage, plugin) for plugin in working),
            calls,
            node,
            offline.csinode_with(node, snapshot),
            tuple(board.output),
            played_registrar,
            plan.strict,
        )


def _later_checks(
    stage: Stage, working: list[Plugin], snapshot: Snapshot
) -> dict[Check, Callable[[], Awaitable[list[Finding]]]]:
    async def csi() -> list[Finding]:
        drivers = [(p, snapshot.drivers.get(p.name)) for p in working if p.type == CSI]
        return [f for p, driver in drivers if driver async for f in csi_spec(stage, p, driver)]

    async def dra() -> list[Finding]:
        return [f for p in working if p.type == DRA async for f in probes.dra_service(stage, p)]

    play = Lifecycles(stage, working).run
    return {CSI_SPEC: csi, DRA_SERVICE: dra, **{c: partial(play, c.id) for c in LIFECYCLES}}


async def _run(
    board: Scoreboard, check: Check, make: Callable[[], Awaitable[list[Finding]]]
) -> None:
    started = time.monotonic()
    try:
        board.record(check, await make(), time.monotonic() - started)
    except Skipped as skipped:
        board.skip(check, str(skipped))


def _presentable(stage: Stage, plugin: Plugin) -> Plugin:
    socket, endpoint = stage.shown(plugin.socket), stage.shown(plugin.endpoint)
    return replace(plugin, name=printable(plugin.name), socket=socket, endpoint=endpoint)
