"""The API server's own validation of an object, which follows its decoding. All of it is pure."""

from collections.abc import Callable, Iterator

from pluginwatcher.lint.validation.invalid import Invalid
from pluginwatcher.manifest.fields import Field
from pluginwatcher.manifest.schema import BuiltInKind

VALIDATORS: dict[tuple[str, str], Callable[[Field], Iterator[Invalid]]] = {}
"""By API group and kind."""


def validate(source: Field, kind: BuiltInKind) -> Iterator[Invalid]:
    """Each value in `source` must have the type that the schema gives it."""
    if validator := VALIDATORS.get((kind.group, kind.kind)):
        yield from validator(source)
