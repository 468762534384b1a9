"""The embedded API server. Plugins reach it over HTTP, and the sandbox calls it directly."""

import copy
from collections.abc import Callable, Iterable
from contextlib import suppress

from pluginwatcher.apiserver import resources
from pluginwatcher.apiserver.authorization import Caller
from pluginwatcher.apiserver.http import Exchange
from pluginwatcher.apiserver.resources import BUILT_IN, CLAIM, NAMESPACE, POD, SLICE, ApiResource
from pluginwatcher.apiserver.routes import Routes
from pluginwatcher.apiserver.selectors import selector
from pluginwatcher.apiserver.status import MALFORMED, StatusError
from pluginwatcher.apiserver.store import ObjectStore
from pluginwatcher.apiserver.verbs import normalised
from pluginwatcher.kube.kinds import SYSTEM_NAMESPACES, Kind
from pluginwatcher.model.objects import Object, at
from pluginwatcher.model.release import Release


class EmbeddedServer:
    def __init__(self, release: Release, node_name: str, on_change: Callable[[str], None]) -> None:
        self._release, self._node_name = release, node_name
        self._resources = list(BUILT_IN.values())
        self._store = ObjectStore(release, on_change)
        self._routes = Routes(self._store, self._resources, release)
        self.store_input(_namespace(name) for name in SYSTEM_NAMESPACES)

    @property
    def slices(self) -> list[Object]:
        return self._store.select(SLICE, lambda _: True)

    def store_input(self, objects: Iterable[Object], namespace: str = "default") -> None:
        """Store the objects of the user's manifest, except those that the server would refuse."""
        objects = list(objects)
        for each in objects:
            if each.get("kind") == "CustomResourceDefinition":
                with suppress(*MALFORMED):
                    self._add(resources.defined_by(each))
        for each in objects:
            with suppress(StatusError, *MALFORMED):
                resource = self._add(resources.implied_by(each))
                version = each["apiVersion"].rpartition("/")[2]
                if resource.built_in and not resource.is_served(version, self._release):
                    continue
                named = each["metadata"].get("namespace") or namespace
                its_namespace = named if resource.is_namespaced else ""
                self._store.create(
                    resource, normalised(resource, each, each["apiVersion"], its_namespace)
                )
                self._store.input_size += 1
                if its_namespace and not self._store.find(NAMESPACE, "", its_namespace):
                    self.store_input([_namespace(its_namespace)])

    async def serve(self, exchange: Exchange, caller: Caller) -> None:
        await self._routes.serve(exchange, caller)

    async def get(self, kind: Kind, name: str) -> Object | None:
        return copy.deepcopy(self._store.find(self._resource(kind), kind.namespace, name))

    async def select(self, kind: Kind, fields: str) -> list[Object]:
        resource = self._resource(kind)
        return copy.deepcopy(
            self._store.select(resource, selector(resource, kind.namespace, fields))
        )

    async def create(self, kind: Kind, body: Object) -> Object:
        return self._write(self._store.create, kind, body)

    async def update(self, kind: Kind, body: Object) -> Object:
        return self._write(self._store.update, kind, body)

    async def delete(self, kind: Kind, name: str) -> None:
        if found := self._store.find(resource := self._resource(kind), kind.namespace, name):
            self._store.delete(resource, found)

    def _write(
        self, verb: Callable[[ApiResource, Object], Object], kind: Kind, body: Object
    ) -> Object:
        resource = self._resource(kind)
        body = normalised(resource, copy.deepcopy(body), kind.api_version, kind.namespace)
        stored = verb(resource, body)
        for user in at(stored, "status", "reservedFor") if resource == CLAIM else ():
            with suppress(StatusError):  # the claim may give a name that no pod can have
                self._store_reserved_pod(stored["metadata"], user)
        return copy.deepcopy(stored)

    def _store_reserved_pod(self, claim: Object, user: Object) -> None:
        """Create the pod that a claim is reserved for, since some drivers read that pod."""
        found = self._store.find(POD, claim["namespace"], user["name"])
        entries = at(found, "spec", "resourceClaims")
        names = [*filter(None, (each.get("resourceClaimName") for each in entries))]
        if claim["name"] not in names:
            metadata = {"namespace": claim["namespace"], "name": user["name"], "uid": user["uid"]}
            pod = _pod(metadata, self._node_name, [*names, claim["name"]])
            (self._store.update if found else self._store.create)(POD, pod)

    def _resource(self, kind: Kind) -> ApiResource:
        by_name = {(each.group, each.plural): each for each in self._resources}
        return by_name[kind.group, kind.plural]

    def _add(self, new: ApiResource) -> ApiResource:
        """Start to serve a kind, unless it is served already. Return the one that is served."""
        for each in self._resources:
            if (each.group, each.kind) == (new.group, new.kind):
                return each
        self._resources.append(new)
        return new


def _pod(metadata: Object, node_name: str, claims: list[str]) -> Object:
    """A pending pod whose only container uses these ResourceClaims."""
    resources = {"claims": [{"name": name} for name in claims]}
    spec = {
        "nodeName": node_name,
        "containers": [{"name": "main", "image": "pluginwatcher", "resources": resources}],
        "resourceClaims": [{"name": name, "resourceClaimName": name} for name in claims],
    }
    head = {"apiVersion": "v1", "kind": "Pod"}
    return {**head, "metadata": metadata, "spec": spec, "status": {"phase": "Pending"}}


def _namespace(name: str) -> Object:
    head = {"apiVersion": "v1", "kind": "Namespace"}
    return {**head, "metadata": {"name": name}, "status": {"phase": "Active"}}
