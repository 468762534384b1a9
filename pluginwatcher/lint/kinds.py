"""The workloads that no API server takes, because their kind or API group is misspelt."""

from pluginwatcher.kube.manifest import Manifests
from pluginwatcher.kube.manifest.workloads import API_VERSIONS, GROUPS
from pluginwatcher.lint.pod import Pod
from pluginwatcher.lint.rule import Findings
from pluginwatcher.model.text import quote


def misspelt_workloads(manifests: Manifests) -> Findings:
    """Unlike a rule, this sees every workload, since any of them fails `kubectl apply`."""
    plugins = [Pod(each, manifests, None) for each in manifests.plugins]
    for workload in manifests.all_workloads:
        if workload.source["kind"].text() != workload.kind:
            key, value = "kind", workload.kind
        elif workload.group not in GROUPS:
            key, value = "apiVersion", API_VERSIONS[workload.kind]
        else:
            continue
        written = workload.source[key]
        yield Pod(workload, manifests, None).finding(
            "pod-invalid",
            written,
            f"no API server has the {key} {quote(written.text())}",
            f"Write {key}: {value}.",
            # `check` and JUnit report by plugin, so another workload's mistake goes with each one.
            also=() if workload in manifests.plugins else plugins,
        )
