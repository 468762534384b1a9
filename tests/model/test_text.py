"""Text from a plugin or a manifest is made safe to show."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pluginwatcher.model.text import at_line_start, printable


@given(st.text(st.characters(), max_size=3000))
def test_printable_text_is_one_safe_line_and_stays_as_it_is(text):
    shown = printable(text)
    assert shown.isprintable()
    assert len(shown) <= 1500
    assert printable(shown) == shown


@pytest.mark.parametrize("command", ["##[error]x", "##vso[task.complete]", "###teamcity[x]"])
def test_a_ci_command_inside_a_line_is_broken_up(command):
    assert "##" not in printable(f"a {command}") and printable(command).endswith(command[-5:])


@pytest.mark.parametrize(
    ("name", "is_quoted"),
    [
        *((each, False) for each in ("a.io/gpu", "/var/a-reg.sock", "./a.yaml", "<stdin>", "-")),
        *((each, True) for each in ("::error::x", " ::error::x", "error x", "--- x", "")),
    ],
)
def test_only_a_plain_name_starts_a_line(name, is_quoted):
    assert at_line_start(name) == (f'"{name}"' if is_quoted else name)
