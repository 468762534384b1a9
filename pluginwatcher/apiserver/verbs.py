"""What each verb does to the embedded API server's objects."""

import json
from dataclasses import dataclass, replace
from typing import Any

import yaml

from pluginwatcher.apiserver import schema
from pluginwatcher.apiserver.authorization import Caller, access_of, require_driver_rights
from pluginwatcher.apiserver.http import Exchange
from pluginwatcher.apiserver.patches import json_patch, merge_patch
from pluginwatcher.apiserver.request_path import RequestPath
from pluginwatcher.apiserver.resources import (
    CLAIM,
    NODE,
    SLICE,
    ApiResource,
)
from pluginwatcher.apiserver.reviews import reviewed
from pluginwatcher.apiserver.selectors import Selector, selector
from pluginwatcher.apiserver.status import StatusError, Unserved
from pluginwatcher.apiserver.store import ObjectStore, check_preconditions
from pluginwatcher.apiserver.versions import in_version, to_v1
from pluginwatcher.apiserver.watch import watch
from pluginwatcher.model.objects import Object, at
from pluginwatcher.model.release import Release


def normalised(resource: ApiResource, body: Object, api_version: str, namespace: str) -> Object:
    """Convert a request body to its stored form: pruned, in its namespace, and in v1 for DRA."""
    head = {"apiVersion": api_version, "kind": resource.kind}
    metadata = schema.pruned(schema.METADATA, body.get("metadata"), "metadata")
    if (metadata.pop("namespace", namespace) != namespace) and resource.is_namespaced:
        raise StatusError(400, "the namespace of the object does not match that of the request")
    if resource.is_namespaced:
        metadata["namespace"] = namespace
    if resource == SLICE:
        spec_type = schema.message_name(api_version, "ResourceSliceSpec")
        body = {"spec": schema.pruned(spec_type, body.get("spec"), "spec")}
    elif resource.kind == "Secret":
        body = schema.with_string_data(body)
    return to_v1(body | head | {"metadata": metadata})


@dataclass(frozen=True)
class Request:
    """One request for a resource that the server has."""

    store: ObjectStore
    resource: ApiResource
    address: RequestPath
    exchange: Exchange
    caller: Caller
    release: Release

    @property
    def _is_dry_run(self) -> bool:
        return "dryRun" in self.exchange.params

    @property
    def finds_none_where_a_cluster_has_some(self) -> bool:
        is_list = self.exchange.method == "GET" and not self.address.name
        is_filled = is_list and self.resource.is_filled_by_a_cluster
        return is_filled and not self.store.select(self.resource, self._selector())

    def answer(self) -> tuple[int, Object]:
        name = self.address.name
        has_needed_namespace = self.address.namespace or not self.resource.is_namespaced
        match self.exchange.method:
            case "POST" if self.resource.is_review:
                head = {"apiVersion": self.address.api_version, "kind": self.resource.kind}
                return 201, reviewed(self._body() | head, self.caller)
            case _ if self.resource.is_review:
                pass
            case "GET" if name:
                return 200, self._in_client_version(self._stored())
            case "GET":
                return 200, self._listed(self.store.select(self.resource, self._selector()))
            case "POST" if has_needed_namespace and not name:
                return self._create(self._body())
            case "PUT" if name:
                if not (stored := self._find()) and self.resource.kind in ("Lease", "Event"):
                    return self._create(self._body())
                return self._update(self._body(stored or {}))
            case "PATCH" if name:
                return self._patch()
            case "DELETE" if name:
                return 200, self._in_client_version(self._delete(self.store.get(*self._key)))
            case "DELETE" if has_needed_namespace:
                found = self.store.select(self.resource, self._selector())
                return 200, self._listed([self._delete(each) for each in found])
        raise StatusError(405, "the server does not allow this method on the requested resource")

    async def watch(self) -> None:
        await watch(
            self.exchange, self.store, self.resource, self._selector(), self._in_client_version
        )

    @property
    def _key(self) -> tuple[ApiResource, str, str]:
        return self.resource, self.address.namespace, self.address.name

    def _find(self) -> Object | None:
        return self.store.find(*self._key)

    def _stored(self) -> Object:
        if not self._find() and self.address.may_exist_in_a_real_cluster:
            message = f'{self.resource} "{self.address.name}" not found in pluginwatcher\'s input'
            raise Unserved(404, message)
        return self.store.get(*self._key)

    def _selector(self) -> Selector:
        params, name = self.exchange.params, self.address.name
        fields = params.get("fieldSelector", "") + (f",metadata.name={name}" if name else "")
        labels = params.get("labelSelector", "")
        return selector(self.resource, self.address.namespace, fields, labels)

    def _in_client_version(self, found: Object) -> Object:
        if self._wants_metadata:
            head = {"apiVersion": "meta.k8s.io/v1", "kind": "PartialObjectMetadata"}
            return {**head, "metadata": found["metadata"]}
        return in_version(found, self.address.api_version)

    def _listed(self, items: list[Object]) -> Object:
        """A list response with all the items. The API allows a server to ignore `limit`."""
        empty = {
            "kind": self.resource.kind,
            "metadata": {"resourceVersion": str(self.store.revision)},
        }
        head = self._in_client_version(empty)
        return head | {
            "kind": f"{head['kind']}List",
            "items": list(map(self._in_client_version, items)),
        }

    @property
    def _wants_metadata(self) -> bool:
        return "as=PartialObjectMetadata" in self.exchange.headers.get("accept", "")

    def _body(self, stored: Object | None = None) -> Any:
        """Decode the body.

        Its first bytes tell the format, since the Python client may send JSON with no Content-Type.
        """
        if self.exchange.body.startswith(schema.MAGIC):
            in_client_version = stored and in_version(stored, self.address.api_version)
            return schema.decode(self.exchange.body, in_client_version)
        if not self.exchange.body.lstrip().startswith((b"{", b"[")):
            media = self.exchange.headers.get("content-type", "")
            if "cbor" in media:  # client-go then tries again in JSON
                raise StatusError(415, "the body must be JSON, YAML or protobuf")
            if "yaml" in media:
                return json.loads(json.dumps(yaml.safe_load(self.exchange.body), default=str))
        return json.loads(self.exchange.body)

    def _normalised(self, body: Object) -> Object:
        address = self.address
        for key, wanted in (("apiVersion", address.api_version), ("kind", self.resource.kind)):
            if body.get(key) not in (None, "", wanted):
                raise StatusError(400, f"the {key} in the data ({body[key]}) is not {wanted}")
        new = normalised(self.resource, body, address.api_version, address.namespace)
        if address.name not in ("", new["metadata"].get("name")):
            raise StatusError(400, "the name of the object does not match the name on the URL")
        return new

    def _create(self, body: Object) -> tuple[int, Object]:
        if self.exchange.method != "POST":
            self.caller.require(replace(access_of(self.exchange), verb="create"))
        new = self._normalised(body)
        new["metadata"].pop("uid", None)
        if new["metadata"].get("resourceVersion"):
            raise StatusError(500, "resourceVersion should not be set on objects to be created")
        if self.resource.has_status and self.resource != NODE:
            new["status"] = {}
        self.store.require_room()
        return 201, self._in_client_version(
            self.store.create(self.resource, new, is_dry_run=self._is_dry_run)
        )

    def _update(self, body: Object) -> tuple[int, Object]:
        stored, new = self._stored(), self._normalised(body)
        if self.address.subresource:
            check_preconditions(self.resource, stored, new["metadata"])
            if self.resource == CLAIM:
                require_driver_rights(
                    self.caller, access_of(self.exchange), stored, new, self.release
                )
            metadata = new["metadata"] if self.resource.group == "" else stored["metadata"]
            new = stored | {"metadata": metadata, "status": at(new, "status")}
        elif self.resource.has_status:
            new["status"] = at(stored, "status")
        return 200, self._in_client_version(
            self.store.update(self.resource, new, is_dry_run=self._is_dry_run)
        )

    def _patch(self) -> tuple[int, Object]:
        media = self.exchange.headers.get("content-type", "").partition(";")[0].strip()
        style, patch = media.removeprefix("application/").partition("-patch+")[0], self._body()
        if style not in ("json", "merge", "strategic-merge", "apply") or "-patch+" not in media:
            raise StatusError(415, f"the body of the request was in an unknown format: {media}")
        if style == "apply" and not self._find():
            return self._create(patch)
        old = in_version(self._stored(), self.address.api_version)
        if style == "json":
            return self._update(json_patch(old, patch))
        return self._update(merge_patch(old, patch, is_strategic=style != "merge"))

    def _delete(self, stored: Object) -> Object:
        options = self._body() if self.exchange.body else {}
        check_preconditions(self.resource, stored, at(options, "preconditions"))
        is_dry_run = self._is_dry_run or at(options, "dryRun")
        return stored if is_dry_run else self.store.delete(self.resource, stored)
