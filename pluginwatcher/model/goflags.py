"""Parses a command line as Go's `flag` package does, and gives Go's error messages."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from pluginwatcher.model.redaction import redacted

Default = str | bool | int | float
"""A flag's type is its default's. A float is a duration, in seconds."""

BOOLEANS = {
    **dict.fromkeys(("1", "t", "T", "true", "True", "TRUE"), True),
    **dict.fromkeys(("0", "f", "F", "false", "False", "FALSE"), False),
}
_UNITS = {"ns": 1e-9, "ms": 1e-3, "s": 1.0, "m": 60.0, "h": 3600.0}
_UNITS |= dict.fromkeys(("us", "\u00b5s", "\u03bcs"), 1e-6)
_SPAN = rf"([0-9]++\.?[0-9]*+|\.[0-9]++)({'|'.join(_UNITS)})"


@dataclass(frozen=True)
class Formatted:
    """The default of a flag that has a type of its own, whose values are kept as text."""

    default: str
    pattern: str


@dataclass(frozen=True)
class FlagError:
    message: str
    index: int
    """The index of the word that is at fault."""
    unknown: str = ""
    """The flag's name, if the program has no such flag."""


@dataclass
class Flags:
    values: dict[str, Default]
    given: dict[str, int] = field(default_factory=dict)
    """For each flag that was set, the index of the word that holds its value."""
    errors: list[FlagError] = field(default_factory=list)
    """A Go program prints the first of these and exits 2."""
    ignored_from: int | None = None
    """The index of the first word that is no flag. Nothing from there on is read."""

    def text(self, name: str) -> str:
        return str(self.values.get(name, ""))

    def number(self, name: str) -> float:
        return float(self.values.get(name, 0))


def parse_flags(words: Sequence[str], defaults: Mapping[str, Default | Formatted]) -> Flags:
    flags = Flags({k: v.default if isinstance(v, Formatted) else v for k, v in defaults.items()})
    ahead = iter(enumerate(words))
    for index, word in ahead:
        if word in ("-", "--") or not word.startswith("-"):
            flags.ignored_from = index
            break
        name, has_value, value = word[1:].removeprefix("-").partition("=")
        if not name or name.startswith("-"):
            flags.errors.append(FlagError(f"bad flag syntax: {word}", index))
        elif name not in defaults:
            # The name may be the start of a secret, which could not be recognised by itself.
            shown = redacted(word).lstrip("-").partition("=")[0]
            flags.errors.append(FlagError(f"flag provided but not defined: -{shown}", index, name))
            if not has_value and not "".join(words[index + 1 : index + 2]).startswith("-"):
                next(ahead, None)  # the next word is probably the unknown flag's value
        elif isinstance(defaults[name], bool) or has_value:
            _set(flags, name, defaults[name], value if has_value else "true", index)
        elif following := next(ahead, None):
            _set(flags, name, defaults[name], following[1], following[0])
        else:
            flags.errors.append(FlagError(f"flag needs an argument: -{name}", index))
    return flags


def _set(flags: Flags, name: str, like: Default | Formatted, text: str, index: int) -> None:
    value = _convert(text, like)
    if value is None:
        flags.errors.append(FlagError(f'invalid value "{text}" for flag -{name}', index))
    else:
        flags.values[name], flags.given[name] = value, index


def _convert(text: str, like: Default | Formatted) -> Default | None:
    if isinstance(like, Formatted):
        return text if re.fullmatch(like.pattern, text) else None
    if isinstance(like, str):
        return text
    if isinstance(like, bool):
        return BOOLEANS.get(text)
    if isinstance(like, int):
        return _integer(text)
    if not re.fullmatch(rf"[-+]?(0|({_SPAN})+)", text):
        return None
    seconds = sum((float(amount) * _UNITS[unit] for amount, unit in re.findall(_SPAN, text)), 0.0)
    return -seconds if text.startswith("-") else seconds


def _integer(text: str) -> int | None:
    """Go reads the prefixes that Python does, and takes a leading zero for octal."""
    if not re.fullmatch(r"[-+]?[0-9a-fA-FxXoO_]{1,18}", text):
        return None
    try:
        return int(text, 8 if re.match(r"[-+]?0[0-9_]", text) else 0)
    except ValueError:
        return None
