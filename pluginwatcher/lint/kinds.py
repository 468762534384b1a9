"""The objects that no API server takes, because their kind or API group is misspelt."""

from pluginwatcher.lint.pod import LintedPod
from pluginwatcher.lint.rule import Findings
from pluginwatcher.manifest import Manifests
from pluginwatcher.manifest.workloads import API_VERSIONS, GROUPS, is_built_in
from pluginwatcher.model.text import quote

_OTHERS = {each.lower(): each for each in ("CSIDriver", "ConfigMap", "Secret", "ServiceAccount")}
"""The other kinds that we read, and would otherwise pass over."""


def misspelt_kinds(manifests: Manifests) -> Findings:
    """This looks at every object and not only at pods, since any of them fails `kubectl apply`."""
    plugins = [LintedPod(each, manifests, None) for each in manifests.plugins]
    for workload in manifests.all_workloads:
        if workload.source["kind"].text() != workload.kind:
            key, value = "kind", workload.kind
        elif workload.group not in GROUPS:
            key, value = "apiVersion", API_VERSIONS[workload.kind]
        else:
            continue
        written = workload.source[key]
        yield LintedPod(workload, manifests, None).finding(
            "pod-invalid",
            written,
            f"no API server has the {key} {quote(written.text())}",
            f"Write {key}: {value}.",
            # `check` and JUnit report by plugin, so another workload's mistake goes with each one.
            also=() if workload in manifests.plugins else plugins,
        )
    for each in filter(is_built_in, manifests.objects):
        written = each["kind"]
        meant = _OTHERS.get(written.text().lower().removesuffix("s"), written.text())
        if meant != written.text():
            message = f"no API server has the kind {quote(written.text())}"
            fix = f"Write kind: {meant}."
            yield plugins[0].finding("pod-invalid", written, message, fix, also=plugins)
