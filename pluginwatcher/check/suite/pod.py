"""The checks of a running pod that only a manifest allows."""

from dataclasses import replace

from pluginwatcher.check.crashes import exit_finding, is_crash
from pluginwatcher.check.scenario import check
from pluginwatcher.check.session import Run
from pluginwatcher.host.layout import DEVICE_PLUGINS
from pluginwatcher.host.sockets import identify
from pluginwatcher.model import timings
from pluginwatcher.model.plugin import CSI
from pluginwatcher.model.rules import Finding, finding
from pluginwatcher.model.text import quote, quote_all
from pluginwatcher.sandbox.pod import Exit, Pod


def why_silent(run: Run, silence: Finding) -> Finding:
    """The cause, as far as the pod shows one, when nothing has come of a manifest."""
    assert run.subject.manifest
    if name := run.newest_pod.waiting_for:
        message = (
            f"after {run.plan.patience:g} s, the pod still waits for its init container {name}"
        )
        fix = "See its output. Use --timeout if it is slow, or --without if it needs a real node."
        return replace(silence, message=message, fix=fix)
    found = [run.as_given(path) for path in run.sockets()]
    if (false := run.layout.false_device_plugins) and any(p.startswith(false) for p in found):
        message = f"its socket is in {false}, but kubelet.sock is always in {DEVICE_PLUGINS}"
        return finding("device-plugins-mount", run.name, message)
    for dialled in run.subject.manifest.dialled_sockets:
        if found and dialled.startswith("/") and not identify(run.layout.locate(dialled)):
            message = (
                f"the registrar waits for {dialled}, but the pod has only {', '.join(found[:5])}"
            )
            return finding("csi-socket-mismatch", run.name, message)
    has_registrar = run.subject.has_stock_registrar or run.subject.manifest.dialled_sockets
    if found and not (has_registrar or any(p.startswith(DEVICE_PLUGINS) for p in found)):
        message = f"{silence.message}; no container that ran is a node-driver-registrar"
        fix = "Add that sidecar to a CSI driver, or have the plugin listen in plugins_registry."
        return replace(silence, message=message, fix=fix)
    fix = "See its output, and whether its socket is on a hostPath. Use --timeout if it is slow."
    return replace(silence, fix=fix)


@check(
    "pod",
    "Every container stays up and passes its probes",
    "probe-failed poststart-failed command-exited registered-late",
    "working plugin",
    option="-f",
)
async def pod(run: Run) -> list[Finding]:
    running, began = run.newest_pod, run.now()
    # A sidecar that waits for its driver by exiting has stopped doing so by now.
    settled = min(each.registered_at or began for each in run.working) + timings.FIRST_ATTEMPT

    def ended() -> dict[str, Finding]:
        return {
            each.container: exit_finding(run, each) for each in running.exits if each.time > settled
        }

    await run.sandbox.until(lambda: running.is_ready or ended(), run.plan.patience)
    if running.exits:  # what has exited once may be about to do so again
        restart = timings.LONGEST_RESTART_PAUSE + timings.STARTUP_MARGIN * run.startup
        await run.sandbox.until(ended, restart + timings.STARTUP_SLACK)
    if ended():
        return list(ended().values())
    if running.is_ready:
        early = [each for each in running.exits if not is_crash(run, running, each)]
        return [*_survived(running), *(_early_exit(run, each) for each in early[:1])]
    waited = f"it has not passed its probe in {run.plan.patience:g} s; if it is slow, use --timeout"
    return [
        finding("probe-failed", name, f"{why}; {waited}")
        for name, why in running.why_not_ready().items()
    ]


def _early_exit(run: Run, ended: Exit) -> Finding:
    message = f"it stays up only after a restart: {exit_finding(run, ended).message}"
    return finding("registered-late", ended.container, message)


def _survived(running: Pod) -> list[Finding]:
    """Hooks and probes that went wrong, but for which no container was killed."""
    rules = {"FailedPostStartHook": "poststart-failed", "Unhealthy": "probe-failed"}
    remarks = {
        "FailedPostStartHook": "on a node this kills the container, but here it ran without its "
        "image, so try --image",
        "Unhealthy": "a kubelet ignores a probe that it cannot run",
    }
    killed = {each.container for each in running.exits if each.cause != "itself"}
    return [
        finding(rules[e.reason], e.container, f"{e.message}; {remarks[e.reason]}", "warning")
        for e in running.events
        if e.reason in rules and e.container not in killed
    ]


@check(
    "csidriver",
    "The CSIDriver object has the driver's name",
    "csidriver-name-mismatch",
    "working plugin",
    type=CSI,
    option="-f",
    when=lambda plan, _: plan.subject.manifest and plan.subject.manifest.csi_drivers,
)
async def csidriver(run: Run) -> list[Finding]:
    assert run.subject.manifest
    objects = run.subject.manifest.csi_drivers
    return [
        finding(
            "csidriver-name-mismatch",
            name,
            f"the driver is {quote(name)}, but the CSIDriver objects are {quote_all(objects)}",
        )
        for name in (each.info.name for each in run.working if each.info.type == CSI)
        if name not in objects
    ]
