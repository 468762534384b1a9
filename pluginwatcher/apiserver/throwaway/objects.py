"""The input's objects as they are sent to the server, and those that it must not store.

This is pure, and takes objects of any shape, since it is for the server to refuse them.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from pluginwatcher.manifest import Manifests
from pluginwatcher.manifest.fields import Field
from pluginwatcher.manifest.objects import plain
from pluginwatcher.model import rbac
from pluginwatcher.model.objects import Object, merged

ADMISSION = "admissionregistration.k8s.io"
POD = ("", "Pod")
CRD = ("apiextensions.k8s.io", "CustomResourceDefinition")
POLICY = (ADMISSION, "ValidatingAdmissionPolicy")
POLICY_BINDING = (ADMISSION, "ValidatingAdmissionPolicyBinding")

_NO_BACKEND = "its backend does not run here, so it is validated but not applied"
_NOT_STORED = {
    (ADMISSION, "MutatingWebhookConfiguration"): _NO_BACKEND,
    (ADMISSION, "ValidatingWebhookConfiguration"): _NO_BACKEND,
    ("apiregistration.k8s.io", "APIService"): _NO_BACKEND,
    (ADMISSION, "MutatingAdmissionPolicy"): "the pod runs as it is written, so it is not applied",
    ("", "ResourceQuota"): "what it refuses depends on what else runs in the namespace",
}
_LOOKED_UP_BY_ADMISSION = ("ServiceAccount", "PriorityClass", "RuntimeClass", "LimitRange")
_SET_BY_A_SERVER = ("uid", "resourceVersion", "creationTimestamp", "managedFields", "selfLink")


def find(value: object, *keys: str) -> Any:
    """A nested field's value. None if it is missing, or if something on the way is no mapping."""
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def find_text(value: object, *keys: str) -> str:
    return found if isinstance(found := find(value, *keys), str) else ""


def find_list(value: object, *keys: str) -> list[Any]:
    return found if isinstance(found := find(value, *keys), list) else []


@dataclass(frozen=True, eq=False)
class InputObject:
    source: Field
    body: Object
    namespace: str
    """Where it goes, if its kind has namespaces."""
    is_workload: bool

    @property
    def api_version(self) -> str:
        return find_text(self.body, "apiVersion")

    @property
    def type(self) -> tuple[str, str]:
        """Its group and its kind."""
        return self.api_version.rpartition("/")[0], find_text(self.body, "kind")

    @property
    def name(self) -> str:
        return find_text(self.body, "metadata", "name")

    def __str__(self) -> str:
        return f"{self.type[1]}/{self.name or find_text(self.body, 'metadata', 'generateName')}"


@dataclass(frozen=True)
class RefusedObject:
    object: InputObject
    message: str
    is_of_its_pod: bool = False
    """Whether it was the workload's pod that was refused."""

    @property
    def is_by_admission(self) -> bool:
        return self.is_of_its_pod and " is forbidden: " in self.message


@dataclass(frozen=True)
class Applied:
    """What came of applying the input."""

    refused: list[RefusedObject] = field(default_factory=list)
    without_effect: dict[InputObject, str] = field(default_factory=dict)
    """Why an object, or a part of it, has no effect on the server."""


def input_objects(manifests: Manifests, default_namespace: str) -> list[InputObject]:
    """What an installation would send, in the input's order. A later copy replaces an earlier."""
    found: dict[object, InputObject] = {}
    for source in manifests.objects:
        each = input_object(source, manifests, default_namespace)
        is_test = "test" in find_text(each.body, "metadata", "annotations", "helm.sh/hook")
        is_made_by_controller = (workload := manifests.workload_of(source)) and workload.controller
        if not (is_test or is_made_by_controller):
            found[(each.type, each.namespace, each.name) if each.name else each] = each
    return list(found.values())


def input_object(source: Field, manifests: Manifests, default_namespace: str) -> InputObject:
    body = _as_new(plain(source))
    namespace = find_text(body, "metadata", "namespace") or default_namespace
    return InputObject(source, body, namespace, is_workload=bool(manifests.workload_of(source)))


def _as_new(body: Object) -> Object:
    """The object without what only the user's cluster could have given it."""
    if isinstance(body.get("metadata"), dict):
        body = merged(body, {"metadata": dict.fromkeys(_SET_BY_A_SERVER)})
    has_address = find_text(body, "spec", "clusterIP").lower() not in ("", "none")
    if body.get("kind") == "Service" and has_address:  # it may be in another cluster's range
        body = merged(body, {"spec": {"clusterIP": None, "clusterIPs": None}})
    return body


class Phases(NamedTuple):
    """The objects of each phase must have taken effect before those of the next are sent."""

    foundations: list[InputObject]
    plain: list[InputObject]
    policies: list[InputObject]
    governed: list[InputObject]
    """Those that come after a policy's binding in the input."""
    workloads: list[InputObject]


def in_phases(objects: Sequence[InputObject]) -> Phases:
    bindings = (each for each in objects if each.type == POLICY_BINDING)
    parameters = {each for binding in bindings for each in _parameters_of(binding, objects)}
    phases, follows_policy = Phases([], [], [], [], []), False
    for each in objects:
        group, kind = each.type
        follows_policy |= each.type == POLICY_BINDING
        is_needed = group == rbac.GROUP or kind in _LOOKED_UP_BY_ADMISSION or each in parameters
        if each.type in (("", "Namespace"), CRD):
            phases.foundations.append(each)
        elif each.type in (POLICY, POLICY_BINDING):
            phases.policies.append(each)
        elif each.is_workload:
            phases.workloads.append(each)
        else:
            (phases.governed if follows_policy and not is_needed else phases.plain).append(each)
    return phases


def stored_form(each: InputObject, every: Sequence[InputObject]) -> tuple[Object | None, str]:
    """What the server is to store of an object, and why that is not all of it."""
    if each.type == CRD and find(each.body, "spec", "conversion", "strategy") == "Webhook":
        body = merged(each.body, {"spec": {"conversion": None}})
        return body, "its conversion webhook does not run here, so no object is converted"
    reason = _why_unbound(each, every) if each.type == POLICY_BINDING else ""
    reason = reason or _NOT_STORED.get(each.type, "")
    return None if reason else each.body, reason


def policy_of(binding: InputObject, every: Sequence[InputObject]) -> InputObject | None:
    name = find_text(binding.body, "spec", "policyName")
    return next((each for each in every if (each.type, each.name) == (POLICY, name)), None)


def _parameters_of(binding: InputObject, every: Sequence[InputObject]) -> list[InputObject]:
    """The objects that may be the parameters of the binding's policy."""
    policy = policy_of(binding, every)
    kind = find(policy and policy.body, "spec", "paramKind")
    type_ = find_text(kind, "apiVersion").rpartition("/")[0], find_text(kind, "kind")
    name = find_text(binding.body, "spec", "paramRef", "name")
    return [each for each in every if each.type == type_ and name in ("", each.name)]


def _why_unbound(binding: InputObject, every: Sequence[InputObject]) -> str:
    """Without its parameters, a policy would deny what it allows in the user's cluster."""
    if not (policy := policy_of(binding, every)):
        return "the input does not hold its policy"
    if find(policy.body, "spec", "paramKind") and find(binding.body, "spec", "paramRef"):
        return "" if _parameters_of(binding, every) else "the input does not hold its parameters"
    return ""
