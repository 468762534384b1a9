"""Sorts pods into the revisions of the plugins' workloads, and forgets all other pods."""

import json
from collections import defaultdict
from dataclasses import dataclass, field

from pluginwatcher.doctor.collect.masking import conceal_credentials, masked_specs, without_settings
from pluginwatcher.doctor.collect.monitors import MONITOR_LABELS
from pluginwatcher.doctor.evidence.pods import Revision, SeenPod
from pluginwatcher.doctor.rules.placement import NodeConstraints, is_met, requirements
from pluginwatcher.doctor.rules.plugins import WorkloadPlugin, is_plugin, plugin_of, roles_of
from pluginwatcher.model.objects import Object, at

_TOKEN_VOLUME = "kube-api-access-"
_PLACEMENT = ("nodeSelector", "affinity", "tolerations", "nodeName", "os", "hostNetwork")
_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"


@dataclass
class _OpenRevision:
    workload: str
    spec: Object
    generation: int
    pods: list[SeenPod] = field(default_factory=list)


class Workloads:
    """Give it the DaemonSets first, since they adopt the pods that have no owner."""

    def __init__(self, *, with_ids: bool = False) -> None:
        self._with_ids = with_ids
        self._plugins: dict[str, Object] = {}
        self._neighbours: dict[str, Object] = {}
        self.plugin_labels: list[Object] = []
        """The pod labels of each DaemonSet that is a plugin."""
        self.selectors: list[Object] = []
        """The matchLabels of every DaemonSet."""
        self._revisions: dict[tuple[str, str], _OpenRevision | None] = {}
        self._names: dict[WorkloadPlugin, str] = {}

    def add_daemonset(self, source: Object) -> None:
        metadata, spec = source["metadata"], source["spec"]
        name = f"DaemonSet/{metadata['namespace']}/{metadata['name']}"
        labels, pod = at(spec, "template", "metadata", "labels"), spec["template"]["spec"]
        self.selectors.append(at(spec, "selector", "matchLabels"))
        roles = roles_of(pod, name)
        # A monitor mounts the registry too, but only to read it.
        is_monitor = MONITOR_LABELS.items() <= labels.items()
        if is_plugin(roles) or (roles.looks_like_plugin and not is_monitor):
            conceal_credentials(pod, name)
            self.plugin_labels.append(labels)
            kept = self._plugins
            # An agent that only reads a watched directory is linted for its mounts alone.
            pod = pod if is_plugin(roles) or roles.sidecars else without_settings(pod)
        elif pod := _only_ports(pod):
            kept = self._neighbours
        else:
            return
        kept[name] = {
            "metadata": {k: metadata.get(k) for k in ("name", "namespace", "uid", "generation")},
            "spec": spec | {"template": {"metadata": {"labels": labels}, "spec": pod}},
            "status": {k: v for k, v in at(source, "status").items() if isinstance(v, int)},
        }

    def add_pod(self, pod: Object) -> None:
        spec = pod["spec"]
        if not any("hostPath" in each for each in at(spec, "volumes")):
            return
        owner = self._owner(pod["metadata"])
        revision = at(pod, "metadata", "labels").get("controller-revision-hash")
        key = owner, revision or str(hash(json.dumps(_template_of(spec))))
        if key not in self._revisions:
            self._revisions[key] = self._open(pod, owner)
        if found := self._revisions[key]:
            node = spec.get("nodeName") or NodeConstraints.of(spec).target
            found.pods.append(SeenPod.of(pod, node, with_ids=self._with_ids))

    def masked(self) -> tuple[dict[str, Object], tuple[Revision, ...]]:
        """The DaemonSets and the revisions, as the evidence keeps them."""
        by_workload = defaultdict(list)
        for each in filter(None, self._revisions.values()):
            by_workload[each.workload].append(each)
        revisions = [
            Revision(each.workload, spec, tuple(each.pods), each.generation)
            for own in by_workload.values()
            for each, spec in zip(own, masked_specs([each.spec for each in own]), strict=True)
        ]
        for source in self._plugins.values():
            template = source["spec"]["template"]
            [template["spec"]] = masked_specs([template["spec"]])
        return self._neighbours | self._plugins, tuple(revisions)

    def _open(self, pod: Object, owner: str) -> _OpenRevision | None:
        spec = _template_of(pod["spec"])
        if not is_plugin(roles := roles_of(spec, owner)):
            return None
        conceal_credentials(spec, owner)
        if owner.endswith("/"):
            own_name = f"{owner}{pod['metadata']['name']}"
            owner = self._names.setdefault(plugin_of(roles, spec, owner), own_name)
        generation = at(pod, "metadata", "labels").get("pod-template-generation", "")
        return _OpenRevision(owner, spec, int(generation) if generation.isdecimal() else 0)

    def _owner(self, metadata: Object) -> str:
        """KIND/NAMESPACE/NAME, with no name for a pod that stands alone."""
        namespace, labels = metadata["namespace"], at(metadata, "labels")
        for owner in at(metadata, "ownerReferences"):
            if owner["kind"] != "Node":  # a static pod is owned by its Node
                return f"{owner['kind']}/{namespace}/{owner['name']}"
        adopting = (
            name
            for name, each in self._plugins.items()
            if each["metadata"]["namespace"] == namespace
            and all(is_met(wanted, labels) for wanted in requirements(each["spec"]["selector"]))
        )
        return next(adopting, f"Pod/{namespace}/")


def _template_of(spec: Object) -> Object:
    """A pod's spec without what differs in each pod: its node and its service account's volume."""

    def without_token(holder: Object, key: str) -> Object:
        kept = [each for each in at(holder, key) if not each["name"].startswith(_TOKEN_VOLUME)]
        return holder | {key: kept}

    template = without_token(spec, "volumes")
    for key in {"initContainers", "containers"} & spec.keys():
        template[key] = [without_token(each, "volumeMounts") for each in spec[key]]
    template.pop("nodeName", None)
    template.pop("ephemeralContainers", None)
    terms = at(spec, "affinity", "nodeAffinity", _REQUIRED, "nodeSelectorTerms")
    if any("matchFields" in each for each in terms):
        del template["affinity"]
    return template


def _only_ports(spec: Object) -> Object:
    """What matters of a pod that is no plugin: the node's ports that it takes. Empty if none."""
    containers = [
        {key: each[key] for key in ("name", "image", "ports") if key in each}
        for each in spec["containers"]
    ]
    ports = [port for each in containers for port in at(each, "ports")]
    if not any(spec.get("hostNetwork") or each.get("hostPort") for each in ports):
        return {}
    return {key: spec[key] for key in _PLACEMENT if key in spec} | {"containers": containers}
