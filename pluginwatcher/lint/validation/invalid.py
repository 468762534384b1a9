"""One reason for which an API server refuses an object, and the checks that most rules are made of.

A check passes an absent field, unless it says that the field is required.
"""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from difflib import get_close_matches
from itertools import islice

from pluginwatcher.manifest.fields import Field
from pluginwatcher.manifest.schema import EVERY_RELEASE
from pluginwatcher.model.release import RELEASES
from pluginwatcher.model.text import quote


@dataclass(frozen=True)
class Invalid:
    at: Field
    """The field to edit. An absent field has the line of its parent."""
    problem: str
    """What follows the field's path in a sentence, such as "is missing"."""
    fix: str
    """A sentence with the value to write."""
    releases: frozenset[str] = EVERY_RELEASE
    """The releases that refuse it, with their default feature gates."""
    is_only_in_pod: bool = False
    """The server takes the workload, and then refuses each pod that its controller makes."""


Invalids = Iterator[Invalid]
Validator = Callable[[Field], Invalids]


def since(version: str) -> frozenset[str]:
    """This release and the later ones."""
    order = list(RELEASES)
    return frozenset(order[order.index(version) :])


def before(version: str) -> frozenset[str]:
    return EVERY_RELEASE - since(version)


def only_in(releases: frozenset[str], invalids: Iterable[Invalid]) -> Invalids:
    """The same reasons, for those of their releases that are among these."""
    for invalid in invalids:
        if common := invalid.releases & releases:
            yield replace(invalid, releases=common)


def only_in_pod(invalids: Iterable[Invalid]) -> Invalids:
    return (replace(invalid, is_only_in_pod=True) for invalid in invalids)


def given(mapping: Field) -> dict[str, Field]:
    """The entries that are not null. `kubectl apply` leaves out the others."""
    return {key: entry for key, entry in mapping.entries().items() if entry}


def is_empty(field: Field) -> bool:
    """Whether it is absent, "" or []. A structure with no fields is still there."""
    return not field or (not field.value.content and field.type != "a mapping")


def listed(words: Sequence[str], conjunction: str = "or") -> str:
    *others, last = words
    return f"{', '.join(others)} {conjunction} {last}" if others else last


def nearest(text: str, choices: Iterable[str]) -> str | None:
    """The choice that was probably meant."""
    by_lower = {choice.lower(): choice for choice in choices}
    close = get_close_matches(text[:300].lower(), by_lower, 1)
    return by_lower[close[0]] if close else None


def required(field: Field, example: str = "") -> Invalids:
    if is_empty(field):
        fix = f"Set {field.key}, such as to {example}." if example else f"Set {field.key}."
        yield Invalid(field, "is empty" if field else "is missing", fix)


def all_required(parent: Field, *keys: str) -> Invalids:
    for key in keys:
        yield from required(parent[key])


def forbidden(field: Field, when: str, otherwise: str = "") -> Invalids:
    """`when` ends the sentence, as in "with hostNetwork". `otherwise` is another way out."""
    if not is_empty(field):
        fix = f"Remove {field.key}, or {otherwise}." if otherwise else f"Remove {field.key}."
        yield Invalid(field, f"may not be set {when}", fix)


def not_true(field: Field, when: str, otherwise: str = "") -> Invalids:
    if field.boolean():
        fix = f"Write false, or {otherwise}." if otherwise else "Write false."
        yield Invalid(field, f"may not be true {when}", fix)


def one_of(field: Field, *values: str) -> Invalids:
    """List "" among the values if the server takes it, as it does where it fills in a default."""
    if field and (text := field.text()) not in values:
        named = [value for value in values if value]
        fix = f"Write {nearest(text, named) or listed(named)}."
        yield Invalid(field, f"is {quote(text)}, which is not {listed(named)}", fix)


def required_one_of(field: Field, *values: str) -> Invalids:
    if not field:
        yield Invalid(field, "is missing", f"Set {field.key} to {listed(values)}.")
    yield from one_of(field, *values)


def in_range(field: Field, low: int, high: int | None = None) -> Invalids:
    if not field:
        return
    if (number := field.integer()) < low or (high is not None and number > high):
        allowed = f"{low} or more" if high is None else f"a number from {low} to {high}"
        yield Invalid(field, f"is {number}, which is out of range", f"Write {allowed}.")


def required_in_range(field: Field, low: int, high: int | None = None) -> Invalids:
    return in_range(field, low, high) if field else required(field)


def at_most(field: Field, most: int) -> Invalids:
    """A limit on the items of a list, the entries of a mapping, or the bytes of a string."""
    content = field.value.content
    size, unit = len(content), "entries"
    if isinstance(content, str):
        size, unit = len(content.encode(errors="replace")), "bytes"
    if field and size > most:
        yield Invalid(field, f"has {size} {unit}; the limit is {most}", f"Cut it to {most} {unit}.")


def unique(fields: Iterable[Field]) -> Invalids:
    """No two of these scalars are the same. Empty ones are left to `required`."""
    first: dict[str, Field] = {}
    for field in fields:
        if (text := field.scalar()) and first.setdefault(text, field) is not field:
            problem = f"repeats {quote(text)} from {first[text].where}"
            yield Invalid(field, problem, "Change one of the two, or remove it.")


def at_most_one(parent: Field, *keys: str) -> Invalids:
    found = [key for key, entry in parent.entries().items() if key in keys and not is_empty(entry)]
    if len(found) > 1:
        fix = f"Keep only one of {listed(found, 'and')}."
        yield Invalid(parent[found[1]], f"may not be set beside {found[0]}", fix)


def exactly_one(parent: Field, *keys: str) -> Invalids:
    if all(is_empty(parent[key]) for key in keys):
        yield Invalid(parent, f"has none of {listed(keys, 'and')}", f"Set {listed(keys)}.")
    yield from at_most_one(parent, *keys)


def refers_to(field: Field, names: Collection[str], what: str) -> Invalids:
    """The field names one of these. `what` is as in "volume of the pod"."""
    if (text := field.text()) and text not in names:
        close = nearest(text, islice(names, 200))
        fix = f"Write {quote(close)}." if close else f"Add {quote(text)}, or name another."
        yield Invalid(field, f"is {quote(text)}, which is no {what}", fix)
