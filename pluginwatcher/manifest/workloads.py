"""An object that makes pods: which nodes they run on, how they are replaced, and what they are."""

import re
from dataclasses import dataclass
from difflib import get_close_matches
from functools import cached_property, lru_cache
from typing import Literal

from pluginwatcher.manifest.fields import Field
from pluginwatcher.manifest.files import unrendered
from pluginwatcher.manifest.node_selection import Term, is_for_other_system, node_terms
from pluginwatcher.manifest.outline import outline
from pluginwatcher.manifest.paths import is_windows_path
from pluginwatcher.manifest.plugin_pod import PluginPod

Strategy = Literal["delete first", "surge", "on delete"]
"""Whether an update stops the old pod first, starts the new one first, or waits for a deletion."""

MAX_CONTAINERS = 100
MAX_MOUNTS = 500
"""The limits for one pod. The rules compare every pair, so more would be slow."""

API_VERSIONS = {
    "DaemonSet": "apps/v1",
    "Deployment": "apps/v1",
    "StatefulSet": "apps/v1",
    "ReplicaSet": "apps/v1",
    "ReplicationController": "v1",
    "Job": "batch/v1",
    "Pod": "v1",
}
"""The apiVersion of each kind of workload."""
GROUPS = ("", "apps", "batch", "extensions", "apps.kruise.io")
"""The API groups in which those kinds are workloads."""

_HELM_ACTION = re.compile(r"\{\{[^{}]{0,200}(\.(Values|Release|Chart)\.|(include|template) \")")


def is_workload(source: Field) -> bool:
    """Whether the object makes pods. A misspelt kind or group counts, so that lint can
    report it.
    """
    kind, group = source["kind"].text(), _group(source)
    if kind in API_VERSIONS and group in GROUPS:
        return True
    if _nearest_kind(kind) and (is_built_in(source) or (group in GROUPS and has_pods(source))):
        return True
    return (group == "apps" or not source["apiVersion"]) and has_pods(source)


def is_built_in(source: Field) -> bool:
    """Whether the document claims to be one of Kubernetes' own objects.

    A custom resource may be called Job, but its group is a domain. A chart's values may say "kind:
    daemonset", but they have no apiVersion and no metadata.
    """
    is_object = bool(source["apiVersion"] and source["metadata"])
    return is_object and "." not in _group(source).removesuffix(".k8s.io")


def has_pods(source: Field) -> bool:
    """Whether it has the shape of a whole workload, whatever it calls itself."""
    spec = source["spec"].value.content
    return (
        bool(source["metadata"]) and isinstance(spec, dict) and {"selector", "template"} <= {*spec}
    )


def _group(source: Field) -> str:
    return source["apiVersion"].text().rpartition("/")[0]


@lru_cache(maxsize=1024)
def _nearest_kind(written: str) -> str:
    """The kind of workload that is meant, or "". No other built-in kind is this close to one."""
    kinds = {kind.lower(): kind for kind in API_VERSIONS}
    close = get_close_matches(written.lower(), kinds, n=1, cutoff=0.8)
    return kinds[close[0]] if close and not written.endswith("List") else ""


@dataclass(frozen=True)
class Workload:
    source: Field

    @cached_property
    def kind(self) -> str:
        """Its kind or, if that is misspelt, the kind that was meant."""
        nearest = _nearest_kind(self.source["kind"].text())
        return nearest or ("Deployment" if self.source["spec"]["replicas"] else "DaemonSet")

    @property
    def group(self) -> str:
        return _group(self.source)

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
            raise self.pod.error(f"has over {MAX_CONTAINERS} containers or {MAX_MOUNTS} mounts")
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
        surge = self.max_surge.scalar() or ("25%" if self.kind == "Deployment" else "0")
        if not re.fullmatch(r"[0-9]+(%|\.0)?", surge):
            raise self.max_surge.error("should be a whole number or a percentage")
        return "surge" if surge.strip("0.%") else "delete first"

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
        """Whether it is a Kustomize patch or the like, which is too incomplete to judge."""
        is_whole = self.volumes and all(each["image"] for each in self.containers)
        return self.kind != "Pod" and not self.source["spec"]["selector"] and not is_whole

    @cached_property
    def is_plugin(self) -> bool:
        """Whether its pod looks like a plugin's. This needs no other object of the input."""
        return bool(self.containers) and PluginPod(outline(self.pod, self.name)).looks_like_plugin

    def require_rendered(self) -> None:
        """Raise SetupError if the workload still holds a Helm action such as {{ .Values.x }}.

        The parser cannot catch this, since a template is valid YAML if each action is in a string.
        """
        for path in self.host_paths:
            if "{{" in path.text():
                raise unrendered(path.file, path.line)
        ahead = [self.source["metadata"]["name"].value, self.pod.value]
        while ahead:
            value = ahead.pop()
            if not isinstance(value.content, str):
                ahead += (
                    value.content if isinstance(value.content, list) else value.content.values()
                )
            elif _HELM_ACTION.search(value.content):
                raise unrendered(self.source.file, value.line)
