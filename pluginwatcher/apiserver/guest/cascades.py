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

_NEVER_OWNERS = ("csinodes", "events", "leases", "resourceclaims", "resourceslices")
"""These kinds are taken to own nothing, so most sandboxes can end without a search."""
_IN_EVERY_NAMESPACE = (("serviceaccounts", "default"), ("configmaps", "kube-root-ca.crt"))


@dataclass
class _Listing:
    objects: list[tuple[Kind, Object]] = field(default_factory=list)
    """The kind and the metadata of each object."""
    unread: list[str] = field(default_factory=list)
    """The resources and groups that could not be listed."""


class CascadeFinder:
    """Lists each namespace at most once, so use a new finder after the server has changed."""

    def __init__(self, api: Reader) -> None:
        self._api = api
        self._listings: dict[str, _Listing] = {}

    async def dependent(self, kind: Kind, found: Object, ignored: Container[str]) -> str | None:
        """Name an object that would be deleted along with `found`, apart from the ignored UIDs."""
        for driver in at(found, "spec", "drivers") if kind == CSINODES else ():
            return printable(f"the entry of the driver {driver['name']}")
        if kind.plural in _NEVER_OWNERS:
            return None
        name, uid = found["metadata"]["name"], found["metadata"]["uid"]
        is_namespace = (kind.group, kind.plural) == ("", "namespaces")
        defined = name if kind.plural == "customresourcedefinitions" else None
        listing = await self._listing(kind.namespace)
        dependents = [
            (other, metadata)
            for other, metadata in listing.objects
            if any(owner["uid"] == uid for owner in at(metadata, "ownerReferences"))
            or (is_namespace and metadata.get("namespace") == name)
            or _resource(other) == defined
        ]
        if (kind.group, kind.plural) == ("", "nodes"):
            pods = _Listing()
            await self._read(pods, PODS, f"spec.nodeName={name}")
            dependents += pods.objects
        for other, metadata in dependents:
            if metadata["uid"] not in ignored and "deletionTimestamp" not in metadata:
                return named(replace(other, namespace=metadata.get("namespace", "")), metadata)
        # A kind that cannot be listed prevents deleting a Namespace or a CRD, whose contents go
        # with it unasked. It does not prevent deleting an owner, since an object chooses its owner.
        unread = (each for each in listing.unread if is_namespace or each == defined)
        return next((f"any {each}, which cannot be listed" for each in unread), None)

    async def _listing(self, namespace: str) -> _Listing:
        if namespace not in self._listings:
            listing, kinds = _Listing(), dict[str, Kind]()
            for group in await self._api.groups():
                try:
                    for kind in await self._api.listable(group, namespace):
                        kinds.setdefault(_resource(kind), kind)  # any version lists all the objects
                except ApiError as error:
                    if not error.code:
                        raise
                    listing.unread.append(printable(group.api_version))
            for kind in kinds.values():
                if kind.plural != "events":
                    await self._read(listing, kind)
            self._listings[namespace] = listing
        return self._listings[namespace]

    async def _read(self, listing: _Listing, kind: Kind, selector: str = "") -> None:
        try:
            async for each in self._api.items(kind, selector, only_metadata=True):
                if not _is_made_by_cluster(kind, metadata := each["metadata"]):
                    listing.objects.append((kind, metadata))
        except ApiError as error:
            if not error.code:
                raise
            listing.unread.append(printable(_resource(kind)))


def named(kind: Kind, metadata: Object) -> str:
    """The object's name in kubectl's form, `plural/name`, with its namespace."""
    place = f" in {kind.namespace}" if kind.namespace else ""
    return printable(f"{kind.plural}/{metadata['name']}{place}")


def _resource(kind: Kind) -> str:
    return f"{kind.plural}.{kind.group}".removesuffix(".")


def _is_made_by_cluster(kind: Kind, metadata: Object) -> bool:
    """Whether the cluster created the object by itself, or it is only a view and has no UID."""
    writers = {each.get("manager") for each in at(metadata, "managedFields")}
    is_usual = (kind.plural, metadata.get("name")) in _IN_EVERY_NAMESPACE
    return is_usual or writers == {"kube-controller-manager"} or not metadata.get("uid")
