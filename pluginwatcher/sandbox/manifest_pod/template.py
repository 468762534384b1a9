"""A manifest's workload with a program for each container. It makes any number of pods."""

import uuid
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from typing import cast

from pluginwatcher.apiserver.access import is_provided
from pluginwatcher.host.layout import DEFAULT_ROOT
from pluginwatcher.manifest import Manifests
from pluginwatcher.manifest.objects import automounts_token, objects_for
from pluginwatcher.manifest.pod import pod_spec
from pluginwatcher.manifest.rights import rights_of
from pluginwatcher.manifest.workloads import Workload
from pluginwatcher.model.podspec import API_HOST, API_PORT, Container, Placement, PodSpec
from pluginwatcher.model.rbac import Rights
from pluginwatcher.model.text import printable
from pluginwatcher.sandbox.manifest_pod.local_program import File, Program, split_program
from pluginwatcher.sandbox.manifest_pod.placeholders import PodPlaceholders
from pluginwatcher.sandbox.manifest_pod.programs import (
    Loader,
    Programs,
    assign_programs,
    load_image,
)

_SERVICE_ENV = {"KUBERNETES_SERVICE_HOST": API_HOST, "KUBERNETES_SERVICE_PORT": str(API_PORT)}


@dataclass(frozen=True, kw_only=True)
class PodTemplate:
    manifests: Manifests
    workload: Workload
    placement: Placement
    kubelet_root: str = DEFAULT_ROOT
    exec: Mapping[str, Program] = field(default_factory=dict)
    images: Mapping[str, File] = field(default_factory=dict)
    without: Iterable[str] = ()
    env: Mapping[str, str] = field(default_factory=dict)
    """Variables to add to each container that is not a stand-in."""
    load: Loader = field(default_factory=lambda: cast(Loader, cache(load_image)))
    """Loads an image. It is cached, since an archive may be slow to decompress, or be a pipe."""

    def programs(self, name: str = "", uid: str = "") -> Programs:
        """A new pod, by default with a UID of its own. The first call may have to unpack images."""
        name, uid = name or self.placement.pod_name, uid or str(uuid.uuid4())
        placement = replace(self.placement, pod_name=name, uid=uid, service_env=_SERVICE_ENV)
        pod = pod_spec(self.workload, self.manifests, placement)
        fill = PodPlaceholders(pod, placement.node_name, self.kubelet_root).fill
        exec = dict(self.exec)
        for each in (each for each in pod.containers if each.name in exec):
            exec[each.name] = [fill(word, each) for word in split_program(exec[each.name])]
        programs = assign_programs(
            pod, exec=exec, images=self.images, without=self.without, load=self.load
        )

        def with_env(container: Container) -> Container:
            added = {name: fill(str(value), container) for name, value in self.env.items()}
            words = (*container.user_words, *added.values())
            return replace(container, env={**container.env, **added}, user_words=words)

        containers = tuple(c if c.is_stand_in else with_env(c) for c in programs.pod.containers)
        return replace(programs, pod=replace(programs.pod, containers=containers))

    @cached_property
    def _rights(self) -> Rights:
        return rights_of(self.workload, self.manifests)

    def new_pod(self, name: str = "", uid: str = "") -> PodSpec:
        pod = self.programs(name, uid).pod
        return replace(
            pod,
            api="in-cluster",
            automounts_token=automounts_token(self.workload, self.manifests),
            rights=self._rights,
            objects=lambda: objects_for(pod, self.workload, self.manifests, self.placement),
            as_created=self.new_pod,
        )


def notes_on(programs: Programs) -> tuple[str, ...]:
    """A sentence for each way in which the pod is not what a node would run."""
    notes = [
        f"The container {name} is played by pluginwatcher's stand-in for {each.sidecar.program}."
        + ("" if each.is_sure else " Only its flags say that it is one: --image runs its own.")
        for name, each in programs.stand_ins.items()
    ]
    notes += [f"The container {name} is left out." for name in programs.left_out]
    notes += [
        f"The container {container.name} runs without {absent}, which the input does not hold."
        for container in programs.pod.containers
        for absent in container.absent
        if not (absent.optional or absent.refusal or is_provided(absent))
    ]
    return tuple(map(printable, [*notes, *programs.notes]))
