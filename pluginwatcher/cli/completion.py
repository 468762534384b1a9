"""What the shell offers for an option's value. Click does the rest of the completion."""

from collections.abc import Callable, Iterable

import click
from click.shell_completion import CompletionItem

Completer = Callable[[click.Context, click.Parameter, str], list[CompletionItem]]


def files(_: click.Context, __: click.Parameter, typed: str) -> list[CompletionItem]:
    return [CompletionItem(typed, type="file")]


def _among(words: Callable[[], Iterable[str]]) -> Completer:
    def complete(_: click.Context, __: click.Parameter, typed: str) -> list[CompletionItem]:
        earlier, comma, last = typed.rpartition(",")
        return [CompletionItem(earlier + comma + word) for word in words() if word.startswith(last)]

    return complete


@_among
def rule_ids() -> Iterable[str]:
    from pluginwatcher.model.rules import RULES

    return RULES


@_among
def check_and_rule_ids() -> Iterable[str]:
    from pluginwatcher.model.checks import check_descriptions
    from pluginwatcher.model.rules import RULES

    return [*check_descriptions(), *RULES]


@_among
def versions() -> Iterable[str]:
    from pluginwatcher.model.release import RELEASES

    return RELEASES


@_among
def version_ranges() -> Iterable[str]:
    from pluginwatcher.model.release import RELEASES

    return [*RELEASES, "all"]
