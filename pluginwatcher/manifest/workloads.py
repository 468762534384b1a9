"""An object that makes pods: which nodes they run on, how they are replaced, and what they are."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from pluginwatcher.manifest.fields import Field
from pluginwatcher.manifest.kinds import meant_kind
from pluginwatcher.manifest.node_selection import Term, is_for_other_system, node_terms
from pluginwatcher.manifest.outline import outline
from pluginwatcher.manifest.paths import is_windows_path
from pluginwatcher.manifest.plugin_pod import PluginPod
from pluginwatcher.manifest.schema import properties
from pluginwatcher.manifest.tree import Unrendered

Strategy = Literal["delete first", "surge", "on delete"]
"""Whether an update stops the old pod first, starts the new one first, or waits for a deletion."""

MAX_CONTAINERS = 100
MAX_MOUNTS = 500
"""The limits for one pod. The rules compare every pair, so more would be slow."""

KINDS = (
    "DaemonSet",
    "Deployment",
    "StatefulSet",
    "ReplicaSet",
    "ReplicationController",
    "Job",
    "Pod",
)

_HELM_ACTION = re.compile(r"\{\{[^{}]{0,200}(\.(Values|Release|Chart)\.|(include|template) \")")


def is_workload(source: Field) -> bool:
    """Whether the object makes pods, or was meant to."""
    kind = meant_kind(source)
    return kind is not None and kind.kind in KINDS


@dataclass(frozen=True)
class Workload:
    source: Field

    @cached_property
    def kind(self) -> str:
        """Its kind or, if that is misspelt, the kind that was meant."""
        kind = meant_kind(self.source)
        assert kind
        return kind.kind

    @property
    def name(self) -> str:
        metadata = self.source["metadata"]
        return metadata["name"].text() or metadata["generateName"].text().rstrip("-")

    @property
    def namespace(self) -> str:
        """Empty if the manifest leaves the namespace to kubectl or Helm."""
        return self.source["metadata"]["namespace"].text()

    @cached_property
    def key(self) -> str:
        """Two workloads with one key are copies of one object."""
        return f"{self.namespace or 'default'}/{self}"

    def __str__(self) -> str:
        return f"{self.kind}/{self.name}"

    @cached_property
    def template(self) -> Field:
        return self.source if self.kind == "Pod" else self.source["spec"]["template"]

    @cached_property
    def pod(self) -> Field:
        return self.template["spec"]

    @property
    def service_account(self) -> str:
        return self.pod["serviceAccountName"].text() or self.pod["serviceAccount"].text("default")

    @cached_property
    def containers(self) -> list[Field]:
        """Its containers in the same order as in a PodSpec, with the init containers first."""
        every = self.pod["initContainers"].items() + self.pod["containers"].items()
        mounts = sum(len(each["volumeMounts"].items()) for each in every)
        if len(every) > MAX_CONTAINERS or mounts > MAX_MOUNTS:
            raise self.pod.past_limit(
                f"has over {MAX_CONTAINERS} containers or {MAX_MOUNTS} mounts"
            )
        return every

    @cached_property
    def volumes(self) -> dict[str, Field]:
        return {volume["name"].text(): volume for volume in self.pod["volumes"].items()}

    @cached_property
    def host_paths(self) -> list[Field]:
        return [path for volume in self.volumes.values() if (path := volume["hostPath"]["path"])]

    @property
    def max_surge(self) -> Field:
        return self._update["rollingUpdate"]["maxSurge"]

    @property
    def strategy(self) -> Strategy:
        kind = self._update["type"].text("RollingUpdate")
        if kind == "OnDelete" or self.kind not in ("DaemonSet", "Deployment", "StatefulSet"):
            return "on delete"
        if kind != "RollingUpdate" or self.kind == "StatefulSet":
            return "delete first"
        if self.max_surge.type == "a number":
            return "surge" if self.max_surge.integer() > 0 else "delete first"
        surge = self.max_surge.text("25%" if self.kind == "Deployment" else "0%")
        return "surge" if re.fullmatch(r"0*+[0-9]+%", surge) else "delete first"

    @property
    def _update(self) -> Field:
        return self.source["spec"]["strategy" if self.kind == "Deployment" else "updateStrategy"]

    @cached_property
    def node_terms(self) -> list[Term]:
        return node_terms(self.pod)

    @property
    def is_linux(self) -> bool:
        return not (
            self.pod["os"]["name"].text().lower() == "windows"
            or all(map(is_for_other_system, self.node_terms))
            or any(is_windows_path(path.text()) for path in self.host_paths)
            or self.pod["securityContext"]["windowsOptions"]["hostProcess"].boolean()
        )

    @property
    def is_patch(self) -> bool:
        """Whether it is too incomplete to be anything but a Kustomize patch or the like.

        A workload that lacks only its selector is no patch, and neither is one with no spec.
        """
        spec = self.source["spec"]
        if self.kind in ("Pod", "Job", "ReplicationController") or spec["selector"]:
            return False
        mounted = {m["name"].text() for c in self.containers for m in c["volumeMounts"].items()}
        mounted -= {
            each["metadata"]["name"].text() for each in spec["volumeClaimTemplates"].items()
        }
        can_run = all(each["image"] for each in self.containers) and mounted <= self.volumes.keys()
        is_meant_whole = self.template["metadata"]["labels"] or (self.volumes and self.is_plugin)
        changes_spec = any(key in properties(f"apps.v1.{self.kind}Spec") for key in spec.entries())
        return changes_spec and not (self.containers and can_run and is_meant_whole)

    @property
    def controller(self) -> str:
        """The key of the workload that has made this one, as in a dump of a cluster, or ""."""
        for each in self.source["metadata"]["ownerReferences"].items():
            if each["controller"].boolean() and each["kind"].text() in KINDS:
                return f"{self.namespace or 'default'}/{each['kind'].text()}/{each['name'].text()}"
        return ""

    @cached_property
    def is_plugin(self) -> bool:
        """Whether its pod looks like a plugin's. This needs no other object of the input."""
        return bool(self.containers) and PluginPod(outline(self.pod, self.name)).looks_like_plugin


def require_rendered(objects: Iterable[Field], workloads: Sequence[Workload]) -> None:
    """Raise Unrendered if a name or a plugin's pod still holds an action such as {{ .Values.x }}.

    The parser cannot catch this, since a template is valid YAML if each action is in a string.
    """
    workloads = [each for each in workloads if each.is_plugin] or workloads
    names = (each["metadata"][key] for each in objects for key in ("name", "namespace"))
    for field in (*names, *(path for each in workloads for path in each.host_paths)):
        if "{{" in field.text():
            raise Unrendered(field.file, field.line)
    for workload in workloads:
        ahead = [workload.pod.value]
        while ahead:
            value = ahead.pop()
            if isinstance(value.content, dict):
                ahead += value.content.values()
            elif isinstance(value.content, list):
                ahead += value.content
            elif _HELM_ACTION.search(value.content):
                raise Unrendered(workload.source.file, value.line)
