"""The whole input as the rules see it, with the releases that it is applied to."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from pluginwatcher.lint.pod import LintedPod, located
from pluginwatcher.manifest import Manifests
from pluginwatcher.manifest.fields import Field
from pluginwatcher.manifest.kinds import title_of
from pluginwatcher.manifest.schema import EVERY_RELEASE
from pluginwatcher.manifest.workloads import Workload
from pluginwatcher.model.manifest_finding import ManifestFinding
from pluginwatcher.model.release import Release
from pluginwatcher.model.rules import finding
from pluginwatcher.model.text import printable
from pluginwatcher.model.versions import in_short


@dataclass(frozen=True, eq=False)
class LintedInput:
    manifests: Manifests
    kubelet_root: str | None = None
    releases: Sequence[Release] = ()
    """Empty if a server has taken the objects already."""

    @cached_property
    def workloads(self) -> list[Workload]:
        """The workloads that were understood, for Windows too. No other is worth judging."""
        decoded = self.manifests.decoded
        return [w for w in self.manifests.all_workloads if decoded[w.source].is_understood]

    @cached_property
    def node_pods(self) -> list[LintedPod]:
        """The Linux pods among those that use the node's paths or ports."""
        workloads = (each for each in self.workloads if each.is_linux and _touches_node(each))
        return [LintedPod(each, self.manifests, self.kubelet_root) for each in workloads]

    @cached_property
    def pods(self) -> list[LintedPod]:
        """The node pods that can be built."""
        return [each for each in self.node_pods if not each.obstacle]

    def asked_among(self, releases: Collection[str]) -> tuple[str, ...]:
        return tuple(each.version for each in self.releases if each.version in releases)

    def finding(
        self, rule: str, at: Field, message: str, fix: str = "", on: Collection[str] = EVERY_RELEASE
    ) -> ManifestFinding:
        """A finding about the object that holds `at`. Some release asked for must be in `on`.

        It concerns every plugin, since one object that fails makes the installation fail.
        """
        releases, workload = self.asked_among(on), self.manifests.workload_of(at)
        if len(releases) < len(self.releases):
            message = f"on {in_short(releases)}, {message}"
        found = finding(rule, str(workload) if workload else title_of(at.document), message)
        own = (printable(workload.key),) if workload else ()
        keys = tuple(dict.fromkeys(own + self._plugin_keys))
        return replace(located(found, at, fix), line=at.start, workloads=keys, releases=releases)

    @cached_property
    def _plugin_keys(self) -> tuple[str, ...]:
        return tuple(printable(each.key) for each in self.manifests.plugins)


def _touches_node(workload: Workload) -> bool:
    """Whether it uses the node's paths or ports. No other pod can conflict with a plugin."""
    declared = (port for each in workload.containers for port in each["ports"].items())
    is_on_node = workload.pod["hostNetwork"].boolean() or any(port["hostPort"] for port in declared)
    return workload.is_plugin or bool(workload.containers and (is_on_node or workload.host_paths))
