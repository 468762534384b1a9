"""Links are followed as a process inside the root would follow them."""

import pytest

from pluginwatcher.host.links import resolve

LINKS = {"/abs": "/a/b", "/a/rel": "b", "/a/up": "../../../etc", "/two": "abs/c", "/loop": "loop"}


@pytest.mark.parametrize(
    ("path", "resolved"),
    [
        ("/", "/"),
        ("a//./b/", "/a/b"),
        ("/../../a", "/a"),
        ("/abs/x", "/a/b/x"),
        ("/abs/..", "/a"),
        ("/a/rel/x", "/a/b/x"),
        ("/a/up/passwd", "/etc/passwd"),
        ("/two", "/a/b/c"),
    ],
)
def test_resolve(path, resolved):
    assert resolve(path, LINKS.get) == resolved


def test_a_loop_is_an_error():
    with pytest.raises(OSError, match="Too many levels"):
        resolve("/loop/x", LINKS.get)
