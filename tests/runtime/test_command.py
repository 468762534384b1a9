"""A command that is given as one string is split into words, and no shell runs it."""

import shlex

import pytest

from pluginwatcher.model.errors import SetupError
from pluginwatcher.runtime.command import words_of


@pytest.mark.parametrize(
    "command", ["a && b", "a || b", "a | b", "a &", "a; b", "a ; b", "a >b", "a 2>&1", "a < b"]
)
def test_a_shells_operator_is_refused(command):
    with pytest.raises(SetupError, match="no shell runs the command"):
        words_of(command)


@pytest.mark.parametrize(
    "command",
    ["sh -c 'a && b'", 'a --x="b \\" ; c"', "a --skip=b|c --to=d;e f>1 <none>", r"a \; '|'"],
)
def test_one_that_is_quoted_or_inside_an_argument_is_text(command):
    assert words_of(command) == shlex.split(command)
