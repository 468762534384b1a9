"""What happens to a plugin on a node over time. These checks start it afresh."""

import os
from contextlib import suppress
from dataclasses import replace

from pluginwatcher.check.readiness import Standing, settle, standing
from pluginwatcher.check.scenario import Skipped, check
from pluginwatcher.check.session import Run
from pluginwatcher.host.sockets import identify
from pluginwatcher.model import timings
from pluginwatcher.model.node import Driver
from pluginwatcher.model.plugin import CSI
from pluginwatcher.model.rules import Finding, finding
from pluginwatcher.sandbox.pod import Pod


@check(
    "kubelet-restart",
    "It returns after a kubelet restart",
    "lost-after-kubelet-restart",
    "own sandbox",
)
async def kubelet_restart(run: Run) -> list[Finding]:
    await start_working(run)
    await run.sandbox.stop_kubelet()
    since = run.now()
    await run.sandbox.start_kubelet()
    now = await settle(run, since, run.names)
    return unless_ok(run, now, "lost-after-kubelet-restart", "after a kubelet restart")


@check(
    "sigterm",
    "SIGTERM ends it and removes its socket",
    "sigterm-ignored socket-left-behind prestop-failed",
    "own sandbox",
    replaces_pod=lambda _: True,
)
async def sigterm(run: Run) -> list[Finding]:
    return await run.once(_stop_first_pod)


async def _stop_first_pod(run: Run) -> list[Finding]:
    pod = await start_working(run)
    # By kubelet.sock, the end of the stream is the goodbye; the file means nothing.
    sockets = [each.socket for each in run.working if each.info.route == "registry"]
    # A manifest may allow a slow stop. Only this step waits for one.
    grace = grace_of(pod, run.plan.patience if run.subject.manifest else timings.SIGTERM_GRACE)
    stubborn = await pod.terminate(grace)
    await _until_down(run)
    failed_hooks = (each for each in pod.events if each.reason == "FailedPreStopHook")
    findings = [finding("prestop-failed", each.container, each.message) for each in failed_hooks]
    if stubborn:
        message = f"{', '.join(stubborn)} still ran {grace:g} s after SIGTERM"
        shares_pids = pod.spec.host_pid or pod.spec.share_process_namespace
        if pod.spec.isolation == "containers" and not shares_pids:
            message += "; as PID 1, a program ignores each signal that it has no handler for"
        return [finding("sigterm-ignored", run.name, message), *findings]
    left = (path for path in sockets if identify(run.layout.locate(path)))
    message = "it is still there after SIGTERM"
    return [*(finding("socket-left-behind", path, message) for path in left), *findings]


@check(
    "restart",
    "It returns unchanged after a restart",
    "lost-after-restart node-info-unstable",
    "own sandbox",
    replaces_pod=lambda _: True,
)
async def restart(run: Run) -> list[Finding]:
    # The first run has come and gone, so this start is already one after a stop.
    if not (now := await run.once(start)).is_ok:
        return unless_ok(run, now, "lost-after-restart", "when it was started a second time")
    before = {each.name: each.driver for each in now.working}
    now = await run.once(replace_first_pod)
    findings = unless_ok(run, now, "lost-after-restart", "after SIGTERM and a start")
    for instance in now.working:
        if changes := _changes(before.get(instance.name), instance.driver):
            findings.append(finding("node-info-unstable", instance.info.name, changes))
    return findings


@check(
    "sigkill",
    "It starts over the dead socket that SIGKILL leaves",
    "lost-after-restart",
    "own sandbox",
)
async def sigkill(run: Run) -> list[Finding]:
    pod = await start_working(run)
    await pod.kill()
    await _until_down(run)
    since = run.now()
    await pod.start()
    run.start_stand_in()
    now = await settle(run, since, run.names)
    return unless_ok(run, now, "lost-after-restart", "after SIGKILL and a start")


@check(
    "plugin-first",
    "It registers if it starts before the kubelet",
    "needs-kubelet-first",
    "own sandbox",
)
async def plugin_first(run: Run) -> list[Finding]:
    sandbox = run.sandbox
    await sandbox.stop_kubelet()
    await run.start_pod()
    # One that waits for kubelet.sock before it makes a socket shows no sign of having started.
    surely_started = timings.STARTUP_MARGIN * run.startup + timings.STARTUP_SLACK
    await sandbox.until(lambda: run.sockets() or run.exits, surely_started, polls=True)
    await sandbox.until(lambda: False, timings.FIRST_ATTEMPT)
    since = run.now()
    await sandbox.start_kubelet()
    now = await settle(run, since, run.names)
    return unless_ok(run, now, "needs-kubelet-first", "started before the kubelet")


@check("socket-deleted", "It recovers from a deleted socket", "socket-not-recreated", "own sandbox")
async def socket_deleted(run: Run) -> list[Finding]:
    require_own_registrar(run)
    pod = await start_working(run)
    since = run.now()
    for instance in run.working:
        with suppress(FileNotFoundError):
            directory, name = os.path.split(instance.socket)
            os.unlink(os.path.join(run.layout.locate(directory), name))
    if _nothing_would_notice(run):
        now = await settle(run, since, run.names, patience=timings.HOLD)
        when = "after its socket was deleted"
    else:
        seconds = time_to_notice(run)
        now = await settle(run, since, run.names, patience=seconds)
        has_noticed = now.is_busy or run.exits or not pod.is_ready or pod.is_failing_a_probe
        if has_noticed and not now.is_ok:
            now = await settle(run, since, run.names)
        when = f"{seconds:g} s after its socket was deleted"
    findings = unless_ok(run, now, "socket-not-recreated", when)
    return (
        [as_stock_habit(each) for each in findings] if run.subject.has_stock_registrar else findings
    )


@check("refusal", "It recovers from one refusal", "lost-after-refusal", "own sandbox")
async def refusal(run: Run) -> list[Finding]:
    require_own_registrar(run)
    run.refusals_owed = 1
    now = await start(run)
    if run.refusals_owed:
        raise Skipped(f"it did not ask to be registered in a new sandbox{now.why}")
    return unless_ok(run, now, "lost-after-refusal", "after one refusal")


async def start(run: Run) -> Standing:
    """Start a new pod, and wait until each of the plugin's names is registered."""
    since = run.now()
    await run.start_pod()
    now = await settle(run, since, run.names, hold=0)
    run.working = now.working
    return now


async def start_working(run: Run) -> Pod:
    """Start the run's first pod, for a check that needs it to work and to pass its probes."""
    if not (now := await run.once(start)).is_ok:
        raise Skipped(f"it did not register again in a new sandbox{now.why}")
    pod = run.newest_pod
    await run.sandbox.until(lambda: pod.is_ready, run.plan.patience)
    # A program may set up its signal handlers and file watches only after it has registered.
    run.working = (await settle(run, 0, run.names, patience=0)).working
    return pod


async def replace_first_pod(run: Run) -> Standing:
    await run.once(_stop_first_pod)
    return await start(run)


def grace_of(pod: Pod, longest: float = timings.SIGTERM_GRACE) -> float:
    """The pod's own grace period, if that is shorter than we care to wait."""
    return max(min(pod.spec.grace_period, longest), timings.SHORTEST_GRACE)


async def terminate(run: Run, pod: Pod) -> None:
    await pod.terminate(grace_of(pod))
    await _until_down(run)


def time_to_notice(run: Run) -> float:
    """Plugins on kubelet.sock are known to look at their socket only every few seconds."""
    is_slow = run.known and run.known.uses_kubelet_socket
    return min(timings.SLOW_NOTICE if is_slow else timings.NOTICE, run.plan.patience)


def require_own_registrar(run: Run) -> None:
    if run.known and run.known.needs_stand_in:
        raise Skipped(
            "it tests the registrar, which we are playing; give yours with --sidecar, "
            "or use --no-registrar if the driver registers by itself"
        )


def unless_ok(run: Run, now: Standing, rule: str, when: str) -> list[Finding]:
    what = (
        "it registered again, but did not go on working"
        if now.has_registered
        else "it was not registered again"
    )
    if now.is_listless and not now.faults:
        what = "it registered again, but ListAndWatch sent no list"
    message = f"{when}, {what}{now.why}"
    return [] if now.is_ok else [finding(rule, run.name, message)]


def as_stock_habit(found: Finding) -> Finding:
    message = f"{found.message}; node-driver-registrar always behaves like this"
    return replace(found, severity="info", message=message)


def _nothing_would_notice(run: Run) -> bool:
    """Our stand-in never looks at its socket again, so only a probe could bring a new one."""
    manifest = run.subject.manifest
    are_csi = all(each.info.type == CSI for each in run.working)
    return bool(manifest and are_csi and len(run.working) <= manifest.unprobed_stand_ins)


async def _until_down(run: Run) -> None:
    await run.stand_in.stop()
    await run.sandbox.until(lambda: not standing(run).working, timings.DEPARTURE)


def _changes(first: Driver | None, second: Driver | None) -> str:
    if not (first and second):
        return ""
    pairs = {
        "node_id": (first.node_id, second.node_id),
        "max_volumes_per_node": (first.max_volumes, second.max_volumes),
        "topology": (first.topology, second.topology),
    }
    return "; ".join(f"{name} was {a!r}, then {b!r}" for name, (a, b) in pairs.items() if a != b)
