"""What the fixtures' `apply` takes and returns."""

import json
import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from pluginwatcher.manifest import Manifests
from pluginwatcher.manifest.files import parse_documents
from pluginwatcher.model import timings
from pluginwatcher.model.podspec import Placement, PodSpec
from pluginwatcher.sandbox.manifest_pod.local_program import File, Program
from pluginwatcher.sandbox.pod import Pod
from pluginwatcher.sandbox.sandbox import Sandbox
from pluginwatcher.testing.background import Background

Manifest = str | os.PathLike[str] | Mapping[str, Any] | Sequence[Mapping[str, Any]]


def pod_for(
    manifests: Manifests,
    sandbox: Sandbox,
    workload: str | None,
    exec: Mapping[str, Program],
    images: Mapping[str, File],
    without: Iterable[str],
) -> tuple[PodSpec, str]:
    """The pod, and the kubelet's root on its node. The first manifest decides that root."""
    # Imported only here, so that a test with no manifest does not load the lint rules.
    from pluginwatcher import lint
    from pluginwatcher.sandbox.manifest_pod.template import PodTemplate

    state = sandbox.kubelet.state
    chosen = manifests.choose(workload)
    root = lint.root_of(chosen, manifests, sandbox.layout.pod_root)
    template = PodTemplate(
        manifests=manifests,
        workload=chosen,
        placement=Placement(node_name=state.name, node_labels=dict(state.labels)),
        kubelet_root=root,
        exec=exec,
        images=images,
        without=without,
    )
    return template.new_pod(), root


def read(given: Manifest) -> Manifests:
    """A file or a directory; the text of a manifest; or objects as dicts."""
    if isinstance(given, os.PathLike) or (isinstance(given, str) and not set(given) & set("\n{")):
        return Manifests.read([os.fspath(given)])
    text = given if isinstance(given, str) else json.dumps(given)
    return Manifests.of(parse_documents(text, "the manifest"))


class AppliedPod:
    """A running pod. Its containers are restarted when they exit, until it is stopped."""

    def __init__(self, pod: Pod, background: Background) -> None:
        self._pod = pod
        self._background = background

    @property
    def output(self) -> str:
        """The last lines of each container, as a report would show them."""
        return "".join(f"{line}\n" for line in self._pod.last_output())

    def stop(self, timeout: float = timings.SIGTERM_GRACE) -> None:
        """Run preStop hooks and send SIGTERM, and SIGKILL after the timeout."""
        self._background.run(self._pod.terminate(timeout))

    def kill(self) -> None:
        self._background.run(self._pod.kill())
