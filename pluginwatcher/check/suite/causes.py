"""Finds the cause of what the first start has shown, where the manager names none. This is pure."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from pluginwatcher.check.crashes import because_of, crashes, with_exit
from pluginwatcher.check.observation import Observation
from pluginwatcher.check.outcome import ExitFinding
from pluginwatcher.check.plan import Plan
from pluginwatcher.check.readiness import Readiness
from pluginwatcher.host.layout import DEVICE_PLUGINS
from pluginwatcher.model import timings
from pluginwatcher.model.plugin import CSI
from pluginwatcher.model.rules import Finding, finding
from pluginwatcher.model.text import printable

_SHOWN_SOCKETS, _SHOWN_LINES, _LINE_LENGTH = 5, 3, 250


@dataclass(frozen=True, kw_only=True)
class SocketFiles:
    """What is on the node once we have given up on a plugin. Paths are as the user knows them."""

    root: str = ""
    sockets: tuple[str, ...] = ()
    """The plugin's own."""
    missing: frozenset[str] = frozenset()
    """The endpoints that it advertised or that a registrar dials, and that do not exist."""
    serves_csi: bool = False
    device_plugins: str = DEVICE_PLUGINS
    """The directory of kubelet.sock."""
    false_device_plugins: str | None = None
    """A directory of that name under another kubelet root, which no kubelet uses."""
    why_no_stand_in: str | None = None
    output: tuple[str, ...] = ()
    """The plugin's last output."""


def remarks(plan: Plan, seen: Observation, state: Readiness) -> list[Finding]:
    """What a kubelet puts up with, and what went wrong before a registration that has lasted."""
    found = [each for instance in seen.instances for each in instance.remarks]
    if not state.is_ready:
        return found
    if state.keeps_registering:
        count = sum(bool(each.registered_at) for each in seen.instances)
        message = f"it registered {count} times, and never rested for {plan.settle:g} s"
        found.append(finding("keeps-registering", seen.name, message))
    first_success = min(seen.registrations, default=0)
    failures = [
        each.finding
        for each in state.earlier_failures
        # An exit after the registration has not delayed it. If it was a crash, it is reported as
        # one. In a manifest's pod, the check `pod` tells one exit from a crash loop.
        if not isinstance(each.finding, ExitFinding)
        or not (
            plan.subject.manifest
            or (each.finding.rule == "command-exited" and each.time >= first_success)
        )
    ]
    found += [each for each in failures if each.rule == "not-a-registration-socket"]
    if first := next((each for each in failures if each not in found), None):
        found.append(_registered_late(seen, first, first_success))
    return found


def _registered_late(seen: Observation, failure: Finding, registered_at: float) -> Finding:
    message = f"it worked only after a failure: {failure.rule}: {failure.message}"
    early = [each for pod in seen.pods for each in crashes(seen, pod) if each.time < registered_at]
    count = f"it crashed {len(early)} times, and " if len(early) > 1 else ""
    late = finding("registered-late", seen.name, count + message)
    if early and not isinstance(failure, ExitFinding):
        return with_exit(late, seen, early[0])
    return because_of(late, failure)


def as_cause(seen: Observation, remark: Finding) -> Finding:
    """A call that no kubelet serves is an error if the plugin has never registered otherwise."""
    is_cause = remark.rule == "api-unsupported" and not seen.registrations
    return replace(remark, severity="error") if is_cause else remark


def abandoned_register(seen: Observation, files: SocketFiles) -> list[Finding]:
    """A plugin may exit when its Register times out, before the kubelet has given up dialling."""
    for instance in (each for each in seen.instances if each.plugin and not each.has_been_called):
        plugin, began = instance.info, instance.found_at
        waited = next((each.time - began for each in seen.exits if each.time > began), 0)
        is_missing = plugin.route == "kubelet.sock" and plugin.endpoint in files.missing
        if is_missing and waited > timings.SLOW_DIAL:
            return [_missing_endpoint(plugin.name, plugin.endpoint, "exits")]
    return []


def silence(plan: Plan, seen: Observation, state: Readiness, files: SocketFiles) -> Finding:
    """The cause when the plugin does not work, although no attempt to register it has failed."""
    if state.awaits_device_list:
        message = f"ListAndWatch sent no list within {plan.patience:g} s"
        return finding("device-stream-failed", seen.name, message)
    if ends := [each.stream_end for each in seen.instances if each.stream_end]:
        return ends[-1]
    for plugin in seen.plugins:
        if plugin.route == "kubelet.sock" and plugin.endpoint in files.missing:
            return _missing_endpoint(plugin.name, plugin.endpoint, "calls again")
    return _mistake_of_manifest(plan, seen, files) or with_last_output(
        _nothing_appeared(plan, seen, files), seen, files.output
    )


def with_last_output(found: Finding, seen: Observation, output: Sequence[str]) -> Finding:
    """A plugin that is silent but still runs may have printed what it is waiting for."""
    if not seen.pod or any(each.container == seen.pod.driver for each in seen.exits):
        return found
    lines = [
        printable(each.strip(), _LINE_LENGTH) for each in output if each.partition("] ")[2].strip()
    ]
    said = (
        f"its last output was: {' | '.join(lines[-_SHOWN_LINES:])}"
        if lines
        else "it printed nothing"
    )
    return replace(found, message=f"{printable(found.message, 700)}; {said}")


def _missing_endpoint(name: str, endpoint: str, act: str) -> Finding:
    message = (
        f"it calls Register for {endpoint}, which does not exist, "
        f"and {act} before the kubelet has given up on dialling"
    )
    return finding("endpoint-missing", name, message)


def _mistake_of_manifest(plan: Plan, seen: Observation, files: SocketFiles) -> Finding | None:
    if not (manifest := plan.subject.manifest) or (seen.pod and seen.pod.waiting_for):
        return None
    if (false := files.false_device_plugins) and any(p.startswith(false) for p in files.sockets):
        message = f"its socket is in {false}, but kubelet.sock is always in {DEVICE_PLUGINS}"
        return finding("device-plugins-mount", seen.name, message)
    for dialled in (p for p in manifest.dialled_sockets if files.sockets and p in files.missing):
        sockets = ", ".join(files.sockets[:_SHOWN_SOCKETS])
        message = f"the registrar waits for {dialled}, but the pod has only {sockets}"
        return finding("csi-socket-mismatch", seen.name, message)
    return None


def _nothing_appeared(plan: Plan, seen: Observation, files: SocketFiles) -> Finding:
    subject, sockets = plan.subject, ", ".join(files.sockets[:_SHOWN_SOCKETS])
    has_registrar = subject.has_stock_registrar or (
        subject.manifest and subject.manifest.dialled_sockets
    )
    message = f"nothing registered within {plan.patience:g} s; " + (
        f"its sockets are {sockets}" if sockets else f"it made no socket under {files.root}"
    )
    fix = "See its output, and whether its socket is on a hostPath. Use --timeout if it is slow."
    if init := seen.pod and seen.pod.waiting_for:
        message = f"after {plan.patience:g} s, the pod still waits for its init container {init}"
        fix = "See its output. Use --timeout if it is slow, or --without if it needs a real node."
    elif any(path.startswith(f"{files.device_plugins}/") for path in files.sockets):
        message += (
            "; it did not call Register on kubelet.sock, and no kubelet watches that directory"
        )
    elif files.serves_csi and not subject.manifest and files.why_no_stand_in:
        message += f"; check did not play the registrar, because {files.why_no_stand_in}"
    elif files.serves_csi and subject.manifest and not has_registrar:
        message += "; no container that ran is a node-driver-registrar"
        fix = "Add that sidecar, or have the driver listen in plugins_registry too."
    found = finding("nothing-appeared", seen.name, message)
    found = found.for_type(CSI) if files.serves_csi or has_registrar else found
    return replace(found, fix=fix) if subject.manifest else found
