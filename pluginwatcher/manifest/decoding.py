"""Reads an object by its schema, as the API server decodes it: once, for all releases.

What comes out has the schema's type in every known field, so no later reader need expect another.
"""

import math
import re
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import cache

from pluginwatcher.manifest.fields import Field, FieldError, Value, ValueType
from pluginwatcher.manifest.kinds import is_custom, meant_kind, written
from pluginwatcher.manifest.scalars import from_base64, resolve
from pluginwatcher.manifest.schema import EVERY_RELEASE, BuiltInKind, is_structure, properties
from pluginwatcher.manifest.tree import MAX_DEPTH

ANY_OBJECT = {"apiVersion": "string", "kind": "string", "metadata": "meta.v1.ObjectMeta"}
"""The fields that every object has, and their types."""

SCALARS = {
    "string": "a string",
    "boolean": "true or false",
    "int32": "a whole number of 32 bits",
    "int64": "a whole number",
    "number": "a finite number",
    "any": "a value that JSON has",
    "int-or-string": "a whole number of 32 bits, or a string",
    "quantity": "a quantity such as 100m or 64Mi",
    "bytes": "a string of base64",
    "time": "a time such as 2025-01-31T12:00:00Z",
}
"""The schema's scalar types, in words."""

_FILES = ("data", "stringData", "binaryData")
"""kubectl apply drops a key whose value is null. Helm does not, so a pod may still find these."""

_TIME = re.compile(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d([.,]\d+)?(Z|[-+]\d\d:\d\d)", re.ASCII)


@dataclass(frozen=True)
class Mistyped:
    """A value that is not of its field's type."""

    at: Field
    type: str

    @property
    def problem(self) -> str:
        return f"should be {SCALARS.get(self.type) or shape_of(self.type)}, not {self.at.described}"


@dataclass(frozen=True)
class Unknown:
    """A field that some releases do not know."""

    at: Field
    known_to: frozenset[str]
    """The releases that do know it. Empty if it is misspelt or misplaced."""
    unknown_to: frozenset[str]
    """The others, among those that know the structure that holds it."""


@dataclass(frozen=True, eq=False)
class Decoded:
    source: Field
    """The object. A mistyped value has become a string if that was wanted, and otherwise null."""
    kind: BuiltInKind | None
    """The kind that it is, or that was meant. A custom workload has that of its built-in twin."""
    is_custom: bool
    has_known_kind: bool
    """Whether some server could have its apiVersion and kind, as they are written."""
    mistyped: list[Mistyped]
    unknown: list[Unknown]
    kustomization: Field | None = None
    """The kustomization that lists its file as a resource, and so may add to it."""
    found_in: str = ""
    """The directory that was named, if its file was only found somewhere below that."""

    @property
    def is_understood(self) -> bool:
        """Whether it says what its author meant, so that its values can be judged."""
        is_misspelt = any(not each.known_to for each in self.unknown)
        return self.has_known_kind and not (self.mistyped or is_misspelt)


def decode(source: Field) -> Decoded:
    kind, custom, walk = meant_kind(source), is_custom(source), _Walk()
    if kind:
        value = walk.read(source, kind.type, kind.releases, 0)
    else:
        fields = source.entries().items()
        changed = {k: walk.read(at, ANY_OBJECT.get(k, "any"), EVERY_RELEASE, 1) for k, at in fields}
        value = replace(source.value, content=changed)
    as_written = written(source, "apiVersion"), written(source, "kind")
    is_exact = kind is not None and (kind.api_version, kind.kind) == as_written
    unknown = [] if custom else walk.unknown
    return Decoded(
        replace(source, value=value), kind, custom, custom or is_exact, walk.mistyped, unknown
    )


@cache
def shape_of(type_: str) -> ValueType | None:
    """Whether the type is a list or a mapping. None for a scalar."""
    if type_.startswith("[]"):
        return "a list"
    return "a mapping" if type_.startswith("{}") or is_structure(type_) else None


@dataclass
class _Walk:
    mistyped: list[Mistyped] = field(default_factory=list)
    unknown: list[Unknown] = field(default_factory=list)
    _dropped: int = 0

    def read(self, at: Field, type_: str, releases: frozenset[str], depth: int) -> Value:
        """The value itself, or a copy without what is mistyped. An alias may share the value."""
        value, content, before = at.value, at.value.content, self._changes
        if depth > MAX_DEPTH:  # only YAML aliases can nest this deep
            raise at.past_limit(f"is nested more than {MAX_DEPTH} deep")
        if isinstance(content, str):
            is_plainly_right = value.type == "null" or (type_, value.type) == ("string", "a string")
            if is_plainly_right or _is_scalar_of(type_, at):
                return value
            self.mistyped.append(Mistyped(at, type_))
            return Value(content, value.line) if type_ == "string" else Value.null(value.line)
        if type_ != "any" and value.type != shape_of(type_):
            self.mistyped.append(Mistyped(at, type_))
            return Value.null(value.line)
        inner = type_ if type_ == "any" else type_[2:]
        if isinstance(content, list):
            content = [self.read(each, inner, releases, depth + 1) for each in at.items()]
        elif is_structure(type_):
            content = {key: self._field(at[key], type_, releases, depth + 1) for key in content}
        else:
            kept = [key for key in content if at[key] or type_ == "any" or at.key in _FILES]
            self._dropped += len(content) - len(kept)
            content = {key: self.read(at[key], inner, releases, depth + 1) for key in kept}
        return value if self._changes == before else replace(value, content=content)

    @property
    def _changes(self) -> int:
        return len(self.mistyped) + self._dropped

    def _field(self, at: Field, structure: str, releases: frozenset[str], depth: int) -> Value:
        if at.value.type == "null":
            return at.value
        known = properties(structure).get(str(at.key))
        if known is None:
            self.unknown.append(Unknown(at, frozenset(), releases))
            return at.value
        if known.releases is not EVERY_RELEASE and not releases <= known.releases:
            self.unknown.append(Unknown(at, known.releases, releases - known.releases))
            releases &= known.releases
        return self.read(at, known.type, releases, depth)


def _is_scalar_of(type_: str, at: Field) -> bool:
    if type_ == "quantity":
        try:
            at.quantity()
        except FieldError:
            return False
        return True
    if at.type == "a string":
        if type_ == "bytes":
            return from_base64(at.text()) is not None
        return (
            _is_time(at.text()) if type_ == "time" else type_ in ("string", "int-or-string", "any")
        )
    if at.type == "true or false":
        return type_ in ("boolean", "any")
    number = resolve(at.scalar())
    if type_ in ("number", "any"):
        return not isinstance(number, float) or math.isfinite(number)
    bits = {"int32": 31, "int-or-string": 31, "int64": 63}.get(type_)
    return bits is not None and isinstance(number, int) and -(2**bits) <= number < 2**bits


def _is_time(text: str) -> bool:
    try:
        return bool(_TIME.fullmatch(text) and datetime.fromisoformat(text))
    except ValueError:
        return False
