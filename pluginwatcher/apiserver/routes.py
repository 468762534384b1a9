"""Handles each HTTP request to the embedded API server. Responses are always in JSON."""

from collections.abc import Sequence

import yaml

from pluginwatcher.apiserver.authorization import Caller, access_of
from pluginwatcher.apiserver.http import Exchange
from pluginwatcher.apiserver.request_path import RequestPath
from pluginwatcher.apiserver.resources import (
    DRA,
    SLICE,
    ApiResource,
    discovery,
    lacks_version,
)
from pluginwatcher.apiserver.status import MALFORMED, StatusError, Unserved
from pluginwatcher.apiserver.store import ObjectStore
from pluginwatcher.apiserver.verbs import Request
from pluginwatcher.model.node import ARCHITECTURE
from pluginwatcher.model.objects import Object
from pluginwatcher.model.release import Release

_NO_RESOURCE = "the server could not find the requested resource"


class Routes:
    def __init__(
        self, store: ObjectStore, resources: Sequence[ApiResource], release: Release
    ) -> None:
        self._store, self._resources, self._release = store, resources, release

    async def serve(self, exchange: Exchange, caller: Caller) -> None:
        """Send the response, or raise StatusError."""
        caller.require(access_of(exchange))
        address = RequestPath.of(exchange.path)
        if lacks_version(address, self._release):
            raise StatusError(404, _NO_RESOURCE)
        if not address.plural:
            return self._describe(exchange, address)
        request = Request(
            self._store, self._resource(address), address, exchange, caller, self._release
        )
        selects_pool = "spec.pool.name" in exchange.params.get("fieldSelector", "")
        if request.resource == SLICE and selects_pool and not self._release.selects_slices_by_pool:
            raise StatusError(400, "field label not supported for ResourceSlice: spec.pool.name")
        if request.finds_none_where_a_cluster_has_some:
            lack = f"the list is empty, but a cluster makes {request.resource} of its own"
            caller.on_lack(Unserved(200, lack))
        try:
            if exchange.is_watch:
                return await request.watch()
            return exchange.reply(*request.answer())
        except (*MALFORMED, yaml.YAMLError):
            raise StatusError(
                400, f"the request cannot be read as one for {address.plural}"
            ) from None

    def _describe(self, exchange: Exchange, address: RequestPath) -> None:
        """Answer a request that names no resource: a health probe, /version or discovery."""
        if exchange.path in (["healthz"], ["livez"], ["readyz"]):
            exchange.reply(200, b"ok", "text/plain")
        elif exchange.path == ["version"]:
            exchange.reply(200, _version(self._release))
        elif document := discovery(exchange.path, self._resources, self._release):
            exchange.reply(200, document)
        elif address.group == DRA:
            raise StatusError(404, _NO_RESOURCE)
        else:
            raise Unserved(404, "pluginwatcher's API server has nothing at this path")

    def _resource(self, address: RequestPath) -> ApiResource:
        for each in self._resources:
            if (each.group, each.plural) == (address.group, address.plural) and (
                each.is_served(address.version, self._release)
                and address.subresource in ("", "status" * each.has_status)
            ):
                is_scoped = bool(address.namespace)
                if is_scoped != each.is_namespaced and (is_scoped or address.name):
                    if each.is_guessed:
                        raise Unserved(404, f"the input does not say if {each} have a namespace")
                    raise StatusError(404, _NO_RESOURCE)
                return each
        if address.group == DRA:
            raise StatusError(404, _NO_RESOURCE)
        raise Unserved(404, "pluginwatcher's API server does not have this resource")


def _version(release: Release) -> Object:
    major, minor = release.version.split(".")
    unknown = dict.fromkeys(("gitCommit", "gitTreeState", "buildDate", "goVersion", "compiler"), "")
    known = {"gitVersion": f"v{release.patch}", "platform": f"linux/{ARCHITECTURE}"}
    return {"major": major, "minor": minor, **known, **unknown}
