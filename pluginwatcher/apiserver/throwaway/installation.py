"""Applies the input as kubectl would, with what a cluster would add, and tries the plugin's Pod."""

import asyncio
import json
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace

from pluginwatcher.apiserver.throwaway import effect, supplied
from pluginwatcher.apiserver.throwaway.objects import (
    CRD,
    POLICY,
    POLICY_BINDING,
    Applied,
    InputObject,
    RefusedObject,
    find,
    find_text,
    parameters_of,
    policy_of,
    stored_form,
)
from pluginwatcher.kube.client import ApiError, Writer
from pluginwatcher.kube.kinds import CLUSTER_ROLES, NAMESPACES, PODS, Kind
from pluginwatcher.model import rbac
from pluginwatcher.model.objects import Object

_AT_ONCE = 16
"""The server holds back a new CRD's objects for 2 s each, so several are sent together."""
_STRICT = {"fieldValidation": "Strict"}
_DRY_RUN = {"dryRun": "All"}
_LOOKED_UP_BY_ADMISSION = ("ServiceAccount", "PriorityClass", "RuntimeClass", "LimitRange")


class Installation:
    def __init__(self, api: Writer, objects: list[InputObject], node_name: str) -> None:
        self.outcome = Applied()
        self.stored: dict[InputObject, Object] = {}
        self._api, self._objects, self._node_name = api, objects, node_name
        self._kinds: dict[tuple[str, str], tuple[Kind, bool]] = {}
        """For each apiVersion and kind, its resource and whether that has namespaces."""

    async def apply(self, plugin: InputObject, additions: Iterable[Object]) -> None:
        """Apply all but the plugin's own Pod. `additions` follow the input's roles."""
        phases: list[list[InputObject]] = [[], [], [], [], []]
        for each, phase in self._phases().items():
            phases[phase] += [] if each is plugin and each.type == ("", "Pod") else [each]
        foundations, plain, policies, governed, workloads = phases

        await self._discover()
        await self._apply_all(foundations)
        for each in foundations:
            if each.type == CRD and each in self.stored:
                await effect.until_defined(self._api, each.name)
        await self._discover()
        used = (each.namespace for each in self._objects if self._kind(each.body, "a").namespace)
        for name in dict.fromkeys([plugin.namespace, *used]):
            await self._supply([supplied.named("v1", "Namespace", name)])
        await self._apply_all(plain)

        async for namespace in self._api.items(NAMESPACES, only_metadata=True):
            await self._supply(supplied.in_namespace(namespace["metadata"]["name"]))
        for each in (plugin, *(each for each in workloads if each.type == ("", "Pod"))):
            pod = supplied.pod_of(each, None, self._node_name)
            await self._supply(supplied.for_pod(pod, each.namespace))
        await self._supply(additions)
        await self._apply_policies(policies)
        await self._apply_all(governed)
        await self._apply_all(workloads)

    async def try_pod(self, plugin: InputObject, pod: Object, creator: Writer) -> None:
        """A dry run passes through all of admission."""
        try:
            pods = replace(PODS, namespace=plugin.namespace)
            await creator.create(
                pods, pod, **_DRY_RUN, **(_STRICT if plugin.type[1] == "Pod" else {})
            )
        except ApiError as error:
            self._note(plugin, error, is_pod=True)

    def _phases(self) -> dict[InputObject, int]:
        """A policy governs the workloads, and the objects that come after it in the input."""
        bindings = [each for each in self._objects if each.type == POLICY_BINDING]
        parameters = {p for each in bindings for p in parameters_of(each, self._objects)}
        phases, follows_policy = {}, False
        for each in self._objects:
            group, kind = each.type
            follows_policy |= each.type == POLICY_BINDING
            if each.type in (("", "Namespace"), CRD):
                phases[each] = 0
            elif each.type in (POLICY, POLICY_BINDING):
                phases[each] = 2
            elif each.is_workload:
                phases[each] = 4
            elif group == rbac.GROUP or kind in _LOOKED_UP_BY_ADMISSION or each in parameters:
                phases[each] = 1
            else:
                phases[each] = 3 if follows_policy else 1
        return phases

    async def _apply_policies(self, policies: list[InputObject]) -> None:
        roles = [each async for each in self._api.items(CLUSTER_ROLES)]
        for role in supplied.aggregated(roles):
            await self._api.replace(CLUSTER_ROLES, role)
        await effect.until_roles_apply(self._api)
        parameter_kinds = {}
        for binding in (each for each in policies if each.type == POLICY_BINDING):
            policy = policy_of(binding, self._objects)
            kind = find(policy and policy.body, "spec", "paramKind")
            if kind and not self._kind(kind, "").plural:
                self.outcome.without_effect[binding] = (
                    "the server does not have the kind of its parameters"
                )
            parameter_kinds[binding] = kind
        await self._apply_all(
            [each for each in policies if each not in self.outcome.without_effect]
        )
        bound = (b for b in parameter_kinds if {b, policy_of(b, self._objects)} <= {*self.stored})
        distinct = {json.dumps(parameter_kinds[b]): parameter_kinds[b] for b in bound}
        await effect.until_policies_apply(self._api, distinct.values())

    async def _apply_all(self, objects: list[InputObject]) -> None:
        for start in range(0, len(objects), _AT_ONCE):
            batch = map(self._apply, objects[start : start + _AT_ONCE])
            for error in filter(None, await asyncio.gather(*batch, return_exceptions=True)):
                raise error

    async def _apply(self, each: InputObject) -> None:
        if not (kind := self._kind(each.body, each.namespace)).plural:
            self._note_unserved(each)
            return
        body, reason = stored_form(each, self._objects)
        if reason:
            self.outcome.without_effect[each] = reason
        if each.type[1] in ("Node", "CSINode") and each.name == self._node_name:
            body = None  # the sandbox's kubelet makes these
        try:
            if body is not each.body:
                await self._send(kind, each.body, _STRICT | _DRY_RUN)
            if body:
                self.stored[each] = await self._send(kind, body, _STRICT)
        except ApiError as error:
            self._note(each, error)
            # The pod still runs under --skip, and on a release that knows the field.
            with suppress(ApiError):
                if body:
                    self.stored[each] = await self._send(kind, body, {})

    async def _send(self, kind: Kind, body: Object, params: dict[str, str]) -> Object:
        """Create an object or, as with the namespace kube-system, change the one that is there."""
        try:
            return await self._api.create(kind, body, **params)
        except ApiError as error:
            live = error.code == 409 and await self._api.get(
                kind, find_text(body, "metadata", "name")
            )
            if not live:
                raise
        return await self._api.patch(kind, live, body, **params)

    async def _supply(self, objects: Iterable[Object]) -> None:
        """If the input holds the object, or gives a name that none can have, it is not made."""
        for each in objects:
            try:
                await self._api.create(
                    self._kind(each, find_text(each, "metadata", "namespace")), each
                )
            except ApiError as error:
                if not _is_refusal(error):
                    raise

    def _note(self, each: InputObject, error: ApiError, *, is_pod: bool = False) -> None:
        if not _is_refusal(error):
            raise error
        self.outcome.refused.append(RefusedObject(each, str(error), is_pod))

    def _note_unserved(self, each: InputObject) -> None:
        for definition in (crd for crd in self.stored if crd.type == CRD):
            spec = self.stored[definition]["spec"]
            if (spec["group"], spec["names"]["kind"]) == each.type:
                message = f"{definition} does not serve the version {each.api_version}"
                self.outcome.refused.append(RefusedObject(each, message))
                return
        self.outcome.without_effect[each] = (
            "the server does not have its kind, and no CRD of the input gives it"
        )

    async def _discover(self) -> None:
        known = {api_version for api_version, _ in self._kinds}
        for group in await self._api.groups():
            for each in () if group.api_version in known else await self._api.resources(group):
                if "/" not in each["name"] and "create" in each["verbs"]:
                    kind = replace(group, plural=each["name"])
                    self._kinds[group.api_version, each["kind"]] = kind, each["namespaced"]

    def _kind(self, body: Object, namespace: str) -> Kind:
        """The collection for an object. It has no plural if the server has none."""
        key = find_text(body, "apiVersion"), find_text(body, "kind")
        kind, is_namespaced = self._kinds.get(key, (Kind("", ""), False))
        return replace(kind, namespace=namespace) if is_namespaced else kind


def _is_refusal(error: ApiError) -> bool:
    """Whether it is about the object, and not a failure of the server."""
    return error.refuses_data or error.code in (404, 409)
