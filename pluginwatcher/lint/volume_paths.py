"""The rules for the directories in which a CSI driver mounts volumes for the kubelet.

The kubelet sends paths of the node, and never looks at what the driver has done there. So the
driver needs each directory at that same path, and its mounts must propagate to the node.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from pluginwatcher.host.layout import DEFAULT_ROOT
from pluginwatcher.lint.chain import MountChain
from pluginwatcher.lint.csi import registration_directory
from pluginwatcher.lint.pod import LintedContainer, LintedPod
from pluginwatcher.lint.roots import likely_root, registry_findings, registry_root, written_roots
from pluginwatcher.lint.rule import Findings, rule
from pluginwatcher.lint.sidecars import flags_are_known
from pluginwatcher.manifest.fields import Field
from pluginwatcher.manifest.outline import UNDECLARED
from pluginwatcher.manifest.paths import (
    MICROK8S,
    clean_path,
    is_within,
    mount_of,
    on_node_of,
    place_of,
    shares_mounts_at,
    source_of,
)
from pluginwatcher.model.manifest_finding import ManifestFinding
from pluginwatcher.model.plugin import CSI
from pluginwatcher.model.podspec import VolumeMount
from pluginwatcher.model.rules import Severity
from pluginwatcher.model.volumes import STAGING

_PODS, _STAGING = "/pods", f"/{STAGING}"
_UNDER_ANY_ROOT = {
    _PODS: re.compile(r"(?!/(?:etc|var/log)/)/.*?(?:/kubelet|(?P<rest>/pods))"),
    _STAGING: re.compile(
        r"/.*?(?:/kubelet(?=/plugins)|(?=/plugins/kubernetes\.io))"
        r"(?P<rest>/plugins(?:/kubernetes\.io(?:/csi)?)?)"
    ),
}
"""Matches a hostPath that would hold the directory, if the kubelet had another root."""


@dataclass(frozen=True)
class _Edit:
    at: Field
    fault: str
    fix: str


@dataclass(frozen=True)
class _MeantMount:
    """A mount that is meant to give a container one of the kubelet's directories."""

    pod: LintedPod
    container: LintedContainer
    mount: VolumeMount
    source: Field
    shows: str
    """The place that it shows."""
    right: str
    """The directory that it should show, at that same path. It may be a parent."""

    @property
    def is_bidirectional(self) -> bool:
        return self.mount.propagation == "Bidirectional"

    @property
    def is_misplaced(self) -> bool:
        return clean_path(self.mount.path) != self.right

    @cached_property
    def edits(self) -> list[_Edit]:
        source, mount, edits = self.source, self.mount, []
        if self.shows != self.right:
            edits.append(self._volume_edit())
        if self.is_misplaced:
            fix = f"set the mountPath to {self.right}"
            edits.append(_Edit(source["mountPath"], f"is at {mount.path}", fix))
        if not self.is_bidirectional:
            fix = "set mountPropagation: Bidirectional on the mount"
            fix += " and privileged: true" * (not self.container.spec.security.privileged)
            edits.append(_Edit(source["mountPropagation"] or source, "is not Bidirectional", fix))
        if source["readOnly"].boolean():
            edits.append(_Edit(source["readOnly"], "is read-only", "set readOnly: false"))
        return edits

    def _volume_edit(self) -> _Edit:
        volume, sub_path = self.mount.volume, clean_path(self.mount.sub_path).rstrip("/")
        field = self.pod.workload.volumes[volume.name]
        host_path = self.right.removesuffix(sub_path)
        at, fault = field["hostPath"]["path"], f"shows the node's {self.shows}"
        fix = f"set the hostPath of the volume {volume.name} to {host_path}"
        if volume.host_path is None:
            at, fault = field, "is not of a hostPath"
            fix = f"make the volume {volume.name} a hostPath, with the path {host_path}"
        if self.right.endswith(sub_path):
            return _Edit(at, fault, fix)
        at = self.source["subPathExpr"] or self.source["subPath"]
        is_enough = clean_path(volume.host_path or "") == self.right
        return _Edit(at, fault, f"remove the {at.key}" + f", and {fix}" * (not is_enough))

    def finding(self, id_: str, purpose: str, severity: Severity = "warning") -> ManifestFinding:
        faults = " and ".join(each.fault for each in self.edits)
        mount = f"the mount of the volume {self.mount.volume.name} in {self.container.name}"
        fix = ", and ".join(each.fix for each in self.edits)
        message, fix = f"{purpose}, but {mount} {faults}", f"{fix[0].upper()}{fix[1:]}."
        return self.pod.finding(id_, self.edits[0].at, message, fix, severity=severity)


@rule("pods-mount staging-mount")
def volume_directories(pod: LintedPod) -> Findings:
    if pod.roles.sure_type == CSI and pod.possible_drivers and _mounts_are_known(pod):
        root, reported = _root_in_force(pod), _fields_with_wrong_root(pod)
        findings = (*_pods_directory(pod, root), *_staging_directory(pod, root))
        yield from (each for each in findings if each.field not in reported)


def _pods_directory(pod: LintedPod, root: str) -> Findings:
    directory = root + _PODS
    if any(shares_mounts_at(each.spec, directory) for each in pod.possible_drivers):
        return
    purpose = f"the kubelet has the driver mount volumes under {directory}"
    faulty = _faulty_mounts(pod, root, _PODS)
    if futile := [each for each in faulty if _is_futile(each)]:
        # If the right path has a mount already, that is the one to mend.
        placed = [each for each in faulty if not each.is_misplaced]
        yield (placed or futile)[0].finding("pods-mount", purpose, "error")
    elif faulty:
        yield faulty[0].finding("pods-mount", purpose)
    else:
        likely = pod.roles.likely_drivers[0]
        driver = next(each for each in pod.possible_drivers if each.spec is likely)
        message = f"{purpose}, but {driver.name} does not have the node's directory at that path"
        fix = f"Mount the hostPath {directory} at {directory} in the container {driver.name}, "
        fix += "with mountPropagation: Bidirectional"
        fix += " and privileged: true" * (not likely.security.privileged)
        yield pod.finding("pods-mount", driver.source["name"], message, f"{fix}.")


def _staging_directory(pod: LintedPod, root: str) -> Findings:
    """Only a running driver can say whether it stages, so a mount must show that it means to."""
    directory = root + _STAGING
    for driver in (each.spec for each in pod.possible_drivers):
        below = (each.path for each in driver.mounts if is_within(clean_path(each.path), directory))
        if any(shares_mounts_at(driver, path) for path in (directory, *below)):
            return
    for each in _faulty_mounts(pod, root, _STAGING):
        is_plain = each.right == directory or each.is_bidirectional
        if is_plain and not is_within(root, each.right):  # pods-mount covers the whole root
            purpose = f"the kubelet has the driver stage volumes under {directory}"
            yield each.finding("staging-mount", purpose)
            return


def _faulty_mounts(pod: LintedPod, root: str, rest: str) -> list[_MeantMount]:
    """The faulty mounts for the directory `rest` of the root, with the nearest to right first."""
    found = (
        each for one in pod.possible_drivers for each in _meant_mounts_of(pod, one, root, rest)
    )
    return sorted((each for each in found if each.edits), key=lambda each: len(each.edits))


def _meant_mounts_of(
    pod: LintedPod, container: LintedContainer, root: str, rest: str
) -> Iterator[_MeantMount]:
    directory = root + rest
    for mount, source in container.mounts:
        shows, path = on_node_of(root, source_of(mount)), clean_path(mount.path)
        is_there = mount is mount_of(container.spec, directory)
        # A parent at another path, with no propagation, is likely there for something else.
        is_meant = is_there or mount.propagation == "Bidirectional" or shows == directory
        if is_within(directory, shows) and shows != "/" and is_meant:
            right = shows
        elif is_there and is_within(path, root):
            right = path
        elif not is_within(directory, shows) and (match := _UNDER_ANY_ROOT[rest].fullmatch(shows)):
            right = root + (match["rest"] or "")
        else:
            continue
        yield _MeantMount(pod, container, mount, source, shows, right)


def _is_futile(meant: _MeantMount) -> bool:
    """Whether the driver means to mount in the directory, and has no way to get there."""
    pod = meant.pod
    # A driver may change its root to the node's, or enter the node's mount namespace.
    sources = {source_of(mount) for each in pod.running for mount in each.spec.mounts}
    has_other_way = pod.spec.host_pid or not sources.isdisjoint({"/", "/proc"})
    # Unless the user has named the root, the one of this hostPath may be the real one.
    is_sure = meant.shows == meant.right or bool(pod.kubelet_root)
    return meant.is_bidirectional and meant.is_misplaced and is_sure and not has_other_way


def _root_in_force(pod: LintedPod) -> str:
    """The kubelet's root or, for a pod with `wrong-root`, the one that it is written for."""
    watching = (registry_root(each.place) for each in _registries(pod))
    root = pod.kubelet_root or next(filter(None, watching), None) or likely_root(pod)
    drivers = [each.spec for each in pod.possible_drivers]
    if _fields_with_wrong_root(pod):
        roots = (root, *written_roots(pod))
        return next((r for r in roots if any(mount_of(d, r + _PODS) for d in drivers)), root)
    # On MicroK8s the hostPaths may go through its link, and only the mountPaths need its root.
    is_linked = any(place_of(each, MICROK8S + _PODS) == DEFAULT_ROOT + _PODS for each in drivers)
    return MICROK8S if is_linked and root == DEFAULT_ROOT and not pod.kubelet_root else root


def _registries(pod: LintedPod) -> list[MountChain]:
    chains = (registration_directory(pod, each) for each in pod.registrars if flags_are_known(each))
    return [each for each in chains if each.is_known]


def _fields_with_wrong_root(pod: LintedPod) -> set[str]:
    findings = (each for chain in _registries(pod) for each in registry_findings(chain))
    return {each.field for each in findings if each.rule == "wrong-root"}


def _mounts_are_known(pod: LintedPod) -> bool:
    """They are not if a mount that could matter lacks its volume, or the value of a variable."""
    return not any(
        mount.volume.kind == UNDECLARED
        or (mount.propagation == "Bidirectional" and "$(" in source_of(mount))
        for each in pod.possible_drivers
        for mount in each.spec.mounts
    )
