"""The rules for which nodes get a plugin's pod."""

from collections.abc import Sequence
from difflib import get_close_matches

from pluginwatcher.lint.pod import LintedPod
from pluginwatcher.lint.rule import Findings, rule
from pluginwatcher.manifest.fields import Field
from pluginwatcher.manifest.node_selection import (
    OS_LABELS,
    OTHER_SYSTEMS,
    Requirement,
    Term,
    contradiction_in,
)
from pluginwatcher.model.text import quote
from pluginwatcher.model.validation import is_label_value

_ARCHITECTURES = (
    *("amd64", "arm64", "arm", "386", "ppc64le", "ppc64", "s390x", "riscv64", "loong64"),
    *("mips", "mipsle", "mips64", "mips64le", "wasm", "wasm32", "wasm32-wasi", "wasm32-wagi"),
)
_SET_BY_KUBELET: dict[str, Sequence[str]] = {
    **dict.fromkeys(OS_LABELS, ("linux", *OTHER_SYSTEMS)),
    **dict.fromkeys(("kubernetes.io/arch", "beta.kubernetes.io/arch"), _ARCHITECTURES),
}
"""A kubelet sets these labels to Go's name for its platform, and undoes any change to them."""
_GO_NAMES = {"x86_64": "amd64", "x86-64": "amd64", "x64": "amd64", "aarch64": "arm64"}

Mistake = tuple[Field, str, str]
"""The field to change, why no node can match it, and the fix."""


@rule("tolerations-missing")
def tolerations(pod: LintedPod) -> Findings:
    if pod.workload.kind == "DaemonSet" and not pod.workload.pod["tolerations"].items():
        message = "the pod has no tolerations, so no tainted node gets the plugin"
        yield pod.finding("tolerations-missing", pod.workload.pod["tolerations"], message)


@rule("no-node-matches")
def node_selection(pod: LintedPod) -> Findings:
    mistakes = [_mistake_in(term) for term in pod.workload.node_terms[:100]]
    if all(mistakes) and len(mistakes) == len(pod.workload.node_terms):
        for at, why, fix in filter(None, mistakes):
            yield pod.finding("no-node-matches", at, f"no node can match the pod: {why}", fix)


def _mistake_in(term: Term) -> Mistake | None:
    if mistake := next(filter(None, map(_impossible, term)), None):
        return mistake
    if clashing := contradiction_in(term):
        why = f"it asks for {' and for '.join(map(str, clashing))}"
        return clashing[-1].source, why, "Remove one of these, or make them agree."
    return None


def _impossible(requirement: Requirement) -> Mistake | None:
    key, operator, at = requirement.key, requirement.operator, requirement.source
    if not key:
        return at, "an affinity term with no key selects no node", "Fill it in, or remove it."
    if operator == "DoesNotExist" and key in _SET_BY_KUBELET and not key.startswith("beta."):
        return at, f"every node has the label {key}", "Remove this requirement."
    if operator != "In" or key == "metadata.name" or not requirement.values:
        return None
    written = min(requirement.values)
    if (known := _SET_BY_KUBELET.get(key)) and requirement.values.isdisjoint(known):
        close = get_close_matches(written.lower()[:63], known, 1)
        meant = _GO_NAMES.get(written.lower()) or (close or known)[0]
        why = f"it asks for {requirement}, which no kubelet sets"
        return at, why, f"Write {meant} in place of {quote(written)}."
    if not any(map(is_label_value, requirement.values)):
        fix = "Give a value that the nodes have: up to 63 letters, digits, '-', '_' and '.'."
        return at, f"no label can have the value {quote(written)}", fix
    return None
