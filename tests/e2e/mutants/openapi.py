"""The schemas that a real API server publishes, and the places that they give an object."""

import re
from dataclasses import dataclass
from functools import cached_property


class OpenAPI:
    def __init__(self, http):
        self.schemas = {}
        for path, listed in http.get("/openapi/v3").json()["paths"].items():
            if re.fullmatch("api/v1|apis/[^/]+/[^/]+", path):
                self.schemas |= http.get(listed["serverRelativeURL"]).json()["components"][
                    "schemas"
                ]
        self.kinds = {
            (f"{each['group']}/{each['version']}".lstrip("/"), each["kind"]): name
            for name, schema in self.schemas.items()
            for each in schema.get("x-kubernetes-group-version-kind", ())
        }

    def of_kind(self, api_version, kind):
        return Schema(self, {"$ref": self.kinds[api_version, kind]})


class Schema:
    """One type. Its description is that of the field which refers to it."""

    def __init__(self, api, data):
        reference = data.get("allOf", [data])[0].get("$ref", "").rpartition("/")[2]
        self._api, self._data = api, api.schemas.get(reference, {}) | data
        self.name = reference.rpartition(".")[2]
        self.required = self._data.get("required", [])
        self.enumeration = self._data.get("enum", [])

    @cached_property
    def type(self):
        if self.name == "Quantity":
            return "quantity"
        if self._data.get("type") != "object":
            return self._data.get("format") or self._data.get("type", "any")
        if "additionalProperties" in self._data:
            return "map"
        return "structure" if "properties" in self._data else "any"

    @cached_property
    def fields(self):
        return {key: Schema(self._api, each) for key, each in self._data["properties"].items()}

    @cached_property
    def element(self):
        """The type of a list's items, or of a map's values."""
        data = self._data.get("items") or self._data["additionalProperties"]
        return Schema(self._api, {"description": self._data.get("description", "")} | data)

    @cached_property
    def words(self):
        """The values that the description seems to name. Many enumerations are only there."""
        quoted_or_camel = r"""["'`]([\w./*-]+)["'`]|(?<=[a-z,:] )([A-Z][a-z]\w+)"""
        found = re.findall(quoted_or_camel, self._data.get("description", ""))
        return sorted({quoted or camel for quoted, camel in found})


@dataclass(frozen=True)
class Place:
    path: tuple
    schema: Schema
    value: object

    @property
    def name(self):
        """The last key of the path that is not an index."""
        return next((key for key in reversed(self.path) if isinstance(key, str)), "")

    @property
    def field(self):
        """The path without its indexes, which the items of one list share."""
        return tuple(key for key in self.path if isinstance(key, str))


def places(value, schema, path=()):
    yield Place(path, schema, value)
    if schema.type == "array":
        for index, item in enumerate(value):
            yield from places(item, schema.element, (*path, index))
    elif schema.type in ("structure", "map"):
        for key, item in value.items():
            inner = schema.element if schema.type == "map" else schema.fields[key]
            yield from places(item, inner, (*path, key))
