"""A wait fails at once if the process that it depends on has exited, and only then."""

import signal
import sys
import threading
import time

import pytest

from pluginwatcher import SetupError
from pluginwatcher.testing import WaitTimeout
from tests import images, manifests
from tests.support import FAKEPLUGIN

CSI, RESOURCE = "fake.csi.example.com", "example.com/fake"
CRASH = [sys.executable, "-c", "raise OSError('no device')"]
LONG = 600
"""Longer than a test may take."""


@pytest.mark.parametrize(
    "wait",
    ["wait_registered", "wait_rejected", "wait_deregistered", "wait_devices", "wait_slices"],
)
def test_a_wait_ends_with_the_status_and_the_last_words(kubelet, plugin_process, wait):
    plugin_process(CRASH)
    with pytest.raises(WaitTimeout, match="status 1, after printing: OSError: no device"):
        getattr(kubelet, wait)("example.com", timeout=LONG)


def test_the_children_of_a_launcher_end_with_it(kubelet, plugin_process):
    plugin_process(["sh", "-c", "sleep 600 &"])
    with pytest.raises(WaitTimeout, match="sh exited with status 0, and printed nothing"):
        kubelet.wait_registered(CSI, timeout=LONG)


def test_a_fake_of_another_name_does_not_prolong_it(kubelet, plugin_process, fake_plugin):
    fake_plugin("device")
    fake_plugin("csi")
    plugin_process(CRASH)
    with pytest.raises(WaitTimeout, match="no device"):
        kubelet.wait_registered("other.example.com", timeout=LONG)
    assert kubelet.wait_registered(CSI).name == CSI


def test_a_container_that_cannot_be_created_ends_a_wait(kubelet, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    image = tmp_path / "image.tar"
    image.write_bytes(images.oci(images.tar(images.file("driver")), Entrypoint=["/driver"]))
    kubelet.apply(manifests.CSI, images={"driver": image})
    with pytest.raises(WaitTimeout, match=r"driver cannot start: .* its mode is 644"):
        kubelet.wait_registered("disk.example.com", timeout=LONG)


def test_another_process_may_still_be_the_plugin(kubelet, plugin_process):
    plugin_process(CRASH).wait()
    plugin_process(
        ["sh", "-c", 'sleep 1; exec "$@"', "sh", *FAKEPLUGIN, "csi", "--root-dir={root}"]
    )
    assert kubelet.wait_registered(CSI, timeout=LONG).name == CSI


def test_so_may_a_slow_fake(kubelet, plugin_process, fake_plugin):
    fake_plugin("csi", faults="NodeGetInfo=1")
    plugin_process(CRASH)
    assert kubelet.wait_registered(CSI, timeout=LONG).name == CSI


@pytest.mark.parametrize(("command", "end"), [("sleep 600", "kill"), ("true", "wait")])
def test_an_exit_that_the_test_meant_ends_no_wait(kubelet, plugin_process, command, end):
    getattr(plugin_process(command), end)()
    later = threading.Thread(target=lambda: (time.sleep(1), kubelet.start_fake("csi")))
    later.start()
    try:
        assert kubelet.wait_registered(CSI, timeout=LONG).name == CSI
    finally:
        later.join()


@pytest.mark.kubelet(deadlines={"device_grace": 1})
def test_a_wait_for_what_follows_a_crash_goes_on(kubelet, plugin_process):
    process = plugin_process([*FAKEPLUGIN, "device", "--root-dir={root}"])
    kubelet.wait_devices(RESOURCE, 2, timeout=LONG)
    process.send_signal(signal.SIGALRM)  # which it has no handler for
    assert kubelet.wait_devices(RESOURCE, capacity=0, timeout=LONG).allocatable == 0


def test_a_command_that_cannot_start_spoils_no_later_wait(kubelet, plugin_process, fake_plugin):
    with pytest.raises(SetupError, match="cannot run"):
        plugin_process("no-such-command")
    fake_plugin("csi")
    assert kubelet.wait_registered(CSI).name == CSI
