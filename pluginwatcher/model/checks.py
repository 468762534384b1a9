"""What each check asks of a plugin, for `rules` and the docs. The checks are in check/suite/."""

import tomllib
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from pluginwatcher.model.rules import Stage


@dataclass(frozen=True)
class CheckDescription:
    id: str
    stage: Stage
    passes_if: str
    needs: str = ""
    """The type of plugin and the options without which the check does not apply."""
    page: str = "check.md"
    """The page under docs/ that says more."""


@cache
def check_descriptions() -> Mapping[str, CheckDescription]:
    text = Path(__file__).with_name("catalogue").joinpath("checks.toml").read_text("utf-8")
    return {id_: CheckDescription(id_, **entry) for id_, entry in tomllib.loads(text).items()}
