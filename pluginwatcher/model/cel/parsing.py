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


@lru_cache(maxsize=256)
def parse(expression: str) -> Tree:
    if len(expression) > MAX_LENGTH:
        raise Undecided(f"it has more than {MAX_LENGTH} characters")
    if expression.count("\\") + expression.count("\r") > _MOST_ESCAPES:
        raise Undecided(f"it has more than {_MOST_ESCAPES} escapes")
    if _MISREAD_ESCAPE.search(expression):
        raise Undecided("our CEL library misreads one of its escapes")
    try:
        # celpy.Environment would change the recursion limit of the whole process.
        return CELParser().parse(expression)
    except CELParseError as error:
        place = f"line {error.line}, column {error.column}"
        if _UNKNOWN_TO_THE_LIBRARY.search(expression):
            raise Undecided(f"our CEL library does not know the syntax at {place}") from None
        raise Malformed(f"a syntax error at {place}") from None
