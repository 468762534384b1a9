"""What can be learnt of a socket file without speaking to it."""

import socket

import pytest

from pluginwatcher.host.sockets import is_dead


def test_only_a_listener_is_alive_and_it_notices_nothing(root):
    path = str(root / "a.sock")
    with socket.socket(socket.AF_UNIX, socket.SOCK_STREAM | socket.SOCK_NONBLOCK) as server:
        server.bind(path)
        assert is_dead(path)
        server.listen()
        assert not is_dead(path)
        with pytest.raises(BlockingIOError):
            server.accept()
    assert is_dead(path)
