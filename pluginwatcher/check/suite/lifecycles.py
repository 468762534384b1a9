"""What happens to a plugin on a node over time: restarts, signals, a lost socket and a refusal."""

import os
from contextlib import suppress

from pluginwatcher.check.crashes import has_ended_since_registering
from pluginwatcher.check.readiness import Readiness
from pluginwatcher.check.scenario import Skipped, check
from pluginwatcher.check.session import Session
from pluginwatcher.check.suite import losses, steps
from pluginwatcher.check.suite.pod import probe_ahead
from pluginwatcher.host.clock import now
from pluginwatcher.host.sockets import identify
from pluginwatcher.model import timings
from pluginwatcher.model.plugin import CSI
from pluginwatcher.model.rules import Finding, finding
from pluginwatcher.sandbox.container import stop_signal_of
from pluginwatcher.sandbox.pod import Pod


@check(
    "kubelet-restart", "It returns after a kubelet restart", "lost-after-kubelet-restart", "recover"
)
async def kubelet_restart(session: Session) -> list[Finding]:
    await steps.start_first_pod(session)
    state = await steps.restart_kubelet(session)
    return steps.lost(session, state, "lost-after-kubelet-restart", "after a kubelet restart")


@check(
    "sigterm",
    "SIGTERM ends it and removes its socket",
    "sigterm-ignored socket-left-behind prestop-failed",
    "recover",
)
async def sigterm(session: Session) -> list[Finding]:
    findings = await session.once(_stop_first_pod)
    # A process that has died leaves its socket, and a new one may have no handler yet.
    if findings and has_ended_since_registering(session.observe()):
        of_hooks = [each for each in findings if each.rule == "prestop-failed"]
        raise Skipped("it had ended before the signal was sent", "not reached", of_hooks)
    return findings


async def _stop_first_pod(session: Session) -> list[Finding]:
    await steps.start_first_pod(session)
    pod = session.pod
    # A plugin on kubelet.sock leaves by ending its stream, so its socket file does not matter.
    sockets = [each.socket for each in session.working if each.info.route == "registry"]
    killed = await pod.terminate(steps.grace_of(session))
    await steps.until_deregistered(session)
    failed_hooks = (each for each in pod.events if each.reason == "FailedPreStopHook")
    findings = [finding("prestop-failed", each.container, each.message) for each in failed_hooks]
    if killed:
        shares_pids = pod.spec.host_pid or pod.spec.share_process_namespace
        is_pid_1 = pod.spec.isolation == "containers" and not shares_pids
        name = session.observe().name
        return [losses.ignored_sigterm(name, killed, is_pid_1=is_pid_1), *findings]
    left = (path for path in sockets if identify(session.layout.locate(path)))
    message = f"it is still there after {_stop_signals(session)}"
    return [*(finding("socket-left-behind", path, message) for path in left), *findings]


def _stop_signals(session: Session) -> str:
    lasting = (each for each in session.pod.spec.containers if each.role != "init")
    return " and ".join(dict.fromkeys(str(stop_signal_of(each)) for each in lasting))


@check(
    "restart",
    "It returns unchanged after a restart",
    "lost-after-restart node-info-unstable",
    "recover",
)
async def restart(session: Session) -> list[Finding]:
    before = await steps.start_first_pod(session)
    after, lost = await session.once(replace_first_pod)
    return lost + losses.unstable_node_info(before, after)


async def replace_first_pod(session: Session) -> tuple[Readiness, list[Finding]]:
    await session.once(_stop_first_pod)
    state = await steps.start_new_pod(session)
    when = f"after {_stop_signals(session)} and a start"
    return state, steps.lost(session, state, "lost-after-restart", when)


@check(
    "sigkill", "It starts over the dead socket that SIGKILL leaves", "lost-after-restart", "recover"
)
async def sigkill(session: Session) -> list[Finding]:
    await steps.start_first_pod(session)
    await session.pod.kill()
    await steps.until_deregistered(session)
    since = now()
    await session.start_pod_again()
    state = await session.until_ready(since)
    return steps.lost(session, state, "lost-after-restart", "after SIGKILL and a start")


@check(
    "plugin-first", "It registers if it starts before the kubelet", "needs-kubelet-first", "recover"
)
async def plugin_first(session: Session) -> list[Finding]:
    await session.stop_kubelet()
    await session.start_pod()
    # A plugin that waits for kubelet.sock before it makes a socket shows no sign of having started.
    surely_started = timings.STARTUP_MARGIN * session.observe().startup + timings.STARTUP_SLACK
    await session.until(lambda: session.sockets() or session.pod.exits, surely_started, polls=True)
    await session.pause(timings.FIRST_ATTEMPT)
    since = now()
    await session.start_kubelet()
    state = await session.until_ready(since)
    return steps.lost(session, state, "needs-kubelet-first", "started before the kubelet")


@check("socket-deleted", "It recovers from a deleted socket", "socket-not-recreated", "recover")
async def socket_deleted(session: Session) -> list[Finding]:
    steps.require_own_registrar(session)
    await steps.start_first_pod(session)
    if not _nothing_would_notice(session):
        # The socket stays deleted, so a probe that fails for that need not have all of its time.
        await probe_ahead(session, lambda: _is_alive(session.pod), session.plan.patience)
        session.pod.pace.is_hurried = True
    pod, since = session.pod, now()
    for instance in session.working:
        with suppress(FileNotFoundError):
            directory, name = os.path.split(instance.socket)
            os.unlink(os.path.join(session.layout.locate(directory), name))
    if _nothing_would_notice(session):
        state = await session.until_ready(since, limit=timings.HOLD)
        when = "after its socket was deleted"
    else:
        seconds = steps.time_to_notice(session)
        state = await session.until_ready(since, limit=seconds)
        is_restarting = pod.exits or not pod.is_ready or pod.is_failing_a_probe
        if (state.is_in_handshake or is_restarting) and not state.is_ready:
            state = await session.until_ready(since)
        when = f"{seconds:g} s after its socket was deleted"
    return steps.lost(session, state, "socket-not-recreated", when)


def _is_alive(pod: Pod) -> bool:
    return all(each.has_passed for each in pod.probes if each.kind != "readiness")


def _nothing_would_notice(session: Session) -> bool:
    """A stand-in never looks at its socket again, so only a probe could bring a new one."""
    manifest, working = session.subject.manifest, session.working
    are_csi = all(each.info.type == CSI for each in working)
    return bool(manifest and are_csi and len(working) <= manifest.unprobed_stand_ins)


@check("refusal", "It recovers from one refusal", "lost-after-refusal", "recover")
async def refusal(session: Session) -> list[Finding]:
    steps.require_own_registrar(session)
    session.refuse_next_registration()
    state = await steps.start_new_pod(session)
    refused = [each for each in session.observe().instances if each.refusal]
    if not refused:
        steps.require_start(session, state)
    when = "after one refusal"
    if any(i.is_current and i.info.route == "registry" and not i.will_be_retried for i in refused):
        when += ", which this kubelet does not follow with another try of that socket"
    return steps.lost(session, state, "lost-after-refusal", when)
