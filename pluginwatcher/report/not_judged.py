"""What a verdict does not cover, for a person to read."""

from collections import defaultdict
from collections.abc import Iterable

from pluginwatcher.model.not_judged import NotJudged
from pluginwatcher.model.text import some_of


def in_brief(entries: Iterable[NotJudged]) -> list[str]:
    """One line for each reason. A field goes by its last name, so it is named only once."""
    names: dict[str, dict[str, None]] = defaultdict(dict)
    for each in entries:
        names[each.reason][each.field.rpartition(".")[2] or each.subject] = None
    return [f"{some_of(list(each))}: {reason}" for reason, each in names.items()]
