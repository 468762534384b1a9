"""Users with which a container cannot start, or cannot reach its sockets, whatever its image."""

import posixpath
from collections.abc import Iterator

from pluginwatcher.host.layout import DEVICE_PLUGINS
from pluginwatcher.lint.pod import LintedContainer, LintedPod
from pluginwatcher.lint.rule import Findings, rule
from pluginwatcher.manifest.fields import Field
from pluginwatcher.manifest.paths import is_within, source_of
from pluginwatcher.manifest.security import setting
from pluginwatcher.model.rules import Severity
from pluginwatcher.model.security import is_upstream_sidecar, non_root_refusal


@rule("container-not-created")
def root_is_refused(pod: LintedPod) -> Findings:
    for container in pod.containers:
        image_user = "" if is_upstream_sidecar(container.spec.image) else None
        if refusal := non_root_refusal(container.spec.security, image_user):
            yield pod.finding(
                "container-not-created",
                _field("runAsNonRoot", container, pod),
                f"a kubelet does not create the container {container.name}: {refusal}",
                "Remove runAsNonRoot, or set it to false for this container.",
            )


@rule("non-root-denied")
def non_root_is_denied(pod: LintedPod) -> Findings:
    for container in (each for each in pod.running if each.spec.security.run_as_user):
        said = f"the container {container.name} runs as user {container.spec.security.run_as_user}"
        field = _field("runAsUser", container, pod)
        # A program of its image could take this capability up, if it is marked to.
        severity: Severity | None = (
            "warning" if "DAC_OVERRIDE" in container.spec.security.added else None
        )
        if closed := [p for p in _socket_directories(container, pod) if not _may_be_opened(p, pod)]:
            message = f"{said}, so it cannot make its socket in {closed[0]}, which is root's"
            yield pod.finding("non-root-denied", field, message, severity=severity)
        elif container.role and _is_driver_root(pod):
            message = (
                f"{said}, so it can dial root's CSI socket only if the driver changes its mode"
            )
            yield pod.finding("non-root-denied", field, message, severity="warning")


def _field(name: str, container: LintedContainer, pod: LintedPod) -> Field:
    return setting(name, container.source, pod.workload.pod)


def _socket_directories(container: LintedContainer, pod: LintedPod) -> Iterator[str]:
    """The directories of the node in which it must listen, and which a kubelet makes for root."""
    roles = pod.roles
    is_only_driver = [container.spec] == list(roles.likely_drivers)
    if container.is_registrar or (is_only_driver and not roles.registrars):
        for place in (source_of(each) for each in container.spec.mounts):
            if place == DEVICE_PLUGINS or place.endswith("/plugins_registry"):
                yield place
    elif is_only_driver:
        for directory in map(posixpath.dirname, roles.csi_sockets):
            if directory.startswith("/") and "/plugins/" in directory:
                yield directory


def _may_be_opened(directory: str, pod: LintedPod) -> bool:
    """Whether a container that may be root could change the directory's owner or mode first."""
    return any(
        is_within(directory, source_of(mount)) and not mount.read_only
        for each in pod.containers
        if not (each.role or each.spec.security.run_as_user)
        for mount in each.spec.mounts
    )


def _is_driver_root(pod: LintedPod) -> bool:
    return not any(each.security.run_as_user for each in pod.roles.likely_drivers)
