"""Gives `lint` the objects that a cluster has now."""

from pluginwatcher.lint import lint
from pluginwatcher.manifest import Manifests
from pluginwatcher.manifest.fields import Field, Value
from pluginwatcher.model.errors import SetupError
from pluginwatcher.model.manifest_finding import ManifestFinding
from pluginwatcher.model.objects import Object


def document(name: str, api_version: str, source: Object) -> Field:
    """The name starts with the object's kind and a slash."""
    kind = name.partition("/")[0]
    return Field(Value.of(source | {"apiVersion": api_version, "kind": kind}), name)


def lint_pod(workload: str, spec: Object) -> list[ManifestFinding]:
    """No finding if `lint` cannot read the spec: the pod's fault is then reported with no cause."""
    _, namespace, name = workload.split("/")
    pod = {"metadata": {"namespace": namespace, "name": name}, "spec": spec}
    try:
        return lint(Manifests.of([document(f"Pod/{namespace}/{name}", "v1", pod)]))
    except SetupError:
        return []
