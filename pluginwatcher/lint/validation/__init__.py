"""The API server's own validation of an object, which follows its decoding. All of it is pure."""

from pluginwatcher.lint.validation import workloads
from pluginwatcher.lint.validation.invalid import Invalids, Validator
from pluginwatcher.lint.validation.metadata import object_meta, standard_finalizers
from pluginwatcher.lint.validation.names import DNS_LABEL, DNS_SUBDOMAIN
from pluginwatcher.manifest.fields import Field
from pluginwatcher.manifest.schema import BuiltInKind

VALIDATORS: dict[tuple[str, str], Validator] = {**workloads.VALIDATORS}
"""By API group and kind."""


def validate(source: Field, kind: BuiltInKind) -> Invalids:
    """Each value in `source` must have the type that the schema gives it."""
    if validator := VALIDATORS.get((kind.group, kind.kind)):
        name = DNS_LABEL if kind.kind == "StatefulSet" else DNS_SUBDOMAIN
        yield from object_meta(source["metadata"], name)
        yield from standard_finalizers(source["metadata"])
        yield from validator(source)
