"""Roles, ClusterRoles and their bindings."""

from pluginwatcher.lint.validation.invalid import (
    Invalid,
    Invalids,
    forbidden,
    is_empty,
    one_of,
    required,
    required_one_of,
)
from pluginwatcher.lint.validation.names import DNS_SUBDOMAIN, PATH_SEGMENT
from pluginwatcher.lint.validation.selectors import label_selector
from pluginwatcher.manifest.fields import Field
from pluginwatcher.model.rbac import GROUP


def role(source: Field) -> Invalids:
    for rule in source["rules"].items():
        yield from _rule(rule)
        yield from forbidden(rule["nonResourceURLs"], "in a Role", "move the rule to a ClusterRole")


def cluster_role(source: Field) -> Invalids:
    for rule in source["rules"].items():
        yield from _rule(rule)
    if aggregation := source["aggregationRule"]:
        yield from required(aggregation["clusterRoleSelectors"])
        for selector in aggregation["clusterRoleSelectors"].items():
            yield from label_selector(selector)


def role_binding(source: Field) -> Invalids:
    yield from _binding(source, "Role", "ClusterRole")


def cluster_role_binding(source: Field) -> Invalids:
    yield from _binding(source, "ClusterRole")
    for subject in source["subjects"].items():
        if subject["kind"].text() == "ServiceAccount" and is_empty(subject["namespace"]):
            problem = "is missing, and a ClusterRoleBinding has no namespace of its own"
            yield Invalid(subject["namespace"], problem, "Set it to the account's namespace.")


def _rule(rule: Field) -> Invalids:
    yield from required(rule["verbs"], "[get, list, watch]")
    if is_empty(rule["nonResourceURLs"]):
        yield from required(rule["apiGroups"], '[""], which is the core group')
        yield from required(rule["resources"], "[nodes]")
    else:
        for key in ("apiGroups", "resources", "resourceNames"):
            yield from forbidden(rule[key], "beside nonResourceURLs", "write two rules")


def _binding(source: Field, *role_kinds: str) -> Invalids:
    if reference := source["roleRef"]:
        yield from one_of(reference["apiGroup"], GROUP, "")
        yield from required_one_of(reference["kind"], *role_kinds)
        yield from PATH_SEGMENT.required(reference["name"])
    else:
        yield from required(reference, f"{{kind: {role_kinds[0]}, name: NAME}}")
    for subject in source["subjects"].items():
        yield from required_one_of(subject["kind"], "ServiceAccount", "User", "Group")
        if subject["kind"].text() == "ServiceAccount":
            yield from DNS_SUBDOMAIN.required(subject["name"])
            yield from forbidden(subject["apiGroup"], "for a ServiceAccount")
        else:
            yield from required(subject["name"])
            yield from one_of(subject["apiGroup"], GROUP, "")
