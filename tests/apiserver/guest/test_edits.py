"""A plugin's change to another's object is taken back field by field."""

import pytest

from pluginwatcher.apiserver.guest.edits import reverted


@pytest.mark.parametrize(
    ("before", "after", "live", "expected"),
    [
        ({"a": 1}, {"a": 2}, {"a": 2, "b": 3}, {"a": 1, "b": 3}),
        ({"a": 1}, {"a": 2}, {"a": 3}, {"a": 3}),
        ({"a": 1, "b": 1}, {"a": 2, "b": 1}, {"a": 2}, {"a": 1}),
        ({"m": {"a": 1}}, {}, {"m": {"b": 3}}, {"m": {"a": 1, "b": 3}}),
        ({}, {"m": {"a": 2}}, {"m": {"a": 2, "b": 3}}, {"m": {"b": 3}}),
        ({"l": [1]}, {"l": [1, 2]}, {"l": [1, 2, 3]}, {"l": [1, 2, 3]}),
        ({"a": 1, "b": 1}, {"a": 0, "b": 2}, {"a": 0, "b": 0}, {"a": 1, "b": 0}),
        ({"a": 0}, {}, {"a": ""}, {"a": ""}),
    ],
)
def test_only_what_still_holds_the_plugins_value_is_put_back(before, after, live, expected):
    assert reverted(live, before, after) == expected
