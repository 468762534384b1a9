"""The rule for a name that narrowly misses an object of the input.

The cluster may have an object that the input lacks. But if the input makes one of nearly that name,
and nothing refers to that one, a slip of the pen is far likelier.
"""

from collections.abc import Iterator, Sequence
from difflib import get_close_matches

from pluginwatcher.lint.input import LintedInput
from pluginwatcher.lint.rule import Findings, rule_on_input
from pluginwatcher.manifest import Manifests
from pluginwatcher.manifest.fields import Field
from pluginwatcher.model.text import quote

_Reference = tuple[str, Field]
"""The kind that is referred to, and the field that has its name."""

_ROLES = ("Role", "ClusterRole")
_ROLES_OF_EVERY_CLUSTER = ("view", "edit", "admin", "cluster-admin")
_MOST_COMPARED = 100


@rule_on_input("reference-misspelt")
def near_misses(given: LintedInput) -> Findings:
    manifests = given.manifests
    classes = [
        (kind, name)
        for each in given.workloads
        for kind, name in (
            ("PriorityClass", each.pod["priorityClassName"]),
            ("RuntimeClass", each.pod["runtimeClassName"]),
        )
    ]
    references = [each for each in (*classes, *_of_bindings(manifests)) if each[1].text()]
    used = {(kind, name.text()) for kind, name in references}
    accounts = {each.service_account for each in manifests.all_workloads}
    dangling = (
        (kind, name)
        for kind, name in references
        if not (manifests.named(kind, name.text()) or _may_be_built_in(name.text()))
        and not (kind == "ServiceAccount" and name.text() in accounts)
    )
    for kind, name in list(dangling)[:_MOST_COMPARED]:
        kinds = _ROLES if kind in _ROLES else (kind,)
        if meant := _nearest_unused(name.text(), kinds, manifests, used):
            made = " ".join(meant)
            message = f"it names the {kind} {quote(name.text())}, but the input makes the {made}"
            right = f"kind: {meant[0]} and " if meant[0] != kind else ""
            fix = f"Write {right}{name.key}: {meant[1]}."
            if meant[0] == "Role" and name.document["kind"].text() == "ClusterRoleBinding":
                fix = f"Make {meant[1]} a ClusterRole, since a ClusterRoleBinding takes no Role."
            yield given.finding("reference-misspelt", name, message, fix)


def _of_bindings(manifests: Manifests) -> Iterator[_Reference]:
    for binding in (*manifests.of_kind("ClusterRoleBinding"), *manifests.of_kind("RoleBinding")):
        yield binding["roleRef"]["kind"].text(), binding["roleRef"]["name"]
        for subject in binding["subjects"].items():
            if subject["kind"].text() == "ServiceAccount":
                yield "ServiceAccount", subject["name"]


def _may_be_built_in(name: str) -> bool:
    return name in (*_ROLES_OF_EVERY_CLUSTER, "default") or name.startswith(("system:", "system-"))


def _nearest_unused(
    name: str, kinds: Sequence[str], manifests: Manifests, used: set[tuple[str, str]]
) -> tuple[str, str] | None:
    """The kind and the name of that object."""
    made = (
        (kind, each["metadata"]["name"].text()[:253])
        for kind in kinds
        for each in manifests.of_kind(kind)[:_MOST_COMPARED]
    )
    unused = {each[1]: each for each in made if each not in used}
    close = get_close_matches(name[:253], unused, 1, 0.85)
    return unused[close[0]] if close else None
