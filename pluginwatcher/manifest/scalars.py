"""What kubectl makes of a YAML scalar without quotes. It follows YAML 1.1, with Go's numbers."""

import base64
import math
import re
import struct
from decimal import Decimal
from functools import lru_cache

Scalar = str | bool | int | float | None

_WORDS: dict[str, Scalar] = {
    spelling: meaning
    for meaning, words in (
        (None, ("", "~", "null")),
        (True, ("y", "yes", "true", "on")),
        (False, ("n", "no", "false", "off")),
        (math.inf, (".inf", "+.inf")),
        (-math.inf, ("-.inf",)),
    )
    for word in words
    for spelling in (word, word.title(), word.upper())
}
_WORDS |= dict.fromkeys((".nan", ".NaN", ".NAN"), math.nan)
_INTEGER = re.compile(r"[-+]?(0x[0-9a-f]+|0o[0-7]+|0b[01]+|(0[0-7]*)|[1-9][0-9]{0,19})", re.I)
_FLOAT = re.compile(r"[-+]?(\.[0-9]+|[0-9]++(\.[0-9]*+)?)([eE][-+]?[0-9]+)?")
_BASE64 = re.compile(r"(?:[A-Za-z0-9+/]{4})*+(?:[A-Za-z0-9+/]{2}==|[A-Za-z0-9+/]{3}=)?")


@lru_cache(maxsize=4096)
def resolve(spelling: str) -> Scalar:
    """A date or a time of day stays a string, and so does a number that Go cannot hold."""
    if spelling in _WORDS:
        return _WORDS[spelling]
    if spelling[0] not in "+-.0123456789":
        return spelling
    digits = spelling if spelling.startswith("._") else spelling.replace("_", "")
    if match := _INTEGER.fullmatch(digits):
        whole = int(digits, 8 if match[2] else 0)
        if -(2**63) <= whole < 2**64:
            return whole
    if _FLOAT.fullmatch(digits) and math.isfinite(number := float(digits)):
        # kubectl sends JSON, in which 1.0 and 1e1 have become 1 and 10.
        return int(number) if number.is_integer() and abs(number) < 2**63 else number
    return spelling


def as_key(spelling: str) -> str | None:
    """The string that a mapping's key becomes in JSON, or None if kubectl refuses the key."""
    match meaning := resolve(spelling):
        case bool():
            return str(meaning).lower()
        case int() if _INTEGER.fullmatch(spelling.replace("_", "")):
            return str(meaning) if meaning < 2**63 else None
        case int() | float():
            return _short_float(meaning)
    return meaning


def from_base64(text: str) -> bytes | None:
    """As Go reads it: with its padding, and over any number of lines."""
    text = text.replace("\n", "").replace("\r", "")
    return base64.b64decode(text) if _BASE64.fullmatch(text) else None


def _short_float(number: float) -> str:
    """As Go prints a float32: with the fewest digits that tell it from every other."""
    if not abs(number) < 3.4e38:
        return ".nan" if math.isnan(number) else ".inf" if number > 0 else "-.inf"
    wanted = struct.pack("f", number)
    texts = (f"{number:.{decimals}e}" for decimals in range(17))
    text = next(each for each in texts if struct.pack("f", float(each)) == wanted)
    return f"{Decimal(text):f}" if -4 <= int(text.partition("e")[2]) < 6 else text
