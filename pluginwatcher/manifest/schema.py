"""Kubernetes' built-in kinds and their fields, with the releases that have each.

`make schemas` generates schemas.json from each release's OpenAPI data. A type is written as one of:

- a scalar: string, boolean, int32, int64, number, bytes, quantity, int-or-string or time;
- `any`, for JSON that the API server does not look into;
- `[]T` for a list of T, and `{}T` for a mapping from strings to T;
- the name of a structure, such as core.v1.Container.
"""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from pluginwatcher.model.release import RELEASES, Release

DRA = "resource.k8s.io"
EVERY_RELEASE = frozenset(RELEASES)

_BETAS_THAT_ARE_ON = ("flowcontrol.apiserver.k8s.io/v1beta3",)
"""A beta version is off by default, unless its group had one that was on before 1.24."""


@dataclass(frozen=True)
class Property:
    """A field of a structure."""

    type: str
    releases: frozenset[str]
    """The releases that know the field. Behind a feature gate that is off, they drop its value."""


@dataclass(frozen=True)
class BuiltInKind:
    """One kind in one API version."""

    api_version: str
    kind: str
    type: str
    is_namespaced: bool
    releases: frozenset[str]
    """The releases that can serve it, if only after a change to --runtime-config."""

    @property
    def group(self) -> str:
        return self.api_version.rpartition("/")[0]

    @property
    def version(self) -> str:
        return self.api_version.rpartition("/")[2]

    def is_served_by(self, release: Release) -> bool:
        """Whether it is on. Before 1.34, DRA is taken to have been turned on."""
        if self.group == DRA:
            is_on = self.version in release.resource_versions
        else:
            is_on = self.version[1:].isdigit() or self.api_version in _BETAS_THAT_ARE_ON
        is_on |= self.api_version in release.added_versions
        return is_on and release.version in self.releases


@cache
def built_in_kinds() -> Mapping[tuple[str, str], BuiltInKind]:
    """Every kind that some release can serve, by its apiVersion and kind."""
    kinds = {}
    for name, description in _data()["kinds"].items():
        (api_version, kind), (type_, scope, *releases) = name.split(), description.split()
        kinds[api_version, kind] = BuiltInKind(
            api_version, kind, type_, scope == "Namespaced", frozenset(releases) or EVERY_RELEASE
        )
    return kinds


def is_structure(type_: str) -> bool:
    return type_ in _data()["types"]


@cache
def properties(structure: str) -> Mapping[str, Property]:
    """The fields that the structure has in any release, by name."""
    described = ((name, text.split()) for name, text in _data()["types"][structure].items())
    return {
        name: Property(type_, frozenset(releases) or EVERY_RELEASE)
        for name, (type_, *releases) in described
    }


@cache
def _data() -> Any:
    return json.loads(Path(__file__).with_name("schemas.json").read_bytes())
