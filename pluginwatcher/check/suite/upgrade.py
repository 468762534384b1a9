"""Whether the plugin is still there after its pod has been replaced by a new one."""

from dataclasses import replace

from pluginwatcher.check.plan import Plan
from pluginwatcher.check.readiness import Standing, settle, standing
from pluginwatcher.check.scenario import Skipped, check
from pluginwatcher.check.session import Run
from pluginwatcher.check.suite.lifecycles import (
    as_stock_habit,
    grace_of,
    replace_first_pod,
    require_own_registrar,
    start,
    start_working,
    time_to_notice,
    unless_ok,
)
from pluginwatcher.host.sockets import knock
from pluginwatcher.model import timings
from pluginwatcher.model.instance import Instance
from pluginwatcher.model.plugin import CSI, DEVICE
from pluginwatcher.model.rules import RULES, Finding, finding

_DUPLICATE = ("csi-name-taken", "device-endpoint-taken", "dra-name-taken", "dra-endpoint-taken")


def _stops_old_pod_first(plan: Plan) -> bool:
    return bool(plan.subject.manifest and not plan.subject.manifest.has_surge)


@check(
    "upgrade",
    "An upgrade leaves the new instance",
    "upgrade-loses-socket upgrade-loses-devices",
    "own sandbox",
    replaces_pod=_stops_old_pod_first,
)
async def upgrade(run: Run) -> list[Finding]:
    require_own_registrar(run)
    findings = await (_in_turn if _stops_old_pod_first(run.plan) else _with_overlap)(run)
    if not any(each.type == CSI for each in run.seen):
        findings = [_without_words_of_csi(each) for each in findings]
    # Without a manifest, nothing says that two pods ever overlap.
    is_habit = run.subject.has_stock_registrar and not run.subject.manifest
    return [as_stock_habit(each) for each in findings] if is_habit else findings


def _without_words_of_csi(found: Finding) -> Finding:
    """The kubelet's error that this rule quotes is about CSI drivers alone."""
    return replace(found, kubelet_error="") if found.rule == "upgrade-loses-socket" else found


async def _in_turn(run: Run) -> list[Finding]:
    when = "after the old pod had been deleted and a new one started"
    lost = unless_ok(run, await run.once(replace_first_pod), "upgrade-loses-socket", when)
    return [replace(each, fix=RULES["lost-after-restart"].fix) for each in lost]


async def _with_overlap(run: Run) -> list[Finding]:
    assert run.known
    if run.known.tcp_ports:
        ports = ", ".join(map(str, sorted(run.known.tcp_ports)))
        raise Skipped(f"two instances cannot share its TCP port {ports}; use --isolate")
    old_pod = await start_working(run)
    old, since = run.working, run.now()
    overlap = await start(run)
    is_refused = any(each.finding.rule in _DUPLICATE for each in overlap.faults)
    if not (overlap.is_ok or is_refused):
        raise Skipped(f"a second instance does not register while the first runs{overlap.why}")
    await run.sandbox.until(lambda: run.newest_pod.is_ready, 0 if is_refused else run.plan.patience)
    await old_pod.terminate(grace_of(old_pod))
    await run.sandbox.until(lambda: not any(each.is_working for each in old), timings.DEPARTURE)
    await run.sandbox.until(lambda: False, timings.HOLD)  # for the effects of its last acts

    def is_well() -> bool:
        now = standing(run, since, run.names)
        return now.is_ok and not _unreachable_paths(run, now.working)

    seconds = max(time_to_notice(run), timings.LEEWAY if is_refused else 0)
    has_returned = await run.sandbox.until(is_well, seconds, polls=True)
    if not has_returned and any(each.awaits_verdict for each in run.sandbox.kubelet.instances):
        await settle(run, run.now(), run.names)  # it has noticed in time, but a call is slow
    return [] if is_well() else [_loss(run, overlap, standing(run, since, run.names))]


def _loss(run: Run, overlap: Standing, now: Standing) -> Finding:
    if gone := _unreachable_paths(run, overlap.working):
        message = f"as it stopped, the old instance deleted its successor's {', '.join(gone)}"
        return finding("upgrade-loses-socket", run.name, message)
    has_devices = any(each.type == DEVICE for each in run.seen)
    if not overlap.is_ok:
        message = f"the kubelet refused the new instance, and did not take it later{overlap.why}"
    elif has_devices:
        message = (
            "when the old instance stopped, the kubelet closed the new one's stream: "
            "allocatable fell to 0, and stayed there"
        )
    else:
        message = f"when the old instance stopped, the kubelet dropped the new one{now.why}"
    rule = "upgrade-loses-devices" if has_devices else "upgrade-loses-socket"
    return finding(rule, run.name, message)


def _unreachable_paths(run: Run, instances: list[Instance]) -> list[str]:
    paths = {path for each in instances for path in (each.socket, each.info.endpoint)}
    return sorted(path for path in paths if knock(run.layout.locate(path)).reach != "listening")
