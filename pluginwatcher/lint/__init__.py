"""Finds mistakes in manifests alone. Nothing here runs a program.

A rule is a function under one of the decorators of `rule.py`, in one of the modules named below.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from pluginwatcher.lint import (
    admission,
    csi,
    devices,
    lifecycle,
    limits,
    neighbours,
    placement,
    ports,
    probes,
    references,
    refusals,
    sidecars,
    unfollowed,
    users,
    volume_modes,
    volume_paths,
)
from pluginwatcher.lint.input import LintedInput
from pluginwatcher.lint.pod import LintedPod
from pluginwatcher.lint.roots import likely_root
from pluginwatcher.lint.rule import LintRule
from pluginwatcher.manifest import Manifests
from pluginwatcher.manifest.paths import clean_path
from pluginwatcher.manifest.workloads import Workload
from pluginwatcher.model.manifest_finding import ManifestFinding
from pluginwatcher.model.release import Release
from pluginwatcher.model.text import printable

REFUSALS = refusals.IDS

_MODULES = (
    *(refusals, admission, sidecars, probes, csi, devices, ports, lifecycle, placement),
    *(neighbours, limits, references, unfollowed, users, volume_modes, volume_paths),
)
LINT_RULES = [
    each for module in _MODULES for each in vars(module).values() if isinstance(each, LintRule)
]
RULE_IDS = tuple(sorted({id_ for each in LINT_RULES for id_ in each.ids}))

_ALSO_VALIDATED = (
    *("no-node-matches", "probe-port-unserved", "port-conflict"),
    *("csidriver-name-mismatch", "container-not-created", "variable-undefined"),
    *("pods-mount", "staging-mount"),
)
"""These rules find some mistakes that the API server refuses too."""


def lint(
    manifests: Manifests, kubelet_root: str | None = None, releases: Sequence[Release] = ()
) -> list[ManifestFinding]:
    """All findings, sorted by file and line. With no `kubelet_root`, a pod may use any one root.

    The input is applied to the API server of each of the `releases`. Give none for objects that a
    server has taken already.
    """
    given = LintedInput(manifests, clean_path(kubelet_root) if kubelet_root else None, releases)
    by_rule = {rule: list(rule.function(given)) for rule in LINT_RULES}
    refused = by_rule[refusals.refused_objects]
    findings = [each for found in (*by_rule.values(), _unbuilt(given, refused)) for each in found]
    everywhere = [each for each in refused if len(each.releases) == len(releases)]
    kept = (each for each in findings if not _repeats_one_of(each, everywhere))
    return sorted(dict.fromkeys(kept), key=lambda each: (each.file, each.line))


def concerning(findings: Iterable[ManifestFinding], workload: Workload) -> list[ManifestFinding]:
    """The findings about this workload, alone or together with another. A refusal concerns all."""
    key = printable(workload.key)
    return [each for each in findings if each.rule in REFUSALS or key in each.workloads]


def choose(manifests: Manifests, name: str | None, releases: Sequence[Release]) -> Workload:
    """The workload to check. If a refusal may be why no plugin is recognised, any one will do."""
    if name is None and manifests.all_workloads and not manifests.plugins:
        refused = refusals.refused_objects.function(LintedInput(manifests, None, releases))
        if any(len(each.releases) == len(releases) for each in refused):
            return min(manifests.all_workloads, key=lambda each: each.kind != "DaemonSet")
    return manifests.choose(name)


def can_build(workload: Workload, manifests: Manifests) -> bool:
    """Whether there is a pod to run. If there is none, `lint` has an error that says why."""
    return not LintedPod(workload, manifests, None).obstacle


def root_of(workload: Workload, manifests: Manifests, kubelet_root: str | None) -> str:
    """The root that was named, or else the one that the workload is written for."""
    return likely_root(LintedPod(workload, manifests, kubelet_root))


def _unbuilt(given: LintedInput, refused: Sequence[ManifestFinding]) -> Iterator[ManifestFinding]:
    """A finding for each pod that cannot be built, unless a refusal of that object says why."""
    subjects = {each.subject for each in refused}
    for pod in given.node_pods:
        if error := pod.obstacle:
            fix = "Correct that field. Until then, a kubelet does not start the pod."
            found = given.finding("container-not-created", error.at, error.reason, fix)
            if found.subject not in subjects:
                yield replace(found, workloads=(printable(pod.workload.key),))


def _repeats_one_of(found: ManifestFinding, refused: Sequence[ManifestFinding]) -> bool:
    """Whether one of these refusals is at the same field of the same object, or inside it."""
    return found.rule in _ALSO_VALIDATED and any(
        each.file == found.file
        and (each.subject == found.subject or each.line == found.line)
        and f"{each.field}.".startswith((f"{found.field}.", f"{found.field}["))
        for each in refused
    )
