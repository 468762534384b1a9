"""The plugin's first registration, the four checks that are its steps, and `lint` before them."""

from dataclasses import replace

from pluginwatcher import lint as linter
from pluginwatcher.check.plan import Plan
from pluginwatcher.check.readiness import Standing, settle
from pluginwatcher.check.scenario import NOT_REACHED, Check, NothingToJudge, Skipped, check
from pluginwatcher.check.session import Run
from pluginwatcher.check.suite import deadlines as timing
from pluginwatcher.check.suite import obsolete, probes
from pluginwatcher.check.suite import pod as manifest
from pluginwatcher.host.sockets import identify
from pluginwatcher.model import timings
from pluginwatcher.model.instance import Failure
from pluginwatcher.model.plugin import DEVICE, Plugin
from pluginwatcher.model.rules import Finding, finding

_UNHEARD = ("api-unsupported", "reply-garbled")
"""The plugin did appear, but a kubelet could not understand it."""
_MAY_BE_OTHER_API = (
    *("not-a-registration-socket", "getplugininfo-failed", "nodegetinfo-failed"),
    *("device-options-failed", "csi-version-unsupported", "device-version-unsupported"),
    "command-exited",
)


async def first_registration(run: Run) -> None:
    """Start the plugin, and leave in the run what came of that."""
    now = await _settle_or_find_ignored(run)
    await _let_floods_show(run, now)
    faults = [replace(each, finding=probes.with_hint(run, each.finding)) for each in now.faults]
    others = [*_remarks(run, now), *[f async for f in probes.missed_retries(run)]]
    paths = [each.socket for each in run.instances] + [each.info.endpoint for each in now.working]
    known = {each.finding.rule for each in faults}
    for path in dict.fromkeys(paths):
        others += [f for f in probes.path_faults(run, path) if f.rule not in known]
    if not now.is_ok:
        others = [replace(f, severity="error") if _stopped_it(run, f) else f for f in others]
        if known == {"command-exited"}:
            others += probes.abandoned_register(run)
        if not _has_known_apis(faults):
            others += [each async for each in obsolete.unsupported_services(run)]
        if not (
            faults or any(each.severity == "error" and each.rule in _UNHEARD for each in others)
        ):
            others.append(probes.with_hint(run, _silence(run, now)))
    run.working = now.working if now.is_ok else []
    run.first_findings = [*faults, *(Failure(each, None, 0) for each in others)]


def _stopped_it(run: Run, remark: Finding) -> bool:
    return remark.rule == "api-unsupported" and not run.registrations


def _has_known_apis(faults: list[Failure]) -> bool:
    return bool(faults) and all(each.finding.rule not in _MAY_BE_OTHER_API for each in faults)


def _uses_registry(_: Plan, plugins: list[Plugin]) -> bool:
    return not plugins or any(plugin.route == "registry" for plugin in plugins)


@check(
    "lint",
    "The manifest has no known mistake",
    " ".join(linter.RULE_IDS),
    "first run",
    option="-f",
)
async def lint(run: Run) -> list[Finding]:
    assert run.subject.manifest
    return list(run.subject.manifest.findings)


@check(
    "socket",
    "A kubelet finds the socket and can dial it",
    "nothing-appeared command-exited socket-ignored link-before-socket socket-path-too-long "
    "path-too-long-elsewhere socket-path-misread stale-socket socket-denied socket-unresponsive "
    "not-grpc getplugininfo-failed mount-failed container-not-created api-request-unserved "
    "probe-failed poststart-failed csi-socket-mismatch device-plugins-mount",
    "first run",
)
async def socket(run: Run) -> list[Finding]:
    return _of_step(run, socket, is_reached=True)


@check(
    "get-info",
    "The plugin says what it is",
    "getinfo-timeout getinfo-failed not-a-registration-socket authority-rejected "
    "reply-garbled reply-too-large",
    "first run",
    when=_uses_registry,
)
async def get_info(run: Run) -> list[Finding]:
    findings = _of_step(run, get_info, is_reached=bool(run.seen))
    if run.stand_in.is_playing and not findings:
        raise NothingToJudge("we played the registrar")
    return findings


@check(
    "registration",
    "It is accepted, with the kubelet started first",
    "unknown-plugin-type endpoint-missing endpoint-not-a-path endpoint-dead "
    "csi-version-unsupported csi-name-taken csi-name-invalid nodegetinfo-failed node-id-empty "
    "node-id-too-long topology-key-invalid topology-value-invalid topology-collision "
    "node-annotation-invalid csi-entry-immutable device-version-unsupported resource-name-invalid "
    "options-disagree api-unsupported plugin-crashed "
    "endpoint-outside-directory device-options-failed device-endpoint-taken "
    "dra-service-unsupported dra-version-unsupported dra-endpoint-taken dra-name-taken "
    "dra-gate-off dropped-by-name notify-failed never-retried registered-late keeps-registering "
    "slow-call",
    "first run",
)
async def registration(run: Run) -> list[Finding]:
    is_accepted = any(each.registered_at for each in run.instances)
    return [*_of_step(run, registration, is_reached=is_accepted), *timing.stalls(run)]


@check(
    "devices",
    "It streams usable devices",
    "device-stream-failed device-id-duplicate device-health-unknown no-healthy-device "
    "device-list-late plugin-floods",
    "first run",
    type=DEVICE,
)
async def devices(run: Run) -> list[Finding]:
    return _of_step(run, devices, is_reached=bool(run.working))


STEPS = (socket, get_info, registration, devices)


def _of_step(run: Run, step: Check, *, is_reached: bool) -> list[Finding]:
    findings = [each.finding for each in run.first_findings if _step_of(run, each) is step]
    if not (findings or is_reached):
        raise Skipped(NOT_REACHED)
    return findings


def _step_of(run: Run, failure: Failure) -> Check:
    """A bad reply belongs to the step whose call it answered."""
    rule = failure.finding.rule
    if rule in ("reply-garbled", "reply-too-large") and failure.step != "get_info":
        ends = (each.stream_end for each in run.instances)
        is_of_stream = failure.step is None and any(end and end.rule == rule for end in ends)
        return devices if is_of_stream else registration
    step = next((each for each in STEPS if rule in each.rules), registration)
    return step if step.applies_to(run.plan, run.seen) else registration


async def _settle_or_find_ignored(run: Run) -> Standing:
    sandbox, plan, started = run.sandbox, run.plan, run.now()
    if cause := probes.ignored_as_given(run):
        return Standing(faults=[Failure(cause, None, started)])
    await run.start_pod()

    def has_begun() -> object:
        return run.instances or run.exits or (run.pod and run.pod.events)

    # Look early for a misplaced socket, rather than wait out the whole timeout for nothing.
    await sandbox.until(lambda: has_begun() or run.sockets(), plan.patience, polls=True)
    await sandbox.until(has_begun, min(timings.MISPLACED_SOCKET, plan.patience))
    now = Standing()
    if run.instances or not [each async for each in probes.ignored_sockets(run)]:
        now = await settle(run, started, hold=plan.settle)
        if now.is_ok and not run.stand_in.is_playing:
            return now
        if now.is_ok and run.grace_owed and not now.keeps_registering:
            now = await settle(run, started, hold=run.grace_owed)
    ignored = [Failure(each, None, started) async for each in probes.ignored_sockets(run)]
    return Standing(faults=[*now.faults, *ignored]) if ignored else now


async def _let_floods_show(run: Run, now: Standing) -> None:
    """A flood is counted over a longer time than a registration takes to settle."""

    def is_decided() -> bool:
        return not any(each.lists.may_begin(run.now()) for each in now.working)

    await run.sandbox.until(is_decided, timings.FLOOD_WINDOW, polls=True)


def _remarks(run: Run, now: Standing) -> list[Finding]:
    """What a kubelet puts up with, and the Register calls that were refused unread."""
    remarks = [each for each in run.sandbox.problems if each.rule != "link-before-socket"]
    remarks += [each for instance in run.instances for each in instance.remarks.values()]
    if not now.is_ok:
        return remarks
    if now.keeps_registering:
        count = sum(bool(each.registered_at) for each in run.instances)
        message = f"it registered {count} times, and never rested for {run.plan.settle:g} s"
        remarks.append(finding("keeps-registering", run.name, message))
    # An exit after the registration did not delay it. If it was a crash, it is reported as one.
    first_success = min(run.registrations, default=0)
    earlier_failures = [
        each.finding
        for each in now.earlier_failures
        if each.finding.rule != "command-exited" or each.time < first_success
    ]
    if run.subject.manifest:  # the check "pod" tells one exit from a crash loop
        earlier_failures = [
            each for each in earlier_failures if each.rule not in manifest.pod.rules
        ]
    remarks += [each for each in earlier_failures if each.rule == "not-a-registration-socket"]
    if first := next((each for each in earlier_failures if each not in remarks), None):
        message = f"it worked only after a failure: {first.rule}: {first.message}"
        remarks.append(finding("registered-late", run.name, message))
    return remarks


def _silence(run: Run, now: Standing) -> Finding:
    seconds = f"{run.plan.patience:g} s"
    if now.is_listless:
        message = f"ListAndWatch sent no list within {seconds}"
        return finding("device-stream-failed", run.name, message)
    if ends := [each.stream_end for each in run.instances if each.stream_end]:
        return ends[-1]
    for plugin in (each for each in run.seen if each.route == "kubelet.sock"):
        if not identify(run.layout.locate(plugin.endpoint)):
            message = (
                f"it calls Register for {plugin.endpoint}, which does not exist, "
                "and calls again before the kubelet has given up on dialling"
            )
            return finding("endpoint-missing", plugin.name, message)
    sockets = ", ".join(run.sockets()[:5])
    message = f"nothing registered within {seconds}; " + (
        f"its sockets are {sockets}" if sockets else f"it made no socket under {run.layout.root}"
    )
    if any(path.startswith(f"{run.layout.device_plugins}/") for path in run.sockets()):
        message += (
            "; it did not call Register on kubelet.sock, and no kubelet watches that directory"
        )
    elif sockets and run.why_no_stand_in and not run.subject.manifest:
        message += f"; we did not play the registrar, because {run.why_no_stand_in}"
    silence = finding("nothing-appeared", run.name, message)
    return manifest.why_silent(run, silence) if run.subject.manifest else silence
