"""Finds mistakes in manifests alone. Nothing here runs a program.

A rule is a function under `@rule` or `@rule_across_pods`, in one of the modules named below.
"""

from collections.abc import Iterable, Sequence

from pluginwatcher.lint import (
    csi,
    devices,
    lifecycle,
    neighbours,
    placement,
    ports,
    sidecars,
    unfollowed,
)
from pluginwatcher.lint.kinds import misspelt_kinds
from pluginwatcher.lint.pod import LintedPod
from pluginwatcher.lint.roots import likely_root
from pluginwatcher.lint.rule import LintRule
from pluginwatcher.manifest import Manifests
from pluginwatcher.manifest.paths import clean_path
from pluginwatcher.manifest.workloads import Workload
from pluginwatcher.model.manifest_finding import ManifestFinding
from pluginwatcher.model.release import Release
from pluginwatcher.model.text import printable

LINT_RULES = [
    each
    for module in (sidecars, csi, devices, ports, lifecycle, placement, neighbours, unfollowed)
    for each in vars(module).values()
    if isinstance(each, LintRule)
]
RULE_IDS = tuple(sorted({id_ for each in LINT_RULES for id_ in each.ids}))


def lint(
    manifests: Manifests, kubelet_root: str | None = None, releases: Sequence[Release] = ()
) -> list[ManifestFinding]:
    """All findings, sorted by file and line. With no `kubelet_root`, a pod may use any one root.

    The input is applied to the API server of each of the `releases`. Give none for objects that a
    server has taken already.
    """
    root = clean_path(kubelet_root) if kubelet_root else None
    if not manifests.plugins:
        return []
    pods = [LintedPod(each, manifests, root) for each in manifests.workloads if _touches_node(each)]
    findings = [each for rule in LINT_RULES for each in rule.function(pods)]
    findings += misspelt_kinds(manifests)
    return sorted(dict.fromkeys(findings), key=lambda each: (each.file, each.line))


def concerning(findings: Iterable[ManifestFinding], workload: Workload) -> list[ManifestFinding]:
    """The findings about this workload, alone or together with another."""
    return [each for each in findings if printable(workload.key) in each.workloads]


def root_of(workload: Workload, manifests: Manifests, kubelet_root: str | None) -> str:
    """The root that was named, or else the one that the workload is written for."""
    return likely_root(LintedPod(workload, manifests, kubelet_root))


def _touches_node(workload: Workload) -> bool:
    """Whether it uses the node's paths or ports. No other pod can conflict with a plugin."""
    declared = (port for each in workload.containers for port in each["ports"].items())
    is_on_node = workload.pod["hostNetwork"].boolean() or any(port["hostPort"] for port in declared)
    return workload.is_plugin or bool(workload.containers and (is_on_node or workload.host_paths))
