"""`make lint` fails if constraints.txt lacks a pin that pyproject.toml needs."""

import re
import tomllib

import pytest

from scripts import pins
from tests.support import CHECKOUT

NEEDS_IN_TURN = {("a", "2"): ["b>=1", "c; extra == 'more'"]}


@pytest.mark.parametrize(
    ("need", "pinned", "missing"),
    [
        ("Some_Name>=1", ["some-name==1"], []),
        ("b", [], ["b"]),
        ("b>=2", ["b==1"], ["b>=2"]),
        ("b", ["b>=1"], ["b"]),
        ("b", ["b==1.*"], ["b"]),
        ("b", ["b==1; python_version < '3.12'"], ["b"]),
        ("b; python_version < '3.12'", [], []),
        ("a", ["a==2"], ["b>=1"]),
        ("a", ["a==2", "b==1"], []),
        ("a[more]", ["a==2", "b==1"], ['c; extra == "more"']),
    ],
)
def test_what_is_unpinned(need, pinned, missing):
    found = pins.unpinned([need], pinned, "3.12", lambda *release: NEEDS_IN_TURN.get(release, []))
    assert list(found) == missing


def test_every_list_of_needs_is_read():
    pyproject = {
        "build-system": {"requires": ["a"]},
        "project": {
            "name": "ours",
            "dependencies": ["b>=1"],
            "optional-dependencies": {"node": ["c>=1"], "test": ["d"], "dev": ["ours[test]", "e"]},
        },
        "dependency-groups": {"editable": ["f"]},
    }
    text = "b==2\n# floor: a==1\n# floor: b==2\n# floor: c==1\n# floor: d==1\n# floor: f==1\n"
    assert pins.lacking(pyproject, text) == ["a", "b==1 for `make floor`", "c>=1", "d", "e", "f"]


def test_the_pins_cover_each_python_from_the_oldest_to_the_newest():
    project = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())["project"]
    newest = re.search(r"(?m)^NEWEST := .*,3\.(\d+)\)$", (CHECKOUT / "Makefile").read_text())[1]
    oldest = project["requires-python"].removeprefix(">=3.")
    assert list(pins.PYTHONS) == [f"3.{n}" for n in range(int(oldest), int(newest) + 1)]
