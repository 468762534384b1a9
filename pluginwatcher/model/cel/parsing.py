"""Parses with cel-python, and tells a mistake from syntax that only Kubernetes' parser knows."""

import re
from functools import lru_cache
from typing import Any

from celpy import Expression
from celpy.celparser import CELParseError, CELParser

from pluginwatcher.model.cel.errors import Malformed, Undecided

Tree = Expression[Any]

MAX_LENGTH = 10 * 1024
"""The API server's own limit, from 1.32."""
_MOST_ESCAPES = 12
"""Each one doubles the time that the library takes to find that a string has no end."""
_MISREAD_ESCAPE = re.compile(r"\\[?`X]")
_UNKNOWN_TO_THE_LIBRARY = re.compile(r"[.\[{,]\s*(\?|//)|,\s*[\]}]|`|\b(true|false|null)\w")
"""Optional values, trailing commas, quoted names, and names that begin like a literal."""
_COMMENT_OR_STRING = re.compile(
    r"""//.*|[rR]('[^']*'|"[^"]*")|('(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*")"""
)
_ESCAPED = set("abfnrtv\"'\\xuU0123")


@lru_cache(maxsize=256)
def parse(expression: str) -> Tree:
    if len(expression) > MAX_LENGTH:
        raise Undecided(f"it has more than {MAX_LENGTH} characters")
    if expression.count("\\") + expression.count("\r") > _MOST_ESCAPES:
        raise Undecided(f"it has more than {_MOST_ESCAPES} escapes")
    if _MISREAD_ESCAPE.search(expression):
        raise Undecided("pluginwatcher's CEL library misreads one of its escapes")
    try:
        # celpy.Environment would change the recursion limit of the whole process.
        tree = CELParser().parse(expression)
    except CELParseError as error:
        place = f"line {error.line}, column {error.column}"
        if _UNKNOWN_TO_THE_LIBRARY.search(expression):
            reason = f"pluginwatcher's CEL library does not know the syntax at {place}"
            raise Undecided(reason) from None
        raise Malformed(f"a syntax error at {place}") from None
    _refuse_unknown_escapes(expression)
    return tree


def _refuse_unknown_escapes(expression: str) -> None:
    """The library takes a regular expression's escapes in any string, and Kubernetes does not."""
    if "'''" in expression or '"""' in expression:
        return
    for literal in (each for each in _COMMENT_OR_STRING.finditer(expression) if each[2]):
        for escape in (e for e in re.finditer(r"\\(.)", literal[0]) if e[1] not in _ESCAPED):
            *above, line = expression[: literal.start() + escape.start()].split("\n")
            raise Malformed(
                f"an unknown escape at line {len(above) + 1}, column {len(line) + 1}: "
                "double the backslash, or put r before the string"
            )
