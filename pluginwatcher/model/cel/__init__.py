"""Device selectors in CEL. The library is loaded only for an expression that needs it."""

import re
from collections.abc import Mapping
from typing import Any

from pluginwatcher.model.cel.errors import Malformed, SelectorFailed, Undecided

__all__ = ["SelectorFailed", "Undecided", "is_plain", "selects", "syntax_error"]

_SELECTS_A_DRIVER = re.compile(r"""\s*device\.driver\s*==\s*(["'])([\w.-]+)\1\s*""", re.ASCII)


def is_plain(expression: str) -> bool:
    """Whether it only names a driver, as most selectors do. Such a one is known to compile."""
    return bool(_SELECTS_A_DRIVER.fullmatch(expression))


def selects(expression: str, driver: str, device: Mapping[str, Any]) -> bool:
    """Whether it is true of a device in a v1 ResourceSlice. Raises SelectorFailed or Undecided."""
    if plain := _SELECTS_A_DRIVER.fullmatch(expression):
        return plain[2] == driver
    from pluginwatcher.model.cel.evaluation import evaluate

    return evaluate(expression, driver, device)


def syntax_error(expression: str) -> str:
    """Why it is surely not CEL, if so. Names and types are not checked."""
    if is_plain(expression):
        return ""
    from pluginwatcher.model.cel.parsing import parse

    try:
        parse(expression)
    except Malformed as error:
        return str(error)
    except Undecided:
        pass
    return ""
