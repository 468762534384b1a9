import pytest

from pluginwatcher.model.signals import parse_stop_signal


@pytest.mark.parametrize(
    ("text", "number", "name"),
    [
        ("", 15, "SIGTERM"),
        ("SIGINT", 2, "SIGINT"),
        ("quit", 3, "SIGQUIT"),
        ("9", 9, "SIGKILL"),
        ("SIGIOT", 6, "SIGABRT"),
        ("SIGRTMIN+3", 37, "SIGRTMIN+3"),
        ("RTMAX-1", 63, "SIGRTMAX-1"),
        ("32", 32, "signal 32"),
    ],
)
def test_a_stop_signal(text, number, name):
    found = parse_stop_signal(text)
    assert (found.number, str(found)) == (number, name)


@pytest.mark.parametrize("text", ["SIGTREM", "0", "65", "-1", "SIG", "RTMIN+16", "²", "9" * 5000])
def test_what_is_no_signal(text):
    assert parse_stop_signal(text) is None
