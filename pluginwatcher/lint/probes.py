"""The rules for the probes that rely on a stock sidecar."""

from pathlib import PurePosixPath

from pluginwatcher.lint.pod import LintedContainer, LintedPod
from pluginwatcher.lint.rule import Findings, rule
from pluginwatcher.lint.sidecars import PROBE_MODE, flags_are_known, served_port
from pluginwatcher.manifest.command_lines import REGISTRATION_PATH
from pluginwatcher.manifest.fields import Field
from pluginwatcher.manifest.pod import port_number
from pluginwatcher.model.broken_releases import HEALTHZ_EXPIRES, broken_release
from pluginwatcher.model.podspec import LOCALHOST
from pluginwatcher.model.rules import Severity
from pluginwatcher.model.sidecars import recognise

_PROBES = ("livenessProbe", "readinessProbe", "startupProbe")


def probed_ports(container: LintedContainer) -> set[int]:
    numbers = (port_number(port, container.source) for port in _probe_ports(container))
    return {number for number in numbers if number}


@rule("sidecar-release-broken")
def broken_releases(pod: LintedPod) -> Findings:
    for registrar in pod.registrars:
        if not (registrar.sidecar and (broken := broken_release(registrar.sidecar))):
            continue
        failing = (
            _healthz_probes(pod, registrar)
            if broken.probe == "httpGet"
            else _file_probes(registrar)
        )
        if probes := set(failing):
            message = f"{registrar.sidecar.title} cannot pass its probe: {broken.fault}"
            # A startup probe is asked only until it passes, which it may do in time.
            may_pass = broken is HEALTHZ_EXPIRES and probes == {"startupProbe"}
            severity: Severity = "warning" if may_pass else "error"
            at, fix = registrar.source["image"], f"Use {broken.mended_in} or later."
            yield pod.finding("sidecar-release-broken", at, message, fix, severity=severity)


@rule("probe-always-passes socket-not-recreated")
def registrar_probe(pod: LintedPod) -> Findings:
    for registrar in pod.registrars:
        probe, source = registrar.spec.liveness_probe, registrar.source["livenessProbe"]
        action = probe and probe.action
        port = served_port(registrar)
        fix = "Give the registrar a livenessProbe with httpGet, the path /healthz and "
        fix += (
            f"the port {port}." if port else "a free port, such as 9809 with --http-endpoint=:9809."
        )
        broken = broken_release(registrar.sidecar) if registrar.sidecar else None
        if broken and broken.probe == "httpGet":
            fix += f" That needs {broken.mended_in} or later."
        command = action.command if action else ()
        run = recognise(registrar.spec.image, command[:1], command[1:]) if command else None
        if run and (run.version or (0, 0)) >= (2, 9) and run.parse().text("mode") == PROBE_MODE:
            message = f"from v2.9.0, --mode={PROBE_MODE} exits 0 without looking at anything"
            words = source["exec"]["command"].items()
            at = next((word for word in words if PROBE_MODE in word.text()), source)
            yield pod.finding("probe-always-passes", at, message, fix)
        if not (action and action.kind == "httpGet" and action.port == port):
            message = (
                "no liveness probe asks the registrar's /healthz, so nothing restarts it "
                "if its socket is deleted"
            )
            yield pod.finding("socket-not-recreated", source, message, fix, severity="info")


@rule("probe-port-unserved")
def probe_ports(pod: LintedPod) -> Findings:
    served = {served_port(container) for container in pod.running}
    for container in pod.running:
        for port in _probe_ports(container):
            number = port_number(port, container.source)
            if number is None:
                message = f"the container {container.name} has no port named {port.scalar()}"
                fix = "Give the port's number, or add that name to this container's own ports."
                yield pod.finding("probe-port-unserved", port, message, fix)
            elif container.sidecar and number not in served and not _may_serve(pod, number):
                message = f"a probe of {container.name} asks the port {number}, which no flag opens"
                own = served_port(container)
                fix = f"Probe the port {own}." if own else f"Add --http-endpoint=:{number}."
                yield pod.finding("probe-port-unserved", port, message, fix)


@rule("probe-port-unserved")
def probe_hosts(pod: LintedPod) -> Findings:
    """A kubelet probes from the node, so it cannot reach a port on the pod's own localhost."""
    for server in pod.running:
        address = server.sidecar.health_address(server.flags) if server.sidecar else ""
        if address.rpartition(":")[0] not in LOCALHOST:
            continue
        for container, probe in ((each, each.spec.liveness_probe) for each in pod.running):
            if not probe or probe.action.port != served_port(server):
                continue
            if not (pod.spec.host_network and probe.action.host):
                message = (
                    f"{server.name} listens only on {address}, "
                    f"where the liveness probe of {container.name} does not reach it"
                )
                fix = f"Listen on :{probe.action.port}, and give the probe no host."
                fix = "Give the probe host: localhost." if pod.spec.host_network else fix
                at = container.source["livenessProbe"]
                yield pod.finding("probe-port-unserved", at, message, fix, severity="error")


def _healthz_probes(pod: LintedPod, registrar: LintedContainer) -> list[str]:
    """The kinds of probe, of any container, that ask this registrar over HTTP."""
    port = served_port(registrar)
    return [
        kind
        for container in pod.running
        for kind in _PROBES
        if (handler := container.source[kind]["httpGet"])
        if port and port_number(handler["port"], container.source) == port
    ]


def _file_probes(registrar: LintedContainer) -> list[str]:
    """The kinds of probe that look for the registrar's file in a directory that no mount gives."""
    advertised = registrar.flags.text(REGISTRATION_PATH)
    directory = PurePosixPath(advertised).parent
    paths = (PurePosixPath(each.path) for each in registrar.spec.mounts)
    if registrar.is_unknown(advertised) or any(
        directory.is_relative_to(path) or path.is_relative_to(directory) for path in paths
    ):
        return []
    return [
        kind
        for kind in _PROBES
        if any(PROBE_MODE in w.text() for w in registrar.source[kind]["exec"]["command"].items())
    ]


def _may_serve(pod: LintedPod, port: int) -> bool:
    for container in pod.running:
        texts = [word for word, _ in container.words] + list(container.spec.env.values())
        if any(container.is_unknown(text) for text in texts) or not flags_are_known(container):
            return True
        texts += [each["containerPort"].scalar() for each in container.source["ports"].items()]
        if not container.sidecar and any(str(port) in text for text in texts):
            return True
    return False


def _probe_ports(container: LintedContainer) -> list[Field]:
    handlers = (
        container.source[probe][kind] for probe in _PROBES for kind in ("httpGet", "tcpSocket")
    )
    return [handler["port"] for handler in handlers if handler]
