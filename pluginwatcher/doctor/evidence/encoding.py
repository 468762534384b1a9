"""Turns the frozen classes of the evidence into plain JSON values and back, by their type hints.

A field that has its default is left out. Decoding trusts nothing: it checks every value's type.
"""

from collections.abc import Mapping
from dataclasses import MISSING, fields, is_dataclass
from datetime import datetime
from functools import cache
from types import NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin, get_type_hints

DEEPEST_OBJECT = 40
"""How deeply a pod's spec, or any other free-form object, may nest."""


class MalformedError(ValueError):
    """Its arguments are the reason, and then the keys that lead to the value, innermost first."""

    def __str__(self) -> str:
        reason, *path = self.args
        return f"{'.'.join(map(str, reversed(path))) or 'the evidence'} {reason}"


def encode(value: Any) -> Any:
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, datetime):
        return value.isoformat()
    if isinstance(value, Mapping):
        return {key: encode(each) for key, each in value.items()}
    if is_dataclass(value):
        values = ((each, getattr(value, each.name)) for each in fields(value))
        return {field.name: encode(each) for field, each in values if each != field.default}
    return [encode(each) for each in (sorted(value) if isinstance(value, frozenset) else value)]


def decode(hint: Any, value: Any) -> Any:
    origin, arguments = _parts(hint)
    if origin in (Union, UnionType):
        [inner] = (each for each in arguments if each is not NoneType)
        return None if value is None else decode(inner, value)
    if origin is Literal:
        return _checked(value, value in arguments, "one of the known words")
    if origin in (tuple, frozenset):
        _checked(value, isinstance(value, list), "a list")
        hints = [arguments[0]] * len(value) if arguments[1:] in ((), (...,)) else arguments
        _checked(value, len(hints) == len(value), f"a list of {len(hints)}")
        return origin(_at(n, hints[n], each) for n, each in enumerate(value))
    if origin in (Mapping, dict):
        _checked(value, isinstance(value, dict), "an object")
        return {key: _at(key, arguments[1], each) for key, each in value.items()}
    if is_dataclass(hint):
        return _instance(hint, _checked(value, isinstance(value, dict), "an object"))
    if hint is Any:
        return _checked(value, _is_shallow(value, DEEPEST_OBJECT), "nested less deeply")
    if hint is datetime:
        return _time(decode(str, value))
    is_right = type(value) is hint or (hint is float and type(value) is int)
    return _checked(value, is_right, f"of the type {hint.__name__}")


@cache
def _parts(hint: Any) -> tuple[Any, tuple[Any, ...]]:
    return get_origin(hint), get_args(hint)


@cache
def _fields(cls: Any) -> tuple[dict[str, Any], set[str]]:
    """The type of each field, and the fields that have no default."""
    needed = {e.name for e in fields(cls) if e.default is MISSING and e.default_factory is MISSING}
    return get_type_hints(cls), needed


def _instance(cls: Any, value: dict[str, Any]) -> Any:
    hints, needed = _fields(cls)
    for key in value.keys() - hints.keys():
        raise MalformedError("is no field of this version", key)
    for key in needed - value.keys():
        raise MalformedError("is missing", key)
    return cls(**{key: _at(key, hints[key], each) for key, each in value.items()})


def _at(key: str | int, hint: Any, value: Any) -> Any:
    try:
        return decode(hint, value)
    except MalformedError as error:
        raise MalformedError(*error.args, key) from None


def _time(text: str) -> datetime:
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        raise MalformedError("should be a time") from None
    _checked(moment, moment.tzinfo is not None, "a time with a zone")
    return moment


def _is_shallow(value: Any, depth: int) -> bool:
    if not isinstance(value, dict | list):
        return True
    inner = value.values() if isinstance(value, dict) else value
    return depth > 0 and all(_is_shallow(each, depth - 1) for each in inner)


def _checked(value: Any, is_right: bool, expected: str) -> Any:
    if not is_right:
        raise MalformedError(f"should be {expected}")
    return value
