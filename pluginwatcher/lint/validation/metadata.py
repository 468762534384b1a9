"""What every kind shares: ObjectMeta, with its labels, annotations, owners and finalizers."""

from pluginwatcher.lint.validation.invalid import (
    Invalid,
    Invalids,
    all_required,
    given,
)
from pluginwatcher.lint.validation.names import (
    DNS_LABEL,
    DNS_SUBDOMAIN,
    LABEL_VALUE,
    QUALIFIED_NAME,
    Form,
)
from pluginwatcher.manifest.fields import Field
from pluginwatcher.model.text import quote

MAX_ANNOTATION_BYTES = 256 * 1024

_STANDARD_FINALIZERS = ("kubernetes", "orphan", "foregroundDeletion")


def object_meta(
    metadata: Field, name: Form = DNS_SUBDOMAIN, *, is_namespaced: bool = True
) -> Invalids:
    """The server drops the namespace of an object that is not namespaced."""
    if metadata["generateName"].text():
        yield from name.prefix(metadata["generateName"])
        yield from name.optional(metadata["name"])
    else:
        yield from name.required(metadata["name"])
    if is_namespaced:
        yield from DNS_LABEL.optional(metadata["namespace"])
    yield from labels(metadata["labels"])
    yield from annotations(metadata["annotations"])
    yield from _owner_references(metadata["ownerReferences"])
    yield from _finalizers(metadata["finalizers"])


def template_meta(metadata: Field) -> Invalids:
    """The metadata in the template of a claim, be it for a volume or for devices."""
    yield from labels(metadata["labels"])
    yield from annotations(metadata["annotations"])
    for key, field in given(metadata).items():
        if key not in ("labels", "annotations") and field.value.content not in ("", "0"):
            yield Invalid(field, "may not be set in a claim's template", f"Remove {key}.")


def labels(field: Field) -> Invalids:
    yield from QUALIFIED_NAME.keys(field)
    for value in field.entries().values():
        yield from LABEL_VALUE(value)


def annotations(field: Field) -> Invalids:
    size = 0
    for key, value in given(field).items():
        yield from QUALIFIED_NAME.part(value, key.lower(), "has the key")
        size += len((key + value.text()).encode(errors="replace"))
    if size > MAX_ANNOTATION_BYTES:
        problem = f"has {size} bytes; the limit is {MAX_ANNOTATION_BYTES}"
        yield Invalid(field, problem, "Move the long values to a ConfigMap.")


def standard_finalizers(metadata: Field) -> Invalids:
    """For the kinds that demand a domain in each finalizer that is not Kubernetes' own."""
    for item in metadata["finalizers"].items():
        if "/" not in (text := item.text()) and text not in _STANDARD_FINALIZERS:
            fix = f"Put a domain before it, as in {quote(f'example.com/{text}')}."
            yield Invalid(item, f"is {quote(text)}, which is no finalizer of Kubernetes", fix)


def _finalizers(field: Field) -> Invalids:
    yield from QUALIFIED_NAME.items(field)
    if {"orphan", "foregroundDeletion"} <= set(field.texts()):
        yield Invalid(field, "has both orphan and foregroundDeletion", "Remove one of the two.")


def _owner_references(field: Field) -> Invalids:
    for owner in field.items():
        yield from all_required(owner, "apiVersion", "kind", "name", "uid")
        version = owner["apiVersion"].text()
        if version.count("/") > 1 or version.endswith("/"):
            problem = f"is {quote(version)}, which names no version"
            yield Invalid(owner["apiVersion"], problem, "Write it as in apps/v1.")
        if (version, owner["kind"].text()) == ("v1", "Event"):
            yield Invalid(owner["kind"], "is Event, which cannot own anything", "Name another.")
    controllers = [each["controller"] for each in field.items() if each["controller"].boolean()]
    for second in controllers[1:]:
        yield Invalid(second, "is true for a second owner", "Write false.")


def is_stored(source: Field) -> bool:
    """Whether the object comes from a cluster, which has added what only it may write."""
    return bool(source["metadata"]["uid"].text() and source["metadata"]["resourceVersion"].text())
