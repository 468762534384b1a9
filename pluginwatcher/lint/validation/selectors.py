"""Label selectors and node selectors, and whether a template's labels meet a selector."""

from collections.abc import Mapping

from pluginwatcher.lint.validation.invalid import (
    Invalid,
    Invalids,
    forbidden,
    given,
    is_empty,
    only_in,
    required,
    required_one_of,
    since,
)
from pluginwatcher.lint.validation.metadata import labels
from pluginwatcher.lint.validation.names import (
    DNS_SUBDOMAIN,
    LABEL_VALUE,
    QUALIFIED_NAME,
)
from pluginwatcher.manifest.fields import Field
from pluginwatcher.model.text import printable, quote


def label_selector(selector: Field) -> Invalids:
    yield from labels(selector["matchLabels"])
    for requirement in selector["matchExpressions"].items():
        yield from _requirement(requirement, "In", "NotIn", "Exists", "DoesNotExist")
        yield from LABEL_VALUE.items(requirement["values"])


def is_empty_selector(selector: Field) -> bool:
    return not given(selector["matchLabels"]) and is_empty(selector["matchExpressions"])


def unmet_requirements(selector: Field, labels: Mapping[str, str]) -> list[Field]:
    """The parts of a label selector that these labels do not satisfy."""
    wanted = given(selector["matchLabels"])
    unmet = [value for key, value in wanted.items() if labels.get(key) != value.text()]
    for requirement in selector["matchExpressions"].items():
        value, values = labels.get(requirement["key"].text()), requirement["values"].texts()
        is_met = {
            "In": value in values,
            "NotIn": value not in values,
            "Exists": value is not None,
            "DoesNotExist": value is None,
        }
        if not is_met.get(requirement["operator"].text(), True):
            unmet.append(requirement)
    return unmet


def selects_template(selector: Field, labels: Mapping[str, str]) -> Invalids:
    yield from label_selector(selector)
    yield from map(unmatched, unmet_requirements(selector, labels))


def unmatched(requirement: Field) -> Invalid:
    fix = "Make the template's labels and the selector agree."
    if requirement.type == "a string":
        label = f"{printable(str(requirement.key))}: {quote(requirement.text())}"
        fix = f"Give the template the label {label}."
    return Invalid(requirement, "does not match the labels of the template", fix)


def node_selector(selector: Field) -> Invalids:
    if selector:
        yield from required(selector["nodeSelectorTerms"])
    for term in selector["nodeSelectorTerms"].items():
        yield from node_selector_term(term)
        for requirement in term["matchExpressions"].items():
            yield from only_in(since("1.33"), LABEL_VALUE.items(requirement["values"]))


def node_selector_term(term: Field) -> Invalids:
    for requirement in term["matchExpressions"].items():
        yield from _requirement(requirement, "In", "NotIn", "Exists", "DoesNotExist", "Gt", "Lt")
        if requirement["operator"].text() in ("Gt", "Lt"):
            yield from _single_value(requirement["values"])
    for requirement in term["matchFields"].items():
        yield from required_one_of(requirement["key"], "metadata.name")
        yield from required_one_of(requirement["operator"], "In", "NotIn")
        yield from _single_value(requirement["values"])
        yield from DNS_SUBDOMAIN.items(requirement["values"])


def _requirement(requirement: Field, *operators: str) -> Invalids:
    yield from QUALIFIED_NAME.required(requirement["key"])
    yield from required_one_of(requirement["operator"], *operators)
    operator = requirement["operator"].text()
    if operator in ("In", "NotIn"):
        yield from required(requirement["values"])
    elif operator in ("Exists", "DoesNotExist"):
        yield from forbidden(requirement["values"], f"with the operator {operator}", "write In")


def _single_value(values: Field) -> Invalids:
    if (count := len(values.items())) != 1:
        yield Invalid(values, f"has {count} values, but must have one", "List exactly one value.")
