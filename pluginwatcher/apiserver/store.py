"""The embedded server's objects, and the API server's rules for creating and updating them.

A stored dict is never modified: a write replaces it. So it can be shared without a copy.
"""

import asyncio
import random
import uuid
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime

from pluginwatcher.apiserver.resources import SLICE, ApiResource
from pluginwatcher.apiserver.selectors import Selector
from pluginwatcher.apiserver.status import StatusError, Unserved
from pluginwatcher.apiserver.versions import drop_gated_fields
from pluginwatcher.model.objects import Object, at
from pluginwatcher.model.release import Release
from pluginwatcher.model.slices import immutable_errors, slice_errors
from pluginwatcher.model.text import quote
from pluginwatcher.model.validation import is_label_key, is_label_value, is_subdomain

MAX_OBJECTS = 10_000
KEPT_CHANGES = 1000
_SET_BY_SERVER = ("uid", "creationTimestamp", "generation", "resourceVersion")


@dataclass(frozen=True)
class StoreEvent:
    revision: int
    resource: ApiResource
    old: Object | None
    new: Object | None


class ObjectStore:
    def __init__(self, release: Release, on_change: Callable[[str], None]) -> None:
        """After each write, `on_change` is called with the resource's plural name."""
        self.revision = 1
        self.input_size = 0
        """How many of the objects came from the input."""
        self.changes: deque[StoreEvent] = deque(maxlen=KEPT_CHANGES)
        self.next_change = asyncio.Event()
        self._release, self._on_change = release, on_change
        self._objects: dict[tuple[ApiResource, str, str], Object] = {}

    def find(self, resource: ApiResource, namespace: str, name: str) -> Object | None:
        return self._objects.get((resource, namespace, name))

    def get(self, resource: ApiResource, namespace: str, name: str) -> Object:
        if (found := self.find(resource, namespace, name)) is None:
            raise StatusError(404, f'{resource} "{name}" not found')
        return found

    def select(self, resource: ApiResource, is_selected: Selector) -> list[Object]:
        keys = sorted(key[1:] for key in self._objects if key[0] == resource)
        return list(filter(is_selected, (self._objects[(resource, *key)] for key in keys)))

    def require_room(self) -> None:
        """Raise Unserved if a plugin may create no more objects. The input's do not count."""
        if len(self._objects) - self.input_size >= MAX_OBJECTS:
            raise Unserved(507, f"pluginwatcher holds at most {MAX_OBJECTS} objects of a plugin")

    def create(self, resource: ApiResource, body: Object, *, is_dry_run: bool = False) -> Object:
        metadata = dict(at(body, "metadata"))
        if not metadata.get("name") and (prefix := metadata.get("generateName")):
            metadata["name"] = prefix[:58] + "".join(random.choices("bcdfghjklmnpqrstvwxz", k=5))
        metadata["uid"] = metadata.get("uid") or str(uuid.uuid4())
        metadata["creationTimestamp"] = f"{datetime.now(UTC):%FT%TZ}"
        if resource == SLICE:
            metadata["generation"] = 1
        new = self._validated(resource, body | {"metadata": metadata}, None)
        if _key(resource, new) in self._objects:
            raise StatusError(
                409, f'{resource} "{metadata["name"]}" already exists', "AlreadyExists"
            )
        return new if is_dry_run else self._commit(resource, None, new)

    def update(self, resource: ApiResource, body: Object, *, is_dry_run: bool = False) -> Object:
        old = self.get(*_key(resource, body))
        check_preconditions(resource, old, body["metadata"])
        kept = {key: old["metadata"][key] for key in _SET_BY_SERVER if key in old["metadata"]}
        new = self._validated(resource, body | {"metadata": body["metadata"] | kept}, old)
        if resource == SLICE and new["spec"] != old["spec"]:
            new["metadata"]["generation"] += 1
        return new if is_dry_run or new == old else self._commit(resource, old, new)

    def delete(self, resource: ApiResource, old: Object) -> Object:
        del self._objects[_key(resource, old)]
        gone = self._with_next_revision(old)
        self._announce(StoreEvent(self.revision, resource, gone, None))
        return gone

    def _validated(self, resource: ApiResource, new: Object, old: Object | None) -> Object:
        name = new["metadata"].get("name", "")
        errors = _metadata_errors(resource, new["metadata"])
        if resource == SLICE:
            spec = new.setdefault("spec", {})
            spec["pool"] = {"generation": 0, "resourceSliceCount": 0} | at(spec, "pool")
            drop_gated_fields(spec, self._release)
            errors += slice_errors(spec) + (immutable_errors(old["spec"], spec) if old else [])
        if errors:
            kind = f"{resource.kind}.{resource.group}".removesuffix(".")
            raise StatusError(422, f'{kind} "{name}" is invalid: {", ".join(errors[:20])}')
        return new

    def _commit(self, resource: ApiResource, old: Object | None, new: Object) -> Object:
        self._objects[_key(resource, new)] = new = self._with_next_revision(new)
        self._announce(StoreEvent(self.revision, resource, old, new))
        return new

    def _with_next_revision(self, found: Object) -> Object:
        self.revision += 1
        return found | {"metadata": found["metadata"] | {"resourceVersion": str(self.revision)}}

    def _announce(self, change: StoreEvent) -> None:
        self.changes.append(change)
        self.next_change.set()
        self.next_change = asyncio.Event()
        self._on_change(change.resource.plural)


def check_preconditions(resource: ApiResource, stored: Object, preconditions: Object) -> None:
    """Raise a conflict if the request names another UID or resourceVersion than the stored one."""
    for key in ("uid", "resourceVersion"):
        if preconditions.get(key) not in (None, "", stored["metadata"][key]):
            raise StatusError(
                409,
                f'Operation cannot be fulfilled on {resource} "{stored["metadata"]["name"]}": '
                f"the object has been modified, and has another {key}",
            )


def _key(resource: ApiResource, found: Object) -> tuple[ApiResource, str, str]:
    return resource, found["metadata"].get("namespace", ""), found["metadata"].get("name", "")


def _metadata_errors(resource: ApiResource, metadata: Object) -> list[str]:
    errors = []
    if not (name := metadata.get("name")):
        errors.append("metadata.name: Required value: name or generateName is required")
    elif not is_subdomain(name) and resource.kind != "Event" and "rbac" not in resource.group:
        errors.append(f"metadata.name: Invalid value: {quote(name)}: must be a DNS subdomain")
    for key, value in at(metadata, "labels").items():
        if not (is_label_key(key) and is_label_value(value)):
            errors.append(f"metadata.labels: Invalid value: {quote(f'{key}={value}')}")
    for key in at(metadata, "annotations"):
        if not is_label_key(key.lower()):
            errors.append(f"metadata.annotations: Invalid value: {quote(key)}")
    for owner in at(metadata, "ownerReferences"):
        missing = (key for key in ("apiVersion", "kind", "name", "uid") if not owner.get(key))
        errors += [f"metadata.ownerReferences.{key}: must not be empty" for key in missing]
    return errors
