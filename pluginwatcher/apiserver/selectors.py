"""Field and label selectors."""

import json
import re
from collections.abc import Callable
from typing import Any

from pluginwatcher.apiserver.resources import ApiResource
from pluginwatcher.apiserver.status import StatusError
from pluginwatcher.model.objects import Object, at
from pluginwatcher.model.text import quote

Selector = Callable[[Object], bool]

_FIELD_TERM = re.compile(r"([^!=]+)(!=|==?)([^=]*)")
_LABEL_TERM = re.compile(
    r"(?P<not>!)?\s*(?P<key>[\w./-]+)"
    r"(\s*(?P<sign>!=|==?|<|>)\s*(?P<value>[\w.-]*)|\s+(?P<word>in|notin)\s*\((?P<set>[^()]*)\))?"
)


def selector(resource: ApiResource, namespace: str, fields: str = "", labels: str = "") -> Selector:
    """A function that says whether an object is selected. An empty namespace selects all."""
    tests = [_field_test(resource, term) for term in fields.split(",") if term]
    terms = re.findall(r"(?:[^,(]|\([^)]*\)?)+", labels)
    tests += [_label_test(term.strip()) for term in terms]
    if namespace:
        tests.append(lambda found: found["metadata"].get("namespace") == namespace)
    return lambda found: all(test(found) for test in tests)


def _field_test(resource: ApiResource, term: str) -> Selector:
    if not (match := _FIELD_TERM.fullmatch(term)):
        raise StatusError(400, f"invalid selector: {quote(term)}")
    path, sign, wanted = match.groups()
    allowed = ("metadata.name", "metadata.namespace", *(resource.fields or ()))
    if resource.fields is not None and path not in allowed:
        raise StatusError(400, f"field label not supported for {resource.kind}: {path}")

    def test(found: Any) -> bool:
        for key in path.split("."):
            found = found.get(key) if isinstance(found, dict) else None
        if found is None:
            found = "false" if path == "spec.unschedulable" else ""
        text = found if isinstance(found, str) else json.dumps(found)
        return (text == wanted) != (sign == "!=")

    return test


def _label_test(term: str) -> Selector:
    match = _LABEL_TERM.fullmatch(term)
    operator = match and (match["sign"] or match["word"])
    if not match or (match["not"] and operator):
        raise StatusError(400, f"unable to parse requirement: {quote(term)}")
    values = [each.strip() for each in (match["set"] or match["value"] or "").split(",")]

    def test(found: Object) -> bool:
        value = at(found, "metadata", "labels").get(match["key"])
        if not operator:
            return (value is None) == bool(match["not"])
        if operator in ("<", ">"):
            if not (value and value.isdecimal() and values[0].isdecimal()):
                return False
            return int(value) < int(values[0]) if operator == "<" else int(value) > int(values[0])
        return (value in values) != (operator in ("!=", "notin"))

    return test
