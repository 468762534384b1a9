"""Waits until what the server has stored takes effect, since it acts on copies in its caches.

A cache learns of the objects of one kind in the order in which they were stored. So once a marker
that was stored last has an effect, so has everything before it.
"""

import asyncio
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import replace

from pluginwatcher.apiserver.throwaway.objects import ADMISSION
from pluginwatcher.apiserver.throwaway.supplied import binding, named
from pluginwatcher.kube.client import ApiError, Writer
from pluginwatcher.kube.kinds import CLUSTER_ROLES, Kind
from pluginwatcher.model import rbac, timings
from pluginwatcher.model.errors import SetupError
from pluginwatcher.model.objects import Object, at

_MARKER = "pluginwatcher-marker"
_NAMESPACE = "kube-node-lease"
_DEFINITIONS = Kind("apiextensions.k8s.io", "customresourcedefinitions")
_ACCESS_REVIEWS = Kind("authorization.k8s.io", "subjectaccessreviews")
_POLICIES = Kind(ADMISSION, "validatingadmissionpolicies")
_BINDINGS = Kind(ADMISSION, "validatingadmissionpolicybindings")
_POD_TEMPLATES = Kind("", "podtemplates", _NAMESPACE)
"""The marker's kind, which the input's own policies are unlikely to be about."""


async def until_defined(api: Writer, name: str) -> None:
    """Wait until discovery lists a CRD's resource, unless another CRD has taken its names."""

    async def obstacle() -> str:
        definition = await api.get(_DEFINITIONS, name) or {}
        conditions = {
            each["type"]: each["status"] for each in at(definition, "status", "conditions")
        }
        if conditions.get("NamesAccepted") == "False":
            return ""
        spec = definition["spec"]
        for version in (each["name"] for each in spec["versions"] if each.get("served")):
            kind = Kind(spec["group"], spec["names"]["plural"], version=version)
            if await api.served(kind, prefer=version) != kind:
                return f"{kind.api_version} is not served"
            await api.count(kind)  # this fills its cache, without which a watch would be refused
        return ""

    await _until(f"the CustomResourceDefinition {name}", obstacle)


async def until_roles_apply(api: Writer) -> None:
    account = rbac.Account(_NAMESPACE, _MARKER)
    roles = {"ClusterRole": CLUSTER_ROLES, "Role": Kind(rbac.GROUP, "roles", _NAMESPACE)}
    for name, kind in roles.items():
        rules = [{"apiGroups": [_MARKER], "resources": [kind.plural], "verbs": ["get"]}]
        await api.create(kind, named(kind.api_version, name, _MARKER, rules=rules))
        bindings = replace(kind, plural=f"{name.lower()}bindings")
        await api.create(bindings, binding(name, _MARKER, account, _MARKER))

    async def obstacle() -> str:
        for kind in roles.values():
            asked = {
                "verb": "get",
                "group": _MARKER,
                "resource": kind.plural,
                "namespace": _NAMESPACE,
            }
            spec = {"user": account.user, "resourceAttributes": asked}
            if not (await api.create(_ACCESS_REVIEWS, {"spec": spec}))["status"]["allowed"]:
                return f"new {kind.plural} grant nothing"
        return ""

    await _until("RBAC", obstacle)


async def until_policies_apply(api: Writer, parameter_kinds: Iterable[Object | None]) -> None:
    """The server has a further cache for each kind of parameter. None stands for no parameter."""
    for number, parameter_kind in enumerate(parameter_kinds):
        await _until_denied(api, f"{_MARKER}-{number}", parameter_kind)


async def _until_denied(api: Writer, name: str, parameter_kind: Object | None) -> None:
    rule = {"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"]}
    rule |= {"resources": [_POD_TEMPLATES.plural], "resourceNames": [name]}
    policy = {
        "paramKind": parameter_kind,
        "matchConstraints": {"resourceRules": [rule]},
        "validations": [{"expression": "false", "message": "it is in effect"}],
    }
    metadata = {"metadata": {"name": name}}
    await api.create(_POLICIES, metadata | {"spec": policy})
    await api.create(
        _BINDINGS, metadata | {"spec": {"policyName": name, "validationActions": ["Deny"]}}
    )
    marker = metadata | {"template": {"spec": {"containers": [{"name": "a", "image": "a"}]}}}

    async def obstacle() -> str:
        try:
            await api.create(_POD_TEMPLATES, marker, dryRun="All")
        except ApiError as error:
            return "" if str(error).endswith("it is in effect") else str(error)
        return "a new one denies nothing"

    await _until("admission policies", obstacle)


async def _until(what: str, obstacle: Callable[[], Awaitable[str]]) -> None:
    clock = asyncio.get_running_loop().time
    give_up = clock() + timings.CONTROL_PLANE_START
    while reason := await obstacle():
        if clock() > give_up:
            raise SetupError(f"kube-apiserver does not put {what} into effect: {reason}")
        await asyncio.sleep(timings.CONTROL_PLANE_POLL)
