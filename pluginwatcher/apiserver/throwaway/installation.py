"""Applies the input as kubectl would, with what a cluster would add, and tries the plugin's Pod."""

import asyncio
import json
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace

from pluginwatcher.apiserver.throwaway import effect, supplied
from pluginwatcher.apiserver.throwaway.objects import (
    CRD,
    POD,
    POLICY_BINDING,
    Applied,
    InputObject,
    RefusedObject,
    find,
    find_text,
    in_phases,
    policy_of,
    stored_form,
)
from pluginwatcher.kube.client import ApiError, Writer
from pluginwatcher.kube.kinds import CLUSTER_ROLES, NAMESPACES, PODS, Kind
from pluginwatcher.model.objects import Object

_AT_ONCE = 16
"""The server holds back a new CRD's objects for 2 s each, so several are sent together."""
_STRICT = {"fieldValidation": "Strict"}
_DRY_RUN = {"dryRun": "All"}


class Installation:
    def __init__(self, api: Writer, objects: list[InputObject], node_name: str) -> None:
        self.outcome = Applied()
        self.stored: dict[InputObject, Object] = {}
        self._api, self._objects, self._node_name = api, objects, node_name
        self._kinds: dict[tuple[str, str], tuple[Kind, bool]] = {}
        """For each apiVersion and kind, its resource and whether that has namespaces."""

    async def apply(self, plugin: InputObject, additions: Iterable[Object]) -> None:
        """Apply all but the plugin's own Pod. `additions` follow the input's roles."""
        sent = [each for each in self._objects if not (each is plugin and each.type == POD)]
        phases = in_phases(sent)
        await self._discover()
        await self._apply_all(phases.foundations)
        for each in phases.foundations:
            if each.type == CRD and each in self.stored:
                await effect.until_defined(self._api, each.name)
        await self._discover()
        used = (self._kind(each.body, each.namespace).namespace for each in self._objects)
        for name in dict.fromkeys([plugin.namespace, *filter(None, used)]):
            await self._supply([supplied.named("v1", "Namespace", name)])
        await self._apply_all(phases.plain)

        async for namespace in self._api.items(NAMESPACES, only_metadata=True):
            await self._supply(supplied.in_namespace(namespace["metadata"]["name"]))
        for each in (plugin, *(each for each in phases.workloads if each.type == POD)):
            pod = supplied.pod_of(each, None, self._node_name)
            await self._supply(supplied.for_pod(pod, each.namespace))
        await self._supply(additions)
        await self._complete_roles()
        await self._apply_policies(phases.policies)
        await self._apply_all(phases.governed)
        await self._apply_all(phases.workloads)

    async def try_pod(self, plugin: InputObject, pod: Object, creator: Writer) -> None:
        """A dry run passes through all of admission."""
        params = _DRY_RUN | (_STRICT if plugin.type == POD else {})
        try:
            await creator.create(replace(PODS, namespace=plugin.namespace), pod, **params)
        except ApiError as error:
            self._note(plugin, error, is_pod=True)

    async def _complete_roles(self) -> None:
        roles = [each async for each in self._api.items(CLUSTER_ROLES)]
        for role in supplied.aggregated(roles):
            await self._api.replace(CLUSTER_ROLES, role)
        await effect.until_roles_apply(self._api)

    async def _apply_policies(self, objects: list[InputObject]) -> None:
        gaps = self.outcome.without_effect
        policies = {b: policy_of(b, objects) for b in objects if b.type == POLICY_BINDING}
        kinds = {b: find(p and p.body, "spec", "paramKind") for b, p in policies.items()}
        for binding, kind in kinds.items():
            if kind and not self._kind(kind, "").plural:
                gaps[binding] = "the server does not have the kind of its parameters"
        await self._apply_all([each for each in objects if each not in gaps])
        bound = (b for b, policy in policies.items() if b in self.stored and policy in self.stored)
        distinct = {json.dumps(kinds[each]): kinds[each] for each in bound}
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
            name = find_text(body, "metadata", "name")
            if not (live := error.code == 409 and await self._api.get(kind, name)):
                raise
        return await self._api.patch(kind, live, body, **params)

    async def _supply(self, objects: Iterable[Object]) -> None:
        """If the input holds the object, or gives a name that none can have, it is not made."""
        for each in objects:
            kind = self._kind(each, find_text(each, "metadata", "namespace"))
            try:
                await self._api.create(kind, each)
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
