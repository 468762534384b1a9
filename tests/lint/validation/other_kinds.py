"""The rows of other_kinds.yaml as whole objects. An end-to-end test sends them to a real server."""

from dataclasses import dataclass
from pathlib import Path

import yaml

from pluginwatcher.lint.validation.invalid import before, since
from pluginwatcher.manifest.schema import EVERY_RELEASE
from pluginwatcher.model.objects import merged


@dataclass(frozen=True)
class Row:
    name: str
    object: dict
    field: str
    refusing: frozenset[str]


def named(api_version, kind):
    return {"apiVersion": api_version, "kind": kind, "metadata": {"name": "a"}}


def _row(sound, patch, field="", limits=None):
    refusing = EVERY_RELEASE if field else frozenset()
    for key, version in (limits or {}).items():
        chosen = {"since": since(version), "before": before(version), "only": {version}}
        refusing = refusing - {version} if key == "except" else refusing & chosen[key]
    return Row(f"{sound['kind']}: {patch}"[:120], merged(sound, patch), field, refusing)


_TEXT = Path(__file__).with_suffix(".yaml").read_text().replace("$LONG", "x" * 10_241)
ROWS = [
    _row(named(*section.split()) | rows[0][0], *row)
    for section, rows in yaml.load(_TEXT, yaml.CSafeLoader).items()
    for row in rows
]
