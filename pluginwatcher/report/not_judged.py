"""What a verdict does not cover, for a person to read."""

import re
from collections import defaultdict
from collections.abc import Iterable

from pluginwatcher.model.not_judged import NotJudged
from pluginwatcher.model.text import at_line_start, some_of

_WAY_TO_FIELD = re.compile(r".*(\]|\bspec)\.")
"""The start of a path, up to the pod, container or volume that has the field."""


def in_brief(entries: Iterable[NotJudged]) -> list[str]:
    """One line for each reason. A field that several containers have is named once."""
    names: dict[str, dict[str, None]] = defaultdict(dict)
    for each in entries:
        names[each.reason][_WAY_TO_FIELD.sub("", each.field) or each.subject] = None
    return [f"{some_of(list(map(_inert, each)))}: {reason}" for reason, each in names.items()]


def _inert(name: str) -> str:
    """A manifest chooses its kinds and keys, and a CI runner obeys a line that starts with ::."""
    return at_line_start(name) if name.lstrip().startswith(":") else name
