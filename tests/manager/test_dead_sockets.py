"""Sockets on which nobody listens do not delay live plugins."""

import socket

import pytest

from pluginwatcher import Kubelet
from pluginwatcher.model import timings
from tests.aio import next_event, registered_names, state_of
from tests.support import Service


def leave_dead(root, count):
    (root / "plugins_registry").mkdir(exist_ok=True)
    for number in range(count):
        with socket.socket(socket.AF_UNIX) as dead:
            dead.bind(str(root / f"plugins_registry/{number}.sock"))


@pytest.mark.parametrize("version", [None, "1.34"])
async def test_a_live_socket_is_taken_up_before_the_dead_ones_ahead_of_it(root, fake, version):
    async with Kubelet(root, kubelet_version=version) as kubelet:
        found = []
        kubelet.subscribe(lambda event: event.kind == "discovered" and found.append(event.socket))
        leave_dead(root, 300)
        plugin = fake("dra")
        await state_of(kubelet, lambda k: len(k.plugins()), 301)
    assert found.index(str(plugin.socket)) <= 50


def test_they_hold_no_descriptors(root, fake):
    leave_dead(root, 300)
    with Service("run", "--root-dir", root, prefix=["prlimit", "--nofile=128"]) as daemon:
        daemon.wait_log("unreachable", 300)
        assert fake("csi").wait_verdict(timeout=30) == (True, "")
    assert daemon.logged("failed", rule="descriptors-exhausted") == []


async def test_a_successor_with_the_same_inode_number_needs_no_poll(root, fake, monkeypatch):
    monkeypatch.setattr(timings, "SHORTEST_POLL", 3600)
    monkeypatch.setattr(timings, "LONGEST_POLL", 3600)
    monkeypatch.setattr(timings, "SLOW_DIAL", 0.05)
    # Not every file system uses a number again at once, so here all sockets have the same one.
    monkeypatch.setattr("pluginwatcher.host.watcher.Watcher.incarnation", lambda *_: (1, 1))
    leave_dead(root, 1)
    async with Kubelet(root) as kubelet:
        await next_event(kubelet, "unreachable")
        fake("dra", name="successor", file="0.sock")
        await state_of(kubelet, registered_names, ["successor"])
