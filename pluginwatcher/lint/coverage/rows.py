"""The three things that can be said of a field or a kind."""

from collections.abc import Callable
from dataclasses import dataclass

from pluginwatcher.manifest.fields import Field
from pluginwatcher.model.not_judged import Relevance


@dataclass(frozen=True)
class Applied:
    """The sandbox does what a cluster would. The fields inside it have rows of their own."""


@dataclass(frozen=True)
class CannotMatter:
    """No valid value of it could change whether the plugin works."""

    reason: str


@dataclass(frozen=True)
class Unjudged:
    """It could change the verdict, and we do not apply it. So the report names it."""

    reason: str
    relevance: Relevance = "always"
    unless: Callable[[Field], bool] = lambda _: False
    """Whether this value happens to ask for what the sandbox does anyway."""


Row = Applied | CannotMatter | Unjudged
Rows = dict[str, Row]


def applied(names: str) -> Rows:
    return dict.fromkeys(names.split(), Applied())


def cannot_matter(names: str, reason: str) -> Rows:
    return dict.fromkeys(names.split(), CannotMatter(reason))


def unjudged(
    names: str,
    reason: str,
    relevance: Relevance = "always",
    *,
    unless: Callable[[Field], bool] = lambda _: False,
) -> Rows:
    return dict.fromkeys(names.split(), Unjudged(reason, relevance, unless))


def is_one_of(*values: str) -> Callable[[Field], bool]:
    return lambda field: field.scalar() in values


def is_false(field: Field) -> bool:
    return not field.boolean()


def is_zero(field: Field) -> bool:
    return field.integer() == 0
