"""What Kubernetes adds to CEL for a selector: the variable `device`, quantities and versions.

A function raises TypeError or ValueError for arguments of which we are not sure what Kubernetes
does with them. It returns a `Failure` only where Kubernetes is known to fail.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from fractions import Fraction
from typing import Any, TypeVar

from celpy.celtypes import BoolType, IntType, MapType, StringType
from celpy.evaluation import CELEvalError

from pluginwatcher.model.quantity import parse_quantity
from pluginwatcher.model.slices import SEMVER

T = TypeVar("T")


class Failure(CELEvalError):
    """An error that Kubernetes has too. The library's own errors may only be its limits."""


@dataclass(frozen=True, order=True)
class Quantity:
    amount: Fraction

    @classmethod
    def of(cls, text: str) -> "Quantity":
        amount = parse_quantity(text)
        # Kubernetes rounds what is finer than this, and caps some of what is larger.
        if amount is None or text != text.strip() or (amount * 10**9) % 1 or abs(amount) >= 2**63:
            raise ValueError(text)
        return cls(amount)


@dataclass(frozen=True, order=True)
class Version:
    """The fields are in the order of precedence that semver.org gives."""

    major: int
    minor: int
    patch: int
    is_release: bool
    prerelease: tuple[tuple[float, str], ...]

    @classmethod
    def of(cls, text: str) -> "Version":
        if not SEMVER.fullmatch(text):
            raise ValueError(text)
        numbers, _, rest = text.partition("+")[0].partition("-")
        major, minor, patch = map(int, numbers.split("."))
        words = ((int(w), "") if w.isdigit() else (math.inf, w) for w in rest.split("."))
        return cls(major, minor, patch, not rest, tuple(words))


class _ByDomain(MapType):
    """An unknown domain gives an empty map."""

    def __missing__(self, domain: str) -> MapType:
        return MapType()


def device_variable(driver: str, device: Mapping[str, Any]) -> MapType:
    def by_domain(field: str, value_of: Callable[[Mapping[str, Any]], Any]) -> MapType:
        domains: Any = _ByDomain()
        for key, entry in (device.get(field) or {}).items():
            domain, name = key.split("/", 1) if "/" in key else (driver, key)
            domains.setdefault(StringType(domain), MapType())[StringType(name)] = value_of(entry)
        return _typed(domains, MapType)

    fields: Any = {
        "driver": StringType(driver),
        "attributes": by_domain("attributes", _attribute),
        "capacity": by_domain("capacity", lambda entry: Quantity.of(str(entry["value"]))),
        "allowMultipleAllocations": BoolType(bool(device.get("allowMultipleAllocations"))),
    }
    return MapType({StringType(name): value for name, value in fields.items()})


def _attribute(entry: Mapping[str, Any]) -> object:
    kinds: dict[str, Callable[[Any], object]] = {
        "bool": BoolType,
        "int": IntType,
        "string": StringType,
        "version": Version.of,
    }
    [(kind, value)] = entry.items()
    return kinds[kind](value)


def _typed(value: object, type_: type[T]) -> T:
    if not isinstance(value, type_):
        raise TypeError(type(value).__name__)
    return value


def _parser(kind: type[Quantity | Version], is_valid: Callable[[str], object]) -> Any:
    def parse(text: str) -> object:
        if is_valid(_typed(text, str)):
            return kind.of(text)
        return Failure(f'"{text}" is not a {kind.__name__.lower()}')

    return parse


def _is_quantity(text: str) -> bool:
    return parse_quantity(text) is not None


def _comparison(result_of: Callable[[int], object]) -> Callable[[Any, Any], object]:
    def compare(left: Any, right: Any) -> object:
        if type(left) is not type(right) or not isinstance(left, Quantity | Version):
            return Failure("no such overload: it compares two quantities, or two versions")
        return result_of((left > right) - (left < right))

    return compare


def _amount(value: object) -> Fraction:
    """Of an operand of `add` or `sub`, which may be an integer."""
    return Fraction(int(value)) if isinstance(value, IntType) else _typed(value, Quantity).amount


def _as_integer(value: object) -> IntType:
    """Whether a fraction or a large number is an integer depends on how it was written."""
    amount = _typed(value, Quantity).amount
    if amount % 1 or abs(amount) >= 2**40:
        raise ValueError(amount)
    return IntType(int(amount))


FUNCTIONS: dict[str, Callable[..., object]] = {
    "quantity": _parser(Quantity, _is_quantity),
    "isQuantity": lambda text: BoolType(_is_quantity(_typed(text, str))),
    "semver": _parser(Version, SEMVER.fullmatch),
    "isSemver": lambda text: BoolType(bool(SEMVER.fullmatch(text))),
    "compareTo": _comparison(IntType),
    "isGreaterThan": _comparison(lambda order: BoolType(order > 0)),
    "isLessThan": _comparison(lambda order: BoolType(order < 0)),
    "add": lambda left, right: Quantity(_typed(left, Quantity).amount + _amount(right)),
    "sub": lambda left, right: Quantity(_typed(left, Quantity).amount - _amount(right)),
    "asInteger": _as_integer,
    "major": lambda version: IntType(version.major),
    "minor": lambda version: IntType(version.minor),
    "patch": lambda version: IntType(version.patch),
    "lowerAscii": lambda text: StringType(text.encode().lower().decode()),
    "upperAscii": lambda text: StringType(text.encode().upper().decode()),
}
