"""Kubernetes' quantities, such as 100m and 64Mi."""

import re
from fractions import Fraction
from functools import lru_cache

_QUANTITY = re.compile(
    r"([-+]?)([0-9]{0,99})(?:\.([0-9]{0,99}))?(?:[eE]([-+]?[0-9]{1,18})|([A-Za-z]{0,2}))"
)
_UNITS = {
    **{unit: Fraction(1000) ** n for n, unit in enumerate([*"num", "", *"kMGTPE"], -3)},
    **{f"{unit}i": Fraction(1024) ** n for n, unit in enumerate("KMGTPE", 1)},
}
_MAX_EXPONENT = 200
"""A larger power of ten would be slow to work out, and is just as far out of any range."""


@lru_cache(maxsize=256)
def parse_quantity(text: str) -> Fraction | None:
    """The amount, or None if the API server would refuse the text. It takes no digits as 0."""
    match = _QUANTITY.fullmatch(text.strip(" "))
    if not (match and match[0]):
        return None
    sign, whole, decimals, exponent, unit = match.groups("")
    if unit not in _UNITS:
        return None
    power = max(-_MAX_EXPONENT, min(int(exponent or 0), _MAX_EXPONENT)) - len(decimals)
    return int(f"{sign}0{whole}{decimals}") * Fraction(10) ** power * _UNITS[unit]
