"""Finds the running pods that have the node's disk in place of a CSI volume."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

from pluginwatcher.doctor.evidence import Evidence
from pluginwatcher.doctor.evidence.volumes import SeenTarget, SeenVolumes
from pluginwatcher.doctor.rules.troubles import UNNAMED_CSI
from pluginwatcher.model.rules import Finding, finding
from pluginwatcher.model.text import some_of
from pluginwatcher.model.volume_sights import NOT_MOUNTED

_ON_DISK = ("directory", "staging")
_RESCUE = "Copy out what the pod has written, and then replace the pod."
_PROPAGATE = (
    "Mount the kubelet's {} directory in the driver's container at the same path, with "
    "mountPropagation: Bidirectional and privileged: true. " + _RESCUE
)
_UNCOVER = (
    "Find what has mounted over that directory, and have it do so before the kubelet starts, or "
    "with --rbind, which keeps the mounts below it. " + _RESCUE
)


def volume_findings(evidence: Evidence) -> Iterator[Finding]:
    if not evidence.machine:
        return
    seen = evidence.machine.volumes
    if not are_volumes_known(evidence):
        message = f"cannot tell whether pods have their volumes: {seen.unread}"
        yield finding("unknown", "volumes", message)
    groups: dict[tuple[str, str, str], list[str]] = defaultdict(list)
    for each in seen.targets:
        if _is_running(each, seen, evidence) and _lacks_volume(each, evidence):
            running = evidence.consumers.running.get(each.pod_uid)
            pod = running.name if running else each.pod or each.pod_uid
            what, fix = _cause(each, seen)
            key = each.driver or UNNAMED_CSI, f"{what}, so {_harm(each, evidence)}", fix
            groups[key].append(f"{pod} (volume {each.volume})")
    for (driver, what, fix), pods in groups.items():
        message = f"for the running pod{'s' * (len(pods) > 1)} {some_of(sorted(pods), 3)}, {what}"
        yield replace(finding(NOT_MOUNTED, driver, message), fix=fix)


def are_volumes_known(evidence: Evidence) -> bool:
    """False if pods may have CSI volumes here, and we could not see what is mounted."""
    seen = evidence.machine.volumes if evidence.machine else SeenVolumes()
    return not (seen.unread and (seen.may_have_targets or evidence.consumers.running))


def _is_running(target: SeenTarget, seen: SeenVolumes, evidence: Evidence) -> bool:
    consumers = evidence.consumers
    if consumers.is_read and target.pod_uid not in consumers.running:
        return False
    if seen.sees_containers:
        return target.has_container
    # After a reboot, the API says that a pod runs until its kubelet is ready to say otherwise.
    return consumers.is_read and all(e.state == "ready" for e in evidence.cluster.nodes.values())


def _lacks_volume(target: SeenTarget, evidence: Evidence) -> bool:
    if target.content not in _ON_DISK:
        return target.given is not None
    if target.is_mounted_elsewhere or target.covered_by:
        return True
    # A driver may just write files to the target. Without the record, it may be an inline volume.
    may_be_inline = target.is_inline or not target.driver
    return not (may_be_inline or (target.has_files and _only_reads(target, evidence)))


def _only_reads(target: SeenTarget, evidence: Evidence) -> bool:
    running = evidence.consumers.running.get(target.pod_uid)
    return target.is_read_only or bool(running and running.only_reads and not target.given)


def _harm(target: SeenTarget, evidence: Evidence) -> str:
    if target.has_container and not target.given:
        return "a container that restarts will write to the node's disk"
    if _only_reads(target, evidence):
        return "a directory on the node's disk is read in its place"
    return "the data goes to the node's disk"


def _cause(target: SeenTarget, seen: SeenVolumes) -> tuple[str, str]:
    """What was seen, and the fix."""
    if target.content not in _ON_DISK:
        return "the volume was mounted only after the container had started", _RESCUE
    if target.content == "staging":
        what = "the target shows a staging directory on which the volume was not mounted"
        return what, f"Have the driver stage the volume again. {_PROPAGATE.format('plugins')}"
    if target.covered_by:
        return f"the volume's mount is hidden by a later one at {target.covered_by}", _UNCOVER
    what = "nothing is mounted at the volume's target"
    if target.is_mounted_elsewhere:
        what = "the driver's mount has not reached the volume's target on the node"
    if seen.pods_link:
        fix = f"Replace the link with a bind mount, or give the driver the link's target. {_RESCUE}"
        return f"{what} ({seen.pods_directory} is a link to {seen.pods_link})", fix
    return f"{what} under {seen.pods_directory}", _PROPAGATE.format("pods")
