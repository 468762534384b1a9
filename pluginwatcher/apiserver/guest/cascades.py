"""Finds what a cluster would delete along with an object.

That is whatever names it as an owner, the contents of a Namespace, the objects of a custom
resource's definition, the pods of a Node, and the entries of a CSINode. Only metadata is listed.
"""

from collections.abc import Container
from dataclasses import dataclass, field, replace

from pluginwatcher.kube.client import ApiError, Reader
from pluginwatcher.kube.kinds import CSINODES, PODS, Kind
from pluginwatcher.model.objects import Object, at
from pluginwatcher.model.text import printable

_LEAVES = ("csinodes", "events", "leases", "resourceclaims", "resourceslices")
"""Nothing is put under these, so that most sandboxes end without a search."""
_IN_EVERY_NAMESPACE = (("serviceaccounts", "default"), ("configmaps", "kube-root-ca.crt"))


@dataclass
class _Census:
    objects: list[tuple[Kind, Object]] = field(default_factory=list)
    """The metadata of each."""
    unread: list[str] = field(default_factory=list)
    """The resources and groups that could not be listed."""


class Cascades:
    """One look at the server. Each namespace is read at most once."""

    def __init__(self, api: Reader) -> None:
        self._api = api
        self._censuses: dict[str, _Census] = {}

    async def dependent(self, kind: Kind, found: Object, ignored: Container[str]) -> str | None:
        """Names something that would go with the object, and whose UID is not to be ignored."""
        for driver in at(found, "spec", "drivers") if kind == CSINODES else ():
            return printable(f"the entry of the driver {driver['name']}")
        if kind.plural in _LEAVES:
            return None
        name, uid = found["metadata"]["name"], found["metadata"]["uid"]
        is_namespace = (kind.group, kind.plural) == ("", "namespaces")
        defined = name if kind.plural == "customresourcedefinitions" else None
        census = await self._census(kind.namespace)
        dependents = [
            (other, metadata)
            for other, metadata in census.objects
            if any(owner["uid"] == uid for owner in at(metadata, "ownerReferences"))
            or (is_namespace and metadata.get("namespace") == name)
            or _resource(other) == defined
        ]
        if (kind.group, kind.plural) == ("", "nodes"):
            pods = _Census()
            await self._read(pods, PODS, f"spec.nodeName={name}")
            dependents += pods.objects
        for other, metadata in dependents:
            if metadata["uid"] not in ignored and "deletionTimestamp" not in metadata:
                return named(replace(other, namespace=metadata.get("namespace", "")), metadata)
        # An owner is a dependent's own choice. What merely lies in a container has made none.
        unread = (each for each in census.unread if is_namespace or each == defined)
        return next((f"any {each}, which cannot be listed" for each in unread), None)

    async def _census(self, namespace: str) -> _Census:
        if namespace not in self._censuses:
            census, kinds = _Census(), dict[str, Kind]()
            for group in await self._api.groups():
                try:
                    for kind in await self._api.listable(group, namespace):
                        kinds.setdefault(_resource(kind), kind)  # one version shows them all
                except ApiError as error:
                    if not error.code:
                        raise
                    census.unread.append(printable(group.api_version))
            for kind in kinds.values():
                if kind.plural != "events":
                    await self._read(census, kind)
            self._censuses[namespace] = census
        return self._censuses[namespace]

    async def _read(self, census: _Census, kind: Kind, selector: str = "") -> None:
        try:
            async for each in self._api.items(kind, selector, only_metadata=True):
                if not _is_derived(kind, metadata := each["metadata"]):
                    census.objects.append((kind, metadata))
        except ApiError as error:
            if not error.code:
                raise
            census.unread.append(printable(_resource(kind)))


def named(kind: Kind, metadata: Object) -> str:
    """An object as kubectl takes it, with its namespace."""
    place = f" in {kind.namespace}" if kind.namespace else ""
    return printable(f"{kind.plural}/{metadata['name']}{place}")


def _resource(kind: Kind) -> str:
    return f"{kind.plural}.{kind.group}".removesuffix(".")


def _is_derived(kind: Kind, metadata: Object) -> bool:
    """Whether the cluster has made it by itself, or it is only a view of something else."""
    writers = {each.get("manager") for each in at(metadata, "managedFields")}
    is_usual = (kind.plural, metadata.get("name")) in _IN_EVERY_NAMESPACE
    return is_usual or writers == {"kube-controller-manager"} or not metadata.get("uid")
