"""Whether the plugin is still there after its pod has been replaced by a new one.

The two checks have one id, and exactly one of them applies to a plugin.
"""

from collections.abc import Iterable
from dataclasses import replace

from pluginwatcher.check.observation import ObservedInstance
from pluginwatcher.check.plan import Plan
from pluginwatcher.check.scenario import Skipped, check
from pluginwatcher.check.session import Session
from pluginwatcher.check.suite import lifecycles, losses, steps
from pluginwatcher.host.clock import now
from pluginwatcher.host.sockets import knock
from pluginwatcher.model import timings
from pluginwatcher.model.rules import Finding

_TITLE = "An upgrade leaves the new instance"


def _pods_overlap(plan: Plan, *_: object) -> bool:
    return not plan.subject.manifest or plan.subject.manifest.has_surge


@check(
    "upgrade",
    _TITLE,
    "lost-after-restart",
    "recover",
    option="-f",
    when=lambda plan, _: not _pods_overlap(plan),
)
async def without_overlap(session: Session) -> list[Finding]:
    _, lost = await session.once(lifecycles.replace_first_pod)
    return lost


@check(
    "upgrade", _TITLE, "upgrade-loses-socket upgrade-loses-devices", "recover", when=_pods_overlap
)
async def with_overlap(session: Session) -> list[Finding]:
    steps.require_own_registrar(session)
    findings = await _replace_while_running(session)
    # Without a manifest, nothing says that two pods ever overlap.
    if session.subject.has_stock_registrar and not session.subject.manifest:
        remark = "node-driver-registrar always behaves like this"
        return [replace(f, severity="info", message=f"{f.message}; {remark}") for f in findings]
    return findings


async def _replace_while_running(session: Session) -> list[Finding]:
    assert session.baseline
    if ports := ", ".join(map(str, sorted(session.baseline.tcp_ports))):
        raise Skipped(f"two instances cannot share its TCP port {ports}; use --isolate")
    of_lint = session.subject.manifest.findings if session.subject.manifest else ()
    if any(each.rule == "port-conflict" and each.field.endswith("maxSurge") for each in of_lint):
        raise Skipped("on a node, the new pod cannot have the old one's port")
    await steps.start_first_pod(session)
    old_pod, old, since = session.pod, {each.key for each in session.working}, now()
    overlap = await steps.start_new_pod(session)
    is_refused = any(each.finding.has("duplicate") for each in overlap.faults)
    if not (overlap.is_ready or is_refused):
        raise Skipped(f"a second instance does not register while the first runs{overlap.why}")
    await session.until(lambda: session.pod.is_ready, 0 if is_refused else session.plan.patience)
    await session.delete_older_pod(old_pod, steps.grace_of(session))

    def has_old_gone() -> bool:
        return not any(each.is_working and each.key in old for each in session.observe().instances)

    def is_well() -> bool:
        state = session.readiness(since)
        return state.is_ready and not _unreachable_paths(session, state.working)

    await session.until(has_old_gone, timings.DEPARTURE)
    await session.pause(timings.HOLD)  # so that whatever the old pod did last can take effect
    seconds = max(steps.time_to_notice(session), timings.LEEWAY if is_refused else 0)
    has_returned = await session.until(is_well, seconds, polls=True)
    if not has_returned and any(each.awaits_verdict for each in session.observe().current):
        await session.until_ready(now())  # it has noticed in time, but a call is slow
    if is_well():
        return []
    deleted = _unreachable_paths(session, overlap.working)
    return [losses.lost_in_overlap(session.observe(), overlap, session.readiness(since), deleted)]


def _unreachable_paths(session: Session, instances: Iterable[ObservedInstance]) -> list[str]:
    paths = {path for each in instances for path in (each.socket, each.info.endpoint)}
    return sorted(path for path in paths if knock(session.layout.locate(path)).reach != "listening")
