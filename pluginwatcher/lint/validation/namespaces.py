"""Namespaces, and the ResourceQuotas that limit them."""

from pluginwatcher.lint.validation.invalid import (
    Invalid,
    Invalids,
    before,
    forbidden,
    given,
    one_of,
    required,
    required_one_of,
)
from pluginwatcher.lint.validation.metadata import standard_finalizers
from pluginwatcher.lint.validation.names import QUALIFIED_NAME, Form, matching
from pluginwatcher.manifest.fields import Field
from pluginwatcher.model.text import quote
from pluginwatcher.model.validation import is_label_key, is_resource_name

_VERSION = Form(
    "a version of Pod Security",
    '"latest", or a release such as v1.34',
    matching(r"latest|v1\.(0|[1-9][0-9]*)"),
)

_PREFIXES = ("", "requests.", "limits.")
_COMPUTE = {prefix + name for prefix in _PREFIXES for name in ("cpu", "memory")}
_COUNTS = {
    *("pods", "services", "services.nodeports", "services.loadbalancers", "secrets", "configmaps"),
    *("persistentvolumeclaims", "replicationcontrollers", "resourcequotas"),
}
_STANDARD = {*_COMPUTE, *_COUNTS, "requests.storage", *(f"{p}ephemeral-storage" for p in _PREFIXES)}
_OF_PODS = {"pods", *_COMPUTE}
_SCOPES = {
    "BestEffort": {"pods"},
    "NotBestEffort": _OF_PODS,
    "Terminating": _OF_PODS,
    "NotTerminating": _OF_PODS,
    "CrossNamespacePodAffinity": _OF_PODS,
    "PriorityClass": _OF_PODS,
    "VolumeAttributesClass": {"persistentvolumeclaims", "requests.storage"},
}
"""The standard resources that each scope can limit."""


def _is_standard(name: str) -> bool:
    return name in _STANDARD or name.startswith(("hugepages-", "requests.hugepages-"))


_RESOURCE = Form(
    "a resource that a quota can limit",
    "a name such as pods, requests.cpu, count/jobs.batch or requests.example.com/gpu",
    lambda text: is_label_key(text) and ("/" in text or _is_standard(text)),
)


def namespace(source: Field) -> Invalids:
    """It is Pod Security's admission that refuses the labels, and every cluster has that on."""
    yield from QUALIFIED_NAME.items(source["spec"]["finalizers"])
    yield from standard_finalizers(source["spec"])
    labels = source["metadata"]["labels"]
    for key in (f"pod-security.kubernetes.io/{mode}" for mode in ("enforce", "audit", "warn")):
        yield from one_of(labels[key], "privileged", "baseline", "restricted")
        yield from _VERSION(labels[f"{key}-version"])


def resource_quota(source: Field) -> Invalids:
    spec = source["spec"]
    yield from _RESOURCE.keys(spec["hard"])
    for name, limit in given(spec["hard"]).items():
        if limit.quantity() < 0:
            yield Invalid(limit, "is negative", "Write 0 or more.")
        elif (name in _COUNTS or is_resource_name(name)) and limit.quantity().denominator != 1:
            yield Invalid(limit, "is not a whole number", "Write a count, such as 10.")
    requirements = spec["scopeSelector"]["matchExpressions"].items()
    yield from _scopes(spec["scopes"].items(), spec["hard"])
    yield from _scopes([each["scopeName"] for each in requirements], spec["hard"])
    for each in requirements:
        is_class = each["scopeName"].text().endswith("Class")
        operators = ("In", "NotIn", "Exists", "DoesNotExist") if is_class else ("Exists",)
        yield from required_one_of(each["operator"], *operators)
        if each["operator"].text() in ("In", "NotIn"):
            yield from required(each["values"])
        else:
            yield from forbidden(each["values"], "unless the operator is In or NotIn")


def _scopes(scopes: list[Field], hard: Field) -> Invalids:
    names = {scope.text() for scope in scopes}
    standard = set(filter(_is_standard, given(hard)))
    for scope in scopes:
        name = scope.text()
        yield from required_one_of(scope, *_SCOPES)
        if name == "VolumeAttributesClass":
            yield Invalid(scope, f"is {name}, which came in 1.33", "Remove it.", before("1.33"))
        if others := standard - _SCOPES.get(name, standard):
            problem = f"is {name}, which cannot limit {quote(min(others))}"
            yield Invalid(scope, problem, "Move that limit to a quota without this scope.")
        if name in _SCOPES and f"Not{name}" in names:
            yield Invalid(scope, f"is {name}, beside Not{name}", "Remove one of the two.")
