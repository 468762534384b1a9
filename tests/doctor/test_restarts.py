"""A monitor's series and grace periods, through the restarts of real plugins."""

import itertools
import re

import pytest

from pluginwatcher.doctor.grace import GraceClock
from tests.support import Service, healthy_series, http_get, until


@pytest.mark.slow
def test_a_plugin_with_the_time_in_its_sockets_name_keeps_one_series(root, fake, daemon, stack):
    daemon()
    words = ["--root-dir", root, "--node-name=n", "--http-endpoint=127.0.0.1:0"]
    plugin = fake("device", route="kubelet.sock", file="widget-1700000000.sock")
    assert plugin.wait_verdict()[0]
    monitor = stack.enter_context(Service("monitor", *words, "--grace=0", "--interval=0.5"))
    labels, seen = ("widget-*.sock", "DevicePlugin"), set()

    def health():
        every = healthy_series(monitor.port)  # it sees the plugins of other tests too
        seen.update(series := {key: every[key] for key in every if key[0].startswith("widget-")})
        return series

    for restart in (1, 2):
        until(health, expected={labels: 1})
        plugin.kill()
        until(health, expected={labels: 0})
        plugin = fake("device", route="kubelet.sock", file=f"widget-170000000{restart}.sock")
    until(health, expected={labels: 1})
    plugin.stop()
    until(health, expected={})
    assert seen == {labels}


@pytest.mark.slow
def test_a_fault_whose_socket_is_renamed_by_each_restart_is_reported(root, fake, stack):
    words = ["--root-dir", root, "--http-endpoint=127.0.0.1:0", "--grace=4", "--interval=0.2"]
    monitor = stack.enter_context(Service("monitor", *words))
    serial = itertools.count(1700000000)

    def crash_once_more():
        """No socket lasts for more than a look or two."""
        plugin = fake("csi", file=f"{next(serial)}.sock")
        plugin.kill()
        until(lambda: str(plugin.socket) in http_get(monitor.port, "/status")[1])
        plugin.socket.unlink()
        return monitor.logged("found", rule="stale-socket")

    assert re.search(r"17\d+\.sock$", until(crash_once_more, timeout=60)[0]["subject"])


@pytest.mark.parametrize(
    ("looks", "due"),
    [
        (["a1", "a1", "a2", "a3"], 5),
        (["a1", "a1", "", "a2"], 6),
        # One that stays does not hurry a newcomer, nor does one of another plugin.
        (["a1", "a1", "a1 a2"], 7),
        (["b1", "b1", "a2"], 7),
        # After a while, or under the same subject, the plugin has recovered in between.
        (["a1", *[""] * 7, "a2"], 13),
        (["a1", "a1", "", "a1"], 8),
    ],
)
def test_when_the_last_finding_is_due(looks, due):
    clock = GraceClock(5)
    for now, subjects in enumerate(looks):
        clock.update({("rule", each): each[0] for each in subjects.split()}, now)
    assert clock.due(("rule", looks[-1].split()[-1])) == due
