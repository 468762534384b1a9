"""The spec of a PersistentVolumeClaim, which ephemeral volumes and StatefulSets have too."""

from pluginwatcher.lint.validation import gates
from pluginwatcher.lint.validation.invalid import (
    Invalid,
    Invalids,
    all_required,
    is_empty,
    one_of,
    only_in,
    required,
    required_one_of,
)
from pluginwatcher.lint.validation.names import DNS_LABEL, DNS_SUBDOMAIN
from pluginwatcher.lint.validation.selectors import label_selector
from pluginwatcher.manifest.fields import Field


def claim_spec(spec: Field) -> Invalids:
    yield from access_modes(spec["accessModes"])
    yield from label_selector(spec["selector"])
    storage = spec["resources"]["requests"]["storage"]
    yield from required(storage, "1Gi")
    if storage and storage.quantity() <= 0:
        yield Invalid(storage, "must be more than 0", "Write an amount such as 1Gi.")
    yield from DNS_SUBDOMAIN.optional(spec["storageClassName"])
    yield from one_of(spec["volumeMode"], "Filesystem", "Block")
    attributes = DNS_SUBDOMAIN.optional(spec["volumeAttributesClassName"])
    yield from only_in(gates.VOLUME_ATTRIBUTES_CLASS, attributes)
    yield from _data_sources(spec["dataSource"], spec["dataSourceRef"])


def access_modes(field: Field) -> Invalids:
    yield from required(field, "[ReadWriteOnce]")
    for mode in field.items():
        yield from required_one_of(
            mode, "ReadWriteOnce", "ReadOnlyMany", "ReadWriteMany", "ReadWriteOncePod"
        )
    if "ReadWriteOncePod" in field.texts() and len(set(field.texts())) > 1:
        yield Invalid(field, "has ReadWriteOncePod beside another mode", "Keep only one of them.")


def _data_sources(source: Field, reference: Field) -> Invalids:
    if source.document["kind"].text() == "PersistentVolumeClaim":
        # The server drops a claim's reference to another namespace, and an unknown dataSource.
        if reference["namespace"].text():
            return
        if not reference and _identity(source)[:2] not in (
            ("", "PersistentVolumeClaim"),
            ("snapshot.storage.k8s.io", "VolumeSnapshot"),
        ):
            return
    for each in filter(None, (source, reference)):
        yield from all_required(each, "kind", "name")
        yield from DNS_SUBDOMAIN.optional(each["apiGroup"])
        if is_empty(each["apiGroup"]) and each["kind"].text() not in ("", "PersistentVolumeClaim"):
            problem = "is needed for any kind but PersistentVolumeClaim"
            yield Invalid(each["apiGroup"], problem, "Set it, such as to snapshot.storage.k8s.io.")
    yield from DNS_LABEL.optional(reference["namespace"])
    if (
        source
        and reference
        and (reference["namespace"].text() or _identity(source) != _identity(reference))
    ):
        yield Invalid(source, "is not the same as dataSourceRef", "Remove dataSource.")


def _identity(source: Field) -> tuple[str, ...]:
    return tuple(source[key].text() for key in ("apiGroup", "kind", "name"))
