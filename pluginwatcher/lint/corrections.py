"""What to write in place of a mistyped value or of an unknown field."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from difflib import get_close_matches
from functools import cache

from pluginwatcher.manifest.decoding import SCALARS, Mistyped, shape_of
from pluginwatcher.manifest.fields import Field
from pluginwatcher.manifest.scalars import resolve
from pluginwatcher.manifest.schema import is_structure, properties
from pluginwatcher.model.quantity import parse_quantity
from pluginwatcher.model.text import quote, some_of

_FARTHEST = 3
"""How many structures up or down a misplaced field's own place is looked for."""
_LONGEST_NAME = 80
_AMOUNT = re.compile(r"([0-9.]{1,30}) ?([a-z]{1,10})", re.IGNORECASE)

Steps = tuple[tuple[str, str], ...]
"""The way down to a field: the name and the type of each field on it."""


def for_mistyped(mistyped: Mistyped) -> str:
    at, type_ = mistyped.at, mistyped.type
    text = at.value.content if isinstance(at.value.content, str) else None
    if shape_of(type_) == "a list":
        return 'Make it a list, with "- " before each item.'
    if shape_of(type_) and at.type == "a list":
        return 'Make it a mapping, with no "- " before its keys.'
    if is_structure(type_):
        return f"Make it a mapping of its fields: {some_of([*properties(type_)], 8)}."
    if shape_of(type_):
        return "Make it a mapping, with a colon and a space after each key."
    if type_ == "bytes":
        plain = "stringData" if at.is_in_secret else "data"
        is_entry = at.parent is not None and at.parent.key in ("data", "binaryData")
        return "Encode it in base64" + (f", or move it to {plain}." if is_entry else ".")
    if type_ == "string":
        if text is None:
            return "Write a single string. If the text has a colon or brackets, put it in quotes."
        return "Put it in quotes." if at.is_in_secret else f"Put it in quotes: {quote(text)}."
    if text and not at.is_in_secret and (meant := _meant_scalar(text.strip(), type_)):
        return f"Write {meant}{', without quotes' if meant == text else ''}."
    return f"Write {SCALARS[type_]}."


def _meant_scalar(text: str, type_: str) -> str | None:
    if type_ == "quantity" and (match := _AMOUNT.fullmatch(text)):
        number, unit = match.groups()
        is_bytes = unit.lower().endswith(("b", "i")) or unit in ("K", "g", "t")
        meant = f"{number}{unit[0].upper()}i" if is_bytes else f"{number}{unit}"
        return next((e for e in (meant, number) if parse_quantity(e) is not None), None)
    meaning = resolve(text)
    if type_ == "boolean" and meaning in (True, False):
        return str(bool(meaning)).lower()
    if type_ in ("int32", "int64") and type(resolve(number := text.removesuffix("s"))) is int:
        return number if len(number) < 10 else None
    return None


def for_unknown(at: Field, object_type: str) -> str:
    """A slip of the pen is the likeliest cause, then a wrong indentation, then a wrong word."""
    holders = _holders(at, object_type)
    holder, structure = holders[0]
    names = {name.lower(): name for name in properties(structure)}
    name = re.sub("[-_ ]", "", str(at.key)[:_LONGEST_NAME].lower())
    if close := get_close_matches(name, names, 1, 0.85):
        meant = names[close[0]]
        return f"Merge it into {meant}, or remove it." if holder[meant] else f"Write {meant}."
    if places := sorted(_places(at, holders)):
        return f"Move it {places[0][-1]}."
    inside = at.value.content if isinstance(at.value.content, dict) else {}
    if belonging := [key for key in inside if key in properties(structure)]:
        return f"Move {some_of(belonging)} out of it, one level up."
    if structure.endswith(".LabelSelector") and at.type == "a string":
        return "Move it into matchLabels."
    unused = [each for each in names if not holder[names[each]]]
    longer = [each for each in unused if each.endswith(name)]
    if close := get_close_matches(name, unused, 1, 0.6) or longer:
        return f"Write {names[close[0]]}."
    known = f" The fields here are {some_of([*names.values()], 12)}." if names else ""
    return f"Remove it.{known}"


def _holders(at: Field, object_type: str) -> list[tuple[Field, str]]:
    """The structures above the field, each with its type, from the nearest up."""
    above = []
    while at.parent is not None:
        above.append(at)
        at = at.parent
    holders, type_ = [], object_type
    for each in reversed(above):
        if is_structure(type_) and each.parent is not None:
            holders.append((each.parent, type_))
            known = properties(type_).get(str(each.key))
            type_ = known.type if known else ""
        else:
            type_ = type_[2:]
    return holders[::-1]


def _places(at: Field, holders: list[tuple[Field, str]]) -> Iterator[tuple[int, int, str]]:
    """Each place that has a field of this name and shape, after two measures of its distance.

    A place that the manifest has already is likelier than one that would have to be added.
    """
    shape = None if isinstance(at.value.content, str) else at.type
    for up, (holder, structure) in enumerate(holders[: _FARTHEST + 1]):
        for *steps, (_, type_) in _fields_below(structure).get(str(at.key), ()):
            if at and shape_of(type_) != shape:
                continue
            # An inner name or namespace is that of another object, and a full place has no room.
            is_inner = at.key in ("name", "namespace") and holders[0][0].key != "spec"
            if up and (is_inner or (not steps and holder[str(at.key)] and shape is None)):
                continue
            absent = _count_absent(holder, [name for name, _ in steps])
            names = (f"{name}[*]" if each.startswith("[]") else name for name, each in steps)
            path = ".".join(filter(None, (holder.path, *names)))
            distance = up + len(steps) + (3 * absent if up or absent > 1 else 0)
            if distance <= 2 * _FARTHEST:
                yield distance, absent, f"into {path}" if path else "to the top of the object"


def _count_absent(holder: Field, names: list[str]) -> int:
    values = [holder.value]
    for index, name in enumerate(names):
        found = [
            v.content[name] for v in values if isinstance(v.content, dict) and name in v.content
        ]
        if not found:
            return len(names) - index
        items = [e for v in found for e in (v.content if isinstance(v.content, list) else [v])]
        values = items[:20]
    return 0


@cache
def _fields_below(structure: str) -> Mapping[str, list[Steps]]:
    """The ways down to each field of this structure and of those in it, by the field's name."""
    found = defaultdict(list)
    level: list[tuple[Steps, str]] = [((), structure)]
    for _ in range(_FARTHEST + 1):
        ways = [
            (*steps, (name, each.type))
            for steps, type_ in level
            for name, each in properties(type_).items()
        ]
        for way in ways:
            found[way[-1][0]].append(way)
        inner = ((way, way[-1][1].removeprefix("[]")) for way in ways if way[-1][0] != "status")
        level = [(way, type_) for way, type_ in inner if is_structure(type_)]
    return found
